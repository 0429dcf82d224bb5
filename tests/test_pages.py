"""Reading a list in bounded memory, whatever its layout and wherever its chunks end."""

import gzip
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelcache._kube import pages
from labelcache._kube.body import Body
from labelcache._kube.faults import Fault
from labelcache._objects.codec import Codec

TEXT = st.text(st.sampled_from('"\\{}[],: é\u2028items'), max_size=12)
VALUES = st.recursive(
    TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6
)


class Chunks:
    def __init__(self, whole, size):
        self._left = [whole[at : at + size] for at in reversed(range(0, len(whole), size))]

    async def read(self, _=None):
        return self._left.pop() if self._left else b""


async def read(page, size, held, whole=True):
    reader = pages.PageReader(Codec().pack)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "MOST_HELD", held)
        patch.setattr(pages, "SLICE_BYTES", held)
        patch.setattr(pages, "MAX_OBJECT_BYTES", 100_000)
        slices = [each async for each in reader.read(Chunks(page, size))]
        peeked = reader.peek_token()
        slices += [each async for each in reader.rest()]
    assert peeked in (None, reader.summary.token)
    return [resource.to_dict() if whole else resource for each in slices for resource in each], reader.summary


@given(
    st.lists(VALUES, max_size=6),
    st.permutations(["kind", "metadata", "items"]),
    st.sampled_from([None, 2]),
    st.integers(1, 200),
    st.integers(1, 400),
)
async def test_the_objects_do_not_depend_on_how_much_is_held(specs, order, indent, size, held):
    items = [{"metadata": {"name": f"o{number}"}, "items": [spec]} for number, spec in enumerate(specs)]
    parts = {"kind": '"items":[', "metadata": {"resourceVersion": "7", "continue": "t", "items": []}, "items": items}
    whole = json.dumps({key: parts[key] for key in order}, indent=indent, ensure_ascii=False).encode()
    assert await read(whole, size, held) == (items, ("7", "t", parts["kind"], len(items)))


@pytest.mark.parametrize(
    ("page", "token"),
    [
        ('{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7","continue":"t"},"items":[]}', "t"),
        ('{"items":[{"metadata":{"continue":"no"}}],"kind":"L","metadata":{"continue":"t"}}\n', "t"),
        ('{"items":[{"metadata":{"continue":"no"}}]}', None),
        ('{"items":[],"other":{"metadata":{"continue":"no"}}}', None),
        ('{"metadata":{"continue":"}"},"items":[]}', None),
    ],
)
async def test_only_the_pages_own_token_is_peeked(page, token):
    reader = pages.PageReader(Codec().pack)
    assert [each async for each in reader.read(Chunks(page.encode(), 9))] == []
    assert reader.peek_token() == token


ITEM = b'{"metadata":{"name":"a"}}'


@pytest.mark.parametrize("held", [10, 10**6])
@pytest.mark.parametrize(
    "items",
    [
        ITEM + b"," + ITEM,
        ITEM + b",," + ITEM + b"]}",
        ITEM + b",1," + ITEM + b"]}",
        b"{,}," * 30_000,
        b'"' + b"x" * 200_000,
    ],
    ids=["cut short", "two commas", "a number", "garbage", "endless"],
)
async def test_a_damaged_list_is_refused(items, held):
    with pytest.raises(Fault) as caught:
        await read(b'{"metadata":{"resourceVersion":"7"},"items":[' + items, 20 if len(items) < 100 else 5000, held)
    assert caught.value.reason == "malformed"


async def test_an_empty_list_may_leave_its_items_out_but_another_answer_is_no_empty_list():
    assert (await read(b'{"kind":"ThingList","metadata":{"resourceVersion":"7"}}', 99, 99))[0] == []
    with pytest.raises(Fault, match="not a list"):
        await read(b'{"kind":"Table","metadata":{"resourceVersion":"7"}}', 99, 99)


@pytest.mark.parametrize("length", [0, 2**20, 5 * 2**20 + 1])
async def test_gzip_is_inflated_a_megabyte_at_a_time(length):
    response = SimpleNamespace(
        content=Chunks(gzip.compress(b"x" * length), 10**6), headers={"Content-Encoding": "gzip"}
    )
    body, sizes = Body(response, silence=60, due=None), []
    while chunk := await body.read():
        sizes.append(len(chunk))
    body.close()
    assert sum(sizes) == length and max(sizes, default=0) <= 2**20

"""Objects that a server stores and serves, but that Python cannot decode whole."""

import copy
import json
import sys
from functools import partial

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes_asyncio.client import AppsV1Api

from labelcache import ObjectError, Selector, Store
from labelcache._kube.faults import Fault
from labelcache._objects.rawjson import end_of_value, open_level
from tests.support.api import collection_of
from tests.support.objects import config_map, crd, manifest, names
from tests.support.waiting import eventually, install
from tests.test_pages import VALUES, read

HOLE = '"the hole"'


def nested(depth, inner="{}"):
    return '{"f:a":' * depth + inner + "}" * depth


async def create(api, obj, filling):
    text = json.dumps(obj).replace(HOLE, filling)
    async with api.session.post(collection_of(obj), data=text, headers={"Content-Type": "application/json"}) as answer:
        assert answer.status == 201, (await answer.text())[:300]


@pytest.mark.parametrize("depth", [1100, 9900])
@pytest.mark.parametrize("metadata_only", [False, True])
async def test_deep_managed_fields(api, new_cache, ns, metric, depth, metadata_only):
    entry = {
        "manager": "m",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": "the hole",
    }
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "o", "uid": "u"}
    metadata = {"managedFields": [entry], "ownerReferences": [owner], "annotations": {"a": "b"}}
    watching = await new_cache().informer("configmaps", namespace=ns, metadata_only=metadata_only)
    await api.create(config_map("a", ns))
    await create(api, config_map("deep", ns, {"odd": "yes"}, metadata=metadata, data={"k": "v"}), nested(depth))
    await watching.wait_for_write(await api.create(config_map("z", ns)))
    listing = await new_cache().informer("configmaps", namespace=ns, metadata_only=metadata_only)
    for maps in (watching, listing):
        assert names(maps.list()) == ["a", "deep", "z"]
        (deep,) = maps.list("odd=yes", owner="u")
        assert deep.field("metadata.annotations") == deep["metadata"]["annotations"] == {
            "a": "b"
        } and deep == watching.get("deep")
        assert metadata_only or deep["data"] == {"k": "v"}
        if not can_decode(nested(depth)):
            read = deep["metadata"]
            whole = (partial(each, read) for each in (dict, json.dumps, copy.deepcopy, type(read).copy))
            for decode in (deep.to_dict, partial(read.get, "managedFields"), *whole):
                with pytest.raises(ObjectError, match=f"'{ns}/deep' cannot be decoded.*nested too deeply"):
                    decode()
    assert Store([deep]).count("odd") == 1 and not metric("errors_total")


def can_decode(text):
    """How deep Python can go depends on its version."""
    try:
        return bool(msgspec.json.decode(text))
    except RecursionError:
        return False


@pytest.fixture(scope="module")
def real(start_cluster):
    """Its own, because other tests decode all that theirs holds."""
    with start_cluster() as cluster:
        yield cluster


@pytest.mark.parametrize(
    "flaw", [r'"\ud800"', r'{"\udc00 x":1}', nested(3000, '["]}\\""]')], ids=["value", "key", "deep"]
)
async def test_a_controller_revision(api, client, new_cache, ns, metric, flaw):
    cache = new_cache()
    watching = await cache.informer("controllerrevisions", namespace=ns)
    odd = manifest("apps/v1", "ControllerRevision", "odd", ns, {"a": "b"}, revision=1, data={"ok": 1, "x": "the hole"})
    await create(api, odd, flaw)
    await api.create(manifest("apps/v1", "ControllerRevision", "plain", ns, revision=2, data={"x": "y"}))
    await eventually(lambda: len(watching) == 2)
    for revisions in (watching, await new_cache().informer("controllerrevisions", namespace=ns)):
        revisions.add_index("x", "data.x")
        (found,) = revisions.list("a=b")
        assert (found["revision"], found.field("data.ok"), found["metadata"]["name"]) == (1, 1, "odd")
        assert names(revisions.list("!a", fields="x=y")) == ["plain"]
        with pytest.raises(ObjectError, match=f"{ns}/odd"):
            revisions.list(fields="x=y")
    assert not metric("errors_total")
    if "ud800" in flaw:  # the generated client can read it, so a wrapped call must go on working
        answer = await cache.wrap(AppsV1Api(client)).list_namespaced_controller_revision(ns)
        assert answer.items[0].data["x"] == "\ud800"


@pytest.mark.parametrize("held", [100, 10**6], ids=["in pieces", "at once"])
@pytest.mark.parametrize("at", range(3))
async def test_a_page(held, at):
    items = [{"metadata": {"name": f"o{number}"}, "spec": {"selector": {"a": "b"}}} for number in range(3)]
    items[at]["spec"]["other"] = "the hole"
    page = json.dumps({"items": items, "metadata": {"resourceVersion": "7"}})
    found, summary = await read(page.replace(HOLE, nested(12_000)).encode(), 1000, held, whole=False)
    assert (names(found), summary.version, summary.objects) == (["o0", "o1", "o2"], "7", 3)
    assert Selector.of(found[at], "spec.selector", any_namespace=True) == Selector.parse("a=b")
    with pytest.raises(Fault, match="does not parse"):
        await read(page.replace(HOLE, nested(12_000, '{"a" 1}')).encode(), 1000, held, whole=False)


@given(VALUES, st.integers(0, 10**6), st.sampled_from(["", '"', "]", "{", ",", ":", "NaN", "\\", " "]), st.booleans())
def test_opening_by_hand_agrees_with_a_decoder(value, where, damage, replaces):
    text = json.dumps({"a": value, "b": [value, 1]})
    at = where % len(text)
    text = text[:at] + damage + text[at + replaces :]
    try:
        expected = json.loads(text, parse_constant=int)
    except ValueError:
        expected = None
    for wrapped in (f'{{"x": "\\ud800", "y" : {text} }}', f'{{"x":{nested(99, "[" * 1000 + "]" * 1000)},"y":{text}}}'):
        try:
            members = open_level(wrapped.encode())
        except ValueError:
            assert expected is None
        else:
            assert json.loads(wrapped.replace("[" * 1000 + "]" * 1000, "0"))["y"] == json.loads(bytes(members["y"]))


@pytest.mark.parametrize("depth", [12_000, 12_001, 12_099])
@pytest.mark.parametrize(("inner", "is_valid"), [('"]\\""', True), ("1[]", False), ("[}", False), ("[1,]", False)])
def test_damage_deep_down_is_found(depth, inner, is_valid):
    text = "[" * depth + inner + "]" * depth
    if is_valid:
        assert end_of_value(text + ",1", 0) == len(text)
    with pytest.raises(json.JSONDecodeError):
        end_of_value(text[:-1] if is_valid else text, 0)


async def test_an_undecodable_setting_beside_a_selector(api, cache, ns, group):
    await install(api, crd(group))
    spec = {"selector": {}, "namespaceSelector": "the hole"}
    await create(api, manifest(f"{group}/v1", "Widget", "odd", ns, spec=spec), nested(9000))
    widgets = await cache.informer(f"widgets.{group}")
    assert not can_decode(nested(9000)) or sys.version_info >= (3, 12)
    if not can_decode(nested(9000)):
        assert widgets.selecting(config_map("a", ns), path="spec.selector") == []
        with pytest.raises(ObjectError, match=f"{ns}/odd"):
            Selector.of(widgets.get(f"{ns}/odd"), "spec.selector")

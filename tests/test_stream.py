"""The watch stream's splitter and decoder, on bytes that no server would send."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelcache._backoff import Backoff
from labelcache._kube.faults import Fault
from labelcache._kube.stream import MAX_OBJECT_BYTES, Batches, LineSplitter
from labelcache._kube.versions import precedes
from labelcache._objects.codec import Codec


@given(st.lists(st.binary() | st.sampled_from([b"\n", b"\r", b"\xc2\x85", b"{}"])))
def test_lines_do_not_depend_on_where_chunks_end(chunks):
    splitter = LineSplitter()
    lines = [line for chunk in chunks for line in splitter.feed(chunk)]
    assert lines == [line for line in b"".join(chunks).split(b"\n")[:-1] if line.strip()]


def test_an_endless_line_is_refused_at_the_limit():
    splitter = LineSplitter()
    for _ in range(MAX_OBJECT_BYTES >> 20):
        assert splitter.feed(b"x" * 2**20) == []
    with pytest.raises(Fault, match="32 MiB"):
        splitter.feed(b"x\n")


async def decode(*lines):
    chunks = [b"", b"\n".join(lines) + b"\n"]

    async def read():
        return chunks.pop()

    return [batch async for batch in Batches(read, Codec(), (), "1", certain=True)]


def event(kind="ADDED", **metadata):
    metadata = {"name": "a", "resourceVersion": "5", "labels": {"a": "b"}} | metadata
    return json.dumps({"type": kind, "object": {"metadata": metadata, "data": "x" * 80}}).encode()


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.sampled_from(["ADDED", "BOOKMARK", "ERROR"]), st.integers(0, 120), st.integers(0, 8), st.binary(max_size=4))
async def test_a_damaged_event_is_delivered_or_is_our_fault(kind, at, cut, junk):
    line = event(kind)
    try:
        batches = await decode(line[:at] + junk + line[at + cut :])
    except Fault as fault:
        assert fault.reason in ("malformed", "server_error") and "xxxx" not in str(fault)
    else:
        assert [sum(batch.counts.values()) for batch in batches] == [1]


@pytest.mark.parametrize(
    "line",
    [
        event("SURPRISE"),
        event(resourceVersion=""),
        event(labels={"a": 1}),
        b"null",
        event().replace(b'"x', b"[" * 100_000),
        event().replace(b'"b"', b'"\xff"'),
    ],
    ids=["type", "version", "label", "null", "nesting", "encoding"],
)
async def test_malformed_events(line):
    with pytest.raises(Fault) as caught:
        await decode(event(), line)
    assert caught.value.reason == "malformed"


def test_versions_compare_as_integers_or_not_at_all():
    pairs = [("9", "10"), ("10", "9"), ("7", "7"), ("a", "a"), ("a", "b"), ("09", "10"), ("", "1")]
    assert [precedes(*pair) for pair in pairs] == [True, False, False, False, None, None, None]


def test_backoff_is_jittered_and_bounded():
    backoff = Backoff(ceiling=30)
    delays = [backoff.delay() for _ in range(2000)]
    assert delays[0] <= 0.2 and all(15 <= delay <= 30 for delay in delays[10:]) and len(set(delays)) > 1000
    assert backoff.delay(at_least=100) >= 100

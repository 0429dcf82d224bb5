"""Splits a watch stream into lines."""

from __future__ import annotations

from labelcache.kube.faults import Fault

MAX_EVENT_BYTES = 32 * 1024 * 1024  # a legal object can make a line of 10 MB


class LineSplitter:
    """Gives whole lines only, so a fragment at the end of a stream is never seen. Only LF ends a line."""

    def __init__(self) -> None:
        self._fragment = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if len(self._fragment) + len(lines[0] if lines else rest) > MAX_EVENT_BYTES:
            raise Fault("malformed", f"a watch event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")
        if lines and self._fragment:
            lines[0] = b"".join((self._fragment, lines[0]))
            self._fragment = bytearray()
        self._fragment += rest
        return [line for line in lines if line and not line.isspace()]

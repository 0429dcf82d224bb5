"""Compresses one store's sections, each by itself, against a dictionary that they share."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

import zstandard
from msgspec import Raw

# Level 1 saves some bytes for far more time. Fewer and longer matches are quicker to unpack too.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(-3, hash_log=14, min_match=7)
_WORTH_COMPRESSING = 64
# A batch lets go of the GIL only once, and a busy thread keeps it for 5 ms each time. Not every build has batches.
_HAS_BATCHES = "multi_compress_to_buffer" in zstandard.backend_features
_WORTH_A_BATCH = 16
_DICTIONARY_BYTES = 32 * 1024
_FRAME_START = zstandard.FRAME_HEADER[0]  # no JSON text starts with this byte
_END_OF_HEADER = struct.pack("<3I", 1, 4, 8)  # the first offsets to repeat; see RFC 8878, section 5


class Compression:
    """Threads may share one."""

    def __init__(self) -> None:
        self._dictionaries: list[zstandard.ZstdCompressionDict] = []  # the first one to arrive stands
        # Two threads in one zstd context crash the interpreter, so a context is taken from here while it is in use.
        # A lock would do as well, except that a forked child could inherit it held.
        self._compressors: list[zstandard.ZstdCompressor] = []
        self._decompressors: list[zstandard.ZstdDecompressor] = []

    def pack(self, texts: list[Raw]) -> list[bytes]:
        """A short one stays as it is."""
        frames = iter(self._compress([text for text in texts if len(text) >= _WORTH_COMPRESSING]))
        return [next(frames) if len(text) >= _WORTH_COMPRESSING else bytes(text) for text in texts]

    def unpack(self, packed: bytes) -> bytes:
        if packed[0] != _FRAME_START:
            return packed
        try:
            decompressor = self._decompressors.pop()
        except IndexError:
            decompressor = zstandard.ZstdDecompressor(self._dictionaries[0])
        section = decompressor.decompress(packed)
        self._decompressors.append(decompressor)
        return section

    def _compress(self, sections: list[Any]) -> list[bytes]:
        if not sections:
            return []
        if not self._dictionaries:
            self._dictionaries.append(_dictionary_for(sections))
        try:
            compressor: Any = self._compressors.pop()
        except IndexError:
            compressor = zstandard.ZstdCompressor(dict_data=self._dictionaries[0], compression_params=_PARAMETERS)
        if len(sections) < _WORTH_A_BATCH or not _HAS_BATCHES:
            # Copied, because what compress() returns keeps an allocation as large as its input.
            frames = [bytes(memoryview(compressor.compress(section))) for section in sections]
        else:
            frames = [frame.tobytes() for frame in compressor.multi_compress_to_buffer(sections)]
        self._compressors.append(compressor)
        return frames


def _dictionary_for(sample: list[Raw]) -> zstandard.ZstdCompressionDict:
    """Objects of one kind are much alike, so the first ones seen are the dictionary for all."""
    content = b"".join(memoryview(section)[: _DICTIONARY_BYTES // 4] for section in sample[:16])
    dictionary = zstandard.ZstdCompressionDict(_header() + content[:_DICTIONARY_BYTES], zstandard.DICT_TYPE_FULLDICT)
    if _HAS_BATCHES:  # each batch would prepare it again. The cffi backend, which has none, fails here
        dictionary.precompute_compress(compression_params=_PARAMETERS)
    zstandard.ZstdDecompressor(dictionary)  # prepares it for reading, which two threads must not do at once
    return dictionary


@cache
def _header() -> bytes:
    """Entropy tables. Without them zstd builds its own for each section, which takes a third of its time.

    Only training makes them, and what they are trained on hardly matters.
    """
    sample = [b'{"name":"item-%d","labels":{"tier":"%d"}}' % (number, number**5) for number in range(12)]
    trained = zstandard.train_dictionary(1024, list(sample), k=64, d=8, f=10, split_point=1.0).as_bytes()
    return trained[: trained.index(_END_OF_HEADER) + len(_END_OF_HEADER)]

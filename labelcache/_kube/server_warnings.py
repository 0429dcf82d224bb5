"""Logs the `Warning` headers of a server, such as that a version is deprecated, once each."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable

from labelcache._errors import quoted

_MOST = 1000  # so that a server that never repeats itself fills neither memory nor the log
_LONGEST = 4096  # characters of a header that are looked at
_texts_in = re.compile(r'299 [^ "]+ "((?:[^"\\]|\\.)*)"').findall

log = logging.getLogger("labelcache")


class ServerWarnings:
    def __init__(self) -> None:
        self._logged: set[str] = set()

    def log(self, headers: Iterable[str], token: str) -> None:
        for header in headers:
            for escaped in _texts_in(header[:_LONGEST]):
                text = re.sub(r"\\(.)", r"\1", escaped)
                text = quoted(text.replace(token, "...") if token else text, 1000)
                if text not in self._logged and len(self._logged) < _MOST:
                    self._logged.add(text)
                    log.warning("the server warns: %s", text)

"""Globs as Go's path.Match reads them: the whole string, with `*` and `?` stopping at `/`."""

from __future__ import annotations

import re
from collections.abc import Collection

from labelcache._errors import SelectorError, quoted

MAX_LENGTH = 1000
MAX_PATTERNS = 1000

_IN_CLASS = r"(?:[^-\]\\]|\\.)"
_RANGE = re.compile(rf"({_IN_CLASS})(?:-({_IN_CLASS}))?", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<star>\*+)|(?P<any>\?)|\[(?P<not>\^?+)(?P<ranges>(?:{_IN_CLASS}(?:-{_IN_CLASS})?+)++)\]|(?P<literal>[^\[\\]|\\.)",
    re.DOTALL,
)


class Globs:
    """The strings that match any of some patterns. Each starts with one of `prefixes`, none of which starts another."""

    __slots__ = ("_fullmatch", "patterns", "prefixes")

    def __init__(self, patterns: Collection[str]) -> None:
        if len(patterns) > MAX_PATTERNS or any(len(pattern) > MAX_LENGTH for pattern in patterns):
            raise SelectorError(f"the limit is {MAX_PATTERNS:,} globs, each of {MAX_LENGTH:,} characters")
        self.patterns = frozenset(patterns)
        translated = sorted(map(_translate, self.patterns))
        self._fullmatch = re.compile("|".join(regex for _, regex in translated) if patterns else "(?!)").fullmatch
        self.prefixes: list[str] = []
        for prefix, _ in translated:
            if not self.prefixes or not prefix.startswith(self.prefixes[-1]):
                self.prefixes.append(prefix)

    def __contains__(self, value: str) -> bool:
        return self._fullmatch(value) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Globs) and self.patterns == other.patterns

    def __hash__(self) -> int:
        return hash(self.patterns)


def _translate(pattern: str) -> tuple[str, str]:
    """The literal prefix, and a regular expression."""
    chunks, prefix, literal_so_far, at = [""], "", True, 0
    while at < len(pattern):
        token = _TOKEN.match(pattern, at)
        if not token:
            problem = (
                "nothing follows the backslash" if pattern[at] == "\\" else "expected a class like [a-z] or [^0-9]"
            )
            raise SelectorError(f"bad glob {quoted(pattern)} at position {at}: {problem}", at)
        literal_so_far = literal_so_far and bool(token["literal"])
        if token["star"]:
            chunks.append("")
        elif token["literal"]:
            chunks[-1] += re.escape(token["literal"][-1])
            prefix += token["literal"][-1] if literal_so_far else ""
        else:
            chunks[-1] += "[^/]" if token["any"] else _class(token["ranges"], negated=bool(token["not"]))
        at = token.end()
    # Like Go, take each middle chunk at its first fit and never go back, so no pattern takes exponential time.
    first, *rest = chunks
    return prefix, first + "".join(f"(?>[^/]*?{chunk})" for chunk in rest[:-1]) + (f"[^/]*{rest[-1]}" if rest else "")


def _class(ranges: str, *, negated: bool) -> str:
    bounds = [(low[-1], (high or low)[-1]) for low, high in _RANGE.findall(ranges)]
    members = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in bounds if low <= high)
    return f"[{'^' * negated}{members}]" if members else r"[\s\S]" if negated else "(?!)"

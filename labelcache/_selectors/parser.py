"""The API server's label selector grammar.

    selector    = [ requirement { "," requirement } ]
    requirement = [ "!" ] key
                | key ( "=" | "==" | "!=" ) [ value ]
                | key ( ">" | "<" ) integer
                | key ( "in" | "notin" ) "(" [ value ] { "," [ value ] } ")"

Space, tab, CR and LF may stand between any two tokens. A missing value is the empty string.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NoReturn

from labelcache._errors import SelectorError, quoted
from labelcache._selectors.labels import KEY_RULE, VALUE_RULE, is_label_key, is_label_value
from labelcache._selectors.requirement import (
    Range,
    Requirement,
    Term,
    as_int64,
    one_of,
)

MAX_LENGTH = 1_000_000

_LONGEST_KEY = 253 + 1 + 63
_is_key = lru_cache(maxsize=512)(is_label_key)  # a program's selectors have many values, but few keys

_SPACE = " \t\r\n"
_GAP = f"[{_SPACE}]*+"
_LETTER = f"[^{_SPACE}=!(),<>]"
# Every part is optional, so this always matches, and where it stops is where the mistake is.
_match_requirement = re.compile(
    rf"""{_GAP} (?P<bang>!)? {_GAP} (?P<key>{_LETTER}*+) {_GAP}
    (?: (?P<operator>==?|!=|[<>]) {_GAP} (?P<value>{_LETTER}*+)
      | (?P<membership>in|notin)(?!{_LETTER}) {_GAP} (?: \( (?P<members>[^()]*+) (?P<close>\))? )?
    )? {_GAP} (?P<comma>,)?""",
    re.VERBOSE,
).match


def parse_labels(text: str) -> Term:
    """Parse selector text in time linear in its length."""
    if len(text) > MAX_LENGTH:
        raise SelectorError(f"the selector has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    if not text.strip(_SPACE):
        return ()
    term = []
    at = 0
    while match := _match_requirement(text, at):
        bang, key, operator, value, membership, _, _, comma = match.groups()
        if len(key) > _LONGEST_KEY or not _is_key(key):
            problem = f"{quoted(key)} is not a label key ({KEY_RULE})" if key else "expected a label key"
            _fail(text, match.start("key"), problem)
        if not (operator or membership):
            term.append(Requirement(key, None, bool(bang)))
        elif bang:
            _fail(text, match.start("operator" if operator else "membership"), "'!key' takes no operator or value")
        elif membership:
            term.append(one_of(key, _members(match), membership == "notin"))
        elif not is_label_value(value):
            _bad_value(text, match.start("value"), value)
        elif operator not in "<>":
            term.append(Requirement(key, frozenset((value,)), operator == "!="))
        elif (bound := as_int64(value)) is not None:
            term.append(Requirement(key, Range(operator, bound)))
        else:
            _fail(text, match.start("value"), f"expected a 64-bit integer after '{operator}'")
        at = match.end()
        if not comma:
            if at < len(text):
                expected = "" if operator or membership or bang else "=, ==, !=, in, notin, >, <, "
                _fail(text, at, f"expected {expected}',' or the end")
            break
    return tuple(term)


def _members(match: re.Match[str]) -> list[str]:
    text, members = match.string, match["members"]
    if members is None:
        _fail(text, match.start("comma") if match["comma"] else match.end(), "expected '('")
    values = members.split(",")
    if not all(map(is_label_value, values)):
        pieces, values = values, [piece.strip(_SPACE) for piece in values]
        for at, value in enumerate(values):
            if not is_label_value(value):
                offset = sum(map(len, pieces[:at])) + at + pieces[at].index(value)
                _bad_value(text, match.start("members") + offset, value)
    if not match["close"]:
        _fail(text, match.end("members"), "expected ')'")
    if not values[-1]:
        # Kubernetes 1.34 reads commas in pairs, and trips over a ')' that follows a pair.
        commas = len(values) - 1 - max((at for at, value in enumerate(values) if value), default=0)
        if commas and commas % 2 == 0:
            _fail(text, match.end("members"), "expected a value")
    return values


def _bad_value(text: str, position: int, value: str) -> NoReturn:
    _fail(text, position, f"{quoted(value)} is not a label value ({VALUE_RULE})")


def _fail(text: str, position: int, problem: str) -> NoReturn:
    before, after = (
        repr(part)[1:-1] for part in (text[max(0, position - 40) : position], text[position : position + 40])
    )
    raise SelectorError(
        f"bad selector at position {position}: {problem}\n  {before}{after}\n  {' ' * len(before)}^", position
    )

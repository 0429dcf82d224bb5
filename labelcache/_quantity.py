"""Kubernetes quantities, exactly."""

from __future__ import annotations

import re
from decimal import Decimal
from functools import lru_cache

from labelcache._errors import ObjectError, quoted

MAX_LENGTH = 1000  # of the text, and of the number that its exponent stands for

_BILLION = 10**9
_POWERS_OF_10 = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_2 = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_match = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?[0-9]+))").fullmatch


def parse_quantity(text: str | int | float | Decimal) -> Decimal:
    """The value that the API server would store. Raises ObjectError, a ValueError, for what it would refuse,
    and for text without a digit, some of which it reads as 0.

    >>> parse_quantity("1.5Gi"), parse_quantity("250m")
    (Decimal('1610612736'), Decimal('0.25'))
    """
    nanos = to_nanos(text)
    if nanos is None:
        raise ObjectError(
            f"{quoted(text)} is not a quantity; write a number and an optional suffix, like 250m, 2, 1.5G or 50Gi "
            f"(of at most {MAX_LENGTH} digits)"
        )
    return from_nanos(nanos)


def to_nanos(value: object) -> int | None:
    """A quantity in billionths, in which sums are exact whatever the decimal context; None if it is not one."""
    if not isinstance(value, str | int | float | Decimal):
        return None
    text = str(value).strip()
    return _parse(text) if len(text) <= MAX_LENGTH else None


def from_nanos(nanos: int) -> Decimal:
    whole, fraction = divmod(abs(nanos), _BILLION)
    return Decimal(f"{'-' * (nanos < 0)}{whole}.{fraction:09}".rstrip("0"))


@lru_cache(maxsize=1024)
def _parse(text: str) -> int | None:
    match = _match(text)
    if not match:
        return None
    sign, whole, fraction, suffix, exponent = match.groups("")
    if not (whole or fraction) or abs(int(exponent or 0)) > MAX_LENGTH:
        return None
    scale = 9 - len(fraction) + int(exponent or _POWERS_OF_10.get(suffix, 0))
    digits = int(whole + fraction) << _POWERS_OF_2.get(suffix, 0)
    nanos: int = digits * 10**scale if scale >= 0 else -(-digits // 10**-scale)  # rounds away from zero
    if suffix in _POWERS_OF_2:
        nanos = min(nanos, (2**63 - 1) * _BILLION)
    return -nanos if sign == "-" else nanos

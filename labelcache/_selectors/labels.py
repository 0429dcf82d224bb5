"""What a label may look like."""

from __future__ import annotations

import hashlib
import re

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]++(?:-++[a-z0-9]++)*+"
is_label_key = re.compile(rf"(?:(?=[^/]{{1,253}}+/){_DNS_LABEL}(?:\.{_DNS_LABEL})*+/)?{_NAME}").fullmatch
is_label_value = re.compile(rf"(?:{_NAME})?").fullmatch

VALUE_RULE = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
KEY_RULE = f"an optional lower-case DNS prefix and '/', then {VALUE_RULE}"


def label_value(text: str) -> str:
    """A valid label value for any text: the text itself if it is one, else its start, `-` and a hash of the whole.

    Users store these, so the result for a given text never changes.

    >>> label_value("web"), label_value("team/web:1")
    ('web', 'team-web-1-97f39ea6c6')
    """
    if is_label_value(text):
        return text
    start = re.sub(r"[^-A-Za-z0-9_.]+", "-", text).lstrip("-_.")[:52].rstrip("-_.")
    return f"{start or 'x'}-{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:10]}"

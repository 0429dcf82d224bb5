import itertools
import re
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest

from labelcache import ObjectError, parse_quantity
from tests.support.api import ApiError, collection_of
from tests.support.objects import pod


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("250m", "0.25"),
        ("1.5Gi", "1610612736"),
        ("1E", "1000000000000000000"),
        ("1E3", "1000"),
        ("-0.1n", "-1E-9"),
        ("100Ei", "9223372036854775807"),
        ("0", "0"),
        (2, "2"),
        (0.1, "0.1"),
        (Decimal("1E+2"), "100"),
    ],
)
def test_values_are_exact_in_any_decimal_context(text, value):
    with localcontext(prec=2):
        assert str(parse_quantity(text)) == value


@pytest.mark.parametrize(
    "bad", ["", "Gi", ".", "+", "50GiB", "NaN", float("inf"), True, None, [1], "1e999999999", "1" * 1001]
)
def test_what_is_not_a_quantity(bad):
    with pytest.raises(ObjectError, match=r"not a quantity.*50Gi"):
        parse_quantity(bad)


def canonical_value(text):
    """The server prints a plain number and a suffix."""
    digits, suffix = re.fullmatch(r"([-+]?[\d.]+)(.*)", text).groups()
    if suffix.endswith("i"):
        return Fraction(digits) * 1024 ** (1 + "KMGTPE".index(suffix[0]))
    power = int(suffix[1:]) if suffix[1:] else 3 * ("num kMGTPE".index(suffix or " ") - 3)
    return Fraction(digits) * Fraction(10) ** power


async def test_agrees_with_the_server(api, ns):
    numbers = ["0", "1", "+12", "007", "1.5", ".5", "5.", "0.0000000011", "123.456789", "1_000", "1.2.3", "٣", " 9"]
    numbers += ["0x1", "1,5"]
    suffixes = ["", *"numkMGTP", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E-2", "e+0", "e-12", " "]
    suffixes += ["K", "ki", "GiB", " Gi", "e3k", "e", "e1.5", "mi", "i"]
    disagreements = []
    for text in map("".join, itertools.product(numbers, suffixes)):
        obj = pod("p", ns, volumes=[{"name": "v", "emptyDir": {"sizeLimit": text}}])
        try:
            stored = await api.request("POST", collection_of(obj), obj, dryRun="All")
            theirs = canonical_value(stored["spec"]["volumes"][0]["emptyDir"]["sizeLimit"])
        except ApiError as error:
            assert error.code == 400
            theirs = None
        try:
            ours = Fraction(parse_quantity(text))
        except ObjectError:
            ours = None
        if ours != theirs:
            disagreements.append((text, theirs, ours))
    assert not disagreements, "\n".join(map(str, disagreements))

"""The real API server decides which selectors are valid, what they select, and in which order."""

import random
import re

import pytest

from labelcache import Selector, SelectorError
from tests.support.api import ApiError
from tests.support.objects import secret, service

KEYS = ["a", "b", "in", "notin", "x.io/c", "A_b.c", "k" * 63, f"{'p' * 253}/d"]
BAD_KEYS = [
    "",
    "-a",
    "a-",
    "X.io/c",
    "x..io/c",
    "a/b/c",
    "/a",
    "a/",
    "k" * 64,
    f"{'p' * 254}/d",
    "é",
    "x_y/z",
    "x-.y/z",
]
VALUES = ["", "x", "y", "in", "notin", "0", "1", "01", "10", "1_0", "1e1", "9223372036854775807", "9223372036854775808"]
BAD_VALUES = ["-1", "+1", "'x'", '"x"', "x/y", "v" * 64, "\N{ARABIC-INDIC DIGIT ONE}", "*", "x y", ".x"]
NOISE = [*",()!=<> \t\r\n", "\v", "\N{NO-BREAK SPACE}", "in", "notin", "==", "IN", "|", "&"]


def generate(rng):
    def value():
        return rng.choice(BAD_VALUES if rng.random() < 0.03 else VALUES + [""] * 2)

    tokens = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        key = rng.choice(BAD_KEYS if rng.random() < 0.04 else KEYS)
        members = [token for _ in range(rng.randrange(5)) for token in (value(), ",")][:-1]
        tokens += rng.choice(
            [
                [key],
                ["!", key],
                [key, rng.choice(["=", "==", "!="]), value()],
                [key, rng.choice("<>"), value()],
                [key, rng.choice([" in", " notin"]), "(", *members, ")"],
            ]
        )
        tokens.append(",")
    tokens.pop()
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        at = rng.randrange(len(tokens) + 1)
        tokens[at : at + rng.randrange(2)] = rng.choice([[], [rng.choice(NOISE)]])
    return "".join(token + rng.choice(["", "", "", " ", "\t\n"]) for token in tokens)


async def test_generated_selectors_agree_with_the_server(api, cache, new_namespace):
    rng = random.Random(0)
    stem = await new_namespace()
    # "x-a/..." sorts before "x/...", although the namespace "x" sorts before "x-a".
    for namespace in (stem, f"{stem}-a", f"{stem}0"):
        if namespace != stem:
            await api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for number in range(15):
            labels = {key: rng.choice(VALUES) for key in rng.sample(KEYS, rng.randrange(6))}
            await api.create(secret(f"s{rng.choice('-.0a')}{number}", namespace, labels, type="test/selectors"))
    scope = {"fieldSelector": "type=test/selectors"}
    secrets = await cache.informer("secrets", fields=scope["fieldSelector"])
    assert secrets.list() == await api.list("/api/v1/secrets", **scope)
    newer = int(re.sub(r"\D", "", (await api.request("GET", "/version"))["minor"])) > 34
    verdicts = {"refused": 0, "empty": 0, "found": 0}
    for text in dict.fromkeys(generate(rng) for _ in range(6000)):
        if newer and re.search(r",\s*,\s*\)", text):  # later servers accept this too
            continue
        try:
            items = await api.list("/api/v1/secrets", labelSelector=text, **scope)
        except ApiError as error:
            assert error.code == 400
            with pytest.raises(SelectorError):
                secrets.list(text)
            verdicts["refused"] += 1
            continue
        assert [each.uid for each in secrets.list(text)] == [item["metadata"]["uid"] for item in items], text
        printed = str(Selector.parse(text))
        if sum(verdicts.values()) % 10 == 0:
            assert await api.list("/api/v1/secrets", labelSelector=printed, **scope) == items, text
        verdicts["found" if items else "empty"] += 1
    assert min(verdicts.values()) > 500, verdicts


@pytest.mark.parametrize(
    "selector",
    [Selector.nothing(), Selector.parse("a=x") | "b", Selector.of(service("s", "prod", {"a": "x"}))],
    ids=str,
)
async def test_the_server_refuses_the_text_of_what_it_cannot_express(api, selector):
    with pytest.raises(ApiError) as caught:
        await api.list("/api/v1/secrets", labelSelector=str(selector))
    assert caught.value.code == 400

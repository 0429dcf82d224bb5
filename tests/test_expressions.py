"""NRI expressions, globs, node selector terms and label_value."""

import itertools
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes_asyncio import client as k8s

from labelcache import ObjectError, Selector, SelectorError, Store, label_value
from tests.support.api import ApiError
from tests.support.model import check_index
from tests.support.objects import config_map, names, node, pod


def expression(key, operator, *values):
    return Selector.from_expressions([{"key": key, "operator": operator, "values": list(values)}])


@pytest.fixture
def store():
    return Store(
        [
            pod(
                "web",
                "prod",
                {"app": "web", "x.io/tier": "a"},
                metadata={"uid": "u1"},
                status={"qosClass": "Burstable"},
            ),
            pod("db", "prod", {"app": "db"}),
            pod("bare", "dev"),
        ]
    )


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("name", "Equals", "web"), "web"),
        (("pod/name", "NotEqual", "web"), "bare db"),
        (("namespace", "In", "dev", "x"), "bare"),
        (("pod/uid", "Exists"), "web"),
        (("qosclass", "Equals", "Burstable"), "web"),
        (("qosclass", "NotExist"), "bare db"),
        (("pod/labels/x.io/tier", "Equals", "a"), "web"),
        (("labels/app", "Equals", "*"), "db web"),
        (("labels/app", "In", "x", "*"), "db web"),
        (("labels/app", "NotIn", "*"), "bare"),
        (("labels/app", "NotIn", "db"), "bare web"),
        (("labels/app", "NotEqual", "*"), "bare db web"),
        (("labels/app", "In"), ""),
        (("labels/app", "Matches", "*"), "db web"),
        (("labels/app", "MatchesNot", "w*"), "bare db"),
        (("labels/app", "MatchesAny", "w*", "we?", "?b"), "db web"),
        (("labels/app", "MatchesNone", "w*", "d*"), "bare"),
        (("labels/app", "MatchesAny"), ""),
        ((":name:namespace", "Equals", "web:prod"), "web"),
        ((":,-namespace,name", "Equals", "prod-web"), "web"),
        ((":::pod/qosclass:pod/name", "Matches", ":*"), "bare db"),
        ((":labels/app:labels/x.io/tier", "Equals", "db:"), "db"),
        ((":labels/app:labels/x.io/tier", "NotExist"), "bare"),
        ((None, "AlwaysTrue"), "bare db web"),
    ],
    ids=str,
)
def test_operators_and_keys(store, parts, expected):
    selector = pickle.loads(pickle.dumps(expression(*parts)))
    assert names(store.list(selector)) == names(filter(selector.matches, store.list())) == expected.split()
    later = Store()
    with later.view(selector) as view:
        for each in store.list():
            later.upsert(each)
        assert names(view.list()) == names(later.list(selector)) == expected.split()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (("id", "Exists"), "container runtime"),
        (("pod/tags/x", "Exists"), "container runtime"),
        ((":name:id", "Exists"), "container runtime"),
        (("nmae", "Exists"), "unknown key 'nmae'"),
        (("nmae", "AlwaysTrue"), "unknown key"),
        ((":", "Exists"), "unknown key"),
        (("labels/", "Exists"), "not a label key"),
        ((None, "Exists"), "string"),
        (("name", "equals", "a"), "unknown operator"),
        *[(("name", operator, "a", "b"), "one value") for operator in ("Equals", "NotEqual", "Matches", "MatchesNot")],
        *[(("name", operator, "a"), "no values") for operator in ("Exists", "NotExist", "AlwaysTrue")],
        (("name", "Equals"), "one value"),
        (("name", "In", 1), "strings"),
        *[
            (("name", "Matches", glob), "bad glob")
            for glob in ("[", "a[]", "[^]", "[a-]", "[-a]", "[]a]", "a\\", "*[a")
        ],
        (("name", "Matches", "a" * 1001), "limit"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_are_found_when_the_selector_is_built(parts, message):
    with pytest.raises(SelectorError, match=message):
        expression(*parts)


@pytest.mark.parametrize(
    ("glob", "matching", "not_matching"),
    [
        ("web", ["web"], ["web-1", "a-web", "web\n"]),
        ("a*", ["a", "a.b\n"], ["a/b"]),
        ("*/?", ["a/b", "/é"], ["a/b/c", "a//", "a/"]),
        ("[^a-c]", ["d", "/", "^"], ["b", ""]),
        ("[!a]", ["!", "a"], ["b"]),
        (r"\*[\]\-]", ["*]", "*-"], ["a]", "*\\"]),
        ("[z-a]", [], ["a", "m", "z"]),
        ("[^z-a]", ["m"], [""]),
        ("a.(b]", ["a.(b]"], ["ax(b]"]),
        ("*ab*ab", ["abab", "aababab"], ["ab", "abba"]),
        ("", [""], ["a"]),
    ],
)
def test_globs_are_gos(glob, matching, not_matching):
    store = Store(pod(f"p{n}", labels={"k": value}) for n, value in enumerate(matching + not_matching))
    assert [each.labels["k"] for each in store.list(expression("labels/k", "Matches", glob))] == matching


def matches_by_trying_everything(glob, text):
    if not glob:
        return not text
    if glob[0] == "*":
        ends = range(len(text.partition("/")[0]) + 1)
        return any(matches_by_trying_everything(glob[1:], text[end:]) for end in ends)
    fits = text and (text[0] == glob[0] or (glob[0] == "?" and text[0] != "/"))
    return bool(fits) and matches_by_trying_everything(glob[1:], text[1:])


TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("ab/", repeat=length)]


@settings(max_examples=150)
@given(st.lists(st.text("ab/*?", max_size=6), min_size=1, max_size=3), st.booleans())
@pytest.mark.slow
def test_globs_through_the_index_equal_a_naive_matcher(globs, negated):
    store = Store(pod(f"p{n:03}", labels={"k": text, "few": str(n % 9)}) for n, text in enumerate(TEXTS[:60]))
    selector = expression("labels/k", "MatchesNone" if negated else "MatchesAny", *globs)
    store.count(selector)  # builds the sorted values, which the writes below must keep up
    for number, text in enumerate(reversed(TEXTS[20:])):
        store.upsert(pod(f"p{number:03}", labels={"k": text, "few": str(number % 9)}))
    for within in ("", "few=1"):
        hit = [any(matches_by_trying_everything(g, each.labels["k"]) for g in globs) for each in store.list(within)]
        assert store.list(selector & within) == [
            each for each, h in zip(store.list(within), hit, strict=True) if h != negated
        ]
    check_index(store)


@settings(max_examples=500)
@given(st.text("a-]^[\\*?&~|", max_size=8))
@pytest.mark.filterwarnings("error")
def test_fuzzed_globs_compile_or_raise_our_error(glob):
    try:
        selector = expression("labels/k", "Matches", glob)
    except SelectorError as error:
        assert glob[error.position] in "[\\"
    else:
        assert selector == expression("labels/k", "MatchesAny", glob)


@pytest.mark.timeout(20)
def test_no_pattern_takes_exponential_time():
    assert not expression("labels/k", "Matches", "*a" * 400 + "*b").matches({"k": "a" * 5000})


def test_a_prefix_is_a_range_scan():
    store = Store(pod(f"p{number}", labels={"all": ""}) for number in range(1000))
    assert store.count(expression("name", "Matches", "p*")) == 1000
    plan = store.explain(expression("name", "Matches", "p12*") & "all")
    assert [(step.action, step.posting_size) for step in plan.steps] == [("start", 11), ("intersect", 1000)]


def test_joint_key_indexes_do_not_pile_up(store):
    with store.view(expression(":name:labels/kept", "Equals", "new:")) as view:
        for number in range(100):
            assert store.count(expression(f":name:labels/k{number}", "Equals", "web:")) == 1
        store.upsert(pod("new"))
        assert len(store._table._contents.derived) < 20 and len(view) == 1


def test_no_index_is_dropped_while_a_query_uses_it():
    def crowded():
        store = Store(pod(name, labels={"a": name}, status={"qosClass": "Low"}) for name in "pq")
        store.list(old)
        for number in range(15):
            store.count_by(f"spec.x{number}")
        return store

    old, new = expression(":qosclass:name", "Equals", "Low:p"), expression(":labels/a:name", "NotEqual", "")
    assert names(crowded().list(expression("name", "In", "p", "q") & old & new)) == ["p"]
    store = crowded()
    with store.view(old | expression(":labels/a:name", "Equals", "")) as view:
        store.upsert(pod("p", labels={"a": "p"}, status={"qosClass": "High"}))
        assert view.list() == []
    for number in range(17):
        old |= expression(f":labels/k{number}:name", "Equals", "")
    with pytest.raises(ObjectError):
        Store([pod("p", status={"qosClass": {}})]).list(old)


async def test_the_server_refuses_the_text_of_an_expression(api):
    for parts in (
        ("name", "Equals", "a"),
        ("labels/a", "Matches", "a"),
        ("labels/a", "In"),
        ("labels/a", "NotIn", "a,b"),
    ):
        with pytest.raises(ApiError, match="400"):
            await api.list("/api/v1/pods", labelSelector=str(expression(*parts)))


def test_node_selector_terms():
    nodes = Store(
        [node("a", {"zone": "x", "gpus": "2"}), node("b", {"zone": "y", "gpus": "10"}), node("c", {"zone": "x"})]
    )
    many = {"matchExpressions": [{"key": "gpus", "operator": "Gt", "values": ["2"]}]}
    not_a = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
    terms = [many, {}, not_a | {"matchExpressions": [{"key": "gpus", "operator": "DoesNotExist"}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    placed = Store([pod("p", affinity=affinity, nodeSelector={"zone": "x"})]).list()[0]
    model = placed.decode(k8s.V1Pod)
    required = model.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    for spelling in (terms, {"nodeSelectorTerms": terms}, required, required.to_dict(), required.node_selector_terms):
        assert names(nodes.list(spelling)) == ["b", "c"]
    for each in (placed, model, model.to_dict()):
        assert names(nodes.list(Selector.nodes_for(each))) == ["c"]
    assert nodes.list([{}]) == nodes.list({"nodeSelectorTerms": []}) == []
    assert nodes.count(Selector.nodes_for(pod("anywhere"))) == 3
    for bad in ({"matchFields": [{"key": "spec.x", "operator": "In", "values": ["a"]}]}, {"matchLabels": {"a": "b"}}):
        with pytest.raises(SelectorError):
            nodes.list([bad])
    with pytest.raises(SelectorError, match="expected a pod"):
        Selector.nodes_for(node("a"))


@given(st.text(max_size=300) | st.text("a.-_", max_size=80))
@pytest.mark.slow
def test_label_value_is_valid_and_stable_when_applied_again(text):
    value = label_value(text)
    assert Selector.parse({"k": value}).matches({"k": value}) and label_value(value) == value


async def test_label_values_are_accepted_by_the_server_and_never_change(api, ns):
    expected = {
        "web": "web",
        "": "",
        "team/web:1": "team-web-1-97f39ea6c6",
        "日本": "x-cf2abf0c5b",
        "a" * 64: "a" * 52 + "-ffe054fe7a",
    }
    assert {text: label_value(text) for text in expected} == expected
    labels = {f"k{number}": value for number, value in enumerate(expected.values())}
    assert (await api.create(config_map("c", ns, labels)))["metadata"]["labels"] == labels
    assert label_value("a" * 64) != label_value("a" * 65)

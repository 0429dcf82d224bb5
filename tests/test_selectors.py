import copy
import enum
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes_asyncio import client as k8s

from labelcache import Selector, SelectorError, Store
from tests.support.objects import manifest, pod, service

parse = Selector.parse


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("a=x,", 4),
        (",a", 0),
        ("!a=x", 2),
        ("!!a", 1),
        ("a>=1", 2),
        ("a>-1", 2),
        ("a>x", 2),
        ("a IN (x)", 2),
        ("a in x", 5),
        ("a in (x, 'y')", 9),
        ("a in (x", 7),
        ("a=x, b=é", 7),
        ("ok, UP.per/a", 4),
        ("a=x y", 4),
        ("a=x\0", 2),
        ("a=x\v", 2),
        (f"a={'x' * 64}", 2),
    ],
)
def test_errors_point_at_the_mistake(text, position):
    with pytest.raises(SelectorError, match=f"position {position}") as caught:
        parse(text)
    assert caught.value.position == position


def test_error_shows_a_caret_and_no_control_characters():
    with pytest.raises(SelectorError) as caught:
        parse("a=\x1b[2Jb")
    assert str(caught.value).splitlines()[1:] == [r"  a=\x1b[2Jb", "    ^"]


def test_every_spelling_is_one_selector():
    class Tier(enum.StrEnum):
        A = "a"

    expression = {"key": "tier", "operator": "In", "values": ["b", Tier.A]}
    model = k8s.V1LabelSelector(
        match_labels={"app": "web"}, match_expressions=[k8s.V1LabelSelectorRequirement(**expression)]
    )
    spellings = [
        "app=web,tier in (a,b)",
        " tier\tin( b ,a ) ,\napp == web ",
        {"matchLabels": {"app": "web"}, "matchExpressions": [expression]},
        {"match_labels": {"app": "web"}, "match_expressions": [expression]},
        model,
        model.to_dict(),
        parse({"app": "web"}) & "tier in (a,b)",
        "app in (web)" & parse("tier in (a,b),app=web"),
    ]
    assert len({parse(each) for each in spellings}) == 1
    assert {str(parse(each)) for each in spellings} == {"app=web,tier in (a,b)"}


@pytest.mark.parametrize("empty", ["", " \t", k8s.V1LabelSelector(), {"matchLabels": None}, {"matchExpressions": []}])
def test_empty_means_everything(empty):
    assert parse(empty) == Selector.everything()


@pytest.mark.parametrize("unclear", [None, {}, service("web", selector={"a": "b"}), k8s.V1Service()])
def test_unclear_input_points_to_selector_of(unclear):
    with pytest.raises(SelectorError, match=r"Selector\.of|metadata|apiVersion"):
        Store().list(unclear)


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"replicas": 1}, "replicas"),
        ({"canary": True}, "canary"),
        ({"app": None}, "app"),
        ({"app": ["a"]}, "app"),
        ({"app": "a b"}, "app"),
        ({1: "a"}, "1"),
        ({"app": "web", "matchLabels": {"a": "b"}}, "app"),
        ({"matchLabel": {"a": "b"}}, "matchLabel"),
        ({"matchLabels": {"a": 1}}, "'a'"),
        ({"matchLabels": {"a": "b"}, "match_labels": {"c": "d"}}, "two spellings"),
        ({"matchExpressions": [{"key": "a", "operator": "In"}]}, "at least one"),
        ({"matchExpressions": [{"key": "a", "operator": "In", "values": "xy"}]}, "must be a list"),
        ({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["x"]}]}, "no values"),
        ({"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["1"]}]}, "Gt"),
        ({"matchExpressions": [{"key": "a", "operator": "Exists", "value": "x"}]}, "value"),
        (["a=b"], "node selector term"),
        ([], "list"),
        (b"a=b", "bytes"),
        (k8s.V1ServiceSpec(), "not a selector"),
        (k8s.V1LabelSelectorRequirement(key="a", operator="Exists"), "not a selector"),
    ],
)
def test_bad_structures_name_the_cause(bad, named):
    with pytest.raises(SelectorError, match=named):
        parse(bad)


def test_a_label_may_be_called_match_labels():
    assert parse({"matchLabels": "x"}) == parse("matchLabels=x")


def test_algebra():
    either = parse("a=1") | "b=2"
    assert [either.matches(labels) for labels in ({"a": "1"}, {"b": "2"}, {"a": "2"}, None)] == [1, 1, 0, 0]
    assert either & "c" == parse("a=1,c") | "c,b=2"
    assert either & Selector.nothing() == Selector.nothing()
    assert either | Selector.nothing() == either
    assert either | "" == Selector.everything()
    assert pickle.loads(pickle.dumps(either)) == copy.deepcopy(either) == either


def selected(selector):
    store = Store(
        [pod("web", "prod", {"app": "web"}), pod("db", "prod", {"app": "db"}), pod("web", "dev", {"app": "web"})]
    )
    return [each.key for each in store.list(selector)]


def owner(api_version, kind, **spec):
    return manifest(api_version, kind, "owner", "prod", spec=spec)


WEB = {"matchLabels": {"app": "web"}}
WORKLOADS = [("apps/v1", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")]


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (service("s", "prod", {"app": "web"}), ["prod/web"]),
        (service("s", "prod"), []),
        (service("s", "prod", {}), []),
        (service("s", "prod", {"app": "web"}, type="ExternalName"), []),
        *[(owner(*kind, selector=WEB), ["prod/web"]) for kind in [*WORKLOADS, ("batch/v1", "Job")]],
        (owner("v1", "ReplicationController", selector={"app": "db"}), ["prod/db"]),
        (owner("v1", "ReplicationController", template={"metadata": {"labels": {"app": "db"}}}), ["prod/db"]),
        (owner("policy/v1", "PodDisruptionBudget", selector={}), ["prod/db", "prod/web"]),
        (owner("policy/v1", "PodDisruptionBudget"), []),
        (owner("networking.k8s.io/v1", "NetworkPolicy", podSelector={}), ["prod/db", "prod/web"]),
        (owner("networking.k8s.io/v1", "NetworkPolicy", podSelector=WEB), ["prod/web"]),
    ],
)
def test_selector_of(obj, expected):
    assert selected(Selector.of(obj)) == expected
    assert selected(Selector.of(Store([obj]).list()[0])) == expected


def test_selector_of_a_model_and_of_its_dict():
    spec = k8s.V1NetworkPolicySpec(pod_selector=k8s.V1LabelSelector(match_labels={"app": "db"}))
    model = k8s.V1NetworkPolicy(metadata=k8s.V1ObjectMeta(namespace="prod"), spec=spec)
    assert selected(Selector.of(model)) == ["prod/db"]
    assert selected(Selector.of(model.to_dict() | {"kind": "NetworkPolicy"})) == ["prod/db"]


def test_selector_of_by_path():
    monitor = owner("example.com/v1", "Monitor", targets=[{"pods": WEB}, {"pods": {"app": "db"}}])
    assert selected(Selector.of(monitor, path="spec.targets[0].pods")) == ["prod/web"]
    assert selected(Selector.of(monitor, path="spec.targets[*].pods")) == ["prod/db", "prod/web"]
    assert selected(Selector.of(monitor | {"status": {"selector": "app=db"}}, path="status.selector")) == ["prod/db"]
    assert selected(Selector.of(monitor, path="spec.absent")) == []
    assert Selector.of(pod("p", nodeSelector={"disk": "ssd"}), path="spec.nodeSelector").matches({"disk": "ssd"})
    assert Selector.of(pod("p"), path="spec.nodeSelector").matches({})


@pytest.mark.parametrize("obj", [pod("p"), owner("serving.knative.dev/v1", "Service"), {"spec": {"selector": WEB}}])
def test_selector_of_an_unknown_kind_asks_for_a_path(obj):
    with pytest.raises(SelectorError, match="path="):
        Selector.of(obj)


def test_matches_needs_the_namespace_when_the_selector_has_one():
    selector = Selector.of(service("s", "prod", {"app": "web"}))
    assert selector.matches({"app": "web"}, namespace="prod")
    assert not selector.matches({"app": "web"}, namespace="dev")
    with pytest.raises(SelectorError, match="namespace="):
        selector.matches({"app": "web"})


def test_limits():
    assert parse(f"a in ({','.join(map(str, range(50_000)))})").matches({"a": "49999"})
    with pytest.raises(SelectorError, match="limit is 50,000"):
        parse(f"a in ({','.join(map(str, range(50_001)))})")
    with pytest.raises(SelectorError, match="limit is 1,000,000"):
        parse("a," * 500_001)
    many = Selector.nothing()
    for number in range(101):
        many |= f"a={number}"
    with pytest.raises(SelectorError, match="limit is 10,000"):
        many & many


@pytest.mark.parametrize("unit", [" ", "a", "a.", "a-", "a in (", "(", ",", "a in (,", "!", "0"])
def test_hostile_text_is_refused_with_a_short_message(unit):
    with pytest.raises(SelectorError) as caught:
        parse("a>" + unit * (999_000 // len(unit)) + "/)")
    assert len(str(caught.value)) < 600


PIECES = st.sampled_from([*"ab1 ,()!=<>/.-_\t\n\0", "in", "notin", " in ", "=="])


@settings(max_examples=1500)
@given(st.text() | st.lists(PIECES, max_size=12).map("".join))
@pytest.mark.slow
def test_fuzzed_text_parses_and_prints_back_or_raises_our_error(text):
    try:
        selector = parse(text)
    except SelectorError as error:
        assert 0 <= error.position <= len(text)
    else:
        assert parse(str(selector)) == selector


WORDS = st.sampled_from(["matchLabels", "matchExpressions", "key", "operator", "values", "In", "Exists", "a", ""])
DATA = st.recursive(WORDS | st.none() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))


@settings(max_examples=500)
@given(DATA)
@pytest.mark.slow
def test_fuzzed_structures_parse_or_raise_our_error(data):
    try:
        selector = parse(data)
    except SelectorError:
        return
    assert Store([pod("p", labels={"a": "a"})]).count(selector) == selector.matches({"a": "a"})

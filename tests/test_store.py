import gc
import random
import subprocess
import sys
import tracemalloc

import pytest

from labelcache import ObjectError, ScopeError, Selector, Step, Store
from tests.support.objects import node, pod


@pytest.fixture
def store():
    def labels(number):
        return {"app": f"app-{number % 50}", "env": "dev" if number % 4 == 0 else "prod", "rank": str(number)}

    return Store(pod(f"p{number}", f"ns{number % 2}", labels(number)) for number in range(200))


def test_explain_starts_small_and_subtracts_last(store):
    plan = store.explain("env!=dev,rank,app=app-2", namespace="ns0")
    assert plan.steps == (
        Step("start", "app=app-2", 4, 4),
        Step("intersect", "@metadata.namespace=ns0", 100, 4),
        Step("intersect", "rank", 200, 4),
        Step("subtract", "env!=dev", 50, 2),
    )
    assert plan.rows == 2
    assert str(plan).splitlines()[-1].split() == ["subtract", "env!=dev", "50", "2"]


def test_explain_reports_only_what_ran(store):
    assert store.explain("env=prod,app=gone").steps == (Step("start", "app=gone", 0, 0),)
    assert store.explain("!env").steps == (Step("start", "every object", 200, 200), Step("subtract", "!env", 200, 0))
    assert [step.action for step in store.explain("rank>10,app=app-2").steps] == ["start", "test"]
    assert store.explain("rank>197,env=prod").steps[0] == Step("start", "rank>197", 2, 2)
    assert store.explain(Selector.parse("app=app-1") | "app=app-2").steps[-1] == Step("unite", "alternative 2", 4, 8)


def test_count_by(store):
    assert store.count_by("env") == {"dev": 50, "prod": 150}
    assert store.count_by("app", "rank<3", namespace="ns0") == {"app-0": 1, "app-2": 1}
    assert store.count_by("absent") == {}


def test_get_and_delete(store):
    assert store.get("p1", namespace="ns1") is store.get("ns1/p1") is not None
    assert store.get("p1", namespace="ns0") is None
    for ambiguous in (store.get, store.delete):
        with pytest.raises(ScopeError, match="namespace="):
            ambiguous("p1")
    with pytest.raises(ScopeError):
        store.get("ns1/p1", namespace="ns0")
    assert store.delete("p1", namespace="ns1").name == "p1"
    assert store.delete("ns1/p1") is None
    assert len(store) == 199
    assert Store([node("a")]).get("a").namespace is None
    assert Store([node("a")]).get("b") is None


def test_an_empty_store_is_true():
    assert Store() and len(Store()) == 0


def test_changing_a_result_or_an_input_changes_nothing():
    obj = pod("a", labels={"app": "web"})
    store = Store([obj])
    obj["metadata"]["labels"]["app"] = "db"
    for _ in range(3):
        store.list("app=web").clear()
    assert [each.labels for each in store.list("app=web")] == [{"app": "web"}]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (None, "NoneType"),
        ("text", "str"),
        ({}, "no metadata"),
        ({"metadata": None}, "metadata"),
        ({"metadata": {}}, "name"),
        ({"metadata": {"name": 1}}, "name"),
        ({"metadata": {"name": ""}}, "empty"),
        ({"metadata": {"name": "ns0/p0"}}, "'/'"),
        (pod("p0", "ns0", {"replicas": 1}), "replicas"),
        (pod("p0", "ns0", ["a"]), "labels"),
        (pod("p0", "ns0", x=object()), "object"),
        (pod("p0", "ns0", x=float("nan")), "float"),
        (pod("p0", "ns0", x="\ud800"), "Unicode"),
        (pod("p0", "ns0", x=nested(100_000)), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_object_changes_nothing(store, bad, cause):
    before = store.list()
    with pytest.raises(ObjectError, match=cause):
        store.upsert(bad)
    assert store.list() == before


def test_nesting_within_the_limit_is_kept():
    assert Store([pod("deep", x=nested(500))]).list()[0].to_dict()["spec"]["x"] == nested(500)


def test_order_holds_through_random_growth_and_shrinkage():
    rng = random.Random(1)
    store, model = Store(), {}
    for _ in range(60):
        for _ in range(rng.choice([1, 5, 300])):
            namespace, name = rng.choice(["a", "a-b", "a0", "b"]), f"p{rng.randrange(600)}"
            if rng.random() < 0.3:
                store.delete(name, namespace=namespace)
                model.pop(f"{namespace}/{name}", None)
            else:
                model[f"{namespace}/{name}"] = size = rng.randrange(100)
                store.upsert(pod(name, namespace, {"n": str(size)}))
        for below in (1, 5, 60, 100):
            found = [(each.key, int(each.labels["n"])) for each in store.list(f"n<{below}")]
            assert found == sorted(each for each in model.items() if each[1] < below)


@pytest.mark.slow
def test_memory_is_flat_while_everything_is_replaced():
    store = Store()

    def replace_everything(rounds):
        for turn in rounds:
            for number in range(200):
                store.delete(f"p{turn - 1:04}-{number}", namespace=f"ns{turn - 1:04}")
                store.upsert(pod(f"p{turn:04}-{number}", f"ns{turn:04}", {f"k{turn}-{number % 20}": f"{turn}{number}"}))
                store.list(f"k{turn}-{number % 20}>{number}", fields={"metadata.name": "x"})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm, later = replace_everything(range(15)), replace_everything(range(15, 60))
    finally:
        tracemalloc.stop()
    assert later - warm < 100_000  # 9,000 objects came and went


def test_an_object_that_arrives_alone_takes_only_its_compressed_size():
    store = Store()
    tracemalloc.start()
    try:
        for number in range(50):
            store.upsert(pod(f"p{number}", filler="x" * 100_000))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 500_000


def test_store_and_selector_do_without_the_kubernetes_client():
    code = "import sys; from labelcache import Selector, Store; print('kubernetes_asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_one_kind_does_not_replace_another():
    store = Store([pod("web")])
    with pytest.raises(ObjectError, match="Store for each kind"):
        store.upsert(pod("web") | {"kind": "Service"})
    assert store.list() == [pod("web")]


def test_a_change_from_1_to_true_is_a_change():
    store = Store([pod("p", x=1), pod("p", x=True)])
    assert store.list()[0]["spec"]["x"] is True


@pytest.mark.xfail(sys.version_info >= (3, 14), reason="every dict is tracked")
def test_the_garbage_collector_has_nothing_to_walk_for_an_object():
    """Otherwise a large sync sets off full collections, each a pause for the whole program."""
    gc.collect()
    before = len(gc.get_objects())
    store = Store(pod(f"p{number}", labels={"n": str(number)}) for number in range(1000))
    gc.collect()
    assert len(gc.get_objects()) - before < 100
    assert store.get("default/p7").labels == {"n": "7"}

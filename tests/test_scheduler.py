"""`Selector.nodes_for`, beside the real scheduler."""

import random

import pytest

from labelcache import Selector, SelectorError
from tests.support.api import ApiError
from tests.support.objects import names, node, pod
from tests.support.waiting import eventually

NODES = {"n1": {"a": "1", "b": "x"}, "n2": {"a": "7"}, "n3": {"a": "1.5", "b": ""}, "n4": {"a": "007"}, "n5": {}}
NUMBERS = ["1", "5", "06", "1.5", "x", "", "-1", "+2", "99999999999999999999"]


@pytest.fixture(scope="module")
def real(start_cluster, need):
    need("kube-scheduler")
    with start_cluster() as cluster:
        cluster.run("kube-scheduler", f"--kubeconfig={cluster.kubeconfig()}", "--leader-elect=false", "--secure-port=0")
        yield cluster


def requiring(terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


async def test_generated_affinities(api, cache, ns):
    chance = random.Random(13)

    def expression():
        operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Gt", "Lt", "Lt"])
        values = chance.sample(NUMBERS, 1 if operator in ("Gt", "Lt") else 2 if "In" in operator else 0)
        return {"key": chance.choice("aab"), "operator": operator, "values": values}

    def term():
        named = {
            "key": "metadata.name",
            "operator": chance.choice(["In", "NotIn"]),
            "values": [chance.choice(list(NODES))],
        }
        expressions = [expression() for _ in range(chance.choice([0, 1, 1, 1, 2]))]
        return {"matchExpressions": expressions, "matchFields": [named] * (chance.random() < 0.2)}

    for name, labels in NODES.items():
        await api.create(node(name, labels | {"name": name}, pods="1000", cpu="1", memory="1Gi"))
    nodes, expected, with_a_bad_term = await cache.informer("nodes"), {}, 0
    for number in range(70):
        terms = [term() for _ in range(chance.randint(1, 3))]
        spec = {"affinity": requiring(terms), "tolerations": [{"operator": "Exists"}]}
        try:
            made = [
                await api.create(pod(f"p{number}-{each}", ns, nodeSelector={"name": each}, **spec)) for each in NODES
            ]
        except ApiError:  # newer servers refuse a value such as -1
            continue
        allowed = names(nodes.list(Selector.nodes_for(pod("p", **spec))))
        for name, each in zip(NODES, made, strict=True):
            expected[each["metadata"]["name"]] = name in allowed
            assert nodes.count(Selector.nodes_for(each)) == (name in allowed)
        try:
            Selector.parse(terms)
        except SelectorError:
            with_a_bad_term += bool(allowed)

    async def decided():
        pods = await api.list(f"/api/v1/namespaces/{ns}/pods")
        placed = {
            each["metadata"]["name"]: "nodeName" in each["spec"] for each in pods if each["status"].get("conditions")
        }
        return len(placed) == len(pods) and placed

    assert await eventually(decided, 120) == expected
    assert with_a_bad_term >= 5 and len(expected) > 150


def test_a_slip_that_no_server_would_take_is_still_refused():
    for term in ({"matchExpressions": [{"key": "a", "operator": "Gt", "values": [1]}]}, {"matchExpression": []}):
        with pytest.raises(SelectorError):
            Selector.nodes_for(pod("p", affinity=requiring([term])))

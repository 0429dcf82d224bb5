"""Views and reverse lookup."""

import gc
from decimal import Decimal

import pytest
from kubernetes_asyncio.client import V1ObjectMeta, V1Pod

from labelcache import ObjectError, ScopeError, SelectorError, StaleError, Store
from tests.support.objects import manifest, names, node, pod, service
from tests.support.waiting import eventually, is_stale

CPU = "spec.containers[*].resources.requests.cpu"


def requesting(name, *amounts, app="web"):
    return pod(name, labels={"app": app}, containers=[{"resources": {"requests": {"cpu": each}}} for each in amounts])


def test_sums_are_exact_and_follow_writes():
    store = Store([requesting("a", "100m", "0.2"), requesting("b", 2, None), requesting("c", "5", app="db")])
    with store.view("app=web", sums={"cpu": CPU, "pods": lambda _: 1}) as view:
        assert (len(view), view.sum("cpu"), view.sum("pods")) == (2, Decimal("2.3"), 2)
        store.upsert(requesting("c", "1e30", "1n"))
        store.upsert(requesting("b", 2, app="db"))
        assert (names(view.list()), view.sum("cpu")) == (["a", "c"], Decimal(f"{10**30}.300000001"))
        store.delete("default/c")
        assert view.sum("cpu") == Decimal("0.3")
        with pytest.raises(SelectorError, match=r"no sum 'gpu'.*cpu"):
            view.sum("gpu")
    with pytest.raises(StaleError, match="closed"):
        len(view)


def test_a_bad_value_spoils_only_its_sum_until_the_object_changes():
    store = Store([requesting("a", "1")])
    view = store.view(sums={"cpu": CPU, "pods": lambda _: 1, "raises": lambda pod: 1 / (pod.name != "bad")})
    store.upsert(requesting("bad", "2 cores"))
    for name, cause in (("cpu", "not a quantity"), ("raises", "ZeroDivisionError")):
        with pytest.raises(ObjectError, match=f"'{name}' failed on 'default/bad'.*{cause}"):
            view.sum(name)
    assert len(view) == view.sum("pods") == 2
    store.upsert(requesting("bad", "2"))
    assert view.sum("cpu") == 3


def test_a_view_on_an_index_that_failed_raises():
    store = Store()
    store.add_index("app", lambda pod: pod.labels["app"])
    view = store.view(fields={"app": "web"})
    store.upsert(pod("unlabelled"))
    with pytest.raises(ObjectError, match="unlabelled"):
        len(view)
    store.upsert(requesting("unlabelled"))
    assert len(view) == 1


def test_views_that_are_closed_dropped_or_refused_leave_nothing_behind():
    store = Store([pod("a")])
    store.view("a=1,b in (1,2)", namespace="x").close()
    store.view("c")
    with pytest.raises(SelectorError):
        store.view(sums={"x": "bad..path"})
    gc.collect()
    store.upsert(pod("b"))
    assert not any(vars(store._table._router).values())


async def test_views_survive_a_relist_and_obey_staleness(api, relay, real, new_cache, ns):
    def sized(name, size):
        return manifest("v1", "ConfigMap", name, ns, {"counted": ""}, data={"size": size})

    for each in (sized("a", "1Ki"), sized("b", "1k")):
        await api.create(each)
    maps = await new_cache(relay.url, max_staleness=2).informer("configmaps", namespace=ns)
    view = maps.view("counted", sums={"size": "data.size"})
    await relay.go_down()
    await api.delete(sized("a", ""))
    await api.create(sized("c", "5"))
    real.compact()
    await eventually(lambda: is_stale(maps))
    for read in (view.list, view.__len__, lambda: view.sum("size")):
        with pytest.raises(StaleError):
            read()
    relay.heal()
    await eventually(lambda: view.sum("size") == 1005)
    assert names(view.list()) == ["b", "c"]


def test_selecting_for_each_kind():
    def owner(api_version, kind, namespace="prod", **spec):
        return manifest(api_version, kind, kind.lower(), namespace, spec=spec)

    without_canary = {"matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]}
    owners = Store(
        [
            service("web", "prod", {"app": "web"}),
            service("web", "dev", {"app": "web"}),
            service("manual", "prod"),
            owner("apps/v1", "Deployment", selector={"matchLabels": {"app": "web"}, **without_canary}),
            owner("policy/v1", "PodDisruptionBudget", selector=without_canary),
            owner("networking.k8s.io/v1", "NetworkPolicy", podSelector={}),
        ]
    )
    web = pod("p", "prod", {"app": "web"})
    model = V1Pod(metadata=V1ObjectMeta(namespace="prod", labels={"app": "web"}))
    for each in (web, model, Store([web]).list()[0]):
        assert names(owners.selecting(each)) == ["deployment", "networkpolicy", "poddisruptionbudget", "web"]
    assert names(owners.selecting(pod("p", "prod", {"canary": ""}))) == ["networkpolicy"]
    assert owners.selecting(pod("p", "dev")) == []
    with pytest.raises(ScopeError, match="no namespace"):
        owners.selecting(pod("p", None, {"app": "web"}))


def test_selecting_by_path_and_with_a_bad_selector():
    def monitor(name, selector):
        return manifest("example.com/v1", "Monitor", name, "prod", spec={"pods": selector})

    monitors, web = Store([monitor("good", {"app": "web"})]), pod("p", "prod", {"app": "web"})
    assert names(monitors.selecting(web, path="spec.pods")) == ["good"]
    monitors.upsert(monitor("bad", {"app": 1}))
    assert names(monitors.selecting(web, path="spec.pods")) == ["good"]
    monitors.delete("prod/bad")
    assert names(monitors.selecting(web, path="spec.pods")) == ["good"]


async def test_selecting_outside_what_the_informer_knows(fake):
    cache = fake.cache()
    with pytest.raises(SelectorError, match="path="):
        (await cache.informer("pods")).selecting(pod("p"))
    with pytest.raises(ScopeError, match="not watched"):
        (await cache.informer("services", namespace="prod")).selecting(pod("p", "dev"))


def test_selecting_a_node_by_its_name():
    def pinned(operator):
        term = {"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["n1"]}]}
        return pod(operator, terms=[term])

    pods = Store([pinned("In"), pinned("NotIn")])
    assert [names(pods.selecting(node(name), path="spec.terms")) for name in ("n1", "n2")] == [["In"], ["NotIn"]]


def test_a_path_that_forgets_a_list_is_not_a_sum_of_zero():
    view = Store([requesting("a", "1")]).view(sums={"cpu": CPU.replace("[*]", "")})
    with pytest.raises(ObjectError, match=r"put \[\*\]"):
        view.sum("cpu")

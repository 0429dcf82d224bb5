"""The four jobs in docs/examples, against the real server."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from docs.examples import affinity, node_templates
from docs.examples.node_quotas import Quotas, Verdict
from docs.examples.sharded_inventory import Collision, Inventory, TooLarge
from labelcache import SelectorError
from tests.support.objects import node, pod
from tests.support.waiting import install

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


@pytest.fixture
def run(real, tmp_path):
    """Runs an example as a program. An argument that is a list becomes a file."""

    async def run(name, *arguments, status=0):
        for each in arguments:
            if isinstance(each, list):
                (tmp_path / "input").write_text(json.dumps(each))
        command = [
            sys.executable,
            EXAMPLES / name,
            *(a if isinstance(a, str) else tmp_path / "input" for a in arguments),
        ]
        environment = os.environ | {"KUBECONFIG": real.kubeconfig()}
        done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run


async def test_affinity(api, cache, new_namespace, ns, run):
    other = await new_namespace()
    busy = [{"name": "main", "image": "x", "resources": {"requests": {"cpu": "1"}}}]
    for each in (
        pod("web", ns, {"app": "redis-client"}, containers=busy),
        pod("cache", ns, {"app": "redis-a"}, containers=busy),
        pod("idle-cache", ns, {"app": "redis-b"}),
        pod("idle", ns),
        pod("neutral", ns, containers=busy),
        pod("far", other, {"app": "redis-c"}),
    ):
        await api.create(each)
    rules = [
        {"match": [{"key": "labels/app", "operator": "Matches", "values": ["redis-*"]}], "weight": 10},
        {"match": [{"key": "qosclass", "operator": "Equals", "values": ["BestEffort"]}], "weight": -3},
        {"scope": [], "match": [{"key": ":,-namespace,name", "operator": "In", "values": [f"{other}-far"]}]},
    ]
    expected = [(f"{ns}/cache", 10), (f"{ns}/idle-cache", 7), (f"{other}/far", 1), (f"{ns}/idle", -3)]
    pods = await cache.informer("pods")
    assert affinity.rank(pods, pods.get(f"{ns}/web"), rules) == expected
    assert (await run("affinity.py", f"{ns}/web", rules)).stdout.splitlines() == [f"{w:+} {key}" for key, w in expected]


async def test_affinity_from_nris_annotations(api, ns, run):
    def app(name):
        return {"key": "labels/app", "operator": "Equals", "values": [name]}

    pull = {"main": [{"match": app("a"), "weight": 0}, {"match": app("b"), "weight": 5000}], "side": ["main"]}
    push = {"main": [{"match": app("c")}, {"match": app("d"), "scope": app("d"), "weight": 2000}]}
    annotations = dict(zip(affinity.SIGNS, map(yaml.safe_dump, (pull, push)), strict=True))
    await api.create(pod("web", ns, metadata={"annotations": annotations}))
    for name in "abcd":
        await api.create(pod(name, ns, {"app": name}))
    found = (await run("affinity.py", f"{ns}/web")).stdout.replace(f"{ns}/", "").splitlines()
    assert [line for line in found if "/" not in line] == ["+1000 b", "+1 a", "-1 c", "-1000 d"]
    assert "needs a match" in (await run("affinity.py", f"{ns}/web", [{"weight": 1}], status=1)).stderr


@pytest.fixture
async def nodes(cache):
    return await cache.informer("nodes")


@pytest.fixture
def like(ns):
    return lambda name="template", zone="a", **capacity: node(f"{ns}-{name}", {"pool": ns, "zone": zone}, **capacity)


async def test_quotas_check(api, nodes, ns, like, run):
    definitions = [
        {"id": "pool", "selector": f"pool={ns}", "limits": {"cpu": 7, "memory": "1Ki", "example.com/gpu": 1}},
        {"id": "zone-a", "selector": {"pool": ns, "zone": "a"}, "limits": {"nodes": 3, "cpu": None}},
    ]
    async with Quotas.watch(nodes, definitions) as quotas:
        for name in "12":  # each counts as 2 cores and 101 bytes
            await nodes.wait_for_write(await api.create(like(name, cpu="1100m", memory="100100m")))
        assert quotas.check(like(zone="b", cpu="2"), 2) == Verdict(1, {"pool": ["cpu"]})
        assert quotas.check(like(zone="b", cpu="2001m", memory="822"), 1) == Verdict(1, {})
        assert quotas.check(like(zone="b", memory="822001m"), 1) == Verdict(0, {"pool": ["memory"]})
        gpu = like(cpu="1", **{"example.com/gpu": "1"})
        assert quotas.check(gpu, 4) == Verdict(1, {"pool": ["cpu", "example.com/gpu"], "zone-a": ["nodes"]})
        assert quotas.check(node("elsewhere", cpu="1000"), 99) == Verdict(99, {})
        assert quotas.check(like(cpu="100"), 0) == Verdict(0, {})
        with pytest.raises(ValueError, match="-1"):
            quotas.reserve(like(), -1)
        await nodes.wait_for_write(await api.relabel(like("1"), pool=None))
        assert quotas.check(like(cpu="2"), 2) == Verdict(2, {})
    assert "fit=2" in (await run("node_quotas.py", definitions, f"{ns}-2", "5")).stdout


async def test_quotas_reserve(api, nodes, ns, like):
    await nodes.wait_for_write(await api.create(like("old", cpu="2")))
    async with Quotas.watch(nodes, [{"id": "q", "selector": f"pool={ns}", "limits": {"cpu": 12}}]) as quotas:
        template = like(cpu="2")

        async def room_after(write):
            await nodes.wait_for_write(await write)
            return quotas.check(template, 99).fit

        assert quotas.reserve(template, 6).exceeded and quotas.check(template, 99).fit == 5
        assert not quotas.reserve(template, 2).exceeded and not quotas.reserve(template, 1).exceeded
        assert await room_after(api.relabel(like("old"), touched="yes")) == 2
        assert await room_after(api.create(like("first", cpu="2"))) == 2
        assert await room_after(api.relabel(like("first"), touched="yes")) == 2
        assert await room_after(api.create(like("unreserved", zone="b", cpu="2"))) == 1
        assert await room_after(api.create(node(f"{ns}-late", cpu="2"))) == 1
        assert await room_after(api.relabel(like("late"), pool=ns, zone="a")) == 1
        assert await room_after(api.delete(like("first"))) == 2
        quotas.release(template)
        assert quotas.check(template, 99).fit == 3


async def test_gpus_stay_reserved_until_their_node_advertises_them(api, nodes, ns, like):
    gpu = f"example.com/{ns}"
    template, bare = like(cpu="2", **{gpu: "8"}), like("joins", cpu="2")
    async with Quotas.watch(nodes, [{"id": "everywhere", "limits": {gpu: 16}}]) as quotas:
        assert not quotas.reserve(template, 1).exceeded
        advertising = (api.patch(bare, {"status": {"capacity": {gpu: count}}}, "/status") for count in "18")
        for write in (api.create(bare), *advertising):
            await nodes.wait_for_write(await write)
            assert quotas.check(like(**{gpu: "1"}), 99).fit == 8
        await nodes.wait_for_write(await api.delete(bare))
        assert quotas.check(template, 9).fit == 2


async def test_a_node_meets_the_reservation_that_is_most_like_it(api, nodes, ns, like):
    limits = {f"pool={ns},gpu": 2, f"pool={ns},!gpu": 1}
    plain, gpu = like(), like("gpu")
    gpu["metadata"]["labels"]["gpu"] = ""
    async with Quotas.watch(
        nodes, [{"id": s, "selector": s, "limits": {"nodes": n}} for s, n in limits.items()]
    ) as quotas:
        quotas.reserve(plain, 1)
        quotas.reserve(gpu, 1)
        await nodes.wait_for_write(await api.create(gpu))
        assert (quotas.check(plain, 9).fit, quotas.check(gpu, 9).fit) == (0, 1)


async def test_node_templates(api, ns, run):
    tag, shape = node_templates.STORAGE_TAG, {"cpu": 4, "memory": "16Gi", "ephemeral-storage": "10Gi"}
    pools = [
        {"name": "plain", "labels": {"disk": "hdd", "gen": "3"}, "capacity": shape},
        {"name": "broken", "labels": {"disk": "ssd"}, "capacity": shape, "tags": {tag: "50GiB"}},
        {"name": "roomy", "labels": {"disk": "ssd", "gen": "5"}, "capacity": shape, "tags": {tag: "50Gi"}},
    ]

    def asking(name="main", **requests):
        return {"name": name, "image": "x", "resources": {"requests": requests}}

    old = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gen", "operator": "Lt", "values": ["4"]}]}]}
    sidecar = asking("sidecar", cpu="2") | {"restartPolicy": "Always"}
    cases = {
        "any": ({}, "plain,roomy"),
        "ssd": ({"nodeSelector": {"disk": "ssd"}}, "roomy"),
        "old": ({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": old}}}, "plain"),
        "scratch": ({"containers": [asking(n, **{"ephemeral-storage": "25Gi"}) for n in "ab"]}, "roomy"),
        "too-much": ({"containers": [asking(**{"ephemeral-storage": "51Gi"})]}, "<none>"),
        "init": ({"initContainers": [asking("init", cpu="4")], "containers": [asking(cpu="3")]}, "plain,roomy"),
        "sidecar": ({"initContainers": [sidecar], "containers": [asking(cpu="3")]}, "<none>"),
        "scheduled": ({"nodeName": "n"}, None),
    }
    for name, (spec, _) in cases.items():
        await api.create(pod(name, ns, **spec))
    done = await run("node_templates.py", pools, status=1)
    found = dict(line.removeprefix(f"{ns}/").split() for line in done.stdout.splitlines() if line.startswith(ns))
    assert found == {name: expected for name, (_, expected) in cases.items() if expected}
    (error,) = done.stderr.splitlines()
    assert all(part in error for part in ("pool broken", tag, "'50GiB'", " 50Gi "))
    await run("node_templates.py", pools[::2])


@pytest.fixture
async def inventory(api, cache, client, ns):
    definition = yaml.safe_load((EXAMPLES / "inventory_crd.yaml").read_bytes())
    where = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    if not await api.list(where, fieldSelector=f"metadata.name={definition['metadata']['name']}"):
        await install(api, definition)
    shards = await cache.informer("inventoryshards.example.com", namespace=ns)
    return lambda name="app", size=2: Inventory(client, shards, ns, name, size)


def layout(inventory):
    return ["".join(shard["spec"]["entries"]) for shard in inventory.shards()]


@pytest.mark.parametrize("name", ["app", ".".join(["a" * 51] * 5)[:253]], ids=["short", "longest"])
async def test_inventory(inventory, name):
    ours, neighbour, letters = inventory(name), inventory("neighbour"), list("abcdefghijklmnopqrstuvw")
    await neighbour.store(["z"])
    await ours.store(letters[:3])
    assert layout(ours) == ["ab", "c"]
    await ours.grow(letters)
    assert ours.load() == letters and layout(ours)[1::10] == ["cd", "w"]
    assert all(shard.labels == {f"{name}/id": ""} and len(shard.name) <= 63 for shard in ours.shards())
    await ours.store(list("xwkb"))
    assert layout(ours) == ["bk", "wx"]
    await ours.prune([*letters, "x"])
    assert layout(ours) == [""]
    await ours.destroy()
    assert (layout(ours), layout(neighbour)) == ([], ["z"])


@pytest.mark.parametrize("size", [3, 2, 5], ids=["same size", "smaller", "larger"])
async def test_an_inventory_loses_nothing_when_it_stops_midway(inventory, monkeypatch, size):
    class Stop(Exception):
        pass

    for allowed in itertools.count():
        name = f"stop{allowed}"
        await inventory(name, 3).store(list("abcdefghijkl"))
        stopping = inventory(name, size)
        wait, writes = stopping._shards.wait_for_write, itertools.count()

        async def stop_after_enough(written, wait=wait, writes=writes, allowed=allowed):
            await wait(written)
            if next(writes) == allowed:
                raise Stop

        with monkeypatch.context() as patch:
            patch.setattr(stopping._shards, "wait_for_write", stop_after_enough)
            try:
                await stopping.prune("adhk")
                break
            except Stop:
                loaded = stopping.load()
                assert set(loaded) >= set("bcefgijl") and len(loaded) == len(set(loaded))
        await stopping.prune("adhk")
        assert "".join(layout(stopping)) == "bcefgijl"
    assert allowed >= 4


@pytest.mark.parametrize("filler", ["x", "<", "\N{ROCKET}"])
async def test_an_inventory_of_long_entries(inventory, filler):
    ours = inventory(size=5000)
    entries = [f"{number:04}".ljust(333, filler) for number in range(5000 if filler == "x" else 1000)]
    await ours.store(entries)
    assert ours.load() == entries and len(layout(ours)) > 2 and all(layout(ours))
    await ours.prune(entries[::2])
    assert ours.load() == entries[1::2] and all(layout(ours))
    with pytest.raises(TooLarge):
        await ours.grow(["short", filler * 1_000_000])
    assert ours.load() == entries[1::2]


async def test_inventory_collisions_bad_names_and_the_program(inventory, ns, run):
    await inventory("app-1").store(["theirs"])
    with pytest.raises(Collision, match="shard 1 of app would be app-1"):
        await inventory("app").store(list("abc"))
    assert (inventory("app-1").load(), layout(inventory("app"))) == (["theirs"], [])
    await inventory("app").store(["a"])
    with pytest.raises(Collision):
        await inventory("app").grow(list("bc"))
    assert layout(inventory("app")) == ["a"]
    await inventory("other", 1).store(list("ab"))
    assert "which already exists" in (await run("sharded_inventory.py", ns, "other-1", "grow", "c", status=1)).stderr
    with pytest.raises(SelectorError):
        inventory("a,b")
    assert (await run("sharded_inventory.py", ns, "app", "grow", "b", "c")).stdout.split() == list("abc")

"""The example controller, beside the real EndpointSlice controller."""

import asyncio
import random

import pytest

from docs.examples.service_endpoints import track
from tests.support.objects import node, pod, service
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def real(start_cluster, need):
    need("kube-controller-manager")
    with start_cluster("--watch-cache-sizes=pods#0") as cluster:
        cluster.start_controllers("endpointslice")
        yield cluster


async def test_finds_the_same_pods_as_kubernetes(real, api, relay, new_cache, new_namespace, metric):
    rng = random.Random(0)
    namespaces = [await new_namespace(), await new_namespace()]
    await api.create(node("n"))
    selectors = {
        "a": {"app": "a"},
        "b": {"app": "b"},
        "a-x": {"app": "a", "tier": "x"},
        "y": {"tier": "y"},
        "none": None,
    }
    for namespace in namespaces:
        for name, selector in selectors.items():
            await api.create(service(name, namespace, selector, publishNotReadyAddresses=name == "y"))
    ours, live, serial = {}, [], iter(range(1, 10**6))
    controller = asyncio.create_task(track(new_cache(relay.url), ours.__setitem__))

    async def churn():
        for _ in range(40):
            labels, action = {"app": rng.choice("ab"), "tier": rng.choice("xy")}, rng.random()
            ready = {"conditions": [{"type": "Ready", "status": rng.choice(["True", "True", "False"])}]}
            if action < 0.4 or len(live) < 5:
                number = next(serial)
                live.append(await api.create(pod(f"p{number}", rng.choice(namespaces), labels, nodeName="n")))
                status = ready | {"phase": "Running", "podIP": f"192.0.2.{number}"}
                await api.patch(live[-1], {"status": status}, "/status")
            elif action < 0.6:
                await api.relabel(rng.choice(live), **labels)
            elif action < 0.8:
                await api.patch(rng.choice(live), {"status": ready}, "/status")
            else:
                await api.delete(live.pop(rng.randrange(len(live))), gracePeriodSeconds=rng.choice([0, 300]))

    async def agree():
        theirs = {}
        for each in await api.list("/apis/discovery.k8s.io/v1/endpointslices"):
            key = f"{each['metadata']['namespace']}/{each['metadata']['labels']['kubernetes.io/service-name']}"
            for endpoint in each["endpoints"] or ():
                if endpoint["conditions"]["ready"]:
                    theirs.setdefault(key, set()).add(endpoint["targetRef"]["name"])
        assert not controller.done()
        return len(theirs) > 2 and theirs == {key: set(found) for key, found in ours.items() if found}

    try:
        await churn()
        await eventually(agree, 60)
        await relay.go_down()
        await churn()
        real.compact()
        relay.heal()
        await eventually(lambda: metric("relists_total", resource="pods", reason="expired"))
        await eventually(agree, 60)
        await api.patch(service("b", namespaces[0]), {"spec": {"selector": {"tier": "x"}}})
        await churn()
        await eventually(agree, 60)
        await api.delete(service("a", namespaces[0]))
        await eventually(lambda: ours[f"{namespaces[0]}/a"] is None)
    finally:
        controller.cancel()
        await asyncio.wait([controller])

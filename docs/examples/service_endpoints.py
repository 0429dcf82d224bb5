"""Tracks which Ready pods each Service selects, as the EndpointSlice controller does.

python docs/examples/service_endpoints.py
"""

import asyncio

from labelcache import Cache, Selector, WorkQueue


def standing(pod):
    """A pod that has an address is "addressed", and may be "ready" as well."""
    status = pod.get("status", {})
    if not status.get("podIP") or status.get("phase") in ("Succeeded", "Failed"):
        return []
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    return ["addressed", "ready"] if ready and not pod.field("metadata.deletionTimestamp") else ["addressed"]


async def track(cache, publish):
    """Calls publish(service_key, pod_names) whenever they may have changed; the names are None once it is deleted."""
    pods = await cache.informer("pods")
    services = await cache.informer("services")
    pods.add_index("standing", standing)

    async def reconcile(key):
        service = services.get(key)
        if service is None:
            return publish(key, None)
        wanted = "addressed" if service.field("spec.publishNotReadyAddresses") else "ready"
        return publish(key, [pod.name for pod in pods.list(Selector.of(service), fields={"standing": wanted})])

    queue = WorkQueue("endpoints")
    queue.watch(services)
    queue.watch(pods.events(fields="standing=addressed", initial=False), keys=services.selecting)
    await queue.run(reconcile, workers=2)


async def main():
    async with Cache() as cache:
        await track(cache, print)


if __name__ == "__main__":
    asyncio.run(main())

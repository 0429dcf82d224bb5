"""labelcache inside a kopf operator: each Service is annotated with the pods that it selects.

kopf run --all-namespaces docs/examples/kopf_operator.py
"""

import kopf

from labelcache import Cache, Selector


@kopf.on.startup()
async def start(memo, **_):
    memo.cache = Cache()
    memo.pods = await memo.cache.informer("pods")


@kopf.on.cleanup()
async def stop(memo, **_):
    await memo.cache.close()


@kopf.on.create("v1", "services")
async def count_pods(body, memo, patch, **_):
    patch.metadata.annotations["example.com/pod-count"] = str(memo.pods.count(Selector.of(body)))


@kopf.on.create("v1", "services")
def name_pods(body, memo, patch, **_):  # kopf runs this one in a thread; reads are safe there
    patch.metadata.annotations["example.com/pods"] = ",".join(pod.name for pod in memo.pods.list(Selector.of(body)))

"""labelcache inside a kopf operator: each Service is annotated with the pods that it selects.

    kopf run --all-namespaces docs/examples/kopf_operator.py

kopf puts its finalizer on every object that has a timer, so a Service can be deleted only while this runs.
"""

import kopf

from labelcache import Cache, Selector

MOST_NAMED = 20  # an object's annotations may take 256 KiB in all


@kopf.on.startup()
async def start(memo, **_):
    memo.cache = Cache()
    memo.pods = await memo.cache.informer("pods")


@kopf.on.cleanup()
async def stop(memo, **_):
    await memo.cache.close()


def annotate(body, patch, name, text):
    if body.metadata.annotations.get(name) != text:
        patch.metadata.annotations[name] = text


# A read takes microseconds and no request, so it is cheap to look every second.
@kopf.timer("v1", "services", interval=1)
async def count_pods(body, memo, patch, **_):
    annotate(body, patch, "example.com/pod-count", str(memo.pods.count(Selector.of(body))))


@kopf.timer("v1", "services", interval=1)
def name_pods(body, memo, patch, **_):  # kopf runs this one in a thread; reads are safe there
    names = [pod.name for pod in memo.pods.list(Selector.of(body))]
    annotate(body, patch, "example.com/pods", ",".join(names[:MOST_NAMED] + ["..."] * (len(names) > MOST_NAMED)))

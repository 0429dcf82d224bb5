"""Scale from zero: which empty node pools could run each pending pod.

    python docs/examples/node_templates.py pools.yaml

The file is a list of pools:

    - name: scratch
      labels: {disk: ssd}
      capacity: {cpu: 4, memory: 16Gi}
      tags: {cluster-autoscaler/node-ephemeral-storage: 500Gi}

A pool that is not valid is reported and left out, and the exit status is then 1.
"""

import asyncio
import sys
from collections import Counter
from pathlib import Path

import yaml

from labelcache import Cache, ObjectError, Selector, SelectorError, Store, parse_quantity

STORAGE_TAG = "cluster-autoscaler/node-ephemeral-storage"


def template_of(pool):
    capacity = dict(pool.get("capacity") or {})
    if not quantities(capacity):
        raise ObjectError("it has no capacity")
    tag = (pool.get("tags") or {}).get(STORAGE_TAG)
    if tag is not None:
        try:
            if parse_quantity(tag) < 0:
                raise ObjectError(f"{tag!r} is negative; write a size like 50Gi")
        except ObjectError as error:
            raise ObjectError(f"tag {STORAGE_TAG}: {error}") from None
        capacity["ephemeral-storage"] = tag
    metadata = {"name": pool["name"], "labels": pool.get("labels")}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": capacity}}


def load_templates(pools):
    """A Store of the good pools, and an error for each of the others."""
    templates, errors = Store(), []
    for pool in pools:
        try:
            templates.upsert(template_of(pool))
        except ObjectError as error:
            errors.append(f"pool {pool['name']}: {error}")
    return templates, errors


def quantities(resources):
    return Counter({name: parse_quantity(text) for name, text in resources.items()})


def requests_of(pod):
    """As the scheduler counts: init containers run one at a time, and sidecars among them keep running."""

    def of(holder):
        return quantities(holder.get("resources", {}).get("requests", {}))

    spec, running, peak = pod["spec"], Counter(), Counter()
    for container in spec.get("initContainers", ()):
        peak |= running + of(container)
        if container.get("restartPolicy") == "Always":
            running += of(container)
    return (peak | sum(map(of, spec["containers"]), running) | of(spec)) + quantities(spec.get("overhead", {}))


def pools_for(templates, pod):
    requests = requests_of(pod)
    allowed = templates.list(Selector.nodes_for(pod))
    return [each.name for each in allowed if requests <= quantities(each.field("status.capacity"))]


async def main(pools_file):
    templates, errors = load_templates(yaml.safe_load(Path(pools_file).read_bytes()))
    for error in errors:
        print(error, file=sys.stderr)
    async with Cache() as cache:
        pending = await cache.informer("pods", fields="status.phase=Pending,spec.nodeName=")
        for pod in pending.list():
            try:
                print(pod.key, ",".join(pools_for(templates, pod)) or "<none>")
            except SelectorError as error:
                print(f"pod {pod.key}: {error}", file=sys.stderr)
                errors.append(error)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])) if len(sys.argv) == 2 else __doc__)

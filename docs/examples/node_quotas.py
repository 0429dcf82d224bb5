"""Quotas on subsets of nodes, kept live instead of recounted.

    python docs/examples/node_quotas.py quotas.yaml NODE COUNT

says how many more nodes like NODE fit. The file is a list of quotas:

    - {id: gpu-pool, selector: "pool=gpu", limits: {nodes: 10, cpu: 64, nvidia.com/gpu: 8}}

A quota with no selector covers the whole cluster.
"""

import asyncio
import math
import sys
from collections import namedtuple
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

from labelcache import Cache, Selector, parse_quantity


def amount(resource, node):
    if resource == "nodes":
        return 1
    quantity = parse_quantity(node.get("status", {}).get("capacity", {}).get(resource, 0))
    return math.ceil(quantity) if resource in ("cpu", "memory") else quantity


def labels_of(node):
    return node["metadata"].get("labels") or {}


Quota = namedtuple("Quota", "id selector limits view")


@dataclass
class Verdict:
    fit: int
    exceeded: dict  # quota id -> the resources that the whole request would exceed


@dataclass(eq=False)
class Reservation:
    """Each node that joins later with the same labels and quotas takes the place of one that is reserved."""

    node: dict
    count: int
    newcomers: set = field(default_factory=set)

    def is_met_by(self, node):
        wanted = {key: value for key, value in labels_of(self.node).items() if key != "kubernetes.io/hostname"}
        return node.uid in self.newcomers and wanted.items() <= node.labels.items()


class Quotas:
    def __init__(self, quotas, arrivals):
        self._quotas = quotas
        self._arrivals = arrivals
        self._reservations = []
        self._arrived = {}  # by uid: a node that met a reservation, and the node that was reserved

    @classmethod
    @asynccontextmanager
    async def watch(cls, nodes, definitions):
        with ExitStack() as views:
            quotas = []
            for each in definitions:
                selector = Selector.parse(each.get("selector") or "")
                limits = {name: parse_quantity(limit) for name, limit in each["limits"].items() if limit is not None}
                view = views.enter_context(nodes.view(selector, sums={name: partial(amount, name) for name in limits}))
                quotas.append(Quota(each["id"], selector, limits, view))
            async with nodes.events(initial=False) as arrivals:
                live = cls(quotas, arrivals)
                views.callback(asyncio.create_task(live._follow()).cancel)
                yield live

    def check(self, node, n):
        if n < 0:
            raise ValueError(f"cannot add {n} nodes")
        self._catch_up()
        verdict = Verdict(n, {})
        for quota_id, selector, limits, view in self._quotas_of(node):
            held = [each for each in self._reservations if selector.matches(labels_of(each.node))]
            for resource, limit in limits.items():
                if needed := amount(resource, node):
                    reserved = sum(each.count * amount(resource, each.node) for each in held)
                    reserved += sum(self._yet_to_show(selector, resource))
                    room = max(0, int((limit - view.sum(resource) - reserved) // needed))
                    if room < n:
                        verdict.fit = min(verdict.fit, room)
                        verdict.exceeded.setdefault(quota_id, []).append(resource)
        return verdict

    def reserve(self, node, n):
        """Takes all n, or nothing if the verdict has anything exceeded."""
        verdict = self.check(node, n)
        if n and not verdict.exceeded:
            self._reservations.append(Reservation(node, n))
        return verdict

    def release(self, node):
        """For nodes that will not come after all."""
        self._reservations = [each for each in self._reservations if each.node is not node]

    def _yet_to_show(self, selector, resource):
        """A node registers before its device plugin advertises its GPUs. Until then they stay reserved."""
        for node, promise in self._arrived.values():
            shown = amount(resource, node)
            if selector.matches(node) and ("/" in resource or not shown):
                yield max(0, amount(resource, promise) - shown)

    def _catch_up(self):
        while event := self._arrivals.take():
            self._note(event)

    async def _follow(self):
        async for event in self._arrivals:
            self._note(event)

    def _note(self, event):
        node = event.object
        if event.type == "deleted":
            self._arrived.pop(node.uid, None)
            return
        if node.uid in self._arrived:
            self._arrived[node.uid] = node, self._arrived[node.uid][1]
        for each in self._reservations if event.type == "added" else ():
            each.newcomers.add(node.uid)
        alike = [
            each
            for each in self._reservations
            if each.is_met_by(node) and self._quotas_of(each.node) == self._quotas_of(node)
        ]
        if alike:
            met = max(alike, key=lambda each: len(labels_of(each.node)))
            met.count -= 1
            self._arrived[node.uid] = node, met.node
            self._reservations = [each for each in self._reservations if each.count]
            for each in self._reservations:
                each.newcomers.discard(node.uid)

    def _quotas_of(self, node):
        labels = labels_of(node)
        return [quota for quota in self._quotas if quota.selector.matches(labels)]


async def main(quotas_file, name, count):
    async with Cache() as cache:
        nodes = await cache.informer("nodes")
        async with Quotas.watch(nodes, yaml.safe_load(Path(quotas_file).read_bytes())) as quotas:
            print(quotas.check(nodes.get(name) or sys.exit(f"there is no node {name}"), int(count)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__))

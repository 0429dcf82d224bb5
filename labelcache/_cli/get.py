"""`labelcache get`."""

from __future__ import annotations

import argparse
import sys

from labelcache._objects.resource import Resource
from labelcache._runtime.cache import Cache, factory_of
from labelcache._selectors.selector import Selector


async def run(arguments: argparse.Namespace) -> None:
    selector = Selector.parse(arguments.selector)
    async with Cache(kubeconfig=arguments.kubeconfig, context=arguments.context, registry=None) as cache:
        resource = await cache.resolve(arguments.resource)
        namespace = None
        if resource.namespaced and not arguments.all_namespaces:
            namespace = arguments.namespace or factory_of(cache).login.credentials.namespace
        informer = await cache.informer(arguments.resource, namespace=namespace, metadata_only=True, timeout=300)
        found = informer.list(selector)
        plan = informer.explain(selector)
    if found:
        _print_table(found, with_namespace=resource.namespaced and not namespace)
    else:
        print(f"No {resource} found{f' in {namespace}' if namespace else ''}.", file=sys.stderr)
    if arguments.explain:
        print(f"\n{plan}")


def _print_table(found: list[Resource], *, with_namespace: bool) -> None:
    rows = [["NAMESPACE", "NAME", "LABELS"]]
    for each in found:
        cells = each.namespace or "", each.name, ",".join(map("=".join, sorted(each.labels.items()))) or "<none>"
        rows.append([cell if cell.isprintable() else repr(cell) for cell in cells])
    widths = [max(len(row[column]) for row in rows) + 3 for column in (0, 1)]
    for namespace, name, labels in rows:
        print(namespace.ljust(widths[0]) if with_namespace else "", name.ljust(widths[1]), labels, sep="")

"""`labelcache get`."""

from __future__ import annotations

import argparse
import logging
import sys

from labelcache._cli.printing import Printer
from labelcache._errors import LabelCacheError, quoted
from labelcache._objects.resource import Resource
from labelcache._runtime.cache import Cache, factory_of
from labelcache._selectors.fields import format_fields
from labelcache._selectors.selector import Selector


async def run(arguments: argparse.Namespace) -> None:
    selector = Selector.parse(arguments.selector)
    written, names = _resource_and_names(arguments)
    fields = format_fields([("metadata.name", tuple(names), False)]) if len(names) == 1 else arguments.field_selector
    async with Cache(kubeconfig=arguments.kubeconfig, context=arguments.context, registry=None) as cache:
        resource = await cache.resolve(written)
        namespace = None
        if resource.namespaced and not arguments.all_namespaces:
            namespace = arguments.namespace or factory_of(cache).login.credentials.namespace
        elif resource.namespaced and names:
            raise LabelCacheError("a name cannot be looked up in all namespaces")
        informer = await cache.informer(
            written, namespace=namespace, fields=fields, metadata_only=arguments.output != "json", timeout=300
        )
        printer = Printer(arguments.output, resource, with_namespace=resource.namespaced and not namespace)
        async with informer.events(selector, initial=False) as events:
            found: list[Resource] = informer.list(selector)
            found = [each for name in names if (each := informer.get(name))] if names else found
            if arguments.watch or (len(names) == 1 and found):
                printer.each(found)
            elif found or not names:
                printer.together(found)
            if missing := [name for name in names if not informer.get(name)]:
                raise LabelCacheError(f"{resource} {', '.join(quoted(name, 300) for name in missing)} not found")
            if not found and not arguments.output and not arguments.watch:
                print(f"No {resource} found{f' in {namespace}' if namespace else ''}.", file=sys.stderr)
            if arguments.explain:
                print(f"\n{informer.explain(selector)}", file=sys.stderr if arguments.output else sys.stdout)
            if arguments.watch:
                logging.getLogger("labelcache").setLevel(logging.WARNING)  # an outage would look like a quiet cluster
                sys.stdout.flush()
                async for event in events:
                    printer.each([event.object])
                    sys.stdout.flush()


def _resource_and_names(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """From `pods a b`, or `pod/a pod/b`."""
    resource, names = arguments.resource, arguments.names
    if "/" in resource:
        resources, _, names = zip(*(each.partition("/") for each in (resource, *names)), strict=True)
        if len(set(resources)) > 1:
            raise LabelCacheError("name one resource, as in `pods a b` or `pod/a pod/b`")
        resource = resources[0]
    if not all(name and "/" not in name for name in names):
        raise LabelCacheError("a name cannot be empty, or have a / in it; give a namespace with -n")
    if names and (arguments.selector or arguments.field_selector):
        raise LabelCacheError("give names or selectors, not both")
    if len(names) > 1 and arguments.watch:
        raise LabelCacheError("-w takes one name at most")
    return resource, list(names)

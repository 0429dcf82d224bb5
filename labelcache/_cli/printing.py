"""The forms in which `labelcache get` prints objects."""

from __future__ import annotations

import json
from typing import Any

from labelcache._kube.resource_type import ResourceType
from labelcache._objects.resource import Resource


class Printer:
    def __init__(self, output: str | None, resource: ResourceType, *, with_namespace: bool) -> None:
        self._output = output
        self._prefix = f"{resource.kind.lower()}.{resource.group}".rstrip(".")
        self._with_namespace = with_namespace
        self._widths: list[int] | None = None  # set once the table's header is printed

    def together(self, found: list[Resource]) -> None:
        if self._output == "json":
            items = list(map(_without_managed_fields, found))
            _print_json({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}})
        else:
            self.each(found)

    def each(self, found: list[Resource]) -> None:
        for each in found if self._output else ():
            if self._output == "json":
                _print_json(_without_managed_fields(each))
            else:
                print(_printable(f"{self._prefix}/{each.name}"))
        if found and not self._output:
            self._print_rows(found)

    def _print_rows(self, found: list[Resource]) -> None:
        rows = [] if self._widths else [["NAMESPACE", "NAME", "LABELS"]]
        for each in found:
            labels = ",".join(map("=".join, sorted(each.labels.items()))) or "<none>"
            rows.append([_printable(cell) for cell in (each.namespace or "", each.name, labels)])
        needed = [max(len(row[column]) for row in rows) + 3 for column in (0, 1)]
        widths = self._widths = [max(pair) for pair in zip(needed, self._widths or needed, strict=True)]
        for namespace, name, labels in rows:
            print(namespace.ljust(widths[0]) if self._with_namespace else "", name.ljust(widths[1]), labels, sep="")


def _without_managed_fields(resource: Resource) -> dict[str, Any]:
    metadata = resource["metadata"]
    shown = {name: metadata[name] for name in metadata if name != "managedFields"}
    return {name: shown if name == "metadata" else resource[name] for name in resource}


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=4, sort_keys=True))


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)

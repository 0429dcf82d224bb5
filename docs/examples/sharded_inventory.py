"""An inventory too large for one object, split across custom resources that share a label.

    kubectl apply -f docs/examples/inventory_crd.yaml
    python docs/examples/sharded_inventory.py NAMESPACE NAME load|store|grow|prune|destroy [ENTRY ...]

An entry is written to its new shard before it leaves its old one. So a run that stops midway loses nothing, and
leaves at worst duplicates, which readers ignore. It assumes one writer at a time.
"""

import asyncio
import json
import sys

from kubernetes_asyncio import client, config

from labelcache import Cache, Selector, SelectorError, label_value

GROUP, VERSION, PLURAL = "example.com", "v1", "inventoryshards"
SHARD_BYTES = 768 * 1024  # half of what etcd takes by default


class Collision(Exception):
    pass


class TooLarge(Exception):
    pass


def size_of(entry):
    """In JSON, as Python or the API server may escape it."""
    return len(json.dumps(entry)) + 5 * sum(map(entry.count, "<>&")) + 1


def how_many_fit(entries, count, room):
    for number, entry in enumerate(entries[:count]):
        room -= size_of(entry)
        if room < 0:
            return number
    return min(count, len(entries))


class Inventory:
    """A shard holds at most `shard_size` entries, and at most `shard_bytes` of them."""

    def __init__(self, api, shards, namespace, name, shard_size=5000, shard_bytes=SHARD_BYTES):
        self._api = client.CustomObjectsApi(api)
        self._shards = shards
        self._namespace = namespace
        self._where = GROUP, VERSION, namespace, PLURAL
        self._name = name
        self._label = f"{name}/id"
        self._selector = Selector.parse({"matchExpressions": [{"key": self._label, "operator": "Exists"}]})
        self._size = shard_size
        self._bytes = shard_bytes

    def shards(self):
        found = self._shards.list(self._selector, namespace=self._namespace)
        return sorted(found, key=lambda shard: shard.field("spec.number"))  # by name, 10 would come before 2

    def load(self):
        return list(dict.fromkeys(entry for shard in self.shards() for entry in shard.field("spec.entries")))

    async def store(self, entries):
        await self.grow(entries)
        await self.prune(set(self.load()) - set(entries))

    async def grow(self, entries):
        known, shards = set(self.load()), self.shards()
        new = [entry for entry in dict.fromkeys(entries) if entry not in known]
        if any(size_of(entry) > self._bytes for entry in new):
            raise TooLarge(f"an entry is larger than a shard, which holds {self._bytes:,} bytes")
        held, number = (shards[-1]["spec"]["entries"], shards[-1]["spec"]["number"]) if shards else ([], -1)
        room = how_many_fit(new, max(0, self._size - len(held)), self._bytes - sum(map(size_of, held))) if shards else 0
        planned, start = {}, room
        while start < len(new) or number < 0:
            number += 1
            if self._shards.get(self._name_of(number), namespace=self._namespace):
                raise self._collision(number)
            end = start + how_many_fit(new[start : start + self._size], self._size, self._bytes)
            planned[number], start = new[start:end], end
        if shards:
            await self._replace(shards[-1], held + new[:room])
        for number, part in planned.items():
            await self._create(number, part)

    async def prune(self, entries):
        unwanted, shards = set(entries), self.shards()
        kept = [entry for entry in self.load() if entry not in unwanted]
        # No shard shrinks below what it holds, so entries only move toward the front, which is written first.
        for shard in shards:
            held = shard.field("spec.entries")
            size = how_many_fit(kept, max(self._size, len(held)), max(self._bytes, sum(map(size_of, held))))
            if kept or shard is shards[0]:
                await self._replace(shard, kept[:size])
            else:
                await self._delete(shard)
            del kept[:size]

    async def destroy(self):
        for shard in reversed(self.shards()):
            await self._delete(shard)

    def _name_of(self, number):
        return label_value(f"{self._name}-{number}" if number else self._name)

    def _collision(self, number):
        return Collision(f"shard {number} of {self._name} would be {self._name_of(number)}, which already exists")

    async def _create(self, number, entries):
        name = self._name_of(number)
        metadata = {"name": name, "labels": {self._label: ""}}
        body = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "InventoryShard", "metadata": metadata}
        body["spec"] = {"number": number, "entries": entries}
        try:
            created = await self._api.create_namespaced_custom_object(*self._where, body)
        except client.ApiException as error:
            if error.status != 409:
                raise
            raise self._collision(number) from None  # made since it was looked for
        await self._shards.wait_for_write(created)

    async def _replace(self, shard, entries):
        body = shard.to_dict()
        if body["spec"]["entries"] != entries:
            body["spec"]["entries"] = entries
            replaced = await self._api.replace_namespaced_custom_object(*self._where, shard.name, body)
            await self._shards.wait_for_write(replaced)

    async def _delete(self, shard):
        options = {"preconditions": {"resourceVersion": shard.resource_version}}
        deleted = await self._api.delete_namespaced_custom_object(*self._where, shard.name, body=options)
        await self._shards.wait_for_write(deleted)


async def main(namespace, name, action, *entries):
    async with await config.new_client_from_config() as api, Cache(api) as cache:
        inventory = Inventory(api, await cache.informer(f"{PLURAL}.{GROUP}", namespace=namespace), namespace, name)
        if action == "destroy":
            await inventory.destroy()
        elif action != "load":
            await getattr(inventory, action)(entries)
        print(*inventory.load(), sep="\n")


if __name__ == "__main__":
    usable = len(sys.argv) > 3 and sys.argv[3] in ("load", "store", "grow", "prune", "destroy")
    try:
        asyncio.run(main(*sys.argv[1:]) if usable else sys.exit(__doc__))
    except (Collision, TooLarge, SelectorError) as error:
        sys.exit(str(error))

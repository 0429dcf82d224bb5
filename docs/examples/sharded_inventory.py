"""An inventory too large for one object, split across custom resources that share a label.

    kubectl apply -f docs/examples/inventory_crd.yaml
    python docs/examples/sharded_inventory.py NAMESPACE NAME load|store|grow|prune|destroy [ENTRY ...]

An entry is written to its new shard before it leaves its old one. So a run that stops midway loses nothing, and
leaves at worst duplicates, which readers ignore. It assumes one writer at a time.
"""

import asyncio
import sys

from kubernetes_asyncio import client, config

from labelcache import Cache, Selector, label_value

GROUP, VERSION, PLURAL = "example.com", "v1", "inventoryshards"


class Collision(Exception):
    pass


class Inventory:
    def __init__(self, api, shards, namespace, name, shard_size=5000):
        self._api = client.CustomObjectsApi(api)
        self._shards = shards
        self._namespace = namespace
        self._where = GROUP, VERSION, namespace, PLURAL
        self._name = name
        self._label = f"{name}/id"
        self._selector = Selector.parse({"matchExpressions": [{"key": self._label, "operator": "Exists"}]})
        self._size = shard_size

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
        last = shards[-1] if shards else await self._create(0, [])
        held, number = last["spec"]["entries"], last["spec"]["number"]
        room = max(0, self._size - len(held))
        await self._replace(last, held + new[:room])
        for start in range(room, len(new), self._size):
            number += 1
            await self._create(number, new[start : start + self._size])

    async def prune(self, entries):
        unwanted, shards = set(entries), self.shards()
        kept = [entry for entry in self.load() if entry not in unwanted]
        # No shard shrinks below what it holds, so entries only move toward the front, which is written first.
        for shard in shards:
            size = max(self._size, len(shard.field("spec.entries")))
            if kept or shard is shards[0]:
                await self._replace(shard, kept[:size])
            else:
                await self._delete(shard)
            del kept[:size]

    async def destroy(self):
        for shard in reversed(self.shards()):
            await self._delete(shard)

    async def _create(self, number, entries):
        name = label_value(f"{self._name}-{number}" if number else self._name)
        metadata = {"name": name, "labels": {self._label: ""}}
        body = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "InventoryShard", "metadata": metadata}
        body["spec"] = {"number": number, "entries": entries}
        try:
            created = await self._api.create_namespaced_custom_object(*self._where, body)
        except client.ApiException as error:
            if error.status != 409:
                raise
            raise Collision(f"shard {number} of {self._name} would be {name}, which already exists") from None
        await self._shards.wait_for_write(created)
        return self._shards.get(name, namespace=self._namespace)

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
    asyncio.run(main(*sys.argv[1:]) if usable else sys.exit(__doc__))

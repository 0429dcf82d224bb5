"""A relay that shards lists and watches, as the API server's source does behind its gate ShardedListAndWatch."""

import functools
import json
import re

from aiohttp import web

from tests.support.relay import Relay

BOUND = "'0x([0-9a-f]{16}|10000000000000000)'"


def hash_of(uid):
    """64-bit FNV-1a."""
    return functools.reduce(
        lambda state, byte: (state ^ byte) * 1099511628211 % 2**64, uid.encode(), 14695981039346656037
    )


def range_in(selector):
    bounds = re.fullmatch(rf"shardRange\(object\.metadata\.uid, {BOUND}, {BOUND}\)", selector).groups()
    return range(*(int(each, 16) for each in bounds))


class ShardingRelay(Relay):
    withheld = 0

    async def _forward(self, request, faults):
        if "shardSelector" not in request.query:
            return await super()._forward(request, faults)
        wanted = range_in(request.query["shardSelector"])

        def passes(obj):
            is_wanted = "uid" not in obj["metadata"] or hash_of(obj["metadata"]["uid"]) in wanted
            self.withheld += not is_wanted
            return is_wanted

        headers = {name: request.headers[name] for name in ("Authorization", "Accept")}
        async with self._session.get(self.upstream + request.raw_path, headers=headers) as upstream:
            if "watch" not in request.query:
                page = await upstream.json()
                return web.json_response(page | {"items": list(filter(passes, page["items"] or ()))})
            response = web.StreamResponse()
            await response.prepare(request)
            async for line in upstream.content:
                if passes(json.loads(line)["object"]):
                    await response.write(line)
            return response

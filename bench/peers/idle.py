"""What idle.go does, with labelcache."""

import asyncio
import sys

from labelcache import Cache


async def main(kubeconfig, fields, copies, seconds):
    caches = [Cache(kubeconfig=kubeconfig, watch_timeout=int(seconds)) for _ in range(int(copies))]
    for cache in caches:
        pods = await cache.informer("pods", fields=fields, timeout=None)
    print(len(pods), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    for cache in caches:
        await cache.close()


asyncio.run(main(*sys.argv[1:]))

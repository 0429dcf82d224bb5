"""Waiting for a cache to catch up, without using its own waits."""

import asyncio
import inspect
import time

from labelcache import StaleError
from tests.support.api import ApiError


async def eventually(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
        except (StaleError, ApiError):
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        await asyncio.sleep(0.02)


def is_stale(informer):
    """Why it refuses reads, or ""."""
    try:
        len(informer)
    except StaleError as error:
        return str(error)
    return ""


async def converged(informer, api, path, timeout=20, **query):
    """Wait until the informer holds the server's objects, whole and in order."""

    async def equal():
        return await api.list(path, **query) == [each.to_dict() for each in informer.list()]

    await eventually(equal, timeout)


async def install(api, crd):
    await api.create(crd)
    spec = crd["spec"]

    async def discoverable():
        groups = (await api.request("GET", "/apis"))["groups"]
        root = f"/apis/{spec['group']}/{spec['versions'][0]['name']}"
        await api.request("GET", f"{root}/{spec['names']['plural']}")
        served = [each["name"] for each in (await api.request("GET", root))["resources"]]
        return spec["names"]["plural"] in served and any(group["name"] == spec["group"] for group in groups)

    await eventually(discoverable)

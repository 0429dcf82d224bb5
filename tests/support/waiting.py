"""Waiting for a cache to catch up, without using its own waits."""

import asyncio
import inspect
import time

import pytest

from labelcache import StaleError, SyncError
from tests.support.api import ApiError


async def eventually(condition, timeout=60):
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


async def times_out_with(cause, start):
    """The error of `start(timeout)`, with the timeout doubled until this machine has got as far as the cause."""
    for timeout in (0.2 * 2**doublings for doublings in range(8)):
        with pytest.raises(SyncError, match="timed out") as caught:
            await start(timeout)
        if cause in str(caught.value):
            return caught.value
    raise caught.value


def is_stale(informer):
    """Why it refuses reads, or ""."""
    try:
        len(informer)
    except StaleError as error:
        return str(error)
    return ""


async def converged(informer, api, path, timeout=60, **query):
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

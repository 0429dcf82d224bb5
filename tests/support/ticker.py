"""An object that keeps changing, by which to tell how old a cache's answer really is."""

import asyncio
import itertools
import time

from labelcache import StaleError
from tests.support.objects import secret


class Ticker:
    def __init__(self, api, namespace, *, padding=0, interval=0.1):
        self._api = api
        self._secret = secret("ticker", namespace, {"tick": "0"}, stringData={"padding": "x" * padding})
        self._key = f"{namespace}/ticker"
        self._interval = interval
        self._outdated = []  # by tick: when the next one was known to be stored

    async def __aenter__(self):
        await self._api.create(self._secret)
        self._ticking = asyncio.create_task(self._tick())
        return self

    async def __aexit__(self, *_):
        self._ticking.cancel()

    @property
    def tick(self):
        return len(self._outdated)

    def seen_by(self, informer):
        return int(informer.get(self._key).labels["tick"])

    def lag(self, informer):
        """The least that its answer can be behind, in seconds, or None if it refuses to answer.

        Every delay in the test makes this smaller, so a bound on it is no race.
        """
        asked = time.monotonic()
        try:
            tick = self.seen_by(informer)
        except StaleError:
            return None
        return max(0, asked - self._outdated[tick]) if tick < len(self._outdated) else 0

    async def _tick(self):
        for tick in itertools.count(1):
            await self._api.relabel(self._secret, tick=str(tick))
            self._outdated.append(time.monotonic())
            await asyncio.sleep(self._interval)

"""Random faults amid random writes; after each, the caches must equal the real server.

pytest tests/test_soak.py -s --soak-faults 1000 --soak-seed 1
"""

import asyncio
import contextlib
import random
import time
from collections import Counter

import pytest

from labelcache._kube import listing
from tests.support.api import ApiError
from tests.support.link import Link
from tests.support.model import check_index
from tests.support.objects import config_map, secret
from tests.support.relay import status
from tests.support.ticker import Ticker
from tests.support.waiting import converged, eventually

ON_THE_STREAM = ["cut", "end", "cut_mid_line", "end_mid_line", "garble"]
WEIGHTS = dict.fromkeys([*ON_THE_STREAM, "outage", "compaction", "expiring pages", "401", "403", "404", "500"], 10)
WEIGHTS |= {"429": 4, "go_silent": 2, "hang": 2, "restart": 1, "etcd restart": 1, "restore": 1}
WEIGHTS |= {"slow link": 2, "dead link": 2, "server loses etcd": 2, "bad bookmark": 4, "hanging probe": 2}

MAX_STALENESS = 4


@pytest.fixture(scope="module")
def real(start_cluster):
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def link(relay):
    with Link(relay.url) as link:
        yield link


@pytest.mark.timeout(0)  # each step has its own
async def test_soak(real, api, relay, link, new_cache, ns, metric, pytestconfig, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 5)
    rng = random.Random(pytestconfig.getoption("soak_seed"))
    cache = new_cache(link.url, watch_timeout=1, max_staleness=MAX_STALENESS)
    scopes = [("configmaps", ""), ("secrets", ""), ("secrets", "tier!=b")]  # without and with the server's watch cache
    informers = [await cache.informer(resource, namespace=ns, selector=selector) for resource, selector in scopes]

    async def write(count=3):
        for make in (config_map, secret) * count:
            obj = make(f"o{rng.randrange(20)}", ns, {"tier": rng.choice("abc"), "n": str(rng.randrange(10**6))})
            action = rng.random()
            try:
                await api.create(obj)
            except ApiError as error:
                assert error.code == 409
                await (api.delete(obj) if action < 0.4 else api.relabel(obj, **obj["metadata"]["labels"]))
                if action < 0.15:
                    await api.create(obj)

    async def compare():
        for informer, (resource, selector) in zip(informers, scopes, strict=True):
            await converged(informer, api, f"/api/v1/namespaces/{ns}/{resource}", 90, labelSelector=selector)
            check_index(informer)

    async def outlast_the_bound(ticker):
        """While a fault lasts, the cache may refuse to answer, but may not answer from too long ago."""
        last = ticker.tick + 10 * (MAX_STALENESS + 2)

        def is_over():
            assert (ticker.lag(informers[1]) or 0) <= MAX_STALENESS
            return ticker.tick > last

        await eventually(is_over, 120)

    async def inject_on_the_network(fault):
        async with Ticker(api, ns, padding=5000) as ticker:
            await eventually(lambda: informers[1].get("ticker"))
            if fault == "server loses etcd":
                with contextlib.ExitStack() as stack:
                    relay.upstream, to_etcd = await asyncio.to_thread(stack.enter_context, real.replica())
                    await relay.go_down()  # so that the watches move to that server
                    relay.heal()
                    await informers[1].wait_for_write({"kind": "SecretList"}, timeout=90)
                    to_etcd.alive.clear()
                    relay.upstream = real.url
                    await outlast_the_bound(ticker)
                    moved = ticker.tick
                    await eventually(lambda: ticker.seen_by(informers[1]) >= moved)
            else:
                link.rate = 10_000
                if fault == "dead link":
                    link.alive.clear()
                await outlast_the_bound(ticker)
                link.rate = None
                link.alive.set()
        await api.delete(secret("ticker", ns))

    async def inject(fault):
        if fault in ("slow link", "dead link", "server loses etcd"):
            await compare()
            await inject_on_the_network(fault)
        elif fault == "bad bookmark":
            await eventually(
                lambda: relay.disturb(b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"0"}}}')
            )
            await write()
            await inject("outage")
        elif fault == "hanging probe":
            rule = relay.inject("probe", "hang")
            await eventually(lambda: rule.times == 0)
        elif fault in ON_THE_STREAM or fault == "go_silent":
            await eventually(lambda: relay.disturb(fault))
        elif fault in ("outage", "compaction", "expiring pages"):
            await relay.go_down()
            await write()
            if fault != "outage":
                real.compact()
            relay.heal()
            relay.inject("page", status(410), times=int(fault == "expiring pages"))
        elif fault == "restart":
            await asyncio.to_thread(real.restart_apiserver)
        elif fault == "etcd restart":
            real.kill("etcd")
            await asyncio.to_thread(real.start_etcd)
        elif fault == "restore":
            await asyncio.to_thread(real.back_up)
            await write(60)
            await compare()
            await asyncio.to_thread(real.restore)
            await compare()
        else:
            answer = fault if fault == "hang" else status(int(fault), retry_after=int(fault == "429"))
            rule = relay.inject("watch list probe", answer, times=rng.randint(1, 4))
            relay.disturb("cut")
            await write()
            await eventually(lambda: rule.times == 0)

    started = time.monotonic()
    faults = rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=pytestconfig.getoption("soak_faults") - 3)
    faults += ["slow link", "dead link", "server loses etcd"]  # which a short run would usually miss
    for fault in faults:
        await write(1)
        await inject(fault)
        await write()
        await compare()
    assert metric("errors_total") >= len(faults) / 2 and metric("errors_total", reason="internal") == 0
    print(f"\n{len(faults)} faults in {time.monotonic() - started:.0f} s: {dict(Counter(faults))}")
    print(f"{metric('errors_total')} errors, {metric('relists_total')} lists, {metric('events_total')} events")

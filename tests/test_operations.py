"""The alerts and the dashboard, on a real Prometheus."""

import asyncio
import json
import math
import re
import subprocess
from bisect import bisect_left
from pathlib import Path
from time import perf_counter

import pytest
import yaml
from kubernetes_asyncio.client import CoreV1Api
from prometheus_client import start_http_server

from labelcache import WorkQueue
from labelcache._metrics import QUERY_SECONDS
from tests.support.api import Api
from tests.support.objects import pod
from tests.support.real import free_port
from tests.support.waiting import eventually

TESTS = Path(__file__).parent
OPERATIONS = TESTS.parent / "docs/operations"
RULES = yaml.safe_load((OPERATIONS / "alerts.yaml").read_text())["groups"][0]["rules"]


def test_alert_rules(need):
    cases = TESTS / "alerts_test.yaml"
    done = subprocess.run([need("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == {rule["alert"] for rule in RULES}


@pytest.fixture
async def prometheus(need, registry, tmp_path):
    """Scrapes `registry`. Gives a function that evaluates a query."""
    program, address = need("prometheus"), f"127.0.0.1:{free_port()}"
    exporter, _ = start_http_server(0, "127.0.0.1", registry)
    job = {"job_name": "controller", "static_configs": [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "config").write_text(json.dumps(config | {"rule_files": [str(OPERATIONS / "alerts.yaml")]}))
    flags = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}", f"--web.listen-address={address}"]
    with subprocess.Popen([program, *flags]) as process:
        try:
            async with Api(f"http://{address}") as api:

                async def evaluate(expression):
                    try:
                        answer = await api.request("GET", "/api/v1/query", query=expression)
                    except OSError:  # still starting
                        return []
                    return [float(series["value"][1]) for series in answer["data"]["result"]]

                yield evaluate
        finally:
            process.kill()
            exporter.shutdown()
            exporter.server_close()


async def test_dashboard_and_latency_on_a_running_controller(prometheus, fake, registry):
    for number in range(5000):
        fake.apply(pod(f"p{number}", labels={"app": f"a{number % 500}"}))
    cache, queue, measured = fake.cache(registry=registry), WorkQueue(registry=registry), []
    pods, v1 = await cache.informer("pods"), cache.wrap(CoreV1Api(fake.api_client()))

    async def reconcile(turn):
        for number in range(20):  # one in twenty is broad, and those make the p99
            started = perf_counter()
            found = pods.list(f"app=a{number}" if number else f"app!=a{turn}")
            measured.append(perf_counter() - started)
            del found
        fake.apply(pod("changing", labels={"turn": str(turn)}))
        await v1.list_namespaced_pod("default", label_selector="turn")
        if turn == 3 and len(measured) == 80:
            fake.disconnect()
            raise RuntimeError
        queue.add(turn + 1, delay=0.01)

    queue.add(0)
    running = asyncio.create_task(queue.run(reconcile))
    try:
        await eventually(lambda: prometheus('count_over_time(labelcache_synced{job="controller"}[1m]) >= 2'), 60)
        await eventually(lambda: len(measured) > 2000)
        await eventually(lambda: prometheus("count_over_time(labelcache_errors_total[1m]) >= 2"))
        panels = json.loads((OPERATIONS / "dashboard.json").read_text())["panels"]
        for expression in [target["expr"] for panel in panels for target in panel["targets"]]:
            values = await prometheus(re.sub(r"\$(job|cache)", ".*", expression).replace("$__rate_interval", "1m"))
            assert values and not any(map(math.isnan, values)), expression
        for rule in RULES:
            assert await prometheus(rule["expr"]) == [], rule["alert"]
            for name in re.findall(r"labelcache_\w+", rule["expr"]):
                assert await prometheus(name), name
    finally:
        queue.close()
        await running

    series = 'labelcache_query_duration_seconds_{}{{operation="list"}}'.format
    await eventually(lambda: prometheus(f"{series('count')} >= {len(measured)}"))
    (reported,) = await prometheus(f"histogram_quantile(0.99, {series('bucket')})")
    p99 = sorted(measured)[int(len(measured) * 0.99)]
    assert abs(bisect_left(QUERY_SECONDS, reported) - bisect_left(QUERY_SECONDS, p99)) <= 1, (reported, p99)

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from tests.support.api import path_of
from tests.support.objects import pod, service
from tests.support.waiting import eventually

OPERATOR = Path(__file__).parents[1] / "docs/examples/kopf_operator.py"


async def test_async_and_threaded_handlers_in_a_real_operator(real, api, ns):
    for name, app in (("b", "web"), ("a", "web"), ("c", "db")):
        await api.create(pod(name, ns, {"app": app}))
    web = await api.create(service("web", ns, {"app": "web"}))

    async def annotated(*expected):
        annotations = (await api.request("GET", path_of(web)))["metadata"].get("annotations", {})
        return [annotations.get(f"example.com/{name}") for name in ("pod-count", "pods")] == list(expected)

    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace", ns, OPERATOR]
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": real.kubeconfig()}) as operator:
        try:
            await eventually(lambda: annotated("2", "a,b"))
            for number in range(30):
                await api.create(pod(f"p{number:02}", ns, {"app": "web"}))
            await eventually(lambda: annotated("32", ",".join(["a", "b", *(f"p{n:02}" for n in range(18)), "..."])))
        finally:
            operator.terminate()
        assert await asyncio.to_thread(operator.wait, 30) == 0

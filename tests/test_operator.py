"""The operator of docs/operator.md, as its files stand there."""

import asyncio
import json
import os
import re
import subprocess
import sys

import aiohttp
import pytest
import yaml

from labelcache.testing import LocalCluster
from tests.support.api import Api
from tests.support.objects import manifest, secret
from tests.support.real import free_port
from tests.support.waiting import eventually
from tests.test_docs import ROOT, blocks


@pytest.fixture
def folder(tmp_path):
    for language in ("yaml", "python"):
        for block in blocks(ROOT / "docs/operator.md", language):
            (tmp_path / block.split()[1]).write_text(block)
    return tmp_path


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_own_tests_pass(folder, control_plane_on_path):
    assert "2 passed" in python(folder, "-m", "pytest", "-o", "asyncio_mode=auto", "-p", "no:cacheprovider")


@pytest.mark.slow
def test_it_is_typed(folder, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    # Older versions of kubernetes-asyncio have no types.
    lenient = "--ignore-missing-imports", "--allow-untyped-calls", "--no-strict-optional", "--follow-imports=silent"
    assert "no issues" in python(folder, "-m", "mypy", "--strict", *lenient, "site_operator.py")


def test_the_cache_and_the_queue_take_few_lines(folder):
    lines = (folder / "site_operator.py").read_text().splitlines()
    uses = [
        line
        for line in lines
        if re.search(r"\b(cache|queue|sites|secrets|deployments)\.\w+[(),\s]|Cache\(|WorkQueue\(", line)
    ]
    assert 10 < len(uses) < 15


async def test_as_a_program_with_only_its_permissions(folder, control_plane_on_path):
    async with (
        LocalCluster(yaml.safe_load_all((folder / "manifests.yaml").read_text())) as cluster,
        Api(cluster.url, token=None) as api,
    ):
        issued = await api.request("POST", "/api/v1/namespaces/default/serviceaccounts/site-operator/token", {})
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": issued["status"]["token"]}
        (folder / ".kube").mkdir()
        (folder / ".kube/config").write_text(json.dumps(config))
        port = free_port()
        environment = os.environ | {
            "HOME": str(folder),
            "HOST": "127.0.0.1",
            "PORT": str(port),
            "KUBECONFIG": str(folder / ".kube/config"),
        }

        async def get(path):
            try:
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
                    return response.status == 200 and (await response.text() or "ok")
            except aiohttp.ClientError:
                return ""

        with subprocess.Popen(
            [sys.executable, folder / "site_operator.py"], env=environment, stderr=subprocess.PIPE, text=True
        ) as operator:
            try:
                cluster.apply(secret("keys"))
                cluster.apply(manifest("example.com/v1", "Site", "a", spec={"image": "a:1", "secretName": "keys"}))
                sites = await cluster.cache().informer("sites")
                await sites.wait_for(lambda found: found[0].field("status.phase") == "Starting")
                await eventually(lambda: get("/readyz"))
                assert 'labelcache_workqueue_depth{queue="sites"}' in await get("/metrics")
                await api.delete(sites.get("default/a"))
                await sites.wait_for(lambda found: not found)
            finally:
                operator.terminate()
            _, log = await asyncio.to_thread(operator.communicate, timeout=60)
        assert (operator.returncode, "ERROR" in log) == (0, False), log

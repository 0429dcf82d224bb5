"""Every example in the README and the docs runs, against the real API server."""

import ast
import asyncio
import doctest
import inspect
import re
from pathlib import Path

import pytest

import labelcache
from labelcache import _metrics as metrics
from tests.support.api import Api
from tests.support.objects import manifest, node, pod, service

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    """The operator's files are run by test_operator.py."""
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language) and page.name != "operator.md"], ids=lambda p: p.name
    )


@pytest.fixture(scope="module")
def real(start_cluster):
    async def fill(cluster):
        async with Api(cluster.url, cluster.ca) as api:
            await api.create(manifest("v1", "Namespace", "prod"))
            await api.create(node("node-1"))
            await api.create(service("web", "prod", {"app": "web"}))
            requests = [{"name": "main", "image": "web:1", "resources": {"requests": {"cpu": "250m"}}}]
            for name, tier in (("web-0", "a"), ("web-1", "b")):
                labels = {"app": "web", "tier": tier}
                made = await api.create(pod(name, "prod", labels, nodeName="node-1", containers=requests))
                await api.patch(made, {"status": {"phase": "Running"}}, "/status")

    with start_cluster() as cluster:
        asyncio.run(fill(cluster))
        yield cluster


@pages_with("python")
def test_programs_run(page, real, monkeypatch):
    kubeconfig = real.kubeconfig()
    monkeypatch.setenv("KUBECONFIG", kubeconfig)
    monkeypatch.setattr("kubernetes_asyncio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig)
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig)
    names = {"__name__": "docs"}
    for block in blocks(page, "python"):
        before = set(names)
        result = eval(compile(block, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
        for name in set(names) - before:
            if name.startswith("test_"):
                asyncio.run(names[name]())


@pages_with("pycon")
def test_transcripts_are_true(page):
    test = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall("^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (page, anchor)


def test_every_public_name_and_metric_is_documented():
    reference, listed = (ROOT / "docs/api.md").read_text(), (ROOT / "docs/metrics.md").read_text()
    assert [name for name in labelcache.__all__ if f"`{name}" not in reference] == []
    names = [*metrics.HISTOGRAMS, *metrics.GAUGES, *(f"{name}_total" for name in metrics.COUNTERS)]
    assert sorted(re.findall(r"^\| `labelcache_(\w+)`", listed, re.MULTILINE)) == sorted(names)


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert command in (ROOT / ".ci/run").read_text()

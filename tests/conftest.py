import os
import uuid

import hypothesis
import pytest
from kubernetes_asyncio.client import ApiClient, Configuration
from prometheus_client import CollectorRegistry

from labelcache import Cache
from labelcache.testing import FakeCluster
from tests.support.api import Api
from tests.support.objects import manifest
from tests.support.programs import Missing, program
from tests.support.real import ADMIN, RealCluster
from tests.support.relay import Relay

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak-faults", type=int, default=30, help="how many faults the soak injects")
    parser.addoption("--soak-seed", type=int, default=0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "need" in item.fixturenames:  # it runs a real server
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"with CI=true a skip is a failure. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    """No test may find the developer's own cluster."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("KUBERNETES_MASTER", raising=False)


@pytest.fixture(scope="session")
def need():
    def find(name):
        try:
            return program(name)
        except Missing as missing:
            pytest.skip(str(missing))

    return find


@pytest.fixture(scope="session")
def start_cluster(need, tmp_path_factory):
    need("etcd")
    need("kube-apiserver")
    return lambda *flags: RealCluster(tmp_path_factory.mktemp("cluster"), *flags)


@pytest.fixture(scope="module")
def control_plane_on_path(need):
    folders = [os.path.dirname(need(name)) for name in ("kube-apiserver", "kube-controller-manager", "etcd")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
        yield


@pytest.fixture(scope="session")
def real(start_cluster):
    """Shared by all tests. A module that kills servers overrides it with its own."""
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
async def api(real):
    async with Api(real.url, real.ca) as api:
        yield api


@pytest.fixture
def new_namespace(api):
    async def create(suffix=""):
        name = f"test-{uuid.uuid4().hex[:8]}{suffix}"
        await api.create(manifest("v1", "Namespace", name))
        return name

    return create


@pytest.fixture
async def ns(new_namespace):
    return await new_namespace()


@pytest.fixture
def group():
    return f"g{uuid.uuid4().hex[:8]}.example.com"


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def metric(registry):
    """The sum of the samples that have these labels."""

    def total(name, **labels):
        samples = [sample for family in registry.collect() for sample in family.samples]
        return sum(s.value for s in samples if s.name == f"labelcache_{name}" and labels.items() <= s.labels.items())

    return total


@pytest.fixture
async def new_client(real):
    clients = []

    def create(url=None, token=ADMIN):
        configuration = Configuration(host=url or real.url, api_key={"BearerToken": f"Bearer {token}"})
        configuration.ssl_ca_cert = real.ca
        clients.append(ApiClient(configuration))
        return clients[-1]

    yield create
    for client in clients:
        await client.close()


@pytest.fixture
async def client(new_client):
    return new_client()


@pytest.fixture
async def new_cache(new_client, registry):
    caches = []

    def create(url=None, token=ADMIN, **options):
        client = None if "kubeconfig" in options else options.pop("client", None) or new_client(url, token)
        caches.append(Cache(client, registry=registry, **options))
        return caches[-1]

    yield create
    for cache in caches:
        await cache.close()


@pytest.fixture
async def cache(new_cache):
    return new_cache()


@pytest.fixture
async def relay(real):
    async with Relay(real.url, real.ca) as relay:
        yield relay


@pytest.fixture
async def fake():
    async with FakeCluster() as cluster:
        yield cluster

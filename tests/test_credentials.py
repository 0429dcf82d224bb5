"""What happens to a cache's credentials as time passes, and what its errors and its log say."""

import asyncio
import datetime
import gc
import json
import logging
import math
import os
import pickle
import pty
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from kubernetes_asyncio.client import CoreV1Api

from labelcache import Cache, ScopeError, StaleError, SyncError, blocking
from labelcache._cli import main
from labelcache._kubeconfig.proxy import proxy_from_environment
from tests.support.certificates import Certificate
from tests.support.kubectl import V1BETA1, credential, id_token, plugin, printing
from tests.support.objects import crd, manifest
from tests.support.proxy import Proxy
from tests.support.real import ADMIN, LIMITED, free_port
from tests.support.relay import status
from tests.support.waiting import eventually, install, is_stale, times_out_with


def edit(path, change):
    config = json.loads(Path(path).read_text())
    change(config)
    Path(path).write_text(json.dumps(config))


async def refusal(**options):
    with pytest.raises(SyncError) as caught:
        async with Cache(registry=None, **options) as cache:
            await cache.informer("namespaces")
    return caught.value


@pytest.fixture
def tokens(relay):
    """Those that the relay's watches came with."""
    return lambda: [each.headers.get("Authorization", "").removeprefix("Bearer ") for each in relay.requests("watch")]


@pytest.fixture
def expire(relay):
    async def expire():
        before = len(relay.requests("watch"))
        relay.inject("watch", status(401))
        await eventually(lambda: relay.disturb("end"))
        await eventually(lambda: len(relay.requests("watch")) >= before + 2)

    return expire


@pytest.mark.parametrize("elsewhere", [False, True], ids=["on the same server", "on another"])
async def test_it_keeps_its_context(real, relay, new_cache, ns, tmp_path, tokens, expire, elsewhere):
    path = real.kubeconfig(tmp_path / "config", url=relay.secure_url)
    await new_cache(kubeconfig=path).informer("secrets", namespace=ns)

    def use_another_context(config):
        config["users"].append({"name": "other", "user": {"token": LIMITED}})
        config["clusters"].append({"name": "other", "cluster": {"server": real.url}})
        context = {"cluster": "other" if elsewhere else "test", "user": "other"}
        config["contexts"].append({"name": "other", "context": context})
        config["current-context"] = "other"

    edit(path, use_another_context)
    await expire()
    assert set(tokens()) == {ADMIN}


async def test_it_keeps_its_files_and_takes_a_new_token(
    real, relay, new_cache, ns, tmp_path, monkeypatch, tokens, expire
):
    path = real.kubeconfig(tmp_path / "config", url=relay.secure_url)
    monkeypatch.chdir(tmp_path)
    await new_cache(kubeconfig="config").informer("secrets", namespace=ns)
    monkeypatch.chdir(real.folder)
    real.kubeconfig(path, url=relay.secure_url, token=LIMITED)
    await expire()
    assert LIMITED in tokens()


async def test_it_keeps_its_server_and_says_why(real, relay, new_cache, ns, tmp_path, tokens, caplog):
    path = real.kubeconfig(tmp_path / "config", url=relay.secure_url)
    secrets = await new_cache(kubeconfig=path, max_staleness=2).informer("secrets", namespace=ns)
    real.kubeconfig(path, token=LIMITED)
    relay.inject("watch probe list", status(401), math.inf)
    await eventually(lambda: f"is now for {real.url}; restart" in is_stale(secrets))
    assert set(tokens()) == {ADMIN}
    assert [each.message.startswith("the settings that were read") for each in caplog.records].count(True) == 1


async def test_a_callers_new_token_for_another_server_is_not_sent(real, relay, new_client, new_cache, ns, tokens):
    client = new_client(relay.url)
    secrets = await new_cache(client=client, max_staleness=2).informer("secrets", namespace=ns)
    client.configuration.host, client.configuration.api_key["BearerToken"] = real.url, f"Bearer {LIMITED}"
    await eventually(lambda: "now points at" in is_stale(secrets))
    assert {each.headers["Authorization"] for each in relay.seen} == {f"Bearer {ADMIN}"}


def issuing(real, runs):
    """A plugin that gives a new key each time."""
    answers = [
        credential(token=ADMIN, clientCertificateData=each.pem.decode(), clientKeyData=each.key.decode())
        for each in (Certificate("CN=admin,O=system:masters", real.client_authority) for _ in range(20))
    ]
    return plugin(f"file = open({str(runs)!r}, 'a'); print({answers!r}[file.tell()]); file.write('.')")


@pytest.mark.parametrize("has_memfd", [True, False], ids=["linux", "elsewhere"])
async def test_renewals_leave_nothing_and_need_no_old_file(real, relay, new_cache, tmp_path, monkeypatch, has_memfd):
    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr("labelcache._kube.login._LONGEST_BACKOFF", 0)
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    path = real.kubeconfig(folder / "config", url=relay.secure_url, exec=issuing(real, tmp_path / "runs"))
    (folder / "ca").write_bytes(Path(real.ca).read_bytes())
    edit(path, lambda config: config["clusters"][0]["cluster"].update({"certificate-authority": "ca"}))
    cache = new_cache(kubeconfig=path)
    await cache.resolve("pods")

    async def expire():
        relay.inject("other", status(401))
        await cache.resolve("pods")

    os.remove(path)
    os.remove(folder / "ca")
    await expire()
    before = descriptors()
    for _ in range(10):
        await expire()
        assert list(folder.iterdir()) == []
    assert len((tmp_path / "runs").read_text()) == 12
    await eventually(lambda: descriptors() <= before)


def test_no_key_is_left_by_a_process_that_is_killed(real, tmp_path):
    (folder := tmp_path / "tmp").mkdir()
    path = real.kubeconfig(tmp_path / "config", exec=issuing(real, tmp_path / "runs"))
    code = "import os; from labelcache.blocking import Cache; Cache().informer('namespaces'); os.kill(os.getpid(), 9)"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"KUBECONFIG": path, "TMPDIR": str(folder)})
    assert (done.returncode, list(folder.iterdir())) == (-signal.SIGKILL, [])


async def test_a_plugin_runs_again_at_its_expiry_with_no_401(real, relay, new_cache, ns, tmp_path, tokens):
    answer = tmp_path / "answer"
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
    answer.write_text(credential(token=ADMIN, expirationTimestamp=expiry.isoformat()))
    path = real.kubeconfig(
        tmp_path / "config", url=relay.secure_url, exec=plugin(f"print(open({str(answer)!r}).read())")
    )
    await new_cache(kubeconfig=path, watch_timeout=1).informer("secrets", namespace=ns)
    answer.write_text(credential(token=LIMITED))
    await eventually(lambda: LIMITED in tokens())
    assert datetime.datetime.now(datetime.UTC) >= expiry


async def test_a_token_file_is_read_again_with_no_401(real, relay, new_cache, ns, tmp_path, monkeypatch, tokens):
    monkeypatch.setattr("labelcache._kubeconfig.identity._TOKEN_FILE_SECONDS", 0)
    (token := tmp_path / "token").write_text(ADMIN)
    path = real.kubeconfig(tmp_path / "config", url=relay.secure_url, tokenFile="token")
    await new_cache(kubeconfig=path, watch_timeout=1).informer("secrets", namespace=ns)
    token.unlink()
    before = len(tokens())
    await eventually(lambda: len(tokens()) > before + 1)
    assert set(tokens()) == {ADMIN}
    token.write_text(LIMITED)
    await eventually(lambda: LIMITED in tokens())


async def test_a_refresh_token_is_never_spent(real, relay, tmp_path):
    settings = {"idp-issuer-url": relay.url, "client-id": "a", "client-secret": "b", "refresh-token": "once"}
    provider = {"name": "oidc", "config": settings | {"id-token": id_token(1)}}
    path = Path(real.kubeconfig(tmp_path / "config", **{"auth-provider": provider}))
    before = path.read_text()
    assert "run any kubectl command" in str(await refusal(kubeconfig=path))
    assert (relay.seen, path.read_text()) == ([], before)


async def test_a_plugin_that_hangs_is_named_and_ended(real, new_cache, tmp_path):
    code = f"import os, time; print(os.getpid(), file=open({str(tmp_path / 'pid')!r}, 'w')); time.sleep(600)"
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", exec=plugin(code)))
    while not (tmp_path / "pid").exists() or not (pid := (tmp_path / "pid").read_text().strip()):
        error = await times_out_with("waiting for a sign-in", lambda timeout: cache.informer("pods", timeout=timeout))
    assert error.reason == "configuration"
    await eventually(lambda: subprocess.run(["kill", "-0", pid], capture_output=True).returncode)


async def test_close_ends_a_sign_in_with_its_children(real, new_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("labelcache._kubeconfig.plugin._has_a_terminal", lambda: False)
    os.mkfifo(pipe := tmp_path / "pipe")
    wrapper = {"apiVersion": V1BETA1, "interactiveMode": "Never", "command": "sh"}
    wrapper["args"] = ["-c", f"(echo started; sleep 60; echo survived) > {pipe}; true"]
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", exec=wrapper))
    waiting = asyncio.create_task(cache.informer("pods", timeout=None))
    with await asyncio.to_thread(open, pipe) as child:
        await cache.close()
        with pytest.raises(SyncError, match="closed"):
            await waiting
        assert await asyncio.to_thread(child.read) == "started\n"  # which returns when the child has gone


async def test_a_caller_who_gives_up_does_not_end_a_renewal(real, relay, new_cache, tmp_path):
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    code = (
        f"import os, time; open({str(runs)!r}, 'a').write('.')\nwhile os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
    )
    user = plugin(code + f"print({credential(token=ADMIN)!r})")
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", url=relay.secure_url, exec=user))
    await cache.resolve("pods")
    gate.touch()
    relay.inject("other", status(401))
    for _ in range(3):
        await times_out_with("waiting for a sign-in", lambda timeout: cache.informer("nodes", timeout=timeout))
        relay.inject("other", status(401))
    relay.heal()
    gate.unlink()
    await cache.informer("nodes")
    await eventually(lambda: runs.read_text() == "..")


async def test_short_lived_tokens_are_renewed_without_backing_off(real, new_cache, tmp_path, monkeypatch):
    clock = SimpleNamespace(time=lambda: moment)
    monkeypatch.setattr("labelcache._kube.login.time", clock)
    answer = credential(token=ADMIN, expirationTimestamp="%d-01-01T00:00:00Z")
    code = f"file = open({str(tmp_path / 'runs')!r}, 'a'); print({answer!r} % (2100 + file.tell())); file.write('.')"
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", exec=plugin(code)))
    for year in range(2099, 2104):
        moment = datetime.datetime(year, 6, 1).timestamp()
        await cache.resolve("pods")
    assert (tmp_path / "runs").read_text() == "....."


async def test_a_plugin_that_never_stops_writing(real, tmp_path):
    path = real.kubeconfig(tmp_path / "config", exec=plugin("while True: print('x' * 10000)"))
    assert "larger than the limit" in str(await refusal(kubeconfig=path))


@pytest.mark.parametrize(("mode", "gets_the_terminal"), [("IfAvailable", True), ("Always", True), ("Never", False)])
def test_a_plugin_reads_the_terminal_as_under_kubectl(real, need, tmp_path, mode, gets_the_terminal):
    code = "import os; assert 'true' in os.environ['KUBERNETES_EXEC_INFO']; "
    code += f"print({credential(token='%s')!r} % input())"
    path = real.kubeconfig(tmp_path / "config", exec=plugin(code, interactiveMode=mode))
    for command in ([need("kubectl"), f"--cache-dir={tmp_path}"], [sys.executable, "-m", "labelcache"]):
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:
            keys.write(f"{ADMIN}\n".encode())
            done = subprocess.run([*command, "get", "ns", f"--kubeconfig={path}"], stdin=stdin, capture_output=True)
        assert (b"kube-system" in done.stdout) == gets_the_terminal, done.stderr


def test_a_blocking_cache_runs_a_plugin(real, tmp_path):
    with blocking.Cache(
        kubeconfig=real.kubeconfig(tmp_path / "config", exec=printing(credential(token=ADMIN)))
    ) as cache:
        assert cache.informer("namespaces").get("default")


async def test_wrap_refuses_a_client_that_does_not_impersonate_as_the_kubeconfig_does(
    real, client, new_cache, tmp_path
):
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", token=ADMIN, **{"as": "limited"}))
    await cache.resolve("pods")
    with pytest.raises(ScopeError, match="impersonates"):
        cache.wrap(CoreV1Api(client))
    client.set_default_header("impersonate-user", "limited")
    assert cache.wrap(CoreV1Api(client)).list_namespace


@pytest.fixture
def pod(real, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(ADMIN)
    (tmp_path / "namespace").write_text("of-the-pod\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", real.url.rpartition(":")[2])
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.setattr("kubernetes_asyncio.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes_asyncio.config.incluster_config.SERVICE_CERT_FILENAME", real.ca)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (None, "found in of-the-pod"),
        ("contexts: [{name: a, context: {cluster: a}}]", "found in of-the-pod"),
        ("current-context: a\ncontexts: [{name: a, context: {namespace: chosen}}]", "found in chosen"),
        ("current-context: a", "'a' is not in"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", "cluster 'b' is not defined"),
    ],
    ids=["no file", "no current context", "only a namespace", "an unknown context", "an unknown cluster"],
)
def test_in_a_pod(pod, capsys, config, said):
    if config:
        Path(os.environ["KUBECONFIG"]).write_text(config)
    main(["get", "pods"])
    assert said in capsys.readouterr().err


async def test_paths_as_programs_pass_them(real, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "empty").touch()
    for name in ("config", "a:b"):
        real.kubeconfig(tmp_path / name)
    for path in ("~/config", tmp_path / "a:b", f"{tmp_path / 'empty'}{os.pathsep}~/config"):
        async with Cache(kubeconfig=path) as cache:
            assert (await cache.resolve("po")).kind == "Pod"


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_exempt"),
    [
        ("api.example.com", "a.test, Example.com", True),
        ("example.com", "example.com", True),
        ("myexample.com", "example.com", False),
        ("api.example.com", ".example.com", True),
        ("example.com", ".example.com", False),
        ("api.example.com", "*.example.com", True),
        ("example.com", "example.com:443", True),
        ("example.com:6443", "example.com:443", False),
        ("example.com", ",:443,10.0.0.0/8,a/b", False),
        ("10.1.2.3", "2.3", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]:6443", "[fd00:0::1]:6443", True),
        ("[::1]", "", True),
        ("127.8.9.10", "", True),
    ],
)
def test_no_proxy_for_hosts_that_no_test_may_reach(monkeypatch, host, no_proxy, is_exempt):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    assert (proxy_from_environment(urlsplit(f"https://{host}")) is None) == is_exempt


async def test_a_proxys_failures_name_it_without_its_password(real, new_cache, tmp_path):
    def through(url):
        path = real.kubeconfig(tmp_path / "config")
        edit(path, lambda config: config["clusters"][0]["cluster"].update({"proxy-url": url}))
        return path

    assert "use an HTTP proxy" in str(await refusal(kubeconfig=through("socks5://me:s3cret@127.0.0.1:1")))
    with Proxy(*Certificate("CN=proxy").write(tmp_path / "proxy")) as proxy:
        closed = f"127.0.0.1:{free_port()}"
        for address, cause in ((closed, f"reach the proxy http://{closed} (Conn"), (proxy.address, "answered 407")):
            cache = new_cache(kubeconfig=through(f"http://stranger:s3cret@{address}"))
            error = await times_out_with(cause, lambda timeout, cache=cache: cache.informer("pods", timeout=timeout))
            assert error.reason == "unreachable" and "s3cret" not in str(error)


async def test_a_file_past_the_limit():
    assert "larger than the limit of 16 MiB" in str(await refusal(kubeconfig="/dev/zero"))


async def test_errors_carry_the_reason_that_is_counted(real, relay, new_cache, ns, tmp_path, metric):
    assert (await refusal()).reason == "configuration"
    for token, reason in (("wrong", "unauthorized"), (LIMITED, "forbidden")):
        assert (await refusal(kubeconfig=real.kubeconfig(tmp_path / "config", token=token))).reason == reason
    path = real.kubeconfig(
        tmp_path / "config",
    )
    edit(path, lambda config: config["clusters"][0]["cluster"].update({"tls-server-name": "a.test"}))
    assert (await refusal(kubeconfig=path)).reason == "tls"

    cache = new_cache(relay.url, max_staleness=2)
    for name, reason in (("podz", "not_found"), ("bindings", "not_watchable"), ("a b", "bad_request")):
        with pytest.raises(SyncError) as caught:
            await cache.informer(name)
        assert caught.value.reason == reason
    secrets = await cache.informer("secrets", namespace=ns)
    relay.inject("watch probe list", status(429), math.inf)
    await eventually(lambda: "429" in is_stale(secrets))
    with pytest.raises(StaleError) as caught:
        len(secrets)
    assert pickle.loads(pickle.dumps(caught.value)).reason == "throttled" and metric("errors_total", reason="throttled")
    error = await times_out_with("429", lambda timeout: cache.informer("secrets", timeout=timeout))
    assert error.reason == "throttled"
    await cache.close()
    with pytest.raises(StaleError) as caught:
        len(secrets)
    assert caught.value.reason == "client_closed"


async def test_a_conversion_webhook_that_is_down_is_named(api, cache, ns, group):
    definition = crd(group, "Widget", versions=("v1", "v2"))
    await install(api, definition)
    await api.create(manifest(f"{group}/v1", "Widget", "w", ns))
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}
    await api.patch(definition, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})

    async def is_failing():
        async with api.session.get(f"/apis/{group}/v2/widgets") as response:
            return response.status == 500

    await eventually(is_failing)
    error = await times_out_with("conversion webhook", lambda t: cache.informer(f"widgets.v2.{group}", timeout=t))
    assert error.reason == "server_error"
    await api.patch(definition, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


@pytest.mark.parametrize(("resource", "is_passed_on"), [("configmaps", True), ("secrets", False)])
async def test_a_failure_within_a_watch(api, relay, new_cache, ns, caplog, resource, is_passed_on):
    caplog.set_level(logging.DEBUG, "labelcache")
    await new_cache(relay.url).informer(resource, namespace=ns)
    event = {"type": "ERROR", "object": {"code": 500, "message": f"cannot decode, for {ADMIN}"}}
    await eventually(lambda: relay.disturb(json.dumps(event).encode()))
    await api.create(manifest("v1", "ConfigMap" if is_passed_on else "Secret", "a", ns))
    await eventually(lambda: "answered 500" in caplog.text)
    assert ("cannot decode" in caplog.text) == is_passed_on and ADMIN not in caplog.text


async def test_the_servers_warnings_are_logged_once_each(api, relay, new_cache, ns, group, caplog):
    definition = crd(group, "Widget")
    definition["spec"]["versions"][0] |= {"deprecated": True, "deprecationWarning": 'use "v2", \\ soon'}
    await install(api, definition)
    cache = new_cache()
    await asyncio.gather(*(cache.informer(f"widgets.{group}", namespace=each) for each in (ns, "default")))
    assert [each.message for each in caplog.records if "warns" in each.message] == [
        "the server warns: " + repr('use "v2", \\ soon')
    ]

    caplog.clear()
    headers = [("Warning", f'299 - "a", 199 - "a cache\'s", 299 - "b {ADMIN}"'), ("Warning", '299 - "c"')]
    relay.inject("list", lambda: web.Response(status=503, headers=headers), 2)
    await new_cache(relay.url).informer("secrets", namespace=ns)
    assert [each.message[18:] for each in caplog.records if "warns" in each.message] == ["'a'", "'b ...'", "'c'"]


async def test_the_debug_log(real, new_cache, ns, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    answer = credential(V1BETA1, token=ADMIN)
    path = real.kubeconfig(tmp_path / "config", exec=printing(answer))
    await new_cache(kubeconfig=path).informer("secrets", namespace=ns, selector="a=b")
    assert f"the context 'test' in '{path}', the cluster 'test' in '{path}', the user 'test' in" in caplog.text
    assert all(f"{ns}: {verb} labelSelector='a=b'" in caplog.text for verb in ("list", "watch"))
    assert ADMIN not in caplog.text

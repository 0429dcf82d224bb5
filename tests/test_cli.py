import asyncio
import importlib.metadata
import json
import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from labelcache._cli import main
from tests.support.objects import manifest, node, pod
from tests.support.real import LIMITED, free_port

COMMAND = [sys.executable, "-m", "labelcache"]

RBAC = "rbac.authorization.k8s.io"


async def labelcache(*arguments):
    return await asyncio.to_thread(subprocess.run, [*COMMAND, *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_demo_serves_metrics_and_stops_on_ctrl_c():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background would pass on "ignore"
    demo = subprocess.Popen([*COMMAND, "demo", "--serve"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, usual)
    with demo:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := demo.stdout.readline()):
                output += line
            url = re.search(r"http://127\.0\.0\.1:\d+/metrics", output)[0]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                assert 'labelcache_objects{cache="demo",resource="pods"} 20000' in response.read().decode()
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), demo.stderr.read()) == (130, "")
    answers = re.findall(r"index: (\d+) pods .* scan: (\d+) in", output)
    assert len(answers) == 3 and all(indexed == scanned != "0" for indexed, scanned in answers)
    assert "Syncing" in output and "subtract" in output


async def test_get(real, api, ns, tmp_path):
    for each in (pod("web", ns, {"app": ns}), pod("db", ns), pod(ns, "default", {"app": ns}), node(ns, {"app": ns})):
        await api.create(each)
    common = ["-l", f"app = {ns}", "--kubeconfig", real.kubeconfig(tmp_path / "config", namespace=ns)]

    async def table(*arguments):
        done = await labelcache("get", *arguments, *common)
        assert (done.returncode, done.stderr) == (0, "")
        return [line.split() for line in done.stdout.splitlines()[1:]]

    assert await table("pods", "--context", "test") == [["web", f"app={ns}"]]
    assert await table("po", "-n", "default") == await table("nodes") == [[ns, f"app={ns}"]]
    found = await table("Pod", "-A", "--explain")
    assert [row[:2] for row in found[:2]] == [["default", ns], [ns, "web"]]
    assert found[-1] == ["start", f"app={ns}", "2", "2"]


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["pods"], None, "KUBECONFIG"),
        (["pods", "-l", "a in x"], {}, "position 5"),
        (["podz"], {}, "did you mean pods"),
        (["pods", "--context", "absent"], {}, "absent"),
        (["pods", "-n", "a/b"], {}, "not a namespace"),
        (["pods"], {"url": f"https://127.0.0.1:{free_port()}"}, "cannot reach"),
        (["pods"], {"token": LIMITED}, '"list" and "watch"'),
        (["pods"], {"token": "wrong"}, "401"),
    ],
    ids=["no kubeconfig", "selector", "resource", "context", "namespace", "unreachable", "403", "401"],
)
async def test_a_failure_is_one_line(real, tmp_path, arguments, config, message):
    flags = [] if config is None else ["--kubeconfig", real.kubeconfig(tmp_path / "config", **config)]
    done = await labelcache("get", *arguments, *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


async def test_version():
    assert (await labelcache("--version")).stdout == f"labelcache {importlib.metadata.version('labelcache')}\n"


async def test_get_as_kubectl_does(real, api, ns, need, tmp_path, capsys):
    for each in (pod("b", ns, {"app": "web"}, nodeName="n"), pod("a", ns), manifest(f"{RBAC}/v1", "Role", "a:b", ns)):
        await api.create(each)
    kubeconfig = f"--kubeconfig={real.kubeconfig(tmp_path / 'config', namespace=ns)}"
    for text in (
        *("pods", "po b", f"pods -n {ns} b a", "pod/b", "pod/b pod/a", "role a:b", f"ns {ns}", "secrets"),
        *("pods -l app", "pods --field-selector spec.nodeName=n", f"pods -A --field-selector=metadata.namespace={ns}"),
        *("pods absent", "pods a absent", "pods a -l app", "pods a -A", "pods --field-selector a=b", "pods a b -w"),
    ):
        for output, read in (("-oname", str), ("-ojson", lambda text: text and json.loads(text))):
            arguments = ["get", *text.split(), output, kubeconfig]
            command = [need("kubectl"), f"--cache-dir={tmp_path}", *arguments]
            theirs = subprocess.run(command, capture_output=True, text=True)
            assert await asyncio.to_thread(main, arguments) == theirs.returncode, arguments
            ours = capsys.readouterr().out
            assert (theirs.returncode and not ours) or read(ours) == read(theirs.stdout), arguments


@pytest.mark.parametrize("output", [["-oname"], []], ids=["names", "table"])
async def test_watch(real, api, ns, output):
    await api.create(pod("a", ns, {"app": "web"}))
    command = [
        "-m",
        "labelcache",
        "get",
        "pods",
        "-w",
        "-l",
        "app",
        "-n",
        ns,
        "--kubeconfig",
        real.kubeconfig(),
        *output,
    ]
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        *command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )
    try:
        lines = [await process.stdout.readline() for _ in range(1 if output else 2)]
        await api.create(pod("other", ns))
        await api.delete(await api.create(pod("b", ns, {"app": "db"})))
        lines += [await process.stdout.readline() for _ in range(2)]
    finally:
        process.send_signal(signal.SIGINT)
    assert [line.split()[0].decode() for line in lines] == (["pod/a", "pod/b", "pod/b"] if output else ["NAME", *"abb"])
    assert await process.wait() == 130

import asyncio
import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from tests.support.objects import node, pod
from tests.support.real import LIMITED, free_port

COMMAND = [sys.executable, "-m", "labelcache"]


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

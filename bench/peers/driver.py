"""Runs a peer in a process of its own, so that its CPU and memory are its own.

The driver writes one JSON order a line, and the peer answers each with one line:
    begin                        start the clocks
    sync, await, end             sync, wait for a marker, or do nothing; then report the cost since `begin`
    query                        time queries, and with `read` the collecting of their ready addresses too
    uids                         say which objects it holds
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench.cluster import TOOLS


@functools.cache
def go_program(name="clientgo"):
    """A client-go peer, built; None where Go or client-go's source is absent."""
    sources = TOOLS / "debian/usr/share/gocode"
    if not shutil.which("go") or not sources.exists():
        print("\nGo or client-go is absent, so it is left out and its targets are unchecked. Run bench/install-tools.")
        return None
    environment = os.environ | {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": str(sources)}
    program = TOOLS / "bin" / name
    subprocess.run(["go", "build", "-o", program, Path(__file__).with_name(f"{name}.go")], env=environment, check=True)
    return program


class Peer:
    def __init__(self, name, kubeconfig, resource="pods"):
        command = [go_program()] if name.startswith("client-go") else [sys.executable, "-m", "bench.peers.python"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.name = name
        self._process = subprocess.Popen([*command, name, kubeconfig, resource], text=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def ask(self, do, **order):
        print(json.dumps({"do": do, **order}), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.name} died")
        return json.loads(answer)

    def sync(self, **options):
        self.ask("begin")
        return self.ask("sync", options=options)

    def query(self, queries, budget, pause=0, read=False):
        return self.ask("query", queries=queries, budget=budget, pause=pause, read=read)

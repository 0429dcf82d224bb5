"""Runs a peer in a process of its own, so that its CPU and memory are its own.

The driver writes one JSON order a line, and the peer answers each with one line:
    begin                        start the clocks
    sync, await, relist          sync, or wait for a marker or a relist; report the cost since `begin`
    query                        time queries
"""

import json
import subprocess
import sys


class Peer:
    def __init__(self, name, kubeconfig, resource="pods", command=None):
        command = command or [sys.executable, "-m", "bench.peers.python"]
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

    def sync(self):
        self.ask("begin")
        return self.ask("sync")

    def query(self, queries, budget, pause=0):
        return self.ask("query", queries=queries, budget=budget, pause=pause)

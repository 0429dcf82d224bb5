"""Runs etcd, kube-apiserver and the garbage collector on loopback."""

from __future__ import annotations

import base64
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from labelcache._errors import SyncError
from labelcache._kubeconfig.schema import Unusable
from labelcache._kubeconfig.tls import context_trusting

_PATIENCE = 300
_HOW_TO_GET = (
    "put etcd, kube-apiserver and kube-controller-manager on PATH, or in the folder that KUBEBUILDER_ASSETS names. "
    "`micromamba create -p ./k8s -c conda-forge etcd kubernetes-server` installs all three in ./k8s/bin. "
    "setup-envtest gives only the first two"
)
# It hears of each process as +id and -id. Its input ends when we do, however we end.
_REAPER = """
import contextlib, os, shutil, sys
running = set()
for line in sys.stdin:
    (running.add if line[0] == "+" else running.discard)(int(line[1:]))
for pid in running:
    with contextlib.suppress(OSError):
        os.kill(pid, 9)
if running:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def find_program(name: str) -> str:
    folders = os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH")
    if found := shutil.which(name, path=os.pathsep.join(filter(None, folders))):
        return found
    raise SyncError(f"{name} was not found; {_HOW_TO_GET}", reason="configuration")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class ControlPlane:
    """It keeps its files in `folder`. `tokens` has each user's line of the token file, and the first is an admin's."""

    def __init__(self, folder: str | Path, *flags: str, find: Callable[[str], str] = find_program) -> None:
        self.folder = Path(folder)
        self.tokens = {secrets.token_hex(16): "admin,1,system:masters"}
        self.url = f"https://127.0.0.1:{free_port()}"
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self.ca = str(self.folder / "certs" / "apiserver.crt")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._flags = flags
        self._find = find
        self._peer_url = f"http://127.0.0.1:{free_port()}"
        self._reaper: subprocess.Popen[bytes] | None = None
        (self.folder / "signing.key").write_text(_new_key())

    @property
    def admin_token(self) -> str:
        return next(iter(self.tokens))

    def start(self) -> None:
        try:
            self.start_etcd()
            self.start_apiserver()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)
        if reaper := self._reaper:
            self._reaper = None
            reaper.kill()
            reaper.communicate()

    def run(self, name: str, *arguments: str) -> None:
        """`name` is a program's, with a suffix after a space to run it a second time."""
        command = [self._find(name.partition(" ")[0]), *arguments]
        with open(self.folder / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._tell_reaper(f"+{self.processes[name].pid}")

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        self._tell_reaper(f"-{process.pid}")
        process.wait()

    def start_etcd(self) -> None:
        self.run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--quota-backend-bytes=8000000000",
        )
        self._wait_for("etcd", f"{self.etcd_url}/health")

    def start_apiserver(self, name: str = "kube-apiserver", url: str = "", etcd_url: str = "") -> None:
        url, key = url or self.url, self.folder / "signing.key"
        (self.folder / "tokens.csv").write_text("".join(f"{token},{who}\n" for token, who in self.tokens.items()))
        self.run(
            name,
            f"--etcd-servers={etcd_url or self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--cert-dir={self.folder / 'certs'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=ServiceAccount",
            *self._flags,
        )
        self._wait_for(name, f"{url}/readyz")

    def start_controllers(self, controllers: str = "garbagecollector,namespace") -> None:
        """Afresh, since a running garbage collector takes up to 30 s to notice a new kind."""
        name = "kube-controller-manager"
        if name in self.processes:
            self.kill(name)
        cluster, user = {"server": self.url, "certificate-authority": self.ca}, {"token": self.admin_token}
        kubeconfig = write_kubeconfig(self.folder / "controllers.kubeconfig", cluster, user)
        options = "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"
        self.run(name, f"--kubeconfig={kubeconfig}", f"--controllers={controllers}", *options)

    def tls_context(self) -> ssl.SSLContext:
        with open(self.ca, "rb") as file:
            return context_trusting(file.read(), verify=True)

    def fetch(self, url: str, body: Any = None, method: str | None = None, content_type: str = "") -> bytes:
        """As the administrator. It raises urllib's errors."""
        is_secure = url.startswith("https")
        tls = urllib.request.HTTPSHandler(context=self.tls_context() if is_secure else None)
        headers = {"Content-Type": content_type or "application/json"}
        headers |= {"Authorization": f"Bearer {self.admin_token}"} if is_secure else {}
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=60) as response:
            return bytes(response.read())

    def _wait_for(self, name: str, url: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and self.processes[name].poll() is None:
            try:
                self.fetch(url)
            except (OSError, Unusable):  # its certificate may be half written
                time.sleep(0.1)
            else:
                return
        log = (self.folder / f"{name}.log").read_text(errors="replace")
        raise SyncError(f"{name} did not start:\n{log[-2000:]}", reason="unreachable")

    def _tell_reaper(self, line: str) -> None:
        if self._reaper is None:
            command = [sys.executable, "-ISc", _REAPER, str(self.folder)]
            quiet = subprocess.DEVNULL
            self._reaper = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{line}\n".encode())


def write_kubeconfig(path: Path, cluster: dict[str, Any], user: dict[str, Any], namespace: str | None = None) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path.write_text(json.dumps(config))
    return path


def _new_key() -> str:
    """A P-256 private key is a random number, in the envelope of RFC 5915. Its first byte keeps it within range."""
    der = bytes.fromhex("3031020101042001") + secrets.token_bytes(31) + bytes.fromhex("a00a06082a8648ce3d030107")
    return f"-----BEGIN EC PRIVATE KEY-----\n{base64.encodebytes(der).decode()}-----END EC PRIVATE KEY-----\n"

"""A real etcd and kube-apiserver on loopback."""

import base64
import contextlib
import json
import re
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path

from tests.support.certificates import Certificate
from tests.support.link import Link, port_of
from tests.support.programs import program

ADMIN = "admin-token-5f2c9a"
LIMITED = "limited-token-77b1e0"  # the user "limited", who may do nothing until a test allows it

_direct = urllib.request.ProxyHandler({})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RealCluster:
    def __init__(self, folder, *flags):
        self.folder = Path(folder)
        self.tokens = {ADMIN: "admin,1,system:masters", LIMITED: "limited,2"}
        self.url = f"https://127.0.0.1:{free_port()}"
        self.ca = str(self.folder / "certs" / "apiserver.crt")
        self._flags = flags
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._peer_url = f"http://127.0.0.1:{free_port()}"
        self._processes = {}
        self.client_authority = Certificate(f"CN=clients-{port_of(self.url)}", authority=True)
        self.client_authority.write(self.folder / "clients")

    def __enter__(self):
        try:
            self.start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self.kill(name)

    def run(self, name, *arguments):
        """`name` is a program's, with a suffix after a space to run it a second time."""
        command = [program(name.partition(" ")[0]), *map(str, arguments)]
        with open(self.folder / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def process_ids(self):
        return [process.pid for process in self._processes.values()]

    def kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def start_etcd(self):
        self.run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--quota-backend-bytes=8000000000",
        )
        self._wait_for("etcd", lambda: self._fetch(f"{self._etcd_url}/health"))

    def start_apiserver(self):
        self._start_apiserver("kube-apiserver", self.url, self._etcd_url)

    @contextlib.contextmanager
    def replica(self):
        """A second API server on the same etcd. Gives its address, and its link to etcd."""
        name, url = "kube-apiserver replica", f"https://127.0.0.1:{free_port()}"
        with Link(self._etcd_url) as to_etcd:
            try:
                self._start_apiserver(name, url, to_etcd.url)
                yield url, to_etcd
            finally:
                self.kill(name)

    def _start_apiserver(self, name, url, etcd_url):
        (self.folder / "tokens.csv").write_text("".join(f"{token},{who}\n" for token, who in self.tokens.items()))
        self.run(
            name,
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--cert-dir={self.folder / 'certs'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--client-ca-file={self.folder / 'clients.crt'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.folder / 'clients.key'}",
            f"--service-account-signing-key-file={self.folder / 'clients.key'}",
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=ServiceAccount",
            "--watch-cache-sizes=configmaps#0",  # so that compact() makes their watches and continue tokens expire
            *self._flags,
        )
        self._wait_for(name, lambda: self._fetch(f"{url}/readyz"))

    def restart_apiserver(self):
        self.kill("kube-apiserver")
        self.start_apiserver()

    def back_up(self):
        self._while_stopped(lambda: shutil.copytree(self.folder / "etcd", self.folder / "backup", dirs_exist_ok=True))

    def restore(self):
        def put_back():
            shutil.rmtree(self.folder / "etcd")
            shutil.copytree(self.folder / "backup", self.folder / "etcd")

        self._while_stopped(put_back)

    def metric(self, name, resource):
        """The sum of the API server's own samples of a metric for a resource."""
        lines = self._fetch(f"{self.url}/metrics").decode().splitlines()
        matching = [line for line in lines if re.match(rf'{name}{{.*"/?{resource}"', line)]
        return sum(float(line.rpartition(" ")[2]) for line in matching)

    def compact(self, revision=None):
        """Drop etcd's history, by default all of it."""
        self._fetch(f"{self._etcd_url}/v3/kv/compaction", {"revision": revision or self.new_revision()})

    def new_revision(self):
        """After two writes, so that no reader is at its edge."""
        self.put_in_etcd({"/filler": b"filler"})
        return self.put_in_etcd({"/filler": b"filler"})

    def put_in_etcd(self, values):
        """Write behind the API server's back, in one transaction. Returns its revision."""
        puts = [
            {"requestPut": {"key": base64.b64encode(key.encode()).decode(), "value": base64.b64encode(value).decode()}}
            for key, value in values.items()
        ]
        return json.loads(self._fetch(f"{self._etcd_url}/v3/kv/txn", {"success": puts}))["header"]["revision"]

    def kubeconfig(self, path=None, *, url=None, namespace=None, **user):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url or self.url, "certificate-authority": self.ca}}],
            "users": [{"name": "test", "user": user or {"token": ADMIN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path = Path(path or self.folder / "kubeconfig")
        path.write_text(json.dumps(config))
        return str(path)

    def write_client_certificate(self, folder, seconds):
        """An administrator's, which expires."""
        certificate = Certificate("CN=admin,O=system:masters", self.client_authority, seconds=seconds)
        return dict(zip(("client-certificate", "client-key"), certificate.write(folder / "client"), strict=True))

    def _while_stopped(self, action):
        self.kill("kube-apiserver")
        self.kill("etcd")
        action()
        self.start_etcd()
        self.start_apiserver()

    def _fetch(self, url, body=None):
        secure = url.startswith("https")
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca) if secure else None)
        headers = {"Authorization": f"Bearer {ADMIN}"} if secure else {}
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(_direct, tls).open(request, timeout=30) as response:
            return response.read()

    def _wait_for(self, name, ready):
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline and self._processes[name].poll() is None:
            try:
                return ready()
            except OSError:
                time.sleep(0.1)
        raise RuntimeError(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")

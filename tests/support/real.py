"""The control plane that LocalCluster runs, with means to break it."""

import base64
import contextlib
import json
import re
import shutil
from pathlib import Path

from labelcache.testing._control_plane import ControlPlane, free_port, write_kubeconfig
from tests.support.certificates import Certificate
from tests.support.link import Link, port_of
from tests.support.programs import program

ADMIN = "admin-token-5f2c9a"
LIMITED = "limited-token-77b1e0"  # the user "limited", who may do nothing until a test allows it


class RealCluster(ControlPlane):
    def __init__(self, folder, *flags):
        super().__init__(
            folder,
            f"--client-ca-file={Path(folder, 'clients.crt')}",
            "--watch-cache-sizes=configmaps#0",  # so that compact() makes their watches and continue tokens expire
            *flags,
            find=program,
        )
        self.tokens = {ADMIN: "admin,1,system:masters", LIMITED: "limited,2"}
        self.client_authority = Certificate(f"CN=clients-{port_of(self.url)}", authority=True)
        self.client_authority.write(self.folder / "clients")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def process_ids(self):
        return [process.pid for process in self.processes.values()]

    @contextlib.contextmanager
    def replica(self):
        """A second API server on the same etcd. Gives its address, and its link to etcd."""
        name, url = "kube-apiserver replica", f"https://127.0.0.1:{free_port()}"
        with Link(self.etcd_url) as to_etcd:
            try:
                self.start_apiserver(name, url, to_etcd.url)
                yield url, to_etcd
            finally:
                self.kill(name)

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
        lines = self.fetch(f"{self.url}/metrics").decode().splitlines()
        matching = [line for line in lines if re.match(rf'{name}{{.*"/?{resource}"', line)]
        return sum(float(line.rpartition(" ")[2]) for line in matching)

    def compact(self, revision=None):
        """Drop etcd's history, by default all of it."""
        self.fetch(f"{self.etcd_url}/v3/kv/compaction", {"revision": revision or self.new_revision()})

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
        return json.loads(self.fetch(f"{self.etcd_url}/v3/kv/txn", {"success": puts}))["header"]["revision"]

    def kubeconfig(self, path=None, *, url=None, namespace=None, **user):
        cluster = {"server": url or self.url, "certificate-authority": self.ca}
        path = Path(path or self.folder / "kubeconfig")
        return str(write_kubeconfig(path, cluster, user or {"token": ADMIN}, namespace))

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

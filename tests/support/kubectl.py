"""Two real clusters whose audit logs tell who listed what, so that kubectl and labelcache can be compared."""

import base64
import contextlib
import datetime
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from labelcache._cli import main
from tests.support.certificates import Certificate
from tests.support.objects import manifest
from tests.support.programs import program
from tests.support.proxy import Proxy
from tests.support.real import RealCluster

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
PEOPLE = "ann", "bob", "cat", "gateway"


def token_of(name):
    return f"{name}-s3cret-token"


def b64(content):
    return base64.b64encode(content).decode()


def id_token(expiry):
    """Its claims have both - and _ in them once they are encoded."""
    claims = json.dumps({"exp": expiry, "sub": "???>>>???>>>"}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


ID_TOKEN = id_token(4_000_000_000)


def credential(version=V1BETA1, **status):
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})


def plugin(code, **settings):
    """The `exec` of a user, which runs this Python code."""
    return {"apiVersion": V1BETA1, "command": sys.executable, "args": ["-ISc", code], **settings}


def printing(text, **settings):
    return plugin(f"print({text!r})", **settings)


class Seen(NamedTuple):
    """What the server made of a list."""

    user: str = "ann"
    cluster: str = "dev"
    namespace: str = "default"
    posing: dict | None = None
    proxy: str | None = None  # the login that the proxy was given


class Clusters(contextlib.ExitStack):
    """`dev` has the certificates that kube-apiserver makes itself, and `prod` those of an older cluster."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        (folder / "audit.yaml").write_text(
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\n"
            "rules: [{level: Metadata, verbs: [list], resources: [{resources: [configmaps]}]}]"
        )
        self.root = Certificate("CN=root", authority=True)
        self.intermediate = Certificate("CN=intermediate", self.root, authority=True)
        self.leaf = Certificate("CN=prod", self.intermediate, hosts=["127.0.0.1", "localhost", "prod.test"])

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.dev = stack.enter_context(self._cluster("dev"))
            certificate, key = self.leaf.write(self.folder / "prod", self.intermediate)
            odd = {
                "only-cn.test": Certificate("CN=only-cn.test", self.root),
                "expired.test": Certificate("CN=expired", self.root, hosts=["expired.test"], seconds=-60),
            }
            flags = [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
            flags += [f"--tls-sni-cert-key={','.join(odd[name].write(self.folder / name))}:{name}" for name in odd]
            self.prod = self._cluster("prod", *flags)
            self.prod.ca, _ = self.root.write(self.folder / "root")
            stack.enter_context(self.prod)
            for cluster in (self.dev, self.prod):
                self._let_everyone_read(cluster)
            self.proxy = stack.enter_context(Proxy(certificate, key))
            self.gateway = stack.enter_context(self._gateway())
            self.push(stack.pop_all())
        return self

    def _cluster(self, name, *flags):
        folder = self.folder / f"{name}-cluster"
        folder.mkdir()
        audit = f"--audit-policy-file={self.folder / 'audit.yaml'}", f"--audit-log-path={folder / 'audit.log'}"
        cluster = RealCluster(folder, *audit, *flags)
        cluster.tokens |= {token_of(name): f"{name},{name}" for name in PEOPLE} | {ID_TOKEN: "oidc,oidc"}
        return cluster

    def _let_everyone_read(self, cluster):
        rbac = "rbac.authorization.k8s.io/v1"
        rules = [
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]},
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["impersonate"]},
        ]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"}
        subjects = [{"kind": "User", "name": name} for name in (*PEOPLE, "oidc", "dan", "zoë")]
        objects = [
            manifest(rbac, "ClusterRole", "reader", rules=rules),
            manifest(rbac, "ClusterRoleBinding", "reader", roleRef=role, subjects=subjects),
        ]
        command = [program("kubectl"), f"--kubeconfig={cluster.kubeconfig()}", f"--cache-dir={self.folder / 'cache'}"]
        subprocess.run([*command, "create", "-f-"], input=yaml.dump_all(objects), text=True, check=True)

    @contextlib.contextmanager
    def _gateway(self):
        """Plain HTTP to dev, under a prefix. Requests that bring no credentials are the user "gateway"'s."""
        kubeconfig = self.dev.kubeconfig(self.folder / "gateway", token=token_of("gateway"))
        command = [program("kubectl"), f"--kubeconfig={kubeconfig}", "proxy", "--port=0", "--api-prefix=/k8s/"]
        with subprocess.Popen([*command, "--accept-hosts=.*"], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield f"http://{process.stdout.readline().split()[-1]}/k8s"
            finally:
                process.kill()

    def cluster(self, name="dev"):
        cluster = getattr(self, name)
        return {"server": cluster.url, "certificate-authority-data": b64(Path(cluster.ca).read_bytes())}

    def as_kubectl(self, *flags):
        """Who kubectl was, or None if it failed."""
        command = [program("kubectl"), f"--cache-dir={self.folder / 'cache'}", "get", "configmaps", *flags]

        def succeeds():
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
            self.kubectl_said = done.stderr
            return done.returncode == 0

        return self._seen_in(succeeds)

    def as_labelcache(self, *flags):
        return self._seen_in(lambda: main(["get", "configmaps", *flags]) == 0)

    def _seen_in(self, succeeds):
        self.proxy.users.clear()
        logs = {name: getattr(self, name).folder / "audit.log" for name in ("dev", "prod")}
        offsets = {name: log.stat().st_size for name, log in logs.items()}
        start = datetime.datetime.now(datetime.UTC)
        if not succeeds():
            return None
        for _ in range(3000):  # the entry is written after the answer
            for name, log in logs.items():
                for event in map(json.loads, log.read_bytes()[offsets[name] :].split(b"\n")[:-1]):
                    is_new = datetime.datetime.fromisoformat(event["requestReceivedTimestamp"]) >= start
                    if is_new and event["userAgent"].startswith(("kubectl", "labelcache")):
                        user, namespace = event["user"]["username"], event["objectRef"]["namespace"]
                        return Seen(user, name, namespace, event.get("impersonatedUser"), *self.proxy.users[:1])
            time.sleep(0.01)
        raise AssertionError("it succeeded, but neither cluster was asked")

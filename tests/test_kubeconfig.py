"""Each kubeconfig goes to kubectl and to labelcache. The real servers say who came."""

import json
import os
import random
import ssl
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from tests.support.certificates import Certificate
from tests.support.kubectl import (
    ID_TOKEN,
    PEOPLE,
    V1,
    V1BETA1,
    Clusters,
    Seen,
    b64,
    credential,
    id_token,
    plugin,
    printing,
    token_of,
)
from tests.support.link import port_of

ANN, BOB, CAT = map(token_of, ("ann", "bob", "cat"))
AUTHENTICATED = "system:authenticated"
CA, CA_DATA, INSECURE = "certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify"
OIDC = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "app"}


@dataclass
class Refused:
    """Both refuse, and labelcache's message has these words in it."""

    words: str


@dataclass
class Declined:
    """kubectl connects. labelcache refuses, with these words."""

    words: str


@pytest.fixture(scope="module")
def clusters(need, tmp_path_factory):
    for name in ("etcd", "kube-apiserver", "kubectl"):
        need(name)
    with Clusters(tmp_path_factory.mktemp("clusters")) as clusters:
        yield clusters


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The kubeconfig is `home/config`, and the working folder is another."""
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NETRC"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "home" / "config"))
    # With no server, kubectl tries this in place of localhost:8080, which is not ours. It is not a valid address.
    monkeypatch.setenv("KUBERNETES_MASTER", "no server/at all")
    return tmp_path / "home"


@pytest.fixture
def config(clusters):
    def create(cluster=None, user=None, name="main", on="dev", **context):
        return {
            "current-context": name,
            "clusters": [{"name": name, "cluster": clusters.cluster(on) | (cluster or {})}],
            "users": [{"name": name, "user": {"token": ANN} if user is None else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        }

    return create


@pytest.fixture
def check(clusters, home, capfd):
    def check(expected, config=None, *flags):
        if config is not None:
            write(home / "config", config)
        theirs, ours = clusters.as_kubectl(*flags), clusters.as_labelcache(*flags)
        said = capfd.readouterr().err
        message = said.splitlines()[-1] if said else ""
        if isinstance(expected, Seen):
            assert (theirs, ours) == (expected, expected), (clusters.kubectl_said, said)
        else:
            assert (theirs is not None, ours) == (isinstance(expected, Declined), None), (clusters.kubectl_said, said)
            assert expected.words in message and "s3cret" not in message
            assert "cannot load" not in message or str(home.parent) in message
        return said

    return check


def write(path, content):
    content = yaml.safe_dump(content) if isinstance(content, dict) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def table(rows):
    return pytest.mark.parametrize(("given", "expected"), rows.values(), ids=rows)


BOBS_PLUGIN = printing(credential(token=BOB))


@table(
    {
        "token": ({"token": ANN}, Seen()),
        "a wrong token": ({"token": "s3cret"}, Refused("401: it refuses the user 'main'")),
        "a line break in a token": ({"token": ANN + "\n"}, Refused("line break")),
        "a number for a token": ({"token": 123}, Refused("user.token`; put it in quotes")),
        "nulls": ({"token": ANN, "exec": None, "as": None, "as-groups": None}, Seen()),
        "unknown settings": ({"token": ANN, "As": "bob", "token-file": "bob", "new": [1]}, Seen()),
        "tokenFile": ({"tokenFile": "bob"}, Seen("bob")),
        "tokenFile beats token": ({"tokenFile": "./bob", "token": ANN}, Seen("bob")),
        "token stands in for a missing tokenFile": ({"tokenFile": "absent", "token": ANN}, Seen()),
        "token stands in for an empty tokenFile": ({"tokenFile": "empty", "token": ANN}, Seen()),
        "a missing tokenFile": ({"tokenFile": "absent", "exec": BOBS_PLUGIN}, Refused("cannot read tokenFile")),
        "a token in place of its path": ({"tokenFile": "s3cret"}, Refused("and token the content")),
        "an empty tokenFile": ({"tokenFile": "empty"}, Refused("is empty")),
        "~ in a path": ({"tokenFile": "~/bob"}, Refused("cannot read tokenFile")),
        "token beats exec": ({"token": ANN, "exec": plugin("exit(1)")}, Seen()),
        "all three": ({"tokenFile": "bob", "token": ANN, "exec": printing(credential(token=CAT))}, Seen("bob")),
        "an empty token": ({"token": "", "exec": BOBS_PLUGIN}, Seen("bob")),
        "token and password": ({"token": ANN, "username": "a", "password": "s3cret"}, Refused("both set")),
        "a password beats exec": ({"username": "a", "password": "s3cret", "exec": BOBS_PLUGIN}, Refused("403")),
        "a password alone": ({"password": "s3cret", "exec": BOBS_PLUGIN}, Seen("bob")),
        "certificate": ({"client-certificate": "dan.crt", "client-key": "dan.key"}, Seen("dan")),
        "certificate and key in one file": ({"client-certificate": "dan.pem", "client-key": "dan.pem"}, Seen("dan")),
        "certificate beats exec": (
            {"client-certificate": "dan.crt", "client-key": "dan.key", "exec": plugin("exit(1)")},
            Seen("dan"),
        ),
        "no key": ({"client-certificate": "dan.crt"}, Refused("client-key")),
        "a key alone": ({"client-key": "absent", "token": ANN}, Seen()),
        "another's key": ({"client-certificate": "dan.crt", "client-key": "other.key"}, Refused("mismatch")),
        "an encrypted key": ({"client-certificate": "dan.crt", "client-key": "locked.key"}, Refused("encrypted")),
        "a key and its data": (
            {"client-certificate": "dan.crt", "client-key": "dan.key", "client-key-data": "YQ=="},
            Refused("client-key and client-key-data"),
        ),
        "a key's data in place of its path": (
            {"client-certificate": "dan.crt", "client-key": "s3cret"},
            Refused("client-key-data"),
        ),
        "bad base64": ({"token": ANN, "client-key-data": "s3cret!"}, Refused("client-key-data")),
        "as": ({"token": ANN, "as": "bob"}, Seen(posing={"username": "bob", "groups": [AUTHENTICATED]})),
        "as nobody": ({"token": ANN, "as": "nobody"}, Refused('User "nobody" cannot list')),
        "as, in all four forms": (
            {
                "token": ANN,
                "as": "zoë",
                "as-uid": "42",
                "as-groups": ["one", "two, three"],
                "as-user-extra": {"example.com/a b%": ["x", "w"], "Scopes": ["z"]},
            },
            Seen(
                posing={
                    "username": "zoë",
                    "uid": "42",
                    "groups": ["one", "two, three", AUTHENTICATED],
                    "extra": {"example.com/a b%": ["x", "w"], "scopes": ["z"]},
                }
            ),
        ),
        "as-groups alone": ({"token": ANN, "as-groups": ["one"]}, Refused("need `as`")),
        "as-uid alone": ({"token": ANN, "as-uid": "1"}, Refused("need `as`")),
        "as-groups as text": ({"token": ANN, "as": "bob", "as-groups": "one"}, Refused("as-groups")),
        "a header in as": ({"token": ANN, "as": "bob\r\nImpersonate-Group: x"}, Refused("line break")),
        "id-token": ({"auth-provider": {"name": "oidc", "config": OIDC | {"id-token": ID_TOKEN}}}, Seen("oidc")),
        "token beats id-token": ({"token": ANN, "auth-provider": {"name": "oidc", "config": OIDC}}, Seen()),
        "an expired id-token": (
            {"auth-provider": {"name": "oidc", "config": OIDC | {"id-token": id_token(1)}}},
            Refused("run any kubectl command"),
        ),
        "oidc with no issuer": ({"auth-provider": {"name": "oidc"}}, Refused("idp-issuer-url")),
        "gcp": ({"auth-provider": {"name": "gcp", "config": {"access-token": ANN}}}, Refused("gke-gcloud-auth-plugin")),
        "auth-provider and exec": ({"auth-provider": {"name": "oidc"}, "exec": BOBS_PLUGIN}, Refused("both set")),
    }
)
def test_users(clusters, home, config, check, given, expected):
    dan = Certificate("CN=dan", clusters.dev.client_authority)
    dan.write(home / "dan")
    Certificate("CN=other").write(home / "other")
    write(home / "dan.pem", dan.key + dan.pem)
    write(home / "locked.key", dan.key_as(BestAvailableEncryption(b"password")))
    write(home / "bob", f" {BOB}\r\n")
    write(home / "empty", "\n")
    check(expected, config(user=given))


@table(
    {
        "v1beta1": (BOBS_PLUGIN, Seen("bob")),
        "v1": (printing(credential(V1, token=BOB), apiVersion=V1, interactiveMode="Never"), Seen("bob")),
        "v1 with no mode": (printing(credential(V1, token=BOB), apiVersion=V1), Refused("interactiveMode")),
        "v1alpha1": (BOBS_PLUGIN | {"apiVersion": "client.authentication.k8s.io/v1alpha1"}, Refused("apiVersion")),
        "an answer in another version": (printing(credential(V1, token=BOB)), Refused("apiVersion")),
        "an answer in YAML": (printing(f"apiVersion: {V1BETA1}\nstatus:\n  token: {BOB}"), Seen("bob")),
        "an answer with tabs": (printing(json.dumps(json.loads(credential(token=BOB)), indent="\t")), Seen("bob")),
        "a token for a kind": (printing(credential(token=BOB).replace("ExecCredential", BOB)), Refused("apiVersion")),
        "a bare token": (printing(BOB), Refused("not an ExecCredential")),
        "a cut answer": (printing(credential(token=BOB)[:-3]), Refused("not an ExecCredential")),
        "no token": (printing(credential()), Refused("neither")),
        "half a certificate": (printing(credential(token=BOB, clientKeyData="s3cret")), Refused("only one")),
        "an expiry": (
            printing(credential(token=BOB, expirationTimestamp="2999-01-01T00:00:00.123456789Z")),
            Seen("bob"),
        ),
        "a past expiry": (
            printing(credential(token=BOB, expirationTimestamp="2001-01-01T01:00:00+01:00")),
            Seen("bob"),
        ),
        "Go's zero time": (printing(credential(token=BOB, expirationTimestamp="0001-01-01T00:00:00Z")), Seen("bob")),
        "a bad expiry": (printing(credential(token=BOB, expirationTimestamp="soon")), Refused("expirationTimestamp")),
        "a failure": (plugin(f"print({credential(token=BOB)!r}); raise SystemExit(3)"), Refused("exit code 3")),
        "env": (
            plugin("import os; print(os.environ['ANSWER'])", env=[{"name": "ANSWER", "value": credential(token=CAT)}]),
            Seen("cat"),
        ),
        "null args and env": ({"apiVersion": V1BETA1, "command": "./login", "args": None, "env": None}, Seen("bob")),
        "a relative command": ({"apiVersion": V1BETA1, "command": "../home/login"}, Seen("bob")),
        "a command on PATH": ({"apiVersion": V1BETA1, "command": "login"}, Seen("cat")),
        "its own PATH does not find it": (
            {"apiVersion": V1BETA1, "command": "login", "env": [{"name": "PATH", "value": "../home"}]},
            Seen("cat"),
        ),
        "a command in the working folder": ({"apiVersion": V1BETA1, "command": "stray"}, Refused("not found")),
        "a file that cannot be run": ({"apiVersion": V1BETA1, "command": "./config"}, Refused("not executable")),
        "installHint": (
            {"apiVersion": V1BETA1, "command": "absent", "installHint": "\x1bInstall it\nwith apt.\n"},
            Refused(r"\x1bInstall it\nwith apt."),
        ),
        "it needs a terminal": (BOBS_PLUGIN | {"interactiveMode": "Always"}, Refused("not a terminal")),
    }
)
def test_plugins(home, config, check, monkeypatch, given, expected):
    for path, token in ((home / "login", BOB), (home / "bin" / "login", CAT), (Path("stray"), ANN)):
        os.chmod(write(path, f"#!/bin/sh\necho '{credential(token=token)}'"), 0o700)
    monkeypatch.setenv("PATH", os.pathsep.join([str(home / "bin"), "."]))
    check(expected, config(user={"exec": given}))


@pytest.mark.parametrize("provided", [True, False])
def test_a_plugin_is_told_what_kubectl_tells_it(clusters, home, config, check, provided):
    code = "import os; print(os.environ['KUBERNETES_EXEC_INFO'].strip(), file=open('told', 'a')); "
    code += BOBS_PLUGIN["args"][1]
    cluster = {
        CA_DATA: None,
        CA: clusters.dev.ca,
        "tls-server-name": "kubernetes",
        "disable-compression": True,
        "proxy-url": f"http://{clusters.proxy.address}",
        "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["a", 1]}}],
    }
    check(Seen("bob", proxy=""), config(cluster, {"exec": plugin(code, provideClusterInfo=provided)}))
    by_kubectl, by_us = map(json.loads, Path("told").read_text().splitlines())
    assert by_us == by_kubectl and ("cluster" in by_us["spec"]) == provided


@pytest.mark.parametrize("issuer", ["dev", "prod"])
def test_a_plugin_gives_a_token_and_a_certificate(clusters, config, check, issuer):
    """The server takes the certificate if it knows its authority, and otherwise the token."""
    dan = Certificate("CN=dan", clusters.dev.client_authority if issuer == "dev" else None)
    answer = credential(token=BOB, clientCertificateData=dan.pem.decode(), clientKeyData=dan.key.decode())
    check(Seen("dan" if issuer == "dev" else "bob"), config(user={"exec": printing(answer)}))


def test_a_plugins_prompt_is_shown(config, check):
    code = f"import sys; print('Open this page to sign in', file=sys.stderr); {BOBS_PLUGIN['args'][1]}"
    assert "Open this page to sign in" in check(Seen("bob"), config(user={"exec": plugin(code)}))


@table(
    {
        "an authority's file": ({CA_DATA: None, CA: "../home/dev.crt"}, Seen()),
        "a bundle with comments": ({CA_DATA: "", CA: "bundle.crt"}, Seen()),
        "an authority twice": ({CA: "dev.crt"}, Refused("both set")),
        "a missing authority": ({CA_DATA: None, CA: "absent"}, Refused("cannot read certificate-authority")),
        "not a certificate": ({CA_DATA: "YQ=="}, Refused("not a certificate")),
        "no authority": ({CA_DATA: None}, Refused("unknown authority")),
        "another authority": ({CA_DATA: None, CA: "root.crt"}, Refused("unknown authority")),
        "insecure": ({CA_DATA: None, INSECURE: True}, Seen()),
        "insecure beside an authority": ({INSECURE: True}, Refused("insecure-skip-tls-verify and")),
        "not insecure": ({CA_DATA: None, INSECURE: False}, Refused("unknown authority")),
        "a quoted false": ({CA_DATA: None, INSECURE: "false"}, Refused(INSECURE)),
        "a quoted true": ({CA_DATA: None, INSECURE: "true"}, Refused(INSECURE)),
        "1 for true": ({CA_DATA: None, INSECURE: 1}, Refused(INSECURE)),
        "tls-server-name": ({"server": "https://0.0.0.0:{port}", "tls-server-name": "kubernetes.default"}, Seen()),
        "a wrong name": ({"tls-server-name": "other.test"}, Refused("another host name")),
        "a wrong address": ({"server": "https://0.0.0.0:{port}"}, Refused("another host name")),
        "slashes, a query and capitals": ({"server": "HTTPS://127.0.0.1:{port}//?a=b#c"}, Seen()),
        "no scheme": ({"server": "127.0.0.1:{port}"}, Refused("must start with https://")),
        "a space": ({"server": "https://127.0.0.1:{port} "}, Refused("server is not a valid URL")),
        "no server": ({"server": None}, Refused("server is not set")),
        "http gets no token": ({"server": "{gateway}/"}, Seen("gateway")),
        "a password in the server": ({"server": "https://a:s3cret@127.0.0.1:{port}"}, Refused("403")),
        "disable-compression": ({"disable-compression": True}, Seen()),
        "proxy-url": ({"proxy-url": "http://{proxy}"}, Seen(proxy="")),
        "proxy-url with a login": ({"proxy-url": "http://me:p%40ss%C3%A9@{proxy}"}, Seen(proxy="me:p@ssé")),
        "proxy-url to http": ({"server": "{gateway}", "proxy-url": "http://a:b@{proxy}"}, Seen("gateway", proxy="a:b")),
        "a proxy over TLS": ({CA_DATA: None, CA: "bundle.crt", "proxy-url": "https://{secure_proxy}"}, Seen(proxy="")),
        "only the proxy knows the name": (
            {"server": "https://kubernetes.default:{port}", "proxy-url": "http://{proxy}"},
            Seen(proxy=""),
        ),
        "a wrong name behind a proxy": (
            {"tls-server-name": "other.test", "proxy-url": "http://{proxy}"},
            Refused("another host name"),
        ),
        "proxy-url with no scheme": ({"proxy-url": "{proxy}"}, Refused("proxy-url must start")),
    }
)
def test_clusters(clusters, home, config, check, given, expected):
    authority = Path(clusters.dev.ca).read_bytes()
    write(home / "dev.crt", authority)
    write(home / "root.crt", clusters.root.pem)
    write(home / "bundle.crt", "# Főtanúsítvány\n".encode() + clusters.root.pem + authority)
    names = {"port": port_of(clusters.dev.url), "gateway": clusters.gateway}
    names |= {"proxy": clusters.proxy.address, "secure_proxy": clusters.proxy.secure_address}
    cluster = {name: value.format(**names) if isinstance(value, str) else value for name, value in given.items()}
    check(expected, config(cluster))


def test_tls_to_a_server_that_does_not_speak_it(clusters, config, check):
    check(Refused("does not speak TLS"), config({"server": clusters.gateway.replace("http:", "https:")}))


def test_http_gets_no_credentials_but_impersonates(clusters, config, check):
    user = {"exec": plugin("exit(1)"), "as": "bob"}
    posing = {"username": "bob", "groups": [AUTHENTICATED]}
    check(Seen("gateway", posing=posing), config({"server": clusters.gateway}, user))
    check(Refused("no credentials are sent"), config({"server": clusters.gateway}, user | {"as": "nobody"}))


@table(
    {
        "no key identifiers": (("root", ""), Seen(cluster="prod")),
        "an intermediate as the authority": (("intermediate", ""), Seen(cluster="prod")),
        "the server's own as the authority": (("leaf", ""), Seen(cluster="prod")),
        "a name only in the subject": (("root", "only-cn.test"), Refused("another host name")),
        "expired": (("root", "expired.test"), Refused("has expired")),
    }
)
def test_an_older_clusters_certificates(clusters, config, check, monkeypatch, given, expected):
    def as_on_python_3_13(*arguments, create=ssl.create_default_context, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_on_python_3_13)
    authority, name = given
    check(expected, config({CA_DATA: b64(getattr(clusters, authority).pem), "tls-server-name": name}, on="prod"))


def test_with_no_authority_the_systems_are_trusted(clusters, config, check, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", clusters.prod.ca)
    check(Seen(cluster="prod"), config({CA_DATA: None}, on="prod"))
    check(Refused("unknown authority"), config({CA_DATA: clusters.cluster("dev")[CA_DATA]}, on="prod"))


THROUGH, DIRECT = Seen(proxy=""), Seen()


# 0.0.0.0 leads to loopback, but does not count as loopback.
@table(
    {
        "HTTPS_PROXY": ("0.0.0.0 HTTPS_PROXY=http://{proxy}", THROUGH),
        "lower case, and no scheme": ("0.0.0.0 https_proxy={proxy}", THROUGH),
        "upper case wins": ("0.0.0.0 HTTPS_PROXY=a:b@{proxy} https_proxy=c:d@{proxy}", Seen(proxy="a:b")),
        "others do not count": ("0.0.0.0 HTTP_PROXY={proxy} ALL_PROXY=http://{proxy}", DIRECT),
        "loopback": ("127.0.0.1 HTTPS_PROXY=http://{proxy}", DIRECT),
        "localhost": ("localhost HTTPS_PROXY=http://{proxy}", DIRECT),
        "a range": ("0.0.0.0 HTTPS_PROXY=http://{proxy} NO_PROXY=a.test,0.0.0.1/8", DIRECT),
        "another range": ("0.0.0.0 HTTPS_PROXY=http://{proxy} NO_PROXY=10.0.0.0/8,::/0,0.0", THROUGH),
        "an address": ("0.0.0.0 HTTPS_PROXY=http://{proxy} no_proxy=0.0.0.0", DIRECT),
        "its port": ("0.0.0.0 HTTPS_PROXY=http://{proxy} NO_PROXY=0.0.0.0:{port}", DIRECT),
        "another port": ("0.0.0.0 HTTPS_PROXY=http://{proxy} NO_PROXY=0.0.0.0:1", THROUGH),
        "a star among others": ("0.0.0.0 HTTPS_PROXY=http://{proxy} NO_PROXY=a.test,*", DIRECT),
    }
)
def test_the_environments_proxy(clusters, config, check, monkeypatch, given, expected):
    port = port_of(clusters.dev.url)
    host, *variables = given.format(proxy=clusters.proxy.address, port=port).split()
    for variable in variables:
        monkeypatch.setenv(*variable.split("="))
    check(expected, config({"server": f"https://{host}:{port}", "tls-server-name": "kubernetes"}))


def test_proxy_url_beats_the_environment_and_the_proxy_learns_nothing(clusters, config, check, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://other:one@{clusters.proxy.address}")
    monkeypatch.setenv("NO_PROXY", "*")
    user, posing = {"token": ANN, "as": "bob"}, {"username": "bob", "groups": [AUTHENTICATED]}
    check(Seen(proxy="", posing=posing), config({"proxy-url": f"http://{clusters.proxy.address}"}, user))
    assert "bob" not in clusters.proxy.heads[-1] and ANN not in clusters.proxy.heads[-1]


def test_netrc_is_not_read(home, config, check):
    os.chmod(write(home / ".netrc", "default login me password s3cret\n"), 0o600)
    check(Seen(), config())


def renamed(name):
    return lambda text: text.replace("main", name)


@table(
    {
        "JSON with tabs": (lambda text: json.dumps(yaml.safe_load(text), indent="\t"), Seen()),
        "tabs after values": (lambda text: text.replace("main\n", "main\t\n").replace("token: ", "token:\t"), Seen()),
        "a last ---": (lambda text: f"---\n{text}---\n", Seen()),
        "a second document": (lambda text: f"{text}---\n{text.replace(ANN, BOB)}", Seen()),
        "UTF-16": (lambda text: text.replace("\n", "\r\n").encode("utf-16"), Seen()),
        "a byte order mark": (lambda text: text.encode("utf-8-sig"), Seen()),
        "Latin-1": (lambda text: f"# é\n{text}".encode("latin-1"), Refused("not UTF-8")),
        "a key twice": (lambda text: f"{text}    token: {BOB}\n", Seen("bob")),
        "an anchor": (lambda text: f"x: &x {{token: {BOB}}}\n" + text.replace(f"token: {ANN}", "<<: *x"), Seen("bob")),
        "wrapped base64": (lambda text: text.replace("-data: LS0t", "-data: |\n      LS0t\n      "), Seen()),
        "a date for a name": (renamed("2024-01-31"), Seen()),
        "a time for a name": (renamed("12:30"), Seen()),
        "y for a name": (renamed("y"), Refused("put it in quotes")),
        "1e3 for a name": (renamed("1e3"), Refused("put it in quotes")),
        "too large a number for a name": (renamed("1e999"), Seen()),
        "flow style": (lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True), Seen()),
        "a number for a name": (renamed("12"), Refused("put it in quotes")),
        "an ARN for a name": (renamed("arn:aws:eks:eu-west-1:1:cluster/a"), Seen()),
        "bad YAML": (lambda text: text.replace("token: ", "token: a: "), Refused("at line 15, column 13")),
        "an alias that is a password": (lambda text: text.replace(ANN, "*s3cret"), Refused("at line 15")),
        "deep YAML": (lambda text: "[" * 100_000, Refused("nested too deeply")),
        "a list": (lambda text: "- s3cret", Refused("Expected `object`")),
        "another kind": (lambda text: f"kind: Pod\napiVersion: v1\n{text}", Refused("$.kind")),
        "two users of one name": (lambda text: f"{text}- name: main\n", Refused("two users named 'main'")),
        "an unknown context": (lambda text: text.replace("-context: main", "-context: gone"), Refused("'gone' is not")),
        "no current context": (lambda text: text.replace("current-context: main", ""), Refused("no current-context")),
        "an unknown cluster": (lambda text: text.replace("cluster: main", "cluster: gone"), Refused("cluster 'gone'")),
        "an unknown user": (lambda text: text.replace("user: main", "user: gone"), Refused("user 'gone'")),
        "a broken entry that is not used": (lambda text: f"{text}- name: b\n  user: {{as-uid: a, exec: {{}}}}", Seen()),
        "nothing": (lambda text: "# empty\n", Refused("no context")),
    }
)
def test_forms_of_the_file(config, check, given, expected):
    check(expected, given(yaml.safe_dump(config())))


@table(
    {
        "the first wins": ("dev:prod", Seen()),
        "the first wins, the other way": ("prod:dev", Seen("bob", "prod", "shop")),
        "missing and empty files": (":absent:empty:comment:prod::prod:dev:", Seen("bob", "prod", "shop")),
        "a blank current-context": ("blank:prod", Seen("bob", "prod", "shop")),
        "an entry is taken whole": ("user:prod", Seen("cat", "prod", "shop")),
        "a blank KUBECONFIG": ("", Seen("cat")),
        "a broken later file": ("dev:broken", Refused("broken")),
        "a folder": ("dev:sub", Refused("directory")),
        "a ~ that the shell did not expand": ("~/.kube/config:prod", Declined("write the full path")),
        "paths are relative to their own file": ("sub/user:prod", Seen("ann", "prod", "shop")),
        "a link is not followed for that": ("link:prod", Seen("cat", "prod", "shop")),
        "--context": ("blank:prod --context=other", Seen("bob", "prod", "lab")),
        "--context with no current one": ("blank --context=main", Seen(namespace="blank")),
        "an unknown --context": ("dev --context=gone", Refused("(there are 'main')")),
        "--kubeconfig": ("dev --kubeconfig=prod", Seen("bob", "prod", "shop")),
        "a missing --kubeconfig": ("dev --kubeconfig=absent", Refused("No such file")),
    }
)
def test_several_files(home, config, check, monkeypatch, given, expected):
    prod = config(user={"token": BOB}, name="prod", on="prod", namespace="shop")
    prod["contexts"].append({"name": "other", "context": {"cluster": "prod", "user": "prod", "namespace": "lab"}})
    user = {"users": [{"name": "prod", "user": {"tokenFile": "token"}}]}
    files = {"dev": config(), "prod": prod, "empty": "", "comment": "# a\n", "broken": "a: b: c"}
    files |= {"blank": config(namespace="blank") | {"current-context": ""}}
    files |= {"user": user, "token": CAT, "sub/user": user, "sub/token": ANN}
    for name, content in files.items():
        write(Path(name), content)
    os.symlink("sub/user", "link")
    write(home / ".kube" / "config", config(user={"token": CAT}))
    names, *flags = given.split(" ")
    monkeypatch.setenv("KUBECONFIG", names)
    check(expected, None, *flags)


def test_links_and_dots(home, config, check, monkeypatch):
    write(home / "real" / "config", config(user={"tokenFile": "token"}))
    write(home / "real" / "sub" / "config", config(user={"tokenFile": "../token"}))
    write(home / "real" / "token", BOB)
    write(home / "token", CAT)
    os.symlink(home / "real" / "sub", home / "link")
    monkeypatch.setenv("KUBECONFIG", f"{home}/link/../config:{home}/config")
    check(Seen("cat"), config(on="prod"))
    monkeypatch.chdir(home / "link")
    monkeypatch.setenv("KUBECONFIG", "config")
    for spelt, user in ((home / "link", "cat"), (home, "bob")):
        monkeypatch.setenv("PWD", str(spelt))
        check(Seen(user))


def test_generated_merges(clusters, home, monkeypatch):
    chance, outcomes = random.Random(12), []

    def some(kind, make):
        return [{"name": name, kind: make()} for name in "ab" if chance.random() < 0.7] or chance.choice([None, []])

    def cluster():
        name = chance.choice(["dev", "prod"])
        trust = chance.choices(
            [{}, {CA_DATA: None, CA: f"{name}.crt"}, {CA_DATA: None, INSECURE: True}, {INSECURE: True}], [5, 5, 3, 1]
        )
        return clusters.cluster(name) | trust[0]

    def user():
        settings = {
            "token": token_of(chance.choice(PEOPLE)),
            "tokenFile": chance.choice(["token", "token", "absent"]),
            "exec": {"apiVersion": V1BETA1, "command": "./login"},
            "as": chance.choice(PEOPLE),
        }
        return dict(chance.sample(sorted(settings.items()), chance.choice([2, 2, 3])))

    def context():
        return {"cluster": chance.choice("ab"), "user": chance.choice("ab"), "namespace": chance.choice(["", "x", "w"])}

    for number, name in enumerate(PEOPLE):
        write(home / name / "token", token_of(name))
        os.chmod(
            write(home / name / "login", f"#!/bin/sh\necho '{credential(token=token_of(PEOPLE[number - 1]))}'"), 0o700
        )
        for each in ("dev", "prod"):
            write(home / name / f"{each}.crt", Path(getattr(clusters, each).ca).read_bytes())
    for _ in range(100):
        files = {
            write(home / name / "config", content): content
            for name in chance.sample(PEOPLE, chance.randint(2, 4))
            for content in [
                {
                    "current-context": chance.choice(["", None, "a", "b"]),
                    "clusters": some("cluster", cluster),
                    "users": some("user", user),
                    "contexts": some("context", context),
                }
            ]
        }
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
        flags = chance.choice([(), (), ("--context=b",)])
        outcomes.append(clusters.as_kubectl(*flags))
        assert clusters.as_labelcache(*flags) == outcomes[-1], (files, flags, clusters.kubectl_said)
    assert len(set(map(repr, outcomes))) > 25 and None in outcomes

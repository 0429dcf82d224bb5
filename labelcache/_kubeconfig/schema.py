"""The settings in a kubeconfig. Each message that is raised here names a setting, and never gives a secret."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from labelcache._errors import quoted
from labelcache._yaml import Loader, flaw_of

T = TypeVar("T")

MAX_FILE_BYTES = 16 * 1024 * 1024


class Unusable(Exception):
    """kubectl would refuse this, or labelcache cannot do with it what kubectl would."""


class Base64(bytes):
    """The bytes that a setting's text stands for."""


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: Base64 = Base64()
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Struct):
    name: str = ""
    value: str = ""


class Plugin(Struct, rename="camel"):
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = ""
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: Base64 = Base64()
    client_key: str = ""
    client_key_data: Base64 = Base64()
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None


class Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedCluster(Struct):
    name: str = ""
    value: Cluster = field(default_factory=Cluster, name="cluster")


class NamedUser(Struct):
    name: str = ""
    value: User = field(default_factory=User, name="user")


class NamedContext(Struct):
    name: str = ""
    value: Context = field(default_factory=Context, name="context")


class Config(Struct, rename="kebab"):
    api_version: Literal["v1", ""] = field(default="", name="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: tuple[NamedCluster, ...] = ()
    users: tuple[NamedUser, ...] = ()
    contexts: tuple[NamedContext, ...] = ()


class _NullIsUnset(Loader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}


def parse(content: bytes, shape: type[T]) -> T:
    """The first document. The rest are not looked at."""
    try:
        document = next(yaml.load_all(content, _NullIsUnset), None)
    except Exception as error:  # a tag on the wrong kind of value can raise nearly anything
        raise Unusable(flaw_of(error)) from None
    try:
        return msgspec.convert({} if document is None else document, shape, dec_hook=_from_base64)
    except ValueError as error:
        advice = "; put it in quotes" if str(error).startswith("Expected `str`") else ""
        raise Unusable(f"{error}{advice}") from None


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise Unusable(f"{quoted(path, 300)} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return content


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise Unusable(f"{place}: {error}") from None


def _from_base64(_: type, text: object) -> Base64:
    if not isinstance(text, str):
        raise ValueError("Expected base64 text")
    try:
        return Base64(base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True))
    except ValueError:
        raise ValueError("Expected base64 text") from None

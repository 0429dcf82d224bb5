"""Which files are read, and which context, cluster and user they give."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from kubernetes_asyncio.config import incluster_config

from labelcache._errors import quoted
from labelcache._kubeconfig.schema import Cluster, Config, Context, Unusable, User, parse, read_file, within

T = TypeVar("T")


class Entry(NamedTuple, Generic[T]):
    value: T
    place: str  # for messages
    folder: str = ""  # what its paths are relative to
    read_before: dict[str, bytes] | None = None  # by path. A file that is cleaned away must not stop a renewal

    def path(self, written: str) -> str:
        if not written or os.path.isabs(written):
            return written
        return os.path.normpath(os.path.join(self.folder, written))

    def read(self, setting: str, written: str, data: bytes = b"") -> bytes:
        """A setting that is either the path of a file or, with `-data` after its name, the content."""
        if written and data:
            raise Unusable(f"{setting} and {setting}-data are both set; remove one")
        if not written:
            return bytes(data)
        path, known = self.path(written), self.read_before if self.read_before is not None else {}
        try:
            known[path] = read_file(path)
        except (OSError, ValueError) as error:
            if not (isinstance(error, FileNotFoundError) and path in known):
                # The path is not shown, because the secret itself is sometimes written there.
                instead = "token" if setting == "tokenFile" else f"{setting}-data"
                cause = getattr(error, "strerror", "it is not a path")
                raise Unusable(f"cannot read {setting} ({cause}); it takes a path, and {instead} the content") from None
        return known[path]


class Choice(NamedTuple):
    context: str | None  # None for the pod's service account
    cluster: Entry[Cluster]
    user: Entry[User]
    namespace: str
    description: str


class Files:
    """They are fixed when this is made, so a later change of KUBECONFIG or of the working folder moves nothing."""

    def __init__(self, given: str | os.PathLike[str] | None) -> None:
        self._must_exist = bool(given)
        if given:
            text = os.fspath(given)
            names = [text] if os.path.exists(os.path.expanduser(text)) else text.split(os.pathsep)
            names = [os.path.expanduser(name) for name in names]
        else:
            listed = os.environ.get("KUBECONFIG")
            names = listed.split(os.pathsep) if listed else [os.path.expanduser("~/.kube/config")]
        # The system opens a file, and follows a link before a `..`. The paths in it are resolved as text.
        working = _working_folder() if any(not os.path.isabs(name) for name in names) else ""
        self._names = {os.path.join(working, name): name for name in names if name}
        self._read_before: dict[str, bytes] = {}

    def choose(self, context_name: str | None) -> Choice:
        """Of several files, the first to set the current context or to have an entry of some name wins."""
        current = ""
        contexts: dict[str, Entry[Context]] = {}
        clusters: dict[str, Entry[Cluster]] = {}
        users: dict[str, Entry[User]] = {}
        for path in self._names:
            with within(quoted(path, 300)):
                config = self._read(path)
                current = current or config.current_context
                contexts = self._entries(path, "context", config.contexts) | contexts
                clusters = self._entries(path, "cluster", config.clusters) | clusters
                users = self._entries(path, "user", config.users) | users
        name = context_name or current
        if name and name not in contexts:
            setting = "the context" if context_name else "the current-context"
            raise Unusable(f"{setting} {quoted(name)} is not in {self}{_among(contexts)}")
        context, place, *_ = contexts.get(name, Entry(Context(), str(self)))
        if context.cluster not in clusters:
            if not (context.cluster or context.user) and (choice := service_account(context.namespace)):
                return choice
            if name:
                raise Unusable(f"{place}: its cluster {quoted(context.cluster)} is not defined{_among(clusters)}")
            if contexts:
                raise Unusable(f"no current-context is set in {self}; set it or pass a context{_among(contexts)}")
            raise Unusable(f"there is no context in {self}; point KUBECONFIG at a kubeconfig, or run in a pod")
        cluster = clusters[context.cluster]
        if context.user and context.user not in users and cluster.value.server.lower().startswith("https:"):
            raise Unusable(f"{place}: its user {quoted(context.user)} is not defined{_among(users)}")
        user = users.get(context.user, Entry(User(), "no user"))
        namespace = context.namespace or _namespace_of_pod()
        return Choice(name, cluster, user, namespace, f"{place}, {cluster.place}, {user.place}")

    def _read(self, path: str) -> Config:
        try:
            return parse(read_file(path), Config)
        except OSError as error:
            if self._must_exist or not isinstance(error, FileNotFoundError):
                raise Unusable(str(error.strerror)) from None
        if self._names[path].startswith("~") and os.path.exists(os.path.expanduser(self._names[path])):
            raise Unusable("kubectl skips this file, because it does not expand ~ in KUBECONFIG; write the full path")
        return Config()

    def _entries(self, path: str, kind: str, named: Iterable[Any]) -> dict[str, Entry[Any]]:
        entries: dict[str, Entry[Any]] = {}
        for each in named:
            if each.name in entries:
                raise Unusable(f"there are two {kind}s named {quoted(each.name)}")
            place = f"the {kind} {quoted(each.name, 200)} in {quoted(path, 300)}"
            entries[each.name] = Entry(each.value, place, os.path.dirname(path), self._read_before)
        return entries

    def __str__(self) -> str:
        shown = [quoted(path, 300) + ("" if os.path.exists(path) else " (missing)") for path in self._names]
        return " or ".join(shown) or "KUBECONFIG"


def service_account(namespace: str = "") -> Choice | None:
    if not _is_in_a_pod():
        return None
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=incluster_config.SERVICE_CERT_FILENAME)
    user = User(token_file=incluster_config.SERVICE_TOKEN_FILENAME)
    place = "the pod's service account"
    return Choice(None, Entry(cluster, place), Entry(user, place), namespace or _namespace_of_pod(), place)


def _is_in_a_pod() -> bool:
    has_address = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(has_address) and os.path.isfile(incluster_config.SERVICE_TOKEN_FILENAME)


def _namespace_of_pod() -> str:
    if not _is_in_a_pod():
        return "default"
    namespace = os.environ.get("POD_NAMESPACE", "")
    with suppress(OSError):
        path = os.path.join(os.path.dirname(incluster_config.SERVICE_TOKEN_FILENAME), "namespace")
        namespace = namespace or os.fsdecode(read_file(path)).strip()
    return namespace or "default"


def _working_folder() -> str:
    """As the shell spells it, links and all."""
    spelt = os.environ.get("PWD", "")
    with suppress(OSError):
        return spelt if os.path.isabs(spelt) and os.path.samefile(spelt, ".") else os.getcwd()
    return os.getcwd()


def _among(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in sorted(names)]
    return f" (there are {', '.join(shown[:10])}{' and more' if shown[10:] else ''})" if shown else ""

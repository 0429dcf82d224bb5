"""Runs an exec plugin. Its standard error is the user's, and its output never goes into a message."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec

from labelcache._errors import quoted
from labelcache._kubeconfig.schema import Cluster, Plugin, Unusable, parse, within

_V1, _V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
_MAX_OUTPUT_BYTES = 1024 * 1024


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    status: Issued = msgspec.field(default_factory=Issued)


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.content = bytearray()
        self.ended = asyncio.Event()
        self.has_finished = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.content += data
        if len(self.content) > _MAX_OUTPUT_BYTES:
            self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_finished = True
        self.ended.set()


def check(plugin: Plugin) -> None:
    if not plugin.command:
        raise Unusable("exec has no command")
    if plugin.api_version not in (_V1, _V1BETA1):
        raise Unusable(f"the apiVersion of exec must be {_V1} or {_V1BETA1}, not {quoted(plugin.api_version)}")
    if not all(variable.name for variable in plugin.env):
        raise Unusable("a variable in the env of exec has no name")
    if _mode(plugin) not in ("Never", "IfAvailable", "Always"):
        raise Unusable("the interactiveMode of exec must be Never, IfAvailable or Always")


def cluster_info(cluster: Cluster, authority: bytes) -> dict[str, Any]:
    """What `provideClusterInfo` passes on."""
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    config = extensions.get("client.authentication.k8s.io/exec")
    return {name: value for name, value in info.items() if value} | {"config": config}


async def run(plugin: Plugin, command: str, cluster: dict[str, Any]) -> Issued:
    with within(f"the exec plugin {quoted(command, 300)}"):
        is_interactive = _mode(plugin) != "Never" and os.isatty(0)
        if _mode(plugin) == "Always" and not is_interactive:
            raise Unusable("its interactiveMode is Always, but standard input is not a terminal")
        # On our PATH, not the one in its env, and never in the working folder.
        program = shutil.which(command) or ""
        if not os.path.isabs(program):
            hint = f"; {quoted(plugin.install_hint.strip(), 1000)}" if plugin.install_hint else ""
            is_there = os.path.isabs(command) and os.path.exists(command)
            raise Unusable(f"it is not executable{hint}" if is_there else f"it was not found{hint}")
        spec = ({"cluster": cluster} if plugin.provide_cluster_info else {}) | {"interactive": is_interactive}
        request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
        environment = os.environ | {variable.name: variable.value for variable in plugin.env}
        try:
            environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
            output = await _output_of([program, *plugin.args], environment, is_interactive=is_interactive)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise Unusable(f"it cannot be started ({getattr(error, 'strerror', 'a setting is not valid')})") from None
        return _issued_in(output, plugin.api_version)


async def _output_of(command: list[str], environment: dict[str, str], *, is_interactive: bool) -> bytes:
    # In a session of its own it can be ended with its children, but could not ask at the terminal or get a Ctrl-C.
    is_apart = hasattr(os, "killpg") and not is_interactive and not _has_a_terminal()
    stdin = None if is_interactive else subprocess.DEVNULL
    starting = asyncio.Task(
        asyncio.get_running_loop().subprocess_exec(
            _Output, *command, env=environment, stdin=stdin, stderr=None, start_new_session=is_apart
        )
    )
    try:
        _, output = await asyncio.shield(starting)  # cancelled here, asyncio would leave its children running
        await output.ended.wait()
    finally:
        process, output = await starting
        if is_apart and not output.has_finished:
            with suppress(OSError):
                os.killpg(process.get_pid(), signal.SIGKILL)
        process.close()  # which kills it, if the wait was given up
    if len(output.content) > _MAX_OUTPUT_BYTES:
        raise Unusable(f"its output is larger than the limit of {_MAX_OUTPUT_BYTES >> 20} MiB")
    if code := process.get_returncode():
        raise Unusable(f"it failed with exit code {code}; what it had to say is on standard error")
    return bytes(output.content)


def _has_a_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _issued_in(output: bytes, api_version: str) -> Issued:
    with within("its output is not an ExecCredential"):
        answer = parse(output, _Answer)
    issued = answer.status
    if not (issued.token or issued.client_certificate_data or issued.client_key_data):
        raise Unusable("it gave neither a token nor a certificate")
    if answer.api_version != api_version or answer.kind not in ("", "ExecCredential"):
        raise Unusable(f"its answer is not an ExecCredential of the apiVersion {api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise Unusable("it gave only one of clientCertificateData and clientKeyData")
    return issued


def _mode(plugin: Plugin) -> str:
    return plugin.interactive_mode or ("IfAvailable" if plugin.api_version == _V1BETA1 else "")

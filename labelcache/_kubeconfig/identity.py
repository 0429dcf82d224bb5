"""Who a kubeconfig's user is: which of its credentials count, and whom it impersonates."""

from __future__ import annotations

import base64
import math
import os
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from labelcache._clock import now
from labelcache._errors import quoted
from labelcache._kubeconfig import plugin
from labelcache._kubeconfig.files import Entry
from labelcache._kubeconfig.schema import AuthProvider, Unusable, User

Headers = list[tuple[str, str]]

_TOKEN_FILE_SECONDS = 60
_has_control_character = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]").search


class _Claims(msgspec.Struct):
    exp: float = 0


class Identity:
    """Making one checks the settings. It has no credentials until `sign_in`."""

    def __init__(self, entry: Entry[User]) -> None:
        self._entry = entry
        user = entry.value
        self.impersonation = _impersonation(user)
        self.method = "no credentials"
        self.expires = math.inf  # by the wall clock
        self.certificate = entry.read("client-certificate", user.client_certificate, user.client_certificate_data)
        self.key = b""
        self._authorization = ""
        self._reread_at = math.inf
        if user.client_certificate or user.client_certificate_data:
            self.key = entry.read("client-key", user.client_key, user.client_key_data)
            if not (self.certificate and self.key):
                raise Unusable("client-certificate and client-key must both be set, and neither be empty")
        if (user.token or user.token_file) and (user.username or user.password):
            raise Unusable("a token and a username or password are both set; remove one")
        if user.exec and user.auth_provider:
            raise Unusable("exec and auth-provider are both set; remove one")
        if user.exec:
            plugin.check(user.exec)

    async def sign_in(self, cluster_info: dict[str, Any]) -> None:
        user = self._entry.value
        if user.auth_provider:
            _check_provider(user.auth_provider)
        if user.token or user.token_file:
            self._take_token()
        elif user.username:
            self.method, self._authorization = "a password", basic(user.username, user.password)
        elif user.auth_provider:
            token = user.auth_provider.config.get("id-token", "")
            self.expires = _expiry_of(token)
            self._take(token, "id-token")
        elif self.certificate:
            self.method = "client-certificate"
        elif user.exec:
            command = user.exec.command
            issued = await plugin.run(
                user.exec, self._entry.path(command) if os.sep in command else command, cluster_info
            )
            self._take(issued.token, "exec")
            self.certificate, self.key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
            if (expiry := issued.expiration_timestamp) and expiry.year > 1:  # Go writes year 1 for "never"
                self.expires = expiry.timestamp()

    def authorization(self) -> str:
        if now() >= self._reread_at:
            self._reread_at = now() + _TOKEN_FILE_SECONDS
            with suppress(Unusable):  # the last token stands while its file is being replaced
                self._take_token_file()
        return self._authorization

    def _take_token(self) -> None:
        user = self._entry.value
        if user.token_file:
            self._reread_at = now() + _TOKEN_FILE_SECONDS
            try:
                return self._take_token_file()
            except Unusable:
                if not user.token:
                    raise
        return self._take(user.token, "token")

    def _take_token_file(self) -> None:
        if not (token := os.fsdecode(self._entry.read("tokenFile", self._entry.value.token_file)).strip()):
            raise Unusable("the file of tokenFile is empty")
        self._take(token, "tokenFile")

    def _take(self, token: str, method: str) -> None:
        if _has_control_character(token):
            raise Unusable(f"the token from {method} has a line break or another control character in it")
        self.method, self._authorization = method, f"Bearer {token}" if token else ""


def basic(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode()


def _impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        name = "Impersonate-Extra-" + quote(key, safe="!#$&'*+^`|", errors="replace")
        headers += [(name, value) for value in values]
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers or user.as_user_extra:
        raise Unusable("as-uid, as-groups and as-user-extra need `as` to be set too")
    if any(_has_control_character(value) for _, value in headers):
        raise Unusable("as, as-uid, as-groups or as-user-extra has a line break or another control character in it")
    return headers


def _check_provider(provider: AuthProvider) -> None:
    if provider.name != "oidc":
        instead = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}.get(provider.name, "your provider's")
        raise Unusable(f"kubectl has no auth-provider {quoted(provider.name)}; use exec with a plugin ({instead})")
    if not (provider.config.get("idp-issuer-url") and provider.config.get("client-id")):
        raise Unusable("the auth-provider needs both idp-issuer-url and client-id")


def _expiry_of(id_token: str) -> float:
    """A refresh token can be spent only once, and its successor must be saved, so that is left to kubectl."""
    try:
        _, claims, _ = id_token.split(".")
        expiry = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, RecursionError):
        expiry = 0
    if expiry <= time.time():
        raise Unusable(
            "the id-token of its auth-provider is missing, malformed or expired, and labelcache does not refresh it; "
            "run any kubectl command to refresh it, or use exec with a plugin such as kubelogin"
        )
    return expiry

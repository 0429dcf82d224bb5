"""Plain HTTP to an API server, sharing no code with labelcache: this is how tests ask the oracle."""

import json
import ssl

import aiohttp

from tests.support.real import ADMIN


class ApiError(Exception):
    def __init__(self, code, body):
        super().__init__(code, body)
        self.code = code
        self.status = json.loads(body) if body.startswith("{") else {}


def collection_of(obj):
    kind = obj["kind"].lower()
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}es" if kind.endswith("ss") else f"{kind}s"
    root = "apis" if "/" in obj["apiVersion"] else "api"
    namespace = obj["metadata"].get("namespace")
    return f"/{root}/{obj['apiVersion']}{f'/namespaces/{namespace}' if namespace else ''}/{plural}"


def path_of(obj):
    return f"{collection_of(obj)}/{obj['metadata']['name']}"


class Api:
    def __init__(self, url, ca=None, token=ADMIN):
        self.url = url
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca) if ca else True)
        self.session = aiohttp.ClientSession(
            url, connector=connector, headers=token and {"Authorization": f"Bearer {token}"}
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    async def request(self, method, path, body=None, content_type=None, accept="application/json", **query):
        content_type = content_type or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        headers = {"Content-Type": content_type, "Accept": accept}
        data = None if body is None else json.dumps(body)
        async with self.session.request(method, path, params=query, data=data, headers=headers) as response:
            text = await response.text()
        if response.status >= 300:
            raise ApiError(response.status, text)
        return json.loads(text)

    async def create(self, obj):
        return await self.request("POST", collection_of(obj), obj)

    async def patch(self, obj, patch, subresource=""):
        return await self.request("PATCH", path_of(obj) + subresource, patch)

    async def relabel(self, obj, **labels):
        return await self.patch(obj, {"metadata": {"labels": labels}})

    async def delete(self, obj, **query):
        return await self.request("DELETE", path_of(obj), **query)

    async def list(self, path, **query):
        """The items, each with its kind and apiVersion."""
        page = await self.request("GET", path, **query)
        stamp = {"kind": page["kind"].removesuffix("List"), "apiVersion": page["apiVersion"]}
        return [stamp | item for item in page.get("items") or ()]

"""Small valid manifests."""


def manifest(api_version, kind, name, namespace=None, labels=None, /, **sections):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | ({"labels": labels} if labels else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata | sections.pop("metadata", {}), **sections}


def pod(name, namespace="default", labels=None, *, metadata=None, status=None, **spec):
    spec = {"containers": [{"name": "main", "image": "app:1"}], **spec}
    rest = {"status": status} if status else {}
    return manifest("v1", "Pod", name, namespace, labels, metadata=metadata or {}, spec=spec, **rest)


def config_map(name, namespace="default", labels=None, **sections):
    return manifest("v1", "ConfigMap", name, namespace, labels, **sections)


def secret(name, namespace="default", labels=None, **sections):
    return manifest("v1", "Secret", name, namespace, labels, **sections)


def service(name, namespace="default", selector=None, **spec):
    spec = {"ports": [{"port": 80}], **({} if selector is None else {"selector": selector}), **spec}
    return manifest("v1", "Service", name, namespace, spec=spec)


def node(name, labels=None, **capacity):
    return manifest("v1", "Node", name, None, labels, status={"capacity": capacity})


def crd(group, kind="Widget", *, versions=("v1",), scope="Namespaced", schema=None, short_names=(), status=False):
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    common = {"served": True, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}} if status else {}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": f"{kind.lower()}s", "shortNames": list(short_names)},
        "versions": [{"name": version, "storage": version == versions[0], **common} for version in versions],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}", spec=spec)


def read_access(name, resource, namespace=None, verbs=("list", "watch"), **rule):
    """A role, and its binding to the user "limited"."""
    kind, group = "Role" if namespace else "ClusterRole", "rbac.authorization.k8s.io"
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": list(verbs), **rule}]
    binding = {"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": "limited"}]}
    return (
        manifest(f"{group}/v1", kind, name, namespace, rules=rules),
        manifest(f"{group}/v1", f"{kind}Binding", name, namespace, **binding),
    )


def names(resources):
    return [each["metadata"]["name"] for each in resources]

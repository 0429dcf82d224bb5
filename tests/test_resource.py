import copy
import gc
import json
import pickle
from collections.abc import Mapping

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelcache import SelectorError, Store
from labelcache._objects.codec import Codec, sections_of
from tests.support.objects import pod

POD = pod(
    "web-0",
    "prod",
    {"app": "web", "app.kubernetes.io/name": "shop"},
    metadata={"uid": "u1", "resourceVersion": "7"},
    containers=[{"name": "a", "resources": {"limits": {"nvidia.com/gpu": "1"}}}, {"name": "b"}],
    status={"phase": "Running", "reason": None},
)


@pytest.fixture
def resource():
    return Store([POD]).list()[0]


def test_attributes_and_mapping(resource):
    gc.collect()  # the store is gone; the resource lives on
    assert (resource.key, resource.name, resource.namespace) == ("prod/web-0", "web-0", "prod")
    assert (resource.uid, resource.resource_version, resource.labels["app"]) == ("u1", "7", "web")
    assert isinstance(resource, Mapping)
    assert resource == POD == dict(resource) == resource.to_dict()
    assert resource != POD | {"status": {}}
    assert resource.get("data") is None and "data" not in resource
    assert {resource} == set(Store([POD]).list())


@pytest.mark.parametrize(
    "change",
    [
        "r['status'] = {}",
        "del r['status']",
        "r['metadata']['labels']['x'] = '1'",
        "r.labels['x'] = '1'",
        "r.labels.update(x='1')",
        "r.labels.pop('app')",
        "labels = r.labels; labels |= {'x': '1'}",
        "r['spec']['containers'].append({})",
        "r['spec']['containers'][0]['name'] = 'x'",
        "r['spec'].get('containers')[:1][0].clear()",
        "next(iter(r['spec']['containers'])).clear()",
        "dict(r['metadata'].items())['labels'].clear()",
        "list(r['spec'].values())[0].sort()",
        "r.field('spec.containers').pop()",
    ],
)
def test_changes_are_refused(resource, change):
    with pytest.raises(TypeError, match=r"to_dict\(\)"):
        exec(change, {"r": resource})
    assert resource == POD


def test_attributes_cannot_be_set(resource):
    with pytest.raises(AttributeError):
        resource.labels = {}


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda r: r.to_dict(), lambda r: pickle.loads(pickle.dumps(r))])
def test_copies_are_plain_and_private(resource, copier):
    copied = copier(resource)
    assert type(copied) is dict and copied == POD
    copied["metadata"]["labels"]["x"] = "1"
    assert resource == POD


def test_sections_copy_and_go_through_json(resource):
    assert json.loads(json.dumps([resource.labels, resource["spec"]])) == [POD["metadata"]["labels"], POD["spec"]]
    spec = copy.deepcopy(resource["spec"])
    spec["containers"][0]["name"] = "x"
    assert resource["spec"] == POD["spec"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("status.phase", "Running"),
        (".status.phase", "Running"),
        ("{.status.phase}", "Running"),
        ("$.status.phase", "Running"),
        ("status.reason", "absent"),
        ("status.phase.deeper", "absent"),
        ("nothing.here", "absent"),
        ("spec.containers[*].name", ["a", "b"]),
        ("spec.containers[-1].name", "b"),
        ("spec.containers[2].name", "absent"),
        ('metadata.labels["app.kubernetes.io/name"]', "shop"),
        ("metadata.labels['app.kubernetes.io/name']", "shop"),
        (r"metadata.labels.app\.kubernetes\.io/name", "shop"),
        ("metadata.labels.app.kubernetes.io/name", "shop"),
        ("spec.containers[*].resources.limits.nvidia.com/gpu", ["1"]),
    ],
)
def test_field(resource, path, expected):
    assert resource.field(path, default="absent") == expected


@pytest.mark.parametrize("path", ["", "a..b", "a[", "a[x]", "a.", "[0]", "a[?(@.b)]", "a.*", "a b", None, "a" * 1001])
def test_bad_paths(resource, path):
    with pytest.raises(SelectorError, match="path"):
        resource.field(path)


def test_repr_has_no_body(resource):
    assert repr(resource) == str(resource) == "<Resource 'prod/web-0' at version '7'>"


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(st.dictionaries(st.text(), JSON), st.dictionaries(st.text(), st.text()))
@pytest.mark.slow
def test_storage_is_lossless(sections, labels):
    obj = sections | {"metadata": {"name": "x", "labels": labels}}
    (resource,) = Store([POD, obj]).list(fields={"metadata.name": "x"})
    assert json.dumps(resource.to_dict()) == json.dumps(obj)


def test_objects_of_any_shape_can_be_packed_together():
    objects = [
        {"metadata": {"name": f"o{number}"}} | {f"%{at}": str(at) * (at % 3 * 40) for at in reversed(range(count))}
        for number, count in enumerate((0, 3, 4, 5, 4, 6, 70, 70))
    ]
    store = Store(objects)
    for obj in objects:
        resource = store.get(obj["metadata"]["name"])
        assert list(resource.items()) == list(obj.items())
        store.upsert(obj | {list(obj)[-1]: {"name": resource.name, "changed": True}})
        assert store.get(resource.name) != resource


def test_what_is_kept_brings_on_no_collection():
    """Each object that the collector counts brings a full collection nearer, whether it is tracked or not."""
    sections, codec = [sections_of(POD) for _ in range(500)], Codec()
    codec.pack(sections[:1])
    gc.collect()
    before = gc.get_stats()
    kept = [codec.pack(sections) for _ in range(4)]
    assert (gc.get_stats() == before, sum(map(len, kept))) == (True, 2000)


class OnlyName(msgspec.Struct):
    name: str
    later: str = ""


class Managed(OnlyName):
    managed_fields: object = None


@pytest.mark.parametrize(
    "members",
    [
        {"managedFields": [{"fieldsV1": {"f:a": {}}}]},
        {"managedFields": [{"k": "]}"}]},
        {"managedFields": [{}], "later": "x"},
        {"managedFields": [{}], "later": "x", "finalizers": ["a"]},
        {"nested": {"a": 1, "managedFields": [{}]}},
        {"later": ',"managedFields":[', "finalizers": ["a"]},
    ],
)
def test_passing_over_managed_fields_hides_nothing(members):
    metadata = {"name": "a", **members}
    (resource,) = Store([{"metadata": metadata}]).list()
    assert {name: resource.field(f"metadata.{name}") for name in metadata} == resource.field("metadata") == metadata
    assert resource.field("metadata[*]") == list(metadata.values())
    for shape, expected in (
        (dict, metadata),
        (OnlyName, OnlyName("a", members.get("later", ""))),
        (Managed | None, Managed("a", members.get("later", ""), members.get("managedFields"))),
    ):
        assert resource.decode(msgspec.defstruct("Whole", [("metadata", shape)])).metadata == expected

"""Fields, owners and custom indexes."""

import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes_asyncio.client import V1ConfigMap, V1ObjectMeta

from labelcache import ObjectError, Selector, SelectorError, Store
from labelcache._selectors import fields as fields_module
from labelcache._selectors.fields import ALL_FIELDS, KIND_FIELDS
from tests.support.api import Api, ApiError
from tests.support.model import check_index
from tests.support.objects import config_map, manifest, names, node, pod, secret, service
from tests.support.programs import minor_version


@pytest.fixture
def store():
    def owned(name, uid, images, **spec):
        containers = [{"image": image} for image in images]
        metadata = {"ownerReferences": [{"uid": uid}, {"uid": "shared"}], "annotations": {"x.io/team": name[0]}}
        return pod(name, labels={"app": uid}, metadata=metadata, containers=containers, **spec)

    return Store(
        [owned("a1", "a", ["x", "y", "x"], nodeName="n1"), owned("a2", "a", ["y"], nodeName="n2"), owned("b1", "b", [])]
    )


def test_fields_are_planned_with_labels_and_follow_writes(store):
    assert store.count(fields="spec.nodeName=n1") == 1
    assert [step.requirement for step in store.explain("app", fields="spec.nodeName=n1").steps] == [
        "@spec.nodeName=n1",
        "app",
    ]
    store.upsert(pod("a2", nodeName="n1"))
    store.delete("default/a1")
    assert names(store.list(fields={"spec.nodeName": "n1"})) == ["a2"]
    assert names(store.list(fields={"spec.nodeName": ["", "n1"], "spec.hostNetwork": False})) == ["a2", "b1"]


@pytest.fixture
def decoded(monkeypatch):
    """The names of the objects in which a field has been looked for."""
    found, find = [], fields_module.find_values
    monkeypatch.setattr(fields_module, "find_values", lambda each, *path: found.append(each.name) or find(each, *path))
    return found


@pytest.mark.parametrize("narrowing", [{"fields": "spec.nodeName=n1"}, {"owner": "a", "fields": "metadata.name!=a2"}])
def test_a_first_query_decodes_only_what_the_rest_of_it_leaves_and_only_once(store, decoded, narrowing):
    for _ in range(2):
        assert names(store.list("app=a", **narrowing)) == ["a1"]
    with store.view("app=a", **narrowing) as view:
        store.upsert(pod("other", nodeName="n1"))
        assert names(view.list()) == ["a1"]
    assert "a1" in decoded and "b1" not in decoded and len(decoded) == len(set(decoded))


def test_counting_by_a_path_decodes_only_the_selection(store, decoded):
    assert store.count_by("spec.nodeName", "app=a") == {"n1": 1, "n2": 1}
    assert decoded == ["a1", "a2"]


@pytest.mark.parametrize("others", [0, 30])
def test_a_query_by_name_builds_no_index(others):
    store = Store([pod("a", "n"), pod("a", "o"), pod("b", "n"), node("a"), *(pod(f"p{n}", "p") for n in range(others))])

    def keys(*selector, **query):
        return [each.key for each in store.list(*selector, **query) if each.namespace != "p"]

    assert keys(fields="metadata.name=a") == ["a", "n/a", "o/a"]
    assert keys(fields={"metadata.name": ["a", "b"]}, namespace="n") == ["n/a", "n/b"]
    assert keys(fields="metadata.name!=a") == ["n/b"]
    assert keys(fields="metadata.name=a,metadata.namespace!=n") == ["a", "o/a"]
    assert (
        keys(fields="metadata.name=n/a") == keys(fields="metadata.name=") == keys("x", fields="metadata.name=a") == []
    )
    with store.view(fields="metadata.name=b") as view:
        store.upsert(pod("b", "o"))
        assert len(view) == 2
    assert not store._table._contents.derived


@given(st.data())
def test_fields_that_are_partly_read_give_what_a_scan_does(data):
    """A dict is no field's value, so an object that has one there is in doubt."""
    values, paths = st.sampled_from(["1", "2", {}]), ["nodeName", "schedulerName"]
    pods = st.builds(
        lambda name, app, *spec: pod(name, labels={"app": app}, **dict(zip(paths, spec, strict=True))),
        *(st.sampled_from("abcd"), st.sampled_from("xy"), values, values),
    )
    clauses = st.lists(st.tuples(st.sampled_from(paths), st.booleans(), st.sampled_from("12")), min_size=1, max_size=2)
    store, held = Store(), {}
    for _ in range(4):
        for obj in data.draw(st.lists(pods, max_size=3)):
            held[obj["metadata"]["name"]] = obj
            store.upsert(obj)
        app, asked = data.draw(st.sampled_from(["x", "y", "x,y"])), data.draw(clauses)
        possible = [
            obj
            for _, obj in sorted(held.items())
            if obj["metadata"]["labels"]["app"] in app
            and all(obj["spec"][path] == {} or (obj["spec"][path] == value) == wanted for path, wanted, value in asked)
        ]
        fields = ",".join(f"spec.{path}{'=' if wanted else '!='}{value}" for path, wanted, value in asked)
        is_in_doubt = any(obj["spec"][path] == {} for obj in possible for path, *_ in asked)
        with pytest.raises(ObjectError) if is_in_doubt else contextlib.nullcontext():
            assert store.list(f"app in ({app})", fields=fields) == possible
        check_index(store)


def test_owner(store):
    assert names(store.list(owner="a")) == ["a1", "a2"]
    assert names(store.list(owner={"metadata": {"uid": "b"}})) == ["b1"]
    assert store.count("app=a", owner=V1ConfigMap(metadata=V1ObjectMeta(uid="shared"))) == 2
    for namespace, expected in (("default", ["a1", "a2"]), ("elsewhere", [])):
        assert names(store.list(owner={"metadata": {"uid": "a", "namespace": namespace}})) == expected
    with pytest.raises(SelectorError, match="no uid"):
        store.list(owner=pod("unsaved"))


def test_custom_indexes_before_and_after_objects_arrive(store):
    early = Store()
    for each in (early, store):
        each.add_index("image", "spec.containers[*].image")
        each.add_index("image", "spec.containers[*].image")
        each.add_index("team", 'metadata.annotations["x.io/team"]')
        each.add_index("parts", lambda pod: None if pod.name == "b1" else set(pod.name))
    for obj in store.list():
        early.upsert(obj)
    for each in (early, store):
        assert names(each.list(fields={"image": "y"})) == ["a1", "a2"]
        assert names(each.list(fields="image!=x,team=a")) == ["a2"]
        assert names(each.list(fields={"parts": "1"})) == ["a1"]
        each.delete("default/a1")
        assert each.count(fields="image=x") == 0


def test_a_function_that_raises_spoils_only_its_index_until_the_object_changes(store):
    store.add_index("size", lambda pod: str(int(pod.labels.get("size", "0"))))
    store.upsert(pod("bad", labels={"size": "hunter2"}))
    store.upsert(pod("later"))
    assert len(store.list(fields="spec.nodeName=")) == 3
    assert store.list("app=none", fields={"size": "0"}) == []
    for selector in ("", "size"):
        with pytest.raises(ObjectError, match=r"'size' failed on 'default/bad': ValueError at .*test_fields") as caught:
            store.list(selector, fields={"size": "0"})
    assert "hunter2" not in str(caught.value) and "hunter2" in str(caught.value.__cause__)
    store.upsert(pod("bad", labels={"size": "02"}))
    assert names(store.list(fields="size=2")) == ["bad"]


SIZES = st.sampled_from(["1", "2", "x"])
ALTERNATIVES = st.lists(st.sampled_from(["", "a=1", "a=2", "b!=1", "a=x,b=2"]), min_size=1, max_size=2)


@given(
    st.lists(st.fixed_dictionaries({"a": SIZES, "b": SIZES}), max_size=4),
    ALTERNATIVES,
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["=", "!="]), st.sampled_from("12")), max_size=2),
)
def test_a_failed_index_raises_only_where_the_answer_depends_on_it(labels, alternatives, clauses):
    store = Store(pod(f"p{number}", labels=each) for number, each in enumerate(labels))
    for key in "ab":
        store.add_index(key, lambda pod, key=key: int(pod.labels[key]))
    selector = Selector.parse(alternatives[0]) | alternatives[-1]
    fields = ",".join(map("".join, clauses))
    possible = [
        each
        for each in store.list(selector)
        if all(each.labels[k] == "x" or (each.labels[k] == v) == (operator == "=") for k, operator, v in clauses)
    ]
    is_in_doubt = any(each.labels[key] == "x" for each in possible for key, *_ in clauses)
    with pytest.raises(ObjectError) if is_in_doubt else contextlib.nullcontext():
        assert store.list(selector, fields=fields) == possible
    with pytest.raises(ObjectError) if is_in_doubt else contextlib.nullcontext():
        assert len(store.view(selector, fields=fields)) == len(possible)


def test_a_path_to_something_that_is_not_a_value(store):
    store.add_index("containers", "spec.containers")
    with pytest.raises(ObjectError, match="a dict is not a string"):
        store.list(fields="containers=x")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("spec.nodename=a", r"no field 'spec.nodename'.*metadata.name, .*spec.nodeName"),
        ("type=Opaque", "no field 'type'"),
        ("spec.nodeName = a", "no field 'spec.nodeName '"),
        ("spec.nodeName", "expected ="),
        ({"spec.nodeName": None}, "None"),
        ({"spec.nodeName": 1.5}, "float"),
        ({"spec.nodeName": iter("a")}, "iterator"),
        (["spec.nodeName=a"], "list"),
    ],
)
def test_bad_fields(store, fields, message):
    with pytest.raises(SelectorError, match=message):
        store.list(fields=fields)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("spec.nodeName", "spec.x", "server's fields"),
        ("taken", "spec.y", "already"),
        ("a=b", "spec.x", "name"),
        ("fine", "spec..x", "bad path"),
        ("fine", 3, "path"),
    ],
)
def test_bad_indexes_change_nothing(store, name, source, message):
    store.add_index("taken", "spec.x")
    with pytest.raises(SelectorError, match=message):
        store.add_index(name, source)
    store.add_index("fine", "spec.x")


@pytest.fixture(scope="module")
def real(start_cluster):
    """With the alpha and beta kinds too, since some of them have fields."""
    gates = "ClusterTrustBundle=true"
    if minor_version() >= 34:
        gates += ",PodCertificateRequest=true,CoordinatedLeaderElection=true"
    with start_cluster("--runtime-config=api/all=true", f"--feature-gates={gates}") as cluster:
        yield cluster


async def served_resources(api: Api):
    groups = (await api.request("GET", "/apis"))["groups"]
    for version in ["v1", *(each["groupVersion"] for group in groups for each in group["versions"])]:
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        for each in (await api.request("GET", root))["resources"]:
            if "watch" in each["verbs"]:
                group, _, short = version.rpartition("/")
                yield f"{each['name']}.{short}.{group}", f"{root}/{each['name']}", (group, each["kind"])


def samples(ns):
    """Manifests, each with a status to give it."""
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("p")["spec"]}
    job = {"template": {"spec": pod("p", restartPolicy="Never")["spec"]}, "completions": 5}
    subject = {"kind": "Pod", "namespace": ns, "name": "p", "uid": "u", "apiVersion": "v1", "resourceVersion": "3"}
    slices = {"driver": "example.com", "pool": {"name": "p", "resourceSliceCount": 1}}
    yield pod("plain", ns), None
    yield (
        pod(
            "full",
            ns,
            nodeName="n1",
            hostNetwork=True,
            restartPolicy="Never",
            schedulerName="s",
            serviceAccountName="a",
        ),
        {"phase": "Running", "podIPs": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}], "podIP": "192.0.2.1"},
    )
    yield pod("nominated", ns), {"nominatedNodeName": "n2"}
    yield node("open"), None
    yield node("cordoned") | {"spec": {"unschedulable": True}}, None
    yield secret("odd", ns, type="a,b=c\\d e"), None
    yield secret("plain", ns), None
    yield config_map("c", ns), None
    yield service("headless", ns, clusterIP="None"), None
    yield service("external", ns, type="ExternalName", externalName="example.com"), None
    for name, status in (("idle", None), ("busy", {"replicas": 2})):
        yield manifest("v1", "ReplicationController", name, ns, spec={"template": template}), status
        for kind in ("ReplicaSet", "StatefulSet"):
            spec = {"template": template, "selector": {"matchLabels": {"a": "b"}}}
            yield manifest("apps/v1", kind, name, ns, spec=spec), status
        yield manifest("batch/v1", "Job", name, ns, spec=job), status and {"succeeded": 2}
    for name, extra in (
        ("sourced", {"source": {"component": "c"}, "reportingComponent": "r"}),
        ("reported", {"reportingComponent": "r"}),
    ):
        yield (
            manifest("v1", "Event", name, ns, involvedObject=subject | {"fieldPath": name}, reason=name, **extra),
            None,
        )
    yield manifest("v1", "Event", "bare", ns, involvedObject={"namespace": ns}, type="Warning"), None
    if minor_version() < 34:
        return
    yield manifest("resource.k8s.io/v1", "ResourceSlice", "local", spec=slices | {"nodeName": "n1"}), None
    yield manifest("resource.k8s.io/v1", "ResourceSlice", "global", spec=slices | {"allNodes": True}), None


async def test_every_field_of_every_kind_agrees_with_the_server(api, cache, ns):
    for obj, status in samples(ns):
        await api.create(obj)
        if status:
            await api.patch(obj, {"status": status}, "/status")
    candidates = [
        *ALL_FIELDS,
        "spec.leaseName",
        "spec.pool.name",
        "spec.replicas",
        "metadata.uid",
        "spec.serviceAccount",
    ]
    disagreements, kinds, hits = [], set(), set()
    async for name, path, kind in served_resources(api):
        if kind[1] == "Lease":  # the server renews its own all the time
            continue
        informer = await cache.informer(name)
        kinds.add(kind)
        for field in candidates:
            source = ALL_FIELDS.get(field)
            seen = {str(each.field(source.path, "")) for each in informer.list()[:8]} if source else set()
            for value, operator in itertools.product({"", "0", "false", "true", "r", *seen}, ("=", "!=")):
                text = field + operator + value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
                theirs, ours = await server_answer(api, path, text), our_answer(informer, text)
                if theirs != ours and (theirs is not None or minor_version() >= 34):  # older ones have fewer fields
                    disagreements.append((name, text, theirs and theirs[:2], ours and ours[:2]))
                if theirs and operator == "=" and value:
                    hits.add((kind, field))
                if theirs is None:
                    break
        await informer.close()
    assert not disagreements, "\n".join(map(str, disagreements))
    assert len(hits) > 50 and (kinds >= KIND_FIELDS.keys() or minor_version() < 34)


@pytest.mark.parametrize(
    "text",
    [
        "",
        ",",
        "type==Opaque,",
        ",type!=Opaque,,metadata.name=odd",
        "type= Opaque",
        " type=Opaque",
        "type",
        "type=a=b",
        "type=a\\",
        "type=\\a",
        "type===x",
        "type=!=",
        "type in (a)",
        "=x",
        "type=,type!=",
    ],
)
async def test_field_syntax_agrees_with_the_server(api, cache, ns, text):
    await api.create(secret("odd", ns, type="x"))
    await api.create(secret("plain", ns))
    secrets = await cache.informer("secrets", namespace=ns)
    assert our_answer(secrets, text) == await server_answer(api, f"/api/v1/namespaces/{ns}/secrets", text)


async def server_answer(api, path, text):
    try:
        return names(await api.list(path, fieldSelector=text))
    except ApiError as error:
        assert error.code == 400
        return None


def our_answer(informer, text):
    try:
        return names(informer.list(fields=text))
    except SelectorError:
        return None

import dataclasses
import datetime
import gc
import tracemalloc
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from bench import workload
from labelcache import ObjectError, ScopeError, StaleError, Store
from labelcache._objects.codec import Codec
from tests.support.objects import pod


class Condition(Struct, frozen=True):
    type: str
    last_transition_time: datetime.datetime | None = None


@dataclasses.dataclass(frozen=True)
class Status:
    phase: str = ""
    pod_ip: str = ""
    conditions: tuple[Condition, ...] = ()


class Metadata(Struct, frozen=True):
    name: str
    labels: Mapping[str, str] = {}


class Pod(Struct, frozen=True):
    metadata: Metadata
    status: Status = Status()


T = TypeVar("T")


class Box(Struct, Generic[T], frozen=True):
    value: T


class BoxOfList(Box[list[str]], frozen=True):
    pass


def test_it_gives_what_the_objects_say():
    objects = list(workload.pods(50))
    slim = Store(objects).typed(Pod)
    for obj in objects:
        found = slim.get(obj["metadata"]["name"], namespace=obj["metadata"]["namespace"])
        assert (found.status.pod_ip, found.metadata.labels) == (obj["status"]["podIP"], obj["metadata"]["labels"])
        assert [each.type for each in found.status.conditions] == [each["type"] for each in obj["status"]["conditions"]]
    with pytest.raises(TypeError, match="read-only"):
        found.metadata.labels["a"] = "b"


def test_a_value_is_kept_until_its_object_changes():
    pods = Store([pod("b", labels={"a": "1"}), pod("a")])
    slim = pods.typed(Pod)
    first, second = slim.list()
    assert (first.metadata.name, second.status, slim.get("default/c")) == ("a", Status(), None)
    assert slim.list("a=1")[0] is slim.get("default/b") is second
    pods.upsert(pod("b", status={"podIP": "192.0.2.1"}))
    pods.delete("default/a")
    pods.upsert(pod("c"))  # in the row that a had
    assert [(each.metadata.name, each.status.pod_ip) for each in slim.list()] == [("b", "192.0.2.1"), ("c", "")]
    assert repr(slim) == "<Typed[Pod] of the store>"


@pytest.mark.slow
def test_what_is_kept_goes_with_the_object_or_with_the_typed():
    pods = Store(workload.pods(600))
    pods.typed(Pod).list()
    tracemalloc.start()
    try:
        sizes, slim = [], pods.typed(Pod)
        slim.list()
        sizes.append(tracemalloc.get_traced_memory()[0])
        for each in pods.list()[:400]:
            pods.delete(each.key)
        sizes.append(tracemalloc.get_traced_memory()[0])
        del slim
        len(pods)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] < sizes[0] / 2 and sizes[2] < sizes[1] / 3


def test_an_object_that_does_not_fit_spoils_only_answers_that_include_it():
    pods = Store([pod("good", labels={"a": ""}), pod("bad", status={"conditions": [{"type": 7}]})])
    slim = pods.typed(Pod)
    for read in (slim.list, lambda: slim.get("default/bad")):
        with pytest.raises(ObjectError, match=r"'default/bad' does not fit Pod at `\$.status.conditions\[0\].type`"):
            read()
    assert len(slim.list("a")) == 1


def test_a_part_that_cannot_be_decoded_matters_only_if_it_is_asked_for():
    deep = msgspec.Raw(b'{"name":"a","managedFields":' + b"[" * 20_000 + b"]" * 20_000 + b"}")
    odd = {"metadata": msgspec.Raw(b'{"name":"b"}'), "status": msgspec.Raw(rb'{"phase":"\ud800"}')}
    first, second = Codec().pack([{"metadata": deep}, odd])
    assert first.decode(Pod).metadata.name == "a"
    with pytest.raises(ObjectError, match=r"'b' does not fit Pod.*cannot be decoded"):
        second.decode(Pod)


@pytest.mark.parametrize(
    ("annotation", "advice"),
    [
        (list[str], r"Bad.x .* write tuple\[X, ...\]"),
        (Sequence[str] | None, "write tuple"),
        (tuple[dict[str, str], ...], "write Mapping"),
        (Mapping[str, set[str]], "write frozenset"),
        (Mapping[str, Any], "write a frozen Struct"),
        (Box, "give Box its arguments"),
        (Box[list[str]], "write tuple"),
        (BoxOfList, "write tuple"),
        (Mapping, "write a frozen Struct"),
        (msgspec.defstruct("Inner", []), "give Inner frozen=True"),
        (dataclasses.make_dataclass("Inner", []), "give Inner frozen=True"),
    ],
)
def test_a_type_that_could_be_changed_is_refused(annotation, advice):
    with pytest.raises(TypeError, match=advice):
        Store().typed(msgspec.defstruct("Bad", [("x", annotation)], frozen=True))


async def test_scope_staleness_and_metrics_are_as_for_any_read(fake, registry, metric):
    fake.apply(pod("a"))
    cache = fake.cache(registry=registry)
    with pytest.raises(ScopeError, match="metadata_only"):
        (await cache.informer("pods", metadata_only=True)).typed(Pod)
    pods = await cache.informer("pods", namespace="default")
    slim = pods.typed(Pod)
    assert slim.get("a").status.phase == ""
    fake.apply(pod("a", status={"phase": "Running"}))
    await fake.settle()
    assert slim.list(fields="status.phase=Running")[0].status.phase == "Running"
    with pytest.raises(ScopeError):
        slim.list(namespace="other")
    await pods.close()
    with pytest.raises(StaleError):
        slim.list()
    assert metric("query_duration_seconds_count", operation="typed_list") == 3


class Cat(Struct, frozen=True, tag_field="kind", tag="cat"):
    pet_id: int = 1


class Dog(Struct, frozen=True, tag_field="kind", tag="dog"):
    pet_id: int = 2


class Tree(Struct, frozen=True, rename="camel"):
    pod_ip: str = "none"
    child: "Tree | None" = None
    many: "tuple[Tree, ...]" = ()
    named: "Mapping[str, Tree]" = {}
    pet: Cat | Dog | None = None


class Holder(Struct, frozen=True):
    spec: Tree


def trees(inner):
    noise = dict.fromkeys(["other", 'a"b', "pod_ips"], st.sampled_from([1, None, [{}]]))
    pets = st.fixed_dictionaries({"kind": st.sampled_from(["cat", "dog"])}, optional={"petID": st.integers(3, 4)})
    members = {"child": st.none() | inner, "many": st.lists(inner, max_size=2), "pet": pets}
    members |= {"named": st.dictionaries(st.just("podIP"), inner)} | {key: st.just(key) for key in ("podIP", "podIp")}
    return st.fixed_dictionaries({}, optional=members | noise)


def expected(tree):
    pet = tree.get("pet")
    return Tree(
        tree.get("podIp", tree.get("podIP", "none")),
        None if tree.get("child") is None else expected(tree["child"]),
        tuple(map(expected, tree.get("many", ()))),
        {key: expected(each) for key, each in tree.get("named", {}).items()},
        pet and {"cat": Cat, "dog": Dog}[pet["kind"]](*[pet[key] for key in pet if key == "petID"]),
    )


@given(st.lists(st.recursive(st.just({}), trees, max_leaves=3), min_size=1, max_size=4))
def test_what_was_seen_before_never_changes_a_value(specs):
    target = msgspec.defstruct("Fresh", [], bases=(Holder,), frozen=True)
    for spec in specs * 2:
        (resource,) = Store([{"metadata": {"name": "a"}, "spec": spec}]).list()
        assert resource.decode(target).spec == expected(spec)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 150), max_size=60)), max_size=6))
def test_it_lists_in_the_same_order_through_any_changes(steps):
    pods = Store(pod(f"p{number:03}", labels={"n": str(number % 3)}) for number in range(0, 150, 2))
    slim = pods.typed(Pod)
    for is_deletion, numbers in steps:
        for number in numbers[:3] if len(steps) % 2 else numbers:
            name = f"p{number:03}"
            pods.delete(f"default/{name}") if is_deletion else pods.upsert(
                pod(name, labels={"n": str(len(numbers) % 3)})
            )
        for selector in ("", "n=1"):
            assert slim.list(selector) == [each.decode(Pod) for each in pods.list(selector)]


def record(*fields, **options):
    return msgspec.defstruct("Record", fields, frozen=True, **options)


Address = record(("pod_ip", str, "none"))
Text = Mapping[str, str]
ByAddress, ByText = record(("at", Address), tag="a"), record(("at", Text), ("podIP", str, ""), tag="t")
Pair = NamedTuple("Pair", [("at", Address), ("text", Text)])  # noqa: UP014
Listed = record(("at", Address), array_like=True, tag="l")
Swapped = record(
    ("type", str, msgspec.field(default="", name="kind")), ("kind", str, msgspec.field(default="", name="sub"))
)
Loose = record(("share", float, 0), ("names", tuple[str, ...], []), ("_0", int | msgspec.UnsetType, msgspec.UNSET))
Required = record(("pod_ip", str), ("port", int | None))
Alike = record(("pod_ip", str, ""), ("podip", str, ""))
AT = {"podIP": "1"}


@pytest.mark.parametrize(
    ("annotation", "specs", "last"),
    [
        (tuple[Address, Text], [[AT, {"k": "v"}]], (Address("1"), {"k": "v"})),
        (ByAddress | ByText, [{"type": "a", "at": AT}, {"type": "t", "at": AT} | AT], ByText(AT, "1")),
        (ByAddress | ByText | None, [{"type": "t", "at": AT}, {"type": "a", "at": AT}], ByAddress(Address("1"))),
        (Pair, [[AT, AT]], Pair(Address("1"), AT)),
        (Listed, [["l", AT]], Listed(Address("1"))),
        (Swapped, [{"sub": "s"}], Swapped("", "s")),
        (Required, [{"pod_ip": "2", "port": 1}, AT | {"Port": None}], Required("1", None)),
        (Required, [AT | {"port": 1}, AT | {"pod_ip": "2", "port": 1, "other": 1}], Required("2", 1)),
        (Alike, [{"podip": "1"}, {"podIP": "1", "pod_ip": "2"}, {"podip": "d", "podIP": "b"}], Alike("b", "d")),
        (Loose, [{"share": 1.5, "names": ["a"], "other": 1}, {"other": 1}], Loose(0, ())),
    ],
)
def test_less_usual_types_give_the_same_every_time(annotation, specs, last):
    store = Store({"metadata": {"name": f"o{number}"}, "spec": spec} for number, spec in enumerate(specs * 3))
    found = store.typed(record(("spec", annotation))).list()
    assert [repr(each.spec) for each in found[len(specs) - 1 :: len(specs)]] == [repr(last)] * 3


def test_an_error_quotes_no_value_and_chains_the_callers_own():
    def check(self):
        raise KeyError(self.spec)

    (resource,) = Store([{"metadata": {"name": "a"}, "spec": "x - at hunter2"}]).list()
    for target, cause in (
        (record(("spec", Literal["y"])), None),
        (record(("spec", str), namespace={"__post_init__": check}), KeyError),
    ):
        with pytest.raises(ObjectError, match="'a' does not fit") as caught:
            resource.decode(target)
        assert "hunter2" not in str(caught.value) and isinstance(caught.value.__cause__, cause or type(None))

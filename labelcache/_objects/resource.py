"""The immutable object that reads return."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import msgspec

from labelcache._errors import ObjectError, ScopeError, is_interruption, quoted
from labelcache._objects.decode import misfit, model_builder, record_decoder, section_names
from labelcache._objects.frozen import FrozenDict, PartlyReadDict, Unreadable, freeze, refuse
from labelcache._objects.layout import Places, all_slots
from labelcache._objects.paths import Steps, parse_path, walk
from labelcache._objects.rawjson import UNDECODABLE, members_of, without_managed_fields
from labelcache._objects.records import RecordDecoder, squashed

T = TypeVar("T")

METADATA_SECTIONS = frozenset({"apiVersion", "kind", "metadata"})

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Unpacker(Protocol):
    metadata_only: bool

    @property
    def unpack(self) -> Callable[[bytes], bytes]: ...

    @property
    def decode_labels(self) -> Callable[[bytes], Mapping[str, str] | None]: ...

    def shared_labels(self, text: bytes) -> FrozenDict: ...


class _MappingStruct(msgspec.StructMeta, ABCMeta):
    pass


# A Struct, because the garbage collector can be told to skip it.
class Resource(msgspec.Struct, Mapping[str, Any], metaclass=_MappingStruct, frozen=True, eq=False, gc=False):
    """A Kubernetes object in wire format. Each `resource[section]` decodes that section anew."""

    key: str
    namespace: str | None
    uid: str
    resource_version: str
    _labels: bytes | FrozenDict  # JSON until they are read, since the garbage collector has to walk each FrozenDict
    _codec: Unpacker
    _places: Places
    _first: bytes = b""
    _second: bytes = b""
    _third: bytes = b""
    _fourth: bytes = b""
    _fifth: bytes = b""
    _rest: tuple[bytes, ...] = ()

    __setitem__ = __delitem__ = refuse

    @property
    def name(self) -> str:
        """Without the namespace, which `key` has."""
        return self.key.rpartition("/")[2]

    @property
    def labels(self) -> Mapping[str, str]:
        """Read-only, and empty if there are none."""
        labels = self._labels
        if type(labels) is bytes:
            labels = self._codec.shared_labels(labels)
            msgspec.structs.force_setattr(self, "_labels", labels)
        return labels  # type: ignore[return-value]

    @property
    def kind(self) -> str:
        """Such as "Pod". It is "" only in a `Store`, for an object that was given without one."""
        return str(self["kind"] or "") if "kind" in self._places else ""

    @property
    def annotations(self) -> Mapping[str, str]:
        """Read-only, and empty if there are none. Each use decodes them."""
        return FrozenDict(self.field("metadata.annotations") or ())

    def field(self, path: str, default: Any = None) -> Any:
        """The value at `path`, or `default` if it is absent or null. A path with `[*]` gives a list.

        >>> pod.field("status.phase")
        'Running'
        """
        steps = parse_path(path)
        found = find_values(self, steps)
        return freeze(found if ... in steps else found[0]) if found else default

    def to_dict(self) -> dict[str, Any]:
        """A private copy, as plain dicts and lists."""
        whole = {}
        for name, place in self._places.items():
            try:
                whole[name] = _decode(self._codec.unpack(place(self)))
            except UNDECODABLE as error:
                raise _undecodable(self, name, type(error)) from None
        return whole

    def decode(self, cls: type[T]) -> T:
        """A private copy, as a generated model such as V1Pod, a msgspec Struct or a dataclass."""
        if self._codec.metadata_only:
            check_sections(section_names(cls))
        if build := model_builder(cls):
            return cast(T, as_model(self, cls, build))
        decoder = record_decoder(cast(Any, cls))
        return cast(T, as_record(self, decoder, wanted_text(self, decoder)))

    def __getitem__(self, section: str) -> Any:
        if section not in self:
            raise KeyError(section)
        text = self._codec.unpack(self._places[section](self))
        try:
            return freeze(_decode(text))
        except UNDECODABLE as error:
            if not text.startswith(b"{"):
                raise _undecodable(self, section, type(error)) from None
        return self._partly_read(section, text)

    def _partly_read(self, section: str, text: bytes) -> PartlyReadDict:
        """So that one object's managedFields, say, does not stop a loop that reads everyone's annotations."""
        members: dict[str, Any] = members_of(text)
        for name, raw in members.items():
            try:
                members[name] = _decode(raw)
            except UNDECODABLE as error:
                members[name] = Unreadable(partial(_undecodable, self, f"{section}.{name}", type(error)))
        return PartlyReadDict(members)

    def __contains__(self, section: object) -> bool:
        if section in self._places:
            return True
        if self._codec.metadata_only:
            raise _not_cached(section)
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Resource):
            return self.to_dict() == dict(other) if isinstance(other, Mapping) else NotImplemented
        if self.key != other.key or self.resource_version != other.resource_version:
            return False
        ours, theirs, same_codec = self._places, other._places, self._codec is other._codec
        if same_codec and all_slots(self) == all_slots(other):
            return True
        return ours.keys() == theirs.keys() and all(
            (same_codec and ours[name](self) == theirs[name](other)) or self._canonical(name) == other._canonical(name)
            for name in ours
        )

    def _canonical(self, section: str) -> bytes:
        """As JSON, in which 1 is not true, and without regard to the order of keys."""
        text = raw_section(self, section)
        try:
            return _encode_sorted(_decode(text))
        except UNDECODABLE:  # a table compares objects, and must get past every one
            return text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.to_dict(),)

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        return self.to_dict()

    def __repr__(self) -> str:
        return f"<Resource {self.key!r} at version {self.resource_version!r}>"

    def __rich_repr__(self) -> list[tuple[Any, ...]]:  # the inherited one would print the body
        return [("key", self.key)]


def find_values(resource: Resource, steps: Steps, decode: Callable[[Any], Any] = _decode) -> list[Any]:
    """Every value at a path."""
    section = str(steps[0])
    if section not in resource:
        return []
    text = resource._codec.unpack(resource._places[section](resource))
    if section == "metadata" and len(steps) > 1 and steps[1] not in ("managedFields", ...):
        text = without_managed_fields(text)
    try:
        return walk(msgspec.Raw(text), steps, 1, decode)
    except UNDECODABLE as error:
        raise _undecodable(resource, section, type(error)) from None


def _undecodable(resource: Resource, part: str, error: type[Exception]) -> ObjectError:
    cause = "is nested too deeply" if error is RecursionError else "holds text or a number that is not valid"
    return ObjectError(f"{quoted(resource.key, 320)} cannot be decoded: something in {quoted(part)} {cause}")


def as_model(resource: Resource, target: Any, build: Callable[[bytes], Any], without: tuple[str, ...] = ()) -> Any:
    """`without` names sections to leave out."""
    sections = raw_sections(resource)
    for name in without:
        del sections[name]
    try:
        return build(_encode(sections))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        refusal = misfit(resource.key, target, error)
    resource.to_dict()  # if a part cannot be decoded at all, this says which
    raise refusal  # outside the handler, so that no traceback shows a message that quotes a value


def wanted_text(resource: Resource, decoder: RecordDecoder) -> bytes:
    """The object as JSON, with only the sections that a Struct or a dataclass asks for."""
    places, unpack = resource._places, resource._codec.unpack
    parts: list[bytes] = []
    for name, lead, is_trimmed in decoder.outline(tuple(places)):
        text = unpack(places[name](resource))
        parts += lead, without_managed_fields(text) if is_trimmed else text
    parts.append(b"}" if parts else b"{}")
    return b"".join(parts)


def as_record(resource: Resource, decoder: RecordDecoder, text: bytes) -> Any:
    """`text` is its `wanted_text`."""
    try:
        return decoder.decode(text)
    except Exception as error:
        if is_interruption(error.__cause__ or error):
            raise
        refusal = misfit(resource.key, decoder.target, error)
    raise refusal


def check_sections(names: list[str]) -> None:
    """Refuse a type with fields that a metadata-only informer does not have."""
    for name in names:
        if squashed(name) not in map(squashed, METADATA_SECTIONS):
            raise _not_cached(name)


def _not_cached(section: object) -> ScopeError:
    return ScopeError(f"{section!r} is not cached: the informer was started with metadata_only=True")


def plain_labels(resource: Resource) -> Mapping[str, str]:
    """For a passing look, which leaves nothing on the object. Do not change the result."""
    labels = resource._labels
    return resource._codec.decode_labels(labels) or {} if type(labels) is bytes else labels  # type: ignore[return-value]


def have_same_labels(one: Resource, other: Resource) -> bool:
    if type(one._labels) is type(other._labels) and one._labels == other._labels:
        return True
    return plain_labels(one) == plain_labels(other)


def is_stub(resource: Resource) -> bool:
    """A stub stands for an object of another shard. It has only a key, a uid and a version."""
    return not resource._places


def is_metadata_only(resource: Resource) -> bool:
    return resource._codec.metadata_only


def packed_size(resource: Resource) -> int:
    return sum([len(place(resource)) for place in resource._places.values()])


def packed_section(resource: Resource, section: str) -> bytes | None:
    """As it is stored. Within one store, equal bytes mean equal content."""
    place = resource._places.get(section)
    return place(resource) if place else None


def raw_section(resource: Resource, section: str) -> bytes:
    """As JSON."""
    return resource._codec.unpack(packed_section(resource, section) or b"null")


def raw_sections(resource: Resource) -> dict[str, Any]:
    """The object for a JSON encoder, without decoding it."""
    return {name: msgspec.Raw(resource._codec.unpack(place(resource))) for name, place in resource._places.items()}


class Deleted(msgspec.Struct, frozen=True, gc=False):
    """The removal of an object, with its final state."""

    final: Resource
    certain: bool = True  # False where the server says the same of an object that left the watch's selector


Update = Resource | Deleted


def state_in(update: Update) -> Resource:
    return update.final if isinstance(update, Deleted) else update

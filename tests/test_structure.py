"""Who may import and read what, and exactly what users are offered."""

import ast
import functools
import inspect
import itertools
import pydoc
import re
import subprocess
import sys
import types
import typing
from collections.abc import Mapping
from pathlib import Path

import pytest

import labelcache
from labelcache import blocking, testing

ROOT = Path(__file__).parents[1]
SOURCES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in (ROOT / "labelcache").rglob("*.py")}

READS = "add_index by_key count count_by explain get list owning selecting typed view"
CLUSTER = "api_client apply cache compact delete disconnect fail kubeconfig requests settle url"
INFORMER = f"{READS} close events wait_for wait_for_write"
MEMBERS = {
    labelcache.Cache: "close healthy informer resolve wait_for_health wrap",
    labelcache.Event: "gone object old type",
    labelcache.EventStream: "close take",
    labelcache.Informer: INFORMER,
    labelcache.Plan: "rows steps",
    labelcache.Reader: READS,
    labelcache.Resource: "annotations decode field get items key keys kind labels name namespace resource_version "
    "to_dict uid values",
    labelcache.ResourceType: "api_version group kind namespaced plural version",
    labelcache.Selector: "everything from_expressions matches nodes_for nothing of parse",
    labelcache.Step: "action posting_size requirement rows_left",
    labelcache.Store: f"{READS} delete upsert",
    labelcache.Typed: "get list",
    labelcache.View: "close list sum",
    labelcache.WorkQueue: "add close join retry run watch",
    blocking.Cache: "close healthy informer resolve wait_for_health wrap",
    blocking.EventStream: "close take",
    blocking.Informer: INFORMER,
    testing.FakeCluster: CLUSTER,
    testing.LocalCluster: CLUSTER,
    testing.Request: "count index name namespace resource verb",
}
EXPORTED = [getattr(module, name) for module in (labelcache, blocking, testing) for name in module.__all__]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def members_of(cls):
    """Those of the class, and those that its methods use on an instance."""
    names = set(dir(cls))
    for base in cls.__mro__:
        if base.__module__.startswith("labelcache"):
            names |= set(inspect.get_annotations(base))
            for node in ast.walk(ast.parse(inspect.getsource(base))):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                    names.add(node.attr)
    return sorted(name for name in names if not name.startswith("_"))


@pytest.mark.parametrize("cls", MEMBERS, ids=lambda cls: f"{cls.__module__}.{cls.__name__}")
def test_the_members_of_each_public_class(cls):
    assert members_of(cls) == sorted(MEMBERS[cls].split())


@pytest.mark.parametrize("cls", MEMBERS, ids=lambda cls: f"{cls.__module__}.{cls.__name__}")
def test_each_public_method_and_property_has_a_docstring(cls):
    members = {name: inspect.getattr_static(cls, name, None) for name in MEMBERS[cls].split()}
    kinds = property, functools.cached_property, classmethod, types.FunctionType
    ours = [name for name, each in members.items() if isinstance(each, kinds) and not hasattr(Mapping, name)]
    assert cls.__doc__ and [name for name in ours if not inspect.getdoc(getattr(cls, name))] == []


SECTIONS = {
    "Cache": (labelcache.Cache, blocking.Cache),
    "Reads": (labelcache.Reader,),
    "Informer": (labelcache.Informer, blocking.Informer),
    "Store": (labelcache.Store,),
    "Resource": (labelcache.Resource,),
    "Selector": (labelcache.Selector,),
    "WorkQueue": (labelcache.WorkQueue,),
    "Helpers": (labelcache,),
    "Testing a controller": (testing.FakeCluster, testing.LocalCluster),
}


@pytest.mark.parametrize("section", SECTIONS)
def test_the_documented_signatures_are_the_real_ones(section):
    manual = (ROOT / "docs/api.md").read_text() + (ROOT / "docs/testing.md").read_text()
    text = re.search(rf"^#+ {section}\n(.*?)^##", manual, re.DOTALL | re.MULTILINE)[1]
    first_cells = " ".join(line.split(" | ")[0] for line in text.splitlines() if line.startswith("| "))
    documented = re.findall(r"`(?:await |Selector\.)?(\w+)\((.*?)\)`", first_cells)
    assert documented
    for owner, (name, written) in itertools.product(SECTIONS[section], documented):
        if name != "len":
            written = written.replace("query", 'selector="", *, namespace=None, fields=None, owner=None')
            real = inspect.signature(getattr(owner, name)).parameters.values()
            bare = [each.replace(annotation=each.empty) for each in real if each.name != "self"]
            assert inspect.signature(eval(f"lambda {written}: None")) == inspect.Signature(bare), name


def test_every_public_class_is_pinned():
    assert {each for each in EXPORTED if inspect.isclass(each) and not issubclass(each, Exception)} == set(MEMBERS)


def test_only_public_modules_look_public():
    public = {str(path) for path in SOURCES if not any(is_private(part) for part in path.with_suffix("").parts)}
    assert public == {f"labelcache/{name}.py" for name in ("__init__", "__main__", "blocking", "testing/__init__")}


def test_dir_help_and_type_hints_work():
    assert [name for name in dir(labelcache) if not name.startswith("__")] == sorted(labelcache.__all__)
    manual = pydoc.plain(pydoc.render_doc(labelcache))
    assert all(name in manual for name in ("class Cache", "class WorkQueue", "wait_for_write", "parse_quantity("))
    for cls in MEMBERS:
        typing.get_type_hints(cls)
        for name, function in inspect.getmembers(cls, inspect.isfunction):
            hints = typing.get_type_hints(function)
            if function.__module__.startswith("labelcache") and not name.startswith("_") and name != "get":
                assert "return" in hints, (cls, name)


def test_the_types_that_users_are_handed_can_be_imported():
    def mentioned(hint):
        yield hint
        for argument in typing.get_args(hint):
            yield from mentioned(argument)

    for cls in MEMBERS:
        for name, function in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_"):
                for each in mentioned(typing.get_type_hints(function).get("return")):
                    assert not (inspect.isclass(each) and each.__module__.startswith("labelcache")) or each in EXPORTED
    assert typing.get_type_hints(labelcache.Reader.list)["selector"] == labelcache.SelectorLike


def test_no_module_reads_anothers_underscored_names():
    of_libraries = {"_replace"}  # a named tuple's method
    for path, tree in SOURCES.items():
        nodes = list(ast.walk(tree))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
        assert {name for name in used - own - of_libraries if is_private(name)} == set(), path


def test_no_module_or_class_holds_state():
    """A table that is written out in full is a constant. An empty container or a lock is there to be changed."""
    for path, tree in SOURCES.items():
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and not node.bases]
        for statement in [*tree.body, *(each for cls in classes for each in cls.body)]:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                value = ast.unparse(statement.value)
                makers = ("dict()", "list()", "set()", "Weak", "threading.", "defaultdict(", "deque(", "Counter(")
                assert value not in ("{}", "[]") and not value.startswith(makers), (path, value)
        assert not any(isinstance(node, ast.Global) for node in ast.walk(tree)), path


def test_imports_point_one_way():
    # In a process of its own, because import-linter turns off every other logger.
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

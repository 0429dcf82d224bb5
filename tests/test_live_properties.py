"""Views, sums, replayed events and reverse lookup stay equal to a plain scan, through writes and relists."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from labelcache import Store
from labelcache._objects.codec import sections_of
from labelcache._store.query import Query
from labelcache._store.relist import Relist
from tests.support.model import KEYS, LABELS, NAMESPACES, SELECTORS, VALUES, check_index, inbox_of
from tests.support.objects import manifest, pod

NAMES = st.sampled_from("abc")
NODES = st.sampled_from(["", "n1", "n2"])
PODS = st.builds(
    lambda name, namespace, labels, uid, node, size: pod(
        name, namespace, metadata={"uid": uid, "labels": labels}, nodeName=node, size=f"{size}m"
    ),
    *(NAMES, NAMESPACES, LABELS, st.sampled_from("112"), NODES, st.integers(0, 3)),
)
QUERIES = st.tuples(SELECTORS, st.none() | NAMESPACES, st.none() | NODES)
EXPRESSIONS = st.tuples(KEYS, st.booleans(), st.lists(VALUES, max_size=2))


def key_of(obj):
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def arguments(query):
    (text, _), namespace, node = query
    return text, namespace, None if node is None else {"spec.nodeName": node}, None


class LiveQueriesEqualScan(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.pods, self.budgets = Store(), Store()
        self.objects, self.selectors = {}, {}
        self.views, self.streams = [], []

    def scan(self, query):
        (_, test), namespace, node = query
        return {
            key: obj
            for key, obj in sorted(self.objects.items())
            if test(obj["metadata"]["labels"])
            and namespace in (None, obj["metadata"]["namespace"])
            and node in (None, obj["spec"]["nodeName"])
        }

    @rule(objects=st.lists(PODS, min_size=1, max_size=5))
    def upsert(self, objects):
        for obj in objects:
            self.objects[key_of(obj)] = obj
            self.pods.upsert(obj)

    @rule(namespace=NAMESPACES, name=NAMES)
    def delete(self, namespace, name):
        self.objects.pop(f"{namespace}/{name}", None)
        self.pods.delete(name, namespace=namespace)

    @rule(changed=st.lists(PODS, max_size=3), dropped=NAMESPACES, applied=st.integers(0, 2))
    def relist(self, changed, dropped, applied):
        self.objects = {key: obj for key, obj in self.objects.items() if obj["metadata"]["namespace"] != dropped}
        self.objects |= {key_of(obj): obj for obj in changed}
        table = self.pods._table
        staged = Relist(table, None)
        staged.add(self.pods._codec.pack(map(sections_of, self.objects.values())))
        table.apply(staged.differences(), limit=applied)

    @rule(query=QUERIES)
    def open_view_and_stream(self, query):
        text, namespace, fields, _ = arguments(query)
        self.views.append((query, self.pods.view(text, namespace=namespace, fields=fields, sums={"size": "spec.size"})))
        self.streams.append((query, inbox_of(self.pods, Query(*arguments(query))), {}))

    @precondition(lambda self: len(self.views) > 2)
    @rule()
    def close_oldest(self):
        self.views.pop(0)[1].close()
        self.streams.pop(0)[1].close()

    @rule(limit=st.sampled_from([1, 1000]))
    def read_events(self, limit):
        for query, stream, replica in self.streams:
            for _ in range(limit):
                if (event := stream.take()) is None:
                    assert replica == self.scan(query)
                    break
                assert replica.pop(event.object.key, None) == event.old
                assert (event.old is None) == (event.type == "added")
                assert event.old is None or event.old.uid == event.object.uid
                if event.type != "deleted":
                    replica[event.object.key] = event.object

    @rule(namespace=NAMESPACES, name=NAMES, labels=st.none() | LABELS, expressions=st.lists(EXPRESSIONS, max_size=2))
    def set_budget(self, namespace, name, labels, expressions):
        if labels is None:
            self.budgets.delete(name, namespace=namespace)
            self.selectors.pop(f"{namespace}/{name}", None)
            return
        operators = [["DoesNotExist", "Exists"], ["NotIn", "In"]]
        written = [
            {"key": key, "operator": operators[bool(vs)][wanted], "values": vs} for key, wanted, vs in expressions
        ]
        spec = {"selector": {"matchLabels": dict(list(labels.items())[:1]), "matchExpressions": written}}
        self.budgets.upsert(manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec))
        self.selectors[f"{namespace}/{name}"] = [*expressions, *((k, True, [v]) for k, v in list(labels.items())[:1])]

    @invariant()
    def equal_to_a_scan(self):
        for query, view in self.views:
            expected = list(self.scan(query).values())
            assert (view.list(), len(view)) == (expected, len(expected))
            assert view.sum("size") * 1000 == sum(int(obj["spec"]["size"][:-1]) for obj in expected)
        for obj in self.pods.list():
            labels = obj.labels
            assert [each.key for each in self.budgets.selecting(obj)] == [
                key
                for key, tests in sorted(self.selectors.items())
                if key.startswith(f"{obj.namespace}/")
                and all((labels.get(k) in values if values else k in labels) == wanted for k, wanted, values in tests)
            ]
        check_index(self.pods)


TestLiveQueriesEqualScan = pytest.mark.slow(LiveQueriesEqualScan.TestCase)
TestLiveQueriesEqualScan.settings = settings(max_examples=120, stateful_step_count=30)

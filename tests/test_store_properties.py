from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from labelcache import Selector, Store
from tests.support.model import KEYS, LABELS, NAMES, NAMESPACES, SELECTORS, check_index
from tests.support.objects import pod


class IndexEqualsScan(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = Store()
        self.objects = {}
        self.queries = []

    @initialize(pods=st.lists(st.tuples(NAMESPACES, NAMES, LABELS), max_size=30))
    def fill(self, pods):
        for each in pods:
            self.upsert(*each, uid="1")

    @rule(namespace=NAMESPACES, name=NAMES, labels=LABELS, uid=st.sampled_from("12"))
    def upsert(self, namespace, name, labels, uid):
        self.objects[f"{namespace}/{name}"] = obj = pod(name, namespace, metadata={"uid": uid, "labels": labels})
        self.store.upsert(obj)

    @rule(namespace=NAMESPACES, name=NAMES)
    def delete(self, namespace, name):
        assert self.store.delete(name, namespace=namespace) == self.objects.pop(f"{namespace}/{name}", None)

    @rule(selector=SELECTORS, other=st.none() | SELECTORS, namespace=st.none() | NAMESPACES, key=KEYS)
    def ask_from_now_on(self, selector, other, namespace, key):
        if other:
            first = selector
            selector = Selector.parse(first[0]) | other[0], lambda labels: first[1](labels) or other[1](labels)
        self.queries.append((*selector, namespace, key))

    @invariant()
    def answers_equal_a_scan(self):
        check_index(self.store)
        for selector, test, namespace, key in self.queries[-4:]:
            inside = [
                obj for _, obj in sorted(self.objects.items()) if namespace in (None, obj["metadata"]["namespace"])
            ]
            expected = [obj for obj in inside if test(obj["metadata"]["labels"])]
            values = [obj["metadata"]["labels"][key] for obj in expected if key in obj["metadata"]["labels"]]
            assert self.store.list(selector, namespace=namespace) == expected
            assert self.store.count(selector, namespace=namespace) == len(expected)
            assert self.store.explain(selector, namespace=namespace).rows == len(expected)
            assert self.store.count_by(key, selector, namespace=namespace) == Counter(values)
            assert [obj for obj in inside if Selector.parse(selector).matches(obj["metadata"]["labels"])] == expected


TestIndexEqualsScan = pytest.mark.slow(IndexEqualsScan.TestCase)
TestIndexEqualsScan.settings = settings(max_examples=100, stateful_step_count=30)

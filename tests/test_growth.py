"""Below its limit, an input costs work in proportion to its size. Work is counted in lines run, not in seconds."""

import sys

import pytest

from labelcache import Selector, SelectorError, Store
from labelcache._runtime.wrap.desk import _implies
from labelcache._selectors.requirement import namespaces_within
from labelcache._selectors.selector import terms_of
from tests.support.objects import names, pod


def store():
    return Store(pod(f"p{number}", labels={"a": str(number)}) for number in range(5))


def each(template, count):
    return ",".join(template.format(number) for number in range(count))


def alternatives(count):
    return [{"matchExpressions": [{"key": "a", "operator": "In", "values": [str(n)]}]} for n in range(count)]


def globs(count):
    return Selector.from_expressions([{"key": "name", "operator": "Matches", "values": ["p*"]}] * count)


def follow(selector):
    held = store()
    with held.view(selector):
        held.upsert(pod("new", labels={"a": "1"}))
    len(held)


def refuse_views(count):
    held = store()
    views = [held.view(f"a={number}") for number in range(count)]
    for _ in views:
        with pytest.raises(SelectorError):
            held.view("=")


INPUTS = {
    "ranges": lambda count: store().list(each("a<9{}", count)),
    "globs": lambda count: store().list(globs(count)),
    "requirements": lambda count: store().explain(each("k{}!=v", count)),
    "values": lambda count: follow(f"a in ({each('{}', count)})"),
    "requirements of a view": lambda count: follow(each("k{}=v", count)),
    "alternatives": lambda count: follow(alternatives(count)),
    "fields": lambda count: store().list(fields=each("spec.nodeName!={}", count)),
    "a path": lambda count: store().list()[0].field("spec" + ".a" * count),
    "a wrapped call": lambda count: _implies(*terms_of(each("k{}=v", count)), *terms_of(each("k{}", count))),
    "namespaces": lambda count: namespaces_within(terms_of(alternatives(count)), set(each("n{}", count).split(","))),
    "refused views": refuse_views,
}


def lines_run(work, count):
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work(count)
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.parametrize("kind", INPUTS)
def test_four_times_the_input_is_about_four_times_the_work(kind):
    assert lines_run(INPUTS[kind], 400) < 5 * lines_run(INPUTS[kind], 100)


def test_of_many_ranges_the_tightest_count():
    assert names(store().list(f"{each('a<1{}', 9)},a>0,a<4,a>1,a<5,a>0,a!=3")) == ["p2"]

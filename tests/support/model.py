"""Strategies for small objects and selectors, each selector with its meaning written out by hand."""

from hypothesis import strategies as st

from labelcache._runtime.inbox import Inbox
from labelcache._runtime.process import Process
from labelcache._store.access import Access

KEYS = st.sampled_from(["a", "b", "example.com/c"])
VALUES = st.sampled_from(["", "x", "y", "1", "02", "30"])
LABELS = st.dictionaries(KEYS, VALUES)
NAMESPACES = st.sampled_from(["n", "n-1", "n1"])
NAMES = st.sampled_from([f"p{number}" for number in range(8)])


@st.composite
def requirements(draw):
    key, value, values = draw(KEYS), draw(VALUES), draw(st.sets(VALUES, min_size=1))
    members, bound = ",".join(sorted(values)), draw(st.integers(0, 31))
    return draw(
        st.sampled_from(
            [
                (f"{key}={value}", lambda labels: labels.get(key) == value),
                (f"{key}!={value}", lambda labels: labels.get(key) != value),
                (f"{key} in ({members})", lambda labels: labels.get(key) in values),
                (f"{key} notin ({members})", lambda labels: labels.get(key) not in values),
                (key, lambda labels: key in labels),
                (f"!{key}", lambda labels: key not in labels),
                (f"{key}>{bound}", lambda labels: labels.get(key, "").isdigit() and int(labels[key]) > bound),
                (f"{key}<{bound}", lambda labels: labels.get(key, "").isdigit() and int(labels[key]) < bound),
            ]
        )
    )


SELECTORS = st.lists(requirements(), max_size=3).map(
    lambda parts: (",".join(text for text, _ in parts), lambda labels: all(test(labels) for _, test in parts))
)


def table_of(reader):
    return reader._access.table


def inbox_of(store, query):
    """An open stream on a Store, so that events can be tested without a server or an event loop."""
    access = Access(table_of(store))
    access.closed, access.process = False, Process()
    inbox = Inbox(access, query, initial=True)
    inbox.open()
    return inbox


def subscribers(reader):
    table = table_of(reader)
    return table.read(lambda *_: [*table._subscriptions, *table._router.targets], None)


def check_index(reader):
    """The index holds exactly what the objects say, and nothing empty."""
    table_of(reader).read(_check_contents, None)


def _check_contents(table, _):
    expected = {}
    rows = {key: row for some in table._rows for key, row in some.items()}
    for key, row in rows.items():
        resource = table.objects[row]
        assert resource.key == key and table.row_of(key) == row
        for label, value in resource.labels.items():
            expected.setdefault(label, {}).setdefault(value, set()).add(row)
    columns = {key: column for key, column in table.index.columns.items() if isinstance(key, str)}
    assert {key: postings_of(column) for key, column in columns.items()} == expected
    for column in [*table.index.columns.values(), *table.derived.values()]:
        if getattr(column, "_is_torn", False):  # it is mended before its next use
            continue
        assert all(postings_of(column).values())
        assert set(column.present) == set().union(*postings_of(column).values())
    assert set(table.index.rows) == set(rows.values()) == set(table.index.namespaces.present)


def postings_of(column):
    return {value: {rows} if isinstance(rows, int) else set(rows) for value, rows in column.postings.items()}

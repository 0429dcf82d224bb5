"""Prometheus metrics.

prometheus-client's own Histogram takes longer to observe than a query takes to run, so the numbers are kept
in plain lists and one collector per registry presents them. Users that share labels share series.

There is no lock, which a forked child could inherit held. Each update is one `+=`, `append` or swap, and CPython
does not switch threads within those.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]

QUERY_SECONDS = (1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0)
WORK_SECONDS = (1e-4, 1e-3, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0)
RESULT_SIZES = (0, 1, 10, 100, 1_000, 10_000, 100_000)

_MOST_RECENT = 256


class Family(NamedTuple):
    help: str
    labels: Labels
    combine: Callable[[Iterable[float]], float] = sum  # for gauges that share their labels


_RESOURCE = ("cache", "resource")
HISTOGRAMS = {
    "query_duration_seconds": Family("Time to answer a query, or to refuse it.", (*_RESOURCE, "operation")),
    "query_result_size": Family("Objects in the answer to a query.", (*_RESOURCE, "operation")),
    "workqueue_wait_seconds": Family("Time from a key being ready to its reconcile starting.", ("queue",)),
    "workqueue_work_seconds": Family("Time that a reconcile took.", ("queue",)),
}
COUNTERS = {
    "events": Family("Watch events received.", (*_RESOURCE, "type")),
    "listed_objects": Family("Objects received in lists.", _RESOURCE),
    "relists": Family("Full lists begun.", (*_RESOURCE, "reason")),
    "errors": Family("Failed lists, watches and probes.", (*_RESOURCE, "reason")),
    "bad_selectors": Family("Selectors in objects that are not valid, and so select nothing.", _RESOURCE),
    "wrapped_calls": Family("Calls through Cache.wrap, by what answered them.", (*_RESOURCE, "source")),
    "workqueue_retries": Family("Reconciles that raised.", ("queue",)),
}
GAUGES = {
    "objects": Family("Objects cached.", _RESOURCE),
    "index_keys": Family("Distinct keys indexed.", _RESOURCE),
    "index_postings": Family("Distinct key and value pairs indexed.", _RESOURCE),
    "synced": Family("1 once the first sync has finished.", _RESOURCE, min),
    "stale": Family("1 while a synced informer refuses reads.", _RESOURCE, max),
    "contact_age_seconds": Family("Time since the moment as of which the cache is proven complete.", _RESOURCE, max),
    "workqueue_depth": Family("Keys waiting for a worker.", ("queue",)),
    "workqueue_delayed": Family("Keys waiting for a delay or a retry.", ("queue",)),
}


class Histogram:
    """Values wait in `recent`, since sorting many into buckets at once costs a third as much for each."""

    __slots__ = ("bounds", "cumulative", "recent", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = (*bounds, math.inf)
        self.cumulative = [0] * len(self.bounds)
        self.total = 0.0
        self.recent: list[float] = []

    def settle(self) -> None:
        fresh: list[float] = []
        values, self.recent = self.recent, fresh
        values.sort()
        counts, total = [bisect_right(values, bound) for bound in self.bounds], sum(values)
        for at in reversed(range(len(counts))):  # so that no bucket is ever seen with more than a wider one
            self.cumulative[at] += counts[at]
        self.total += total


class QueryMeter:
    """The two histograms of one operation."""

    __slots__ = ("_seconds", "_sizes")

    def __init__(self, exporter: Exporter, labels: Labels) -> None:
        self._seconds = exporter.histogram("query_duration_seconds", labels, QUERY_SECONDS)
        self._sizes = exporter.histogram("query_result_size", labels, RESULT_SIZES)

    def observe(self, seconds: float, size: int | None) -> None:
        self._seconds.recent.append(seconds)
        if size is not None:
            self._sizes.recent.append(size)
        if len(self._seconds.recent) >= _MOST_RECENT:
            self._seconds.settle()
            self._sizes.settle()


class Metrics(dict[str, QueryMeter]):
    """What one informer or queue reports through. As a dict, it gives the meter for an operation."""

    def __init__(
        self, registry: CollectorRegistry | None, labels: Labels, gauges: Callable[[], Mapping[str, float]]
    ) -> None:
        self.labels = labels
        self.gauges = gauges
        self._exporter = Exporter() if registry is None else _exporter_of(registry)
        self.open()

    def __missing__(self, operation: str) -> QueryMeter:
        meter = self[operation] = QueryMeter(self._exporter, (*self.labels, operation))
        return meter

    def count(self, name: str, *labels: str, amount: int = 1) -> None:
        self._exporter.counters[name, self.labels + labels] += amount

    def observe(self, name: str, seconds: float) -> None:
        histogram = self._exporter.histogram(name, self.labels, WORK_SECONDS)
        histogram.recent.append(seconds)
        if len(histogram.recent) >= _MOST_RECENT:
            histogram.settle()

    def open(self) -> None:
        self._exporter.sources[id(self)] = self

    def close(self) -> None:
        """Withdraw the gauges. Counters stay, so that they never fall while another user shares them."""
        self._exporter.sources.pop(id(self), None)


class Exporter:
    """The collector."""

    def __init__(self) -> None:
        self.counters: defaultdict[tuple[str, Labels], int] = defaultdict(int)
        self.sources: WeakValueDictionary[int, Metrics] = WeakValueDictionary()
        self._histograms: dict[tuple[str, Labels], Histogram] = {}

    def histogram(self, name: str, labels: Labels, bounds: Sequence[float]) -> Histogram:
        return self._histograms.get((name, labels)) or self._histograms.setdefault((name, labels), Histogram(bounds))

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Any] = {
            name: kind(f"labelcache_{name}", family.help, labels=family.labels)
            for kind, table in (
                (HistogramMetricFamily, HISTOGRAMS),
                (CounterMetricFamily, COUNTERS),
                (GaugeMetricFamily, GAUGES),
            )
            for name, family in table.items()
        }
        for (name, labels), histogram in self._histograms.copy().items():
            histogram.settle()
            buckets = list(zip(map(floatToGoString, histogram.bounds), histogram.cumulative.copy(), strict=True))
            families[name].add_metric(labels, buckets, histogram.total)
        for (name, labels), count in self.counters.copy().items():
            families[name].add_metric(labels, count)
        for (name, labels), values in self._read_gauges().items():
            families[name].add_metric(labels, GAUGES[name].combine(values))
        return iter(families.values())

    describe = collect

    def _read_gauges(self) -> dict[tuple[str, Labels], list[float]]:
        readings = defaultdict(list)
        for reference in self.sources.valuerefs():  # a copy, unlike values()
            if (source := reference()) is not None:
                for name, value in source.gauges().items():
                    readings[name, source.labels].append(value)
        return readings


def _exporter_of(registry: CollectorRegistry) -> Exporter:
    """It is kept on the registry, so that it lasts exactly as long."""
    new = Exporter()
    exporter: Exporter = vars(registry).setdefault("labelcache_exporter", new)
    if exporter is new:
        try:
            registry.register(new)
        except ValueError:  # something else has these names
            del vars(registry)["labelcache_exporter"]
            raise
    return exporter

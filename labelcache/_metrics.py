"""Prometheus metrics.

prometheus-client's own Histogram takes longer to observe than a query takes to run, so the numbers are kept
in plain lists and one collector per registry presents them. Users that share labels share series.
"""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]

QUERY_SECONDS = (1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0)
WORK_SECONDS = (1e-4, 1e-3, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0)
RESULT_SIZES = (0, 1, 10, 100, 1_000, 10_000, 100_000)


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
    "wrapped_calls": Family("Calls through Cache.wrap, by what answered them.", (*_RESOURCE, "source")),
    "workqueue_retries": Family("Reconciles that raised.", ("queue",)),
}
GAUGES = {
    "objects": Family("Objects cached.", _RESOURCE),
    "index_keys": Family("Distinct keys indexed.", _RESOURCE),
    "index_postings": Family("Distinct key and value pairs indexed.", _RESOURCE),
    "synced": Family("1 once the first sync has finished.", _RESOURCE, min),
    "stale": Family("1 while a synced informer refuses reads.", _RESOURCE, max),
    "contact_age_seconds": Family("Time since the cache was last known to be current.", _RESOURCE, max),
    "workqueue_depth": Family("Keys waiting for a worker.", ("queue",)),
    "workqueue_delayed": Family("Keys waiting for a delay or a retry.", ("queue",)),
}


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0


class QueryMeter:
    """The two histograms of one operation."""

    __slots__ = ("_lock", "_seconds", "_sizes")

    def __init__(self, exporter: Exporter, labels: Labels) -> None:
        self._seconds = exporter.histogram("query_duration_seconds", labels, QUERY_SECONDS)
        self._sizes = exporter.histogram("query_result_size", labels, RESULT_SIZES)
        self._lock = exporter.lock

    def observe(self, seconds: float, size: int | None) -> None:
        with self._lock:
            histogram = self._seconds
            histogram.counts[bisect_left(QUERY_SECONDS, seconds)] += 1
            histogram.total += seconds
            if size is not None:
                histogram = self._sizes
                histogram.counts[bisect_left(RESULT_SIZES, size)] += 1
                histogram.total += size


class Metrics(dict[str, QueryMeter]):
    """What one informer or queue reports through. As a dict, it gives the meter for an operation."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(
        self, registry: CollectorRegistry | None, labels: Labels, gauges: Callable[[], Mapping[str, float]]
    ) -> None:
        self.labels = labels
        self.gauges = gauges
        self._exporter = Exporter() if registry is None else _exporter_for(registry)
        self.open()

    def __missing__(self, operation: str) -> QueryMeter:
        meter = self[operation] = QueryMeter(self._exporter, (*self.labels, operation))
        return meter

    def count(self, name: str, *labels: str, amount: int = 1) -> None:
        with self._exporter.lock:
            self._exporter.counters[name, self.labels + labels] += amount

    def observe(self, name: str, seconds: float) -> None:
        with self._exporter.lock:
            histogram = self._exporter.histogram(name, self.labels, WORK_SECONDS)
            histogram.counts[bisect_left(WORK_SECONDS, seconds)] += 1
            histogram.total += seconds

    def open(self) -> None:
        with self._exporter.lock:
            self._exporter.sources.add(self)

    def close(self) -> None:
        """Withdraw the gauges. Counters stay, so that they never fall while another user shares them."""
        with self._exporter.lock:
            self._exporter.sources.discard(self)


class Exporter:
    """The collector."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.counters: defaultdict[tuple[str, Labels], int] = defaultdict(int)
        self.sources: WeakSet[Metrics] = WeakSet()
        self._histograms: dict[tuple[str, Labels], Histogram] = {}

    def histogram(self, name: str, labels: Labels, bounds: Sequence[float]) -> Histogram:
        with self.lock:
            if (name, labels) not in self._histograms:
                self._histograms[name, labels] = Histogram(bounds)
            return self._histograms[name, labels]

    def collect(self) -> Iterator[Metric]:
        with self.lock:
            counters = self.counters.copy()
            histograms = [(key, each.bounds, each.counts.copy(), each.total) for key, each in self._histograms.items()]
            sources = list(self.sources)
        families: dict[str, Any] = {
            name: kind(f"labelcache_{name}", family.help, labels=family.labels)
            for kind, table in (
                (HistogramMetricFamily, HISTOGRAMS),
                (CounterMetricFamily, COUNTERS),
                (GaugeMetricFamily, GAUGES),
            )
            for name, family in table.items()
        }
        for (name, labels), bounds, counts, total in histograms:
            edges = [*map(floatToGoString, bounds), "+Inf"]
            families[name].add_metric(labels, list(zip(edges, accumulate(counts), strict=True)), total)
        for (name, labels), count in counters.items():
            families[name].add_metric(labels, count)
        readings = defaultdict(list)
        for source in sources:
            for name, value in source.gauges().items():
                readings[name, source.labels].append(value)
        for (name, labels), values in readings.items():
            families[name].add_metric(labels, GAUGES[name].combine(values))
        return iter(families.values())

    describe = collect


_exporters: WeakKeyDictionary[CollectorRegistry, Exporter] = WeakKeyDictionary()
_exporters_lock = threading.Lock()


def _exporter_for(registry: CollectorRegistry) -> Exporter:
    with _exporters_lock:
        if registry not in _exporters:
            exporter = Exporter()
            registry.register(exporter)
            _exporters[registry] = exporter
        return _exporters[registry]

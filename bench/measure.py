"""Timing, and the record of figures and targets."""

import asyncio
import gc
import selectors
import timeit
from statistics import median
from time import perf_counter

import psutil


def timings(calls, budget=2.0):
    """Seconds for each of `calls`, until they or the budget run out. Freeing the result is included."""
    times = []
    deadline = perf_counter() + budget
    for call in calls:
        started = perf_counter()
        call()
        times.append(perf_counter() - started)
        if started + times[-1] > deadline:
            break
    return times


def typical(calls, budget=2.0):
    return median(timings(calls, budget))


def each(call):
    """Seconds a call, repeated back to back."""
    timer = timeit.Timer(call, setup="import gc; gc.enable()")
    once = typical([call] * 3)
    count = max(1, int(0.02 / once))
    return min(timer.repeat(7 if once < 0.1 else 1, count)) / count


def percentile(values, fraction):
    return sorted(values)[min(len(values) - 1, int(len(values) * fraction))]


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{number(seconds / size)} {unit}"
    raise AssertionError


def number(value):
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.3g}"


class StallMeter(selectors.DefaultSelector):
    """An event loop's selector that notes the longest time between two polls."""

    longest = 0.0
    _woke = None

    def select(self, timeout=None):
        if self._woke:
            self.longest = max(self.longest, perf_counter() - self._woke)
        try:
            return super().select(timeout)
        finally:
            self._woke = perf_counter()

    async def reset(self):
        await asyncio.sleep(0)
        self.longest = 0.0


class Report:
    """Prints Markdown as it goes, and remembers the targets that were missed."""

    def __init__(self):
        self.missed = []

    def table(self, title, header, rows):
        print(f"\n{title}\n")
        for row in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(map(str, row)), "|", flush=True)

    def check(self, what, value, *, at_least=None, at_most=None, unit="x"):
        """The table cell for a figure that has a target."""
        met = value >= at_least if at_most is None else value <= at_most
        target = f"≥ {at_least:,.4g}" if at_most is None else f"≤ {at_most:,.4g}"
        cell = f"{number(value)}{unit} ({target}{'' if met else ', **missed**'})"
        if not met:
            self.missed.append(f"{what}: {cell}")
        return cell

"""The clock that freshness is measured on."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

# A cache ages while its machine is suspended, so this must be a clock that keeps running then.
now: Callable[[], float]
if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    now = time.perf_counter

"""python -m bench [SUITE ...] prints each figure beside its target, and fails if one is missed."""

import argparse
import asyncio
import importlib
import subprocess
import sys

from bench.measure import Report

SUITES = [
    "reading",
    "queries",
    "ingest",
    "live",
    "adoption",
    "jobs",
    "interfaces",
    "calls",
    "shards",
    "cost",
    "peers",
    "scale",
]

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
suites = parser.parse_args().suites or SUITES
if unknown := set(suites) - set(SUITES):
    parser.error(f"no suite is called {unknown.pop()}")

if len(suites) > 1:  # a process each, so that one suite's heap does not slow the next
    sys.exit(max([subprocess.call([sys.executable, "-m", "bench", suite]) for suite in suites]))

report = Report()
asyncio.run(importlib.import_module(f"bench.{suites[0]}").run(report))
for line in report.missed:
    print(f"MISSED {line}")
sys.exit(bool(report.missed))

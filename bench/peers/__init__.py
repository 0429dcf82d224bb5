"""Every peer on the same objects in the same run: on a real API server, and on replay for what it cannot drive."""

import asyncio
import json
import os
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results/peers.json"


async def run(report):
    from bench.peers import measurements, plots, tables

    sizes = [int(size) for size in os.environ.get("BENCH_SIZES", "100,10000,100000").split(",")]
    results = await asyncio.to_thread(measurements.everything, sizes)
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps(results))
    tables.write(report, results)
    plots.draw(results, RESULTS.parent)

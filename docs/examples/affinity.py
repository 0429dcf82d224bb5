"""Ranks the pods that weighted rules pull toward a pod, or push away from it.

    python docs/examples/affinity.py NAMESPACE/POD rules.yaml

Each rule has `match` and `weight` (default 1; negative pushes away). `scope` limits which pods it considers, and
defaults to the pod's namespace:

    - match: [{key: labels/app, operator: Matches, values: ["redis-*"]}]
      weight: 10
"""

import asyncio
import sys
from collections import Counter
from pathlib import Path

import yaml

from labelcache import Cache, Selector


def rank(pods, pod, rules):
    """(key, weight) pairs, from the strongest pull to the strongest push."""
    same_namespace = [{"key": "namespace", "operator": "Equals", "values": [pod.namespace]}]
    weights = Counter()
    for rule in rules:
        selector = Selector.from_expressions(rule.get("scope", same_namespace) + rule["match"])
        for other in pods.list(selector):
            weights[other.key] += rule.get("weight", 1)
    del weights[pod.key]
    return sorted((each for each in weights.items() if each[1]), key=lambda each: (-each[1], each[0]))


async def main(key, rules_file):
    async with Cache() as cache:
        pods = await cache.informer("pods")
        pod = pods.get(key) or sys.exit(f"there is no pod {key}")
        for other, weight in rank(pods, pod, yaml.safe_load(Path(rules_file).read_bytes())):
            print(f"{weight:+} {other}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__))

"""Ranks the pods that weighted rules pull toward a pod, or push away from it.

    python docs/examples/affinity.py NAMESPACE/POD [rules.yaml]

The rules are NRI's. Without a file they come from the pod's own annotations, for all of its containers:

    resource-policy.nri.io/affinity: |
      main:
      - match: {key: labels/app, operator: Matches, values: ["redis-*"]}
        weight: 10

`resource-policy.nri.io/anti-affinity` has the same form, and pushes away. A weight of 0, or none, means 1, and weights
are clamped to 1,000 either way. `scope` limits which pods a rule considers. It defaults to the pod's namespace here,
because NRI's default is the pod itself. `match` and `scope` are one expression, or a list that must all hold.
Keys such as `name` are the other pod's, not its containers'.
"""

import asyncio
import sys
from collections import Counter
from pathlib import Path

import yaml

from labelcache import Cache, Selector

SIGNS = {"resource-policy.nri.io/affinity": 1, "resource-policy.nri.io/anti-affinity": -1}
HEAVIEST = 1000


def rules_in(text, sign=1):
    """From a list of rules, or such lists by container."""
    parsed = yaml.safe_load(text) or []
    rules = []
    for group in parsed.values() if isinstance(parsed, dict) else [parsed]:
        if not isinstance(group or [], list):
            raise ValueError("expected a list of rules")
        for rule in group or ():
            if isinstance(rule, str):  # NRI's short form names another container of the same pod
                continue
            if not isinstance(rule, dict) or "match" not in rule or not isinstance(rule.get("weight") or 0, int):
                raise ValueError("a rule needs a match, and its weight must be an integer")
            rules.append(rule | {"weight": sign * (rule.get("weight") or 1)})
    return rules


def rules_of(pod):
    annotations = pod.field("metadata.annotations", {})
    return [rule for key, sign in SIGNS.items() for rule in rules_in(annotations.get(key, ""), sign)]


def as_list(expressions):
    return expressions if isinstance(expressions, list) else [expressions]


def rank(pods, pod, rules):
    """(key, weight) pairs, from the strongest pull to the strongest push."""
    same_namespace = {"key": "namespace", "operator": "Equals", "values": [pod.namespace]}
    weights = Counter()
    for rule in rules:
        scope = same_namespace if rule.get("scope") is None else rule["scope"]
        for other in pods.list(Selector.from_expressions(as_list(scope) + as_list(rule["match"]))):
            weights[other.key] += max(-HEAVIEST, min(HEAVIEST, rule.get("weight") or 1))
    del weights[pod.key]
    return sorted((each for each in weights.items() if each[1]), key=lambda each: (-each[1], each[0]))


async def main(key, rules_file=None):
    async with Cache() as cache:
        pods = await cache.informer("pods")
        pod = pods.get(key) or sys.exit(f"there is no pod {key}")
        try:
            ranking = rank(pods, pod, rules_in(Path(rules_file).read_bytes()) if rules_file else rules_of(pod))
        except (ValueError, yaml.YAMLError) as error:
            sys.exit(f"bad rules: {error}")
        for other, weight in ranking:
            print(f"{weight:+} {other}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__))

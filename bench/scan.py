"""The baseline: the comprehension that one would write by hand for a selector."""

import re

ON_DICTS = 'pod["metadata"]["labels"]', 'pod["metadata"]["namespace"]'
ON_MODELS = "pod.metadata.labels", "pod.metadata.namespace"


def comprehension(namespace, selector, access=ON_DICTS, result="pod"):
    """For `env=prod,!canary`, the compiled function

    lambda pods: [pod for pod in pods if (labels := pod["metadata"]["labels"]).get("env") == "prod"
                  and "canary" not in labels]
    """
    tests = []
    for term in re.findall(r"(?:[^,(]|\(.*?\))+", selector.strip()):
        if match := re.fullmatch(r"(\S+) (not)?in \((.*)\)", term):
            tests.append(f"LABELS.get({match[1]!r}) {match[2] or ''} in {set(match[3].split(','))!r}")
        elif match := re.fullmatch(r"(.+?)(!?)=(.*)", term):
            tests.append(f"LABELS.get({match[1]!r}) {match[2] or '='}= {match[3]!r}")
        else:
            tests.append(f"{term.lstrip('!')!r} {'not' * term.startswith('!')} in LABELS")
    first = f"(labels := {access[0]})" if len(tests) > 1 else access[0]
    condition = " and ".join(tests).replace("LABELS", first, 1).replace("LABELS", "labels")
    within = f"{access[1]} == {namespace!r} and " if namespace else ""
    return eval(f"lambda pods: [{result} for pod in pods if {within}{condition}]")

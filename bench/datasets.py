"""The objects that benchmarks run on, as files of JSON lines, and the queries asked of them."""

import base64
import functools
import random
import tempfile
from pathlib import Path

import orjson

from bench import workload

_folder = tempfile.TemporaryDirectory(prefix="labelcache-bench-")
FOLDER = Path(_folder.name)


def varied_pods(count):
    """Pods of 1 to 5 containers, with long environments and annotations that no two pods share."""
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 10))) for _ in range(5000)]

    def text():
        if rng.random() < 0.3:
            return rng.randbytes(rng.randint(8, 32)).hex()
        return rng.choice("-/.").join(rng.choices(words, k=rng.randint(1, 8)))

    for pod in workload.pods(count):
        metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
        containers, states = [], []
        for number in range(rng.randint(1, 5)):
            identity = {"name": f"{rng.choice(words)}-{number}", "image": f"registry.example.com/{text()}:1"}
            names = dict.fromkeys("_".join(rng.choices(words, k=2)).upper() for _ in range(rng.randint(3, 30)))
            env = [{"name": name, "value": text()} for name in names]
            containers.append(spec["containers"][0] | identity | {"env": env, "args": [text() for _ in range(4)]})
            ids = {"imageID": f"sha256:{rng.randbytes(32).hex()}", "containerID": rng.randbytes(32).hex()}
            states.append(status["containerStatuses"][0] | identity | ids)
        spec["containers"], status["containerStatuses"] = containers, states
        for _ in range(rng.randint(2, 10)):
            metadata["annotations"][f"example.com/{rng.choice(words)}"] = " ".join(text() for _ in range(5))
        written = {name: metadata[name] for name in ("labels", "annotations", "ownerReferences")}
        metadata["managedFields"][0]["fieldsV1"] = workload.field_set({"metadata": written, "spec": spec})
        yield pod


def secrets(count):
    """Secrets of random bytes, which do not compress: the worst case."""
    rng = random.Random(2)
    for pod in workload.pods(count):
        metadata = {name: pod["metadata"][name] for name in ("name", "namespace", "uid", "resourceVersion", "labels")}
        data = {f"key-{n}": base64.b64encode(rng.randbytes(rng.randint(20, 2000))).decode() for n in range(3)}
        yield {"kind": "Secret", "apiVersion": "v1", "metadata": metadata, "data": data, "type": "Opaque"}


MAKERS = {"pods": workload.pods, "varied": varied_pods, "secrets": secrets}


class Dataset:
    def __init__(self, name, count, shuffled):
        self.name, self.count = name, count
        self.resource = "secrets" if name == "secrets" else "pods"
        self.path = FOLDER / f"{name}-{count}-{shuffled}.jsonl"
        self._sample, places = [], []
        with tempfile.TemporaryFile(dir=FOLDER) as unordered, self.path.open("wb") as ordered:
            for obj in MAKERS[name](count):
                metadata = obj["metadata"]
                places.append((f"{metadata['namespace']}/{metadata['name']}", unordered.tell()))
                unordered.write(orjson.dumps(obj) + b"\n")
                if len(self._sample) < 100_000:
                    self._sample.append({"metadata": {key: metadata[key] for key in ("namespace", "labels")}})
            places.sort()
            if shuffled:
                random.Random(0).shuffle(places)
            for _, offset in places:
                unordered.seek(offset)
                ordered.write(unordered.readline())
        self.keys = [key for key, _ in places]

    def __iter__(self):
        with self.path.open("rb") as lines:
            yield from map(orjson.loads, lines)

    def queries(self, count, seed=0):
        """By class, (namespace, selector) pairs. Trailing white space makes each selector's text a new one."""
        spaces = str.maketrans("01", " \t")
        return {
            kind: [(ns, text + f"{seed * count + n:b}".translate(spaces)) for n, (ns, text) in enumerate(pairs)]
            for kind, pairs in workload.queries(self._sample, count, seed).items()
        }


@functools.cache
def dataset(name, count, shuffled=False):
    return Dataset(name, count, shuffled)

"""A real API server that holds a dataset."""

import contextlib
import itertools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import orjson

from tests.support.programs import program
from tests.support.real import RealCluster

TOOLS = Path(__file__).parents[1] / ".tools"
os.environ["PATH"] = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"


def stored(data, objects):
    """As etcd's keys and values. The API server reads JSON there as well as its own protobuf."""
    values = {}
    for obj in objects:
        metadata = obj["metadata"]
        del metadata["resourceVersion"]
        values[f"/registry/{data.resource}/{metadata['namespace']}/{metadata['name']}"] = orjson.dumps(obj)
    return values


@contextlib.contextmanager
def cluster_with(data):
    """Loads through etcd, which is far quicker than the API and keeps each object's status and managedFields."""
    version = subprocess.check_output([program("etcd"), "--version"], text=True)
    if tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", version).groups())) < (3, 5, 13):
        raise SystemExit("this etcd is too old for lists to come from the server's cache; run bench/install-tools")
    with tempfile.TemporaryDirectory() as folder, RealCluster(folder) as cluster:
        cluster.kill("kube-apiserver")
        objects = iter(data)
        while batch := stored(data, itertools.islice(objects, 40)):
            cluster.put_in_etcd(batch)
        cluster.start_apiserver()
        yield cluster

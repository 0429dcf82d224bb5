"""Clusters for testing controllers: one in this process, and a real one on loopback."""

from labelcache.testing._fake import FakeCluster
from labelcache.testing._front import Request
from labelcache.testing._local import LocalCluster

__all__ = ["FakeCluster", "LocalCluster", "Request"]

"""Test a controller without a cluster."""

from labelcache.testing._cluster import FakeCluster

__all__ = ["FakeCluster"]

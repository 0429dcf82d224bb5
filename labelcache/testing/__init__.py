"""Test a controller without a cluster."""

from labelcache.testing.cluster import FakeCluster

__all__ = ["FakeCluster"]

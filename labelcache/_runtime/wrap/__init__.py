"""Answers a generated API class's list calls from the cache."""

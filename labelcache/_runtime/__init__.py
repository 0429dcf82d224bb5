"""Caches and informers: the store joined to the API server."""

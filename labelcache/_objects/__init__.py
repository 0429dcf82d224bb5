"""Kubernetes objects, kept as compressed JSON and decoded on demand."""

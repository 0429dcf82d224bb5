"""The indexed store. Nothing here does I/O."""

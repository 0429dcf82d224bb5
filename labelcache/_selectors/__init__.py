"""Selectors: their spellings, and what each one means."""

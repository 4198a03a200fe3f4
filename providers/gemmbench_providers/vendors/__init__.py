"""Adapters for others' libraries."""

SEPARATE_SOURCES = True
"""Each part has its own source hash, so that a change to one is not blamed on the others."""

"""Humming's kernels for 4-bit weights."""

from gemmbench_humming.provider import HummingProvider

__all__ = ["HummingProvider"]

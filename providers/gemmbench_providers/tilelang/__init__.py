"""GEMM kernels written in TileLang."""

from gemmbench_providers.tilelang.provider import TileLangProvider

__all__ = ["TileLangProvider"]

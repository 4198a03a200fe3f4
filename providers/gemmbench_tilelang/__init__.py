"""GEMM kernels written in TileLang."""

from gemmbench_tilelang.provider import TileLangProvider

__all__ = ["TileLangProvider"]

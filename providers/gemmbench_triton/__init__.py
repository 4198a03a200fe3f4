"""GEMM kernels written in Triton."""

from gemmbench_triton.provider import TritonProvider

__all__ = ["TritonProvider"]

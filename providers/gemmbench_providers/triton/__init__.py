"""GEMM kernels written in Triton."""

from gemmbench_providers.triton.provider import TritonProvider

__all__ = ["TritonProvider"]

"""The gate copies this into providers/ of each checkout, where it imports that checkout's own kernels."""

from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider

__all__ = ["TileLangProvider", "TritonProvider"]

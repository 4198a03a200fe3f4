"""cuBLASLt, called directly through NVIDIA's Python bindings."""

from gemmbench_providers.vendors.cublaslt.provider import CublasLtProvider

__all__ = ["CublasLtProvider"]

"""What the libraries' adapters share: the kernels that run before and after a GEMM that fuses nothing."""

from gemmbench_unfused.provider import UnfusedProvider, gemm_of, unfused_violation

__all__ = ["UnfusedProvider", "gemm_of", "unfused_violation"]

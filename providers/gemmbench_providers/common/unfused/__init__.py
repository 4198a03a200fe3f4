"""What the adapters share: the kernels that run before and after a GEMM, for what it does not fuse."""

from gemmbench_providers.common.unfused.provider import (
    UnfusedProvider,
    gemm_of,
    kernels_for,
    unfused_violation,
)

__all__ = ["UnfusedProvider", "gemm_of", "kernels_for", "unfused_violation"]

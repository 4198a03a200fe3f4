"""DeepGEMM, through the `deep_gemm` library."""

from gemmbench_deepgemm.provider import DeepGemmProvider

__all__ = ["DeepGemmProvider"]

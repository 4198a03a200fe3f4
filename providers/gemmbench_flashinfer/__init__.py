"""FlashInfer's block-scaled fp8 GEMM for Hopper."""

from gemmbench_flashinfer.provider import FlashInferProvider

__all__ = ["FlashInferProvider"]

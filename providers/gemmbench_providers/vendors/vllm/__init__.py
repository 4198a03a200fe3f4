"""What vLLM's layers call."""

from gemmbench_providers.vendors.vllm.provider import VllmProvider

__all__ = ["VllmProvider"]

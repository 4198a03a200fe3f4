"""DeepGEMM. Only calls that both upstream and SGLang's build have are used."""

from gemmbench_providers.vendors.deepgemm.provider import DeepGemmProvider

__all__ = ["DeepGemmProvider"]

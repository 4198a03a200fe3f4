"""cuBLAS, hipBLASLt and cuSPARSELt, through torch's best call for each problem."""

from gemmbench_providers.vendors.torch.provider import TorchProvider

__all__ = ["TorchProvider"]

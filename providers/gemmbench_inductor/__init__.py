"""`torch.compile` with max-autotune."""

from gemmbench_inductor.provider import InductorProvider

__all__ = ["InductorProvider"]

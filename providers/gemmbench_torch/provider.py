"""The adapter: it picks one of the calls in `calls`."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import Config, Device, Problem, Provider, Unsupported
from gemmbench_torch.calls import call_for

# What torch says when the release or library at hand has no kernel for a valid call.
_REFUSALS = ("BLAS_STATUS_NOT_SUPPORTED", "output types are supported for row-wise scaling")


class TorchProvider(Provider):
    name = "torch"
    contenders = 8  # neither cuBLAS nor cuBLASLt is always the faster, nor cuSPARSELt's first algorithm

    def version(self, device: Device) -> str:
        library = {
            "nvidia": f"cuBLAS, CUDA {torch.version.cuda}",
            "amd": f"hipBLASLt, ROCm {torch.version.hip}",
        }
        return f"{torch.__version__} ({library.get(device.vendor, 'CPU')})"

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        return call_for(problem, device).unsupported()

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return call_for(problem, device).configs()

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._call = call_for(problem, device)
        self._call.setup(config)
        self.returns_output = self._call.returns_output

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self._call.pack(a, b)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> Any:
        try:
            return self._call.run(a, b, out)
        except (RuntimeError, ValueError) as error:
            if not any(refusal in str(error) for refusal in _REFUSALS):
                raise
            raise Unsupported(f"{self._call.name} refuses it: {error}") from None

    def unpack(self, result: torch.Tensor) -> torch.Tensor:
        return self._call.unpack(result)

"""The adapter: it picks one of the calls in `calls`."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import Config, Device, Problem, Provider
from gemmbench_torch.calls import call_for


class TorchProvider(Provider):
    name = "torch"
    contenders = 4  # neither cuBLAS nor cuBLASLt is always the faster, nor cuSPARSELt's first algorithm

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
        return self._call.run(a, b, out)

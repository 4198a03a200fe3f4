"""What the Triton launchers share: the call itself, and the arguments that several kernels take."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmbench import Device, Grouped, Problem, Scaled, Unsupported, Workspace, torch_dtype
from gemmbench_providers.triton.config import AMD_OPTIONS, PipelinedConfig, SplitKConfig, TritonConfig


class TritonLauncher(ABC):
    kernel: Any

    def __init__(self, problem: Problem, device: Device, config: TritonConfig) -> None:
        self.problem, self.device = problem, device
        self.workspace: Workspace[dict[str, torch.Tensor]] | None = None
        self.grid = (config.programs(problem, device), 1, 1)
        self._compiled: dict[tuple[Any, ...], Callable[..., None]] = {}
        self._arguments: dict[str, Any] = {}
        # The arguments that are the same in every call. Triton's default for fusion depends on its version.
        self.fixed: dict[str, Any] = {
            "M": problem.stored_rows,
            "N": problem.n,
            "K": problem.k,
            "enable_fp_fusion": True,
        }

    def reserve(self, partials: int, counters: int, element: str = "") -> None:
        """Split-K's workspace, by its sizes. An unsplit kernel only reads its sums' type off `partials`."""
        dtype, place = torch_dtype(element or self.problem.recipe.accumulator, self.device), self.device.id

        def allocate() -> dict[str, torch.Tensor]:
            return {
                "partials": torch.empty(max(1, partials), dtype=dtype, device=place),
                "counters": torch.zeros(max(1, counters), dtype=torch.int32, device=place),
            }

        if partials:
            self.workspace = Workspace(self.device, allocate)
        else:
            self.fixed |= allocate()

    def split_k(self, config: SplitKConfig) -> None:
        """For a kernel that uses `scheduler.store_partial` and `sum_partials`."""
        tiles = config.tiles(self.problem) if config.split_k > 1 else 0
        self.fixed["SPLIT_K"] = config.split_k
        self.reserve(tiles * config.split_k * config.block_m * config.block_n, tiles)

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return scales_m_major(a), b

    @abstractmethod
    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        """The arguments that depend on the call's tensors."""

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        """Triton's dispatch costs the host more than a launch, so a compiled kernel is called directly."""
        operands = self.operands(a, b, out)
        key = tuple(map(_specialised_on, operands.values()))
        if self.workspace:
            operands |= self.workspace.get()
        if launch := self._compiled.get(key):
            launch(*(self._arguments | operands).values())
            return
        try:
            compiled = self.kernel[self.grid](**self.fixed, **operands)
        except OutOfResources as error:
            raise Unsupported(
                f"the config needs {error.required} of {error.name}; the limit is {error.limit}"
            ) from None
        if compiled is not None:  # the interpreter compiles nothing
            self._arguments = {name: self.fixed.get(name) for name in self.kernel.arg_names}
            self._compiled[key] = compiled[self.grid]


def _specialised_on(operand: Any) -> Any:
    """What would need another build if it differed between calls. A descriptor's type is the config's."""
    if isinstance(operand, torch.Tensor):
        return operand.dtype, operand.data_ptr() % 16
    return operand if isinstance(operand, int) else None


def scales_m_major(a: Any) -> Any:
    """A with its block scales M-major, so that one step along K reads one run of them."""
    if isinstance(a, Grouped):
        return replace(a, matrix=scales_m_major(a.matrix))
    return replace(a, scale=a.scale.mT.contiguous().mT) if isinstance(a, Scaled) else a


def tile_arguments(device: Device, config: PipelinedConfig) -> dict[str, Any]:
    """The tile and the compiler's options."""
    return {
        "BLOCK_M": config.block_m,
        "BLOCK_N": config.block_n,
        "BLOCK_K": config.block_k,
        "num_warps": config.num_warps,
        "num_stages": config.num_stages,
        **{key: getattr(config, key) for key in AMD_OPTIONS if device.vendor == "amd"},
    }


def pipeline_arguments(problem: Problem, device: Device, config: PipelinedConfig) -> dict[str, Any]:
    """Those and the arithmetic, for a kernel built on `parts.multiply_add`."""
    recipe = problem.recipe
    return tile_arguments(device, config) | {
        "SCALING": "weights" if recipe.scaled and recipe.a_scaling == "none" else recipe.a_scaling,
        "PRECISION": "fast" if problem.fast_accum else "tf32" if recipe.math == "tf32" else "ieee",
    }


def tma_descriptor(matrix: torch.Tensor, layout: str, rows: int, columns: int) -> TensorDescriptor:
    """Describe the matrix as it is stored, for tiles of the logical size given."""
    order = 1 if layout == "n" else -1
    shape = list(matrix.shape)[::order]
    return TensorDescriptor(matrix, shape, [shape[1], 1], [rows, columns][::order])

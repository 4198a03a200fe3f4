"""What the TileLang launchers share: compiling, laying out the operands, and the call itself."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import tilelang
import torch

from gemmbench import Device, Problem, Workspace, data_and_scale, matrix_and_bias, torch_dtype
from gemmbench_providers.common.scales import scales_by_step
from gemmbench_providers.tilelang.config import TileLangConfig
from gemmbench_providers.tilelang.kernels.parts import Buffers

BRIEF_PROOFS = {"arith.z3_rlimit": 300}
"""For the kernels whose code is the same with longer proofs, which take a third of a build."""


class TileLangLauncher(ABC):
    """A kernel's arguments are a, b, their scales and out, then A's extras, the bias and the workspace."""

    def __init__(self, problem: Problem, device: Device, config: TileLangConfig) -> None:
        self.problem, self.device, self.buffers = problem, device, Buffers(problem, config)
        self._workspace: Callable[[], list[torch.Tensor]] | None = None
        built = self.built_for(problem, config), device, self.built_with(problem, device, config)
        self._kernel = _build(type(self), *built)
        self._no_scale = torch.ones(problem.batch, 1, 1, device=device.id)
        self._no_bias = torch.zeros(1, 1, dtype=torch_dtype(problem.out_dtype, device), device=device.id)
        self._no_table = torch.zeros(1, dtype=torch.int32, device=device.id)

    @staticmethod
    @abstractmethod
    def program(problem: Problem, device: Device, config: Any) -> Any:
        """The kernel, as a `T.prim_func`."""

    @staticmethod
    def pass_configs(config: Any) -> dict[str, Any]:
        """The compiler's options; by default those of a `PipelinedConfig`."""
        return {tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: not config.specialize}

    @staticmethod
    def built_for(problem: Problem, config: Any) -> Problem:
        """Problems for which this is equal share a build."""
        return problem

    @staticmethod
    def built_with(problem: Problem, device: Device, config: Any) -> Any:
        """And so do configs."""
        return config

    def reserve(self, partials: tuple[int, ...], counters: int, used: bool) -> None:
        """Split-K's workspace, by its sizes. An unsplit kernel takes the same arguments, and ignores them."""
        dtype, place = torch_dtype(self.problem.recipe.accumulator, self.device), self.device.id

        def allocate() -> list[torch.Tensor]:
            zeros = torch.zeros(counters, dtype=torch.int32, device=place)
            return [torch.empty(partials, dtype=dtype, device=place), zeros]

        self._workspace = Workspace(self.device, allocate).get if used else allocate().copy

    def a_extras(self, a: Any) -> list[torch.Tensor]:
        return []

    def tables(self, given: list[torch.Tensor], count: int = 3) -> list[torch.Tensor]:
        """The groups' starts, their rows, each row's token, and 2:4 metadata: the first `count`."""
        return given + [self._no_table] * (count - len(given))

    def bias(self, b: Any) -> torch.Tensor | None:
        """[matrices, N]. A kernel that is built without a bias gets `_no_bias`, and does not read it."""
        bias = matrix_and_bias(b)[1]
        return None if bias is None else bias.view(-1, self.problem.n)

    def last_arguments(self, bias: torch.Tensor | None) -> list[torch.Tensor]:
        """The bias and the workspace, for a kernel that has reserved one."""
        return [self._no_bias if bias is None else bias, *self._workspace()] if self._workspace else []

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """View the matrices as they are stored; only block scales really move."""
        p = self.buffers
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        return (
            (
                _stored(a_data, p.a_transposed, p.a),
                None if a_scale is None else scales_by_step(a_scale, p.a_scale[-1]).view(p.a_scale),
                self.a_extras(a),
            ),
            (
                _stored(b_data, p.b_transposed, p.b),
                None if b_scale is None else _stored(b_scale, True, p.b_scale),
                self.bias(b),
            ),
        )

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        (a_data, a_scale, of_a), (b_data, b_scale, bias) = a, b
        scales = (self._no_scale if scale is None else scale for scale in (a_scale, b_scale))
        self._kernel(a_data, b_data, *scales, out.view(self.buffers.out), *of_a, *self.last_arguments(bias))


def target(device: Device) -> dict[str, str]:
    # The "a" targets have the instructions that do not carry over to later chips, wgmma among them.
    return {"kind": "cuda", "arch": device.arch + ("a" if device.capability >= 90 else "")}


@functools.cache
def _build(launcher: type[TileLangLauncher], problem: Problem, device: Device, config: TileLangConfig) -> Any:
    return tilelang.compile(
        launcher.program(problem, device, config),
        target=target(device),
        pass_configs=launcher.pass_configs(config),
    )


def _stored(matrix: torch.Tensor, transposed: bool, shape: tuple[int, ...]) -> torch.Tensor:
    return (matrix.mT if transposed else matrix).flatten().view(shape)

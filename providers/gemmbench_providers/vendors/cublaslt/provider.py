"""The adapter."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.functional import pad

from gemmbench import Config, Device, Problem, Unsupported, apply_pins, data_and_scale, matrix_and_bias
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of, unfused_violation
from gemmbench_providers.vendors.cublaslt.algorithm import Algorithm, Search
from gemmbench_providers.vendors.cublaslt.constraints import (
    BLOCK_SCALE_ALIGNMENT,
    fuses,
    launched_rows,
    violation,
)

if TYPE_CHECKING:
    from gemmbench_providers.vendors.cublaslt.matmul import Matmul

_FIX = "pip install 'nvmath-python>=1.1'"


@lru_cache(maxsize=256)
def _search(problem: Problem, device: Device) -> tuple["Matmul", Search]:
    from gemmbench_providers.vendors.cublaslt.matmul import Matmul

    matmul = Matmul(problem, device)
    search = Search(problem, matmul)
    if not search.offered:
        raise Unsupported("cuBLASLt's heuristic offers no algorithm for this problem")
    return matmul, search


def _gemm(problem: Problem, config: Config) -> Problem:
    fused = bool(config.get("fused"))
    return gemm_of(problem, bias=fused, activation=fused)


def _algorithm_keys(config: Config) -> Config:
    return {key: value for key, value in config.items() if key != "fused"}


def _can_ask(device: Device) -> bool:
    """Only the library knows its algorithms, and only for a card that is here."""
    here = device.index < torch.cuda.device_count() and torch.cuda.get_device_name(device.id) == device.name
    return here and find_spec("nvmath") is not None


def _affordable(problem: Problem) -> int:
    """How many algorithms can be checked and tried within a second: each takes 40 ms, and some 25 calls."""
    call = problem.flops * problem.recipe.a_format.bits / 1.1e16 + problem.output_bytes / 4e11
    return max(5, int(0.85 / (0.04 + 25 * call)))


class CublasLtProvider(UnfusedProvider):
    name = "cublaslt"
    features = ("int8_row", "bias", "activation", "quantize")
    contenders = 16

    def unavailable(self, device: Device) -> str | None:
        if device.vendor != "nvidia":
            return f"needs an NVIDIA GPU, not {device.name}"
        if not find_spec("nvmath"):
            return f"nvmath-python is not installed: {_FIX}"
        try:
            from gemmbench_providers.vendors.cublaslt.matmul import handle

            handle(device)
        except Exception as error:
            raise RuntimeError(
                f"nvmath cannot start cuBLASLt ({type(error).__name__}: {error}); {_FIX}"
            ) from error
        return None

    def version(self, device: Device) -> str:
        from gemmbench_providers.vendors.cublaslt.matmul import version

        return version()

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        return violation(gemm_of(problem), device) or unfused_violation(problem, device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """The empty config stands for the heuristic's first choice."""
        if not _can_ask(device):
            return [{}]
        search = _search(gemm_of(problem), device)[1]
        # The neighbours are for tuning.
        self.contenders = count = min(type(self).contenders, len(search.offered), _affordable(problem))
        if not fuses(problem):
            return search
        # A fused epilogue narrows the choice of kernels, and is not always the faster.
        rankings = [[{**config, "fused": False} for config in search[: len(search.offered)]]]
        with contextlib.suppress(Unsupported):
            offered = _search(_gemm(problem, {"fused": True}), device)[1].offered
            rankings.insert(0, [{**algorithm._asdict(), "fused": True} for algorithm in offered])
        self.contenders = sum(min(count, len(ranking)) for ranking in rankings)
        return [config for rank in itertools.zip_longest(*rankings) for config in rank if config]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        choice = {"fused": pins.get("fused", True)} if fuses(problem) else {}
        apply_pins(Algorithm()._asdict() | dict.fromkeys(choice, True), pins)
        if not _can_ask(device):
            return pins
        return _search(_gemm(problem, choice), device)[1].pinned(_algorithm_keys(pins))._asdict() | choice

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._problem, self._rows = _gemm(problem, config), launched_rows(problem)
        self._matmul, search = _search(self._problem, device)
        self._algo = self._matmul.algo(search.pinned(_algorithm_keys(config))).ctypes.data
        self.setup_prologue_epilogue(problem, self._problem, device, self._rows)
        self.returns_output = self._rows != problem.m

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        bias = matrix_and_bias(b)[1]
        if a_scale is None or b_scale is None:
            return (a_data, None), (b_data, None, bias)
        if self._problem.recipe.a_scaling == "block":
            # The kernel that quantises A would write it into these padded rows, with M-major scales.
            if extra := self._rows - a_data.shape[-2]:
                a_data = pad(a_data.view(torch.uint8), (0, 0, 0, extra)).view(a_data.dtype)
                a_scale = pad(a_scale, (0, 0, 0, extra))
            a_scale, b_scale = a_scale.mT, b_scale.mT
            if extra := -b_scale.shape[-1] % BLOCK_SCALE_ALIGNMENT:
                b_scale = pad(b_scale, (0, extra))
        return (a_data, a_scale.contiguous()), (b_data, b_scale.contiguous(), bias)

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor | None:
        if a[1] is not None:
            self._matmul.set_scales(a[1].data_ptr(), b[1].data_ptr())
        if b[2] is not None:
            self._matmul.set_bias(b[2].data_ptr())
        target = out.new_empty(self._rows, self._problem.n) if self.returns_output else out
        self._matmul.launch(self._algo, a[0].data_ptr(), b[0].data_ptr(), target.data_ptr())
        return target[: self._problem.m] if self.returns_output else None

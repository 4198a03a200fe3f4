"""The adapter. Inductor times its Triton templates and torch's own call, and keeps the fastest."""

import os
import shutil
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import torch

from gemmbench import Config, Device, Problem, Provider, data_and_scale, reads_only, torch_dtype

_OPTIONS: dict[str, Any] = {
    # The mode max-autotune-no-cudagraphs: the harness captures the graph itself.
    "max_autotune": True,
    "coordinate_descent_tuning": True,
    # A cached choice may have been timed while other compiling processes shared the GPU.
    "autotune_local_cache": False,
    "fx_graph_cache": False,
}


def _function(problem: Problem, out_type: torch.dtype) -> Callable[..., torch.Tensor]:
    """What a user would write, of A, B and any scales."""
    recipe = problem.recipe
    if recipe.scaled:
        return lambda a, b, a_scale, b_scale: torch._scaled_mm(
            a, b, a_scale, b_scale, out_dtype=out_type, use_fast_accum=problem.fast_accum
        )
    if recipe.exact:
        if problem.out_dtype == recipe.a:
            return lambda a, b: torch._int_mm(a, b).clamp(-128, 127).to(out_type)
        return lambda a, b: torch._int_mm(a, b).to(out_type)
    multiply: Callable[..., torch.Tensor] = torch.bmm if problem.batch > 1 else torch.mm
    if problem.out_dtype == recipe.a:
        return lambda a, b: multiply(a, b)
    return lambda a, b: multiply(a, b, out_dtype=out_type)


def _fp8_violation(problem: Problem, device: Device) -> str | None:
    recipe = problem.recipe
    if recipe.math != "fp8" or recipe.b_scaling == "block":
        return "Inductor's templates are used only for fp8 with tensor or row scales"
    if not device.has_fp8:
        return f"{device.name} has no fp8 tensor cores"
    if recipe.a == recipe.b == "fp8_e5m2":
        return "torch._scaled_mm cannot multiply two e5m2 matrices"
    if problem.layout != "nt" or problem.n % 16 or problem.k % 16:
        return "Inductor's fp8 needs layout nt, and N and K to be multiples of 16"
    if recipe.a_scaling == "row" and device.capability != 90 and problem.out_dtype != "bf16":
        return "except on sm_90, row-scaled torch._scaled_mm is compiled only for a bf16 output"
    return None


class InductorProvider(Provider):
    name = "inductor"
    returns_output = True
    build_seconds = 300

    def unavailable(self, device: Device) -> str | None:
        if device.is_gpu:
            return None if find_spec("triton") else "Inductor needs Triton on a GPU: pip install triton"
        compiler = os.environ.get("CXX", "g++")
        return None if shutil.which(compiler) else f"Inductor needs a C++ compiler: install {compiler}"

    def version(self, device: Device) -> str:
        from torch.utils._triton import get_triton_version

        if not device.is_gpu:
            return str(torch.__version__)
        return "{} (Triton {}.{})".format(torch.__version__, *get_triton_version())

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if problem.sparse or problem.groups or problem.accumulate:
            return "only dense products into a new tensor are compiled: no sparsity, groups or accumulate"
        if (recipe.scaled or recipe.exact) and problem.batch > 1:
            return "torch has no batched form for 8-bit inputs"
        if recipe.scaled:
            return _fp8_violation(problem, device)
        if recipe.exact:
            # torch's own call is always among Inductor's choices, so its constraints hold.
            if device.is_gpu and (problem.m <= 16 or problem.n % 8 or problem.k % 8):
                return "torch._int_mm needs M > 16, and N and K to be multiples of 8"
            return problem.misaligned(4, output=False) if device.is_gpu else None
        if recipe.math == "tf32" and not device.has_tf32:
            return f"{device.name} has no tf32"
        if problem.out_dtype != recipe.a and not (device.is_gpu and min(problem.m, problem.n) > 1):
            return "Inductor honours out_dtype only on a GPU, and not for a single row or column"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """`tma` adds the persistent TMA templates, which max-autotune leaves out, to Inductor's choices."""
        return [{"tma": tma} for tma in ((False, True) if device.capability >= 90 else (False,))]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._tensor_scales = problem.recipe.a_scaling == "tensor"
        # The harness keeps this process-wide switch apart for each provider.
        torch.backends.cuda.matmul.allow_tf32 = problem.recipe.math == "tf32"
        self._compiled = torch.compile(
            _function(problem, torch_dtype(problem.out_dtype, device)),
            fullgraph=True,  # so that it fails rather than runs eagerly
            dynamic=False,
            options={**_OPTIONS, "triton.enable_persistent_tma_matmul": bool(config["tma"])},
        )

    @reads_only
    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        if a_scale is None or b_scale is None:
            return (a_data,), (b_data,)
        if self._tensor_scales:
            return (a_data, a_scale.reshape(())), (b_data, b_scale.reshape(()))
        return (a_data, a_scale.reshape(-1, 1)), (b_data, b_scale.reshape(1, -1))

    def run(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor:
        return self._compiled(a[0], b[0], *a[1:], *b[1:])

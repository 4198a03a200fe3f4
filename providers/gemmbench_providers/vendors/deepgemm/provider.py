"""The adapter."""

import functools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from gemmbench import (
    DTYPES,
    GROUP_ALIGNMENT,
    SCALE_BLOCK,
    Config,
    Device,
    Grouped,
    Problem,
    Unsupported,
    cdiv,
    data_and_scale,
)
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of, unfused_violation
from gemmbench_providers.vendors.deepgemm.moe import DeepGemmMoe
from gemmbench_providers.vendors.deepgemm.pdl import with_pdl

_FIX = "each build fits one torch release: with torch 2.11, pip install --no-deps sgl-deep-gemm==0.1.3"
_SM120_KERNEL = "include/deep_gemm/impls/sm120_bf16_gemm.cuh"  # it ships its kernels as source


class DeepGemmProvider(UnfusedProvider):
    name = "deepgemm"
    features = ("bias", "activation", "quantize")
    moe = DeepGemmMoe
    contenders = 2  # dependent launch off and on

    def unavailable(self, device: Device) -> str | None:
        if (major := device.capability // 10) not in (9, 10, 12):
            return f"needs an NVIDIA Hopper or Blackwell GPU (sm_90, sm_100 or sm_120), not {device.name}"
        if not (package := find_spec("deep_gemm")):
            return f"deep_gemm is not installed; {_FIX}"
        if major == 12 and not Path(package.origin or "").parent.joinpath(_SM120_KERNEL).exists():
            return f"this DeepGEMM has no kernels for {device.arch}; sgl-deep-gemm 0.2.5 has them"
        from torch.utils.cpp_extension import CUDA_HOME

        if not (CUDA_HOME and Path(CUDA_HOME, "bin", "nvcc").exists()):
            return "DeepGEMM needs nvcc: install the CUDA toolkit, and put it on the PATH or in CUDA_HOME"
        # A build for another torch release can import, and fail only on its first GEMM.
        try:
            import deep_gemm

            ones = torch.ones(128, 128, dtype=torch.bfloat16, device=device.id)
            out = torch.zeros_like(ones)
            deep_gemm.bf16_gemm_nt(ones, ones, out)
        except Exception as error:
            raise RuntimeError(f"{_FIX}: deep_gemm does not run ({type(error).__name__}: {error})") from error
        if not (out == 128).all():
            raise RuntimeError(f"deep_gemm gets a small GEMM wrong; {_FIX}")
        return None

    def version(self, device: Device) -> str:
        import deep_gemm

        return deep_gemm.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.recipe not in (DTYPES["bf16"], DTYPES["fp8_block"]):
            return "DeepGEMM has kernels only for bf16 and fp8_block"
        if problem.sparse:
            return "DeepGEMM has no 2:4 sparse kernel"
        if problem.batch > 1:
            return "DeepGEMM has no general batched GEMM"
        if problem.recipe.scaled:
            if problem.layout != "nt":
                return "DeepGEMM's fp8 needs both operands K-major (layout nt)"
            if problem.out_dtype != "bf16" or problem.accumulate:
                return "with 128x128 scales DeepGEMM gives only bf16, and cannot accumulate"
        if problem.accumulate and problem.out_dtype != "fp32":
            return "DeepGEMM accumulates only into fp32"
        if groups := problem.groups:
            if problem.out_dtype != "bf16":
                return "DeepGEMM's grouped GEMMs give only bf16"
            if groups.kind == "masked" and problem.layout != "nt":
                return "DeepGEMM's masked groups need layout nt"
            if not problem.recipe.scaled and device.capability // 10 == 9 and problem.k % 64:
                return "on Hopper DeepGEMM's grouped bf16 needs K to be a multiple of 64"
            # DeepGEMM does not check this, and would silently use the wrong expert.
            if any(start % GROUP_ALIGNMENT for start in (*groups.starts, problem.stored_rows)):
                return f"DeepGEMM needs each group to start and end at a multiple of {GROUP_ALIGNMENT} rows"
        if problem.quantize and (device.capability // 10 != 9 or (groups and groups.kind == "masked")):
            return "the kernel that quantises A lays out its scales for Hopper, and not for masked groups"
        return gemm_of(problem).misaligned() or unfused_violation(problem, device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        # "nk" is upstream's default. SGLang's build defaults to none, which gives slower kernels.
        return [{"compiled_dims": dims, "pdl": pdl} for dims in ("nk", "mnk") for pdl in (False, True)]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        import deep_gemm

        self.setup_prologue_epilogue(problem, gemm_of(problem), device)
        self._problem, self._device = problem, device
        fp8, groups = problem.recipe.scaled, problem.groups
        self._masked = bool(groups and groups.kind == "masked")
        self._extra: tuple[int, ...] = ()
        if groups is None:
            name = "fp8_gemm_nt" if fp8 else "bf16_gemm_nt"
        elif self._masked:
            name = "fp8_m_grouped_gemm_nt_masked" if fp8 else "m_grouped_bf16_gemm_nt_masked"
            self._extra = (cdiv(problem.m, groups.count),)  # the expected rows a group
        else:
            name = f"m_grouped_{'fp8' if fp8 else 'bf16'}_gemm_nt_contiguous"
            if GROUP_ALIGNMENT % (needed := deep_gemm.get_mk_alignment_for_contiguous_layout()):
                raise Unsupported(f"this DeepGEMM needs groups to start at multiples of {needed} rows")
        gemm = functools.partial(getattr(deep_gemm, name), compiled_dims=config["compiled_dims"])
        self._gemm = with_pdl(gemm, bool(config.get("pdl")), deep_gemm._C)

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        routing = [a.rows if self._masked else a.row_group] if isinstance(a, Grouped) else []
        a_data = self._by_group(a_data)
        if a_scale is None or b_scale is None:
            return (a_data, routing), b_data.mT
        a_scale, b_scale = self._lay_out(self._by_group(a_scale), b_scale.mT)
        return ((a_data, a_scale), routing), (b_data.mT, b_scale)

    def _by_group(self, tensor: torch.Tensor) -> torch.Tensor:
        groups = self._problem.groups
        return tensor.unflatten(0, (groups.count, -1)) if groups and self._masked else tensor

    def _lay_out(self, a_scale: torch.Tensor, b_scale: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Left as they are, the scales would be transposed again on every call."""
        import deep_gemm

        if self._problem.quantize:  # they are written in its layout
            return a_scale, b_scale
        if self._device.capability < 100:
            return torch.from_dlpack(deep_gemm.get_mn_major_tma_aligned_tensor(a_scale)), b_scale
        per_row = b_scale.repeat_interleave(SCALE_BLOCK, -2)[..., : self._problem.n, :].contiguous()
        pack = deep_gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor
        return torch.from_dlpack(pack(a_scale)), torch.from_dlpack(pack(per_row))

    def remark(self, kernels: Sequence[str]) -> str | None:
        # Recent builds hand dense bf16 on. cuBLASLt's kernels have many names, and DeepGEMM's one namespace.
        if kernels and not any("deep_gemm" in name for name in kernels):
            return "DeepGEMM handed this call to cuBLASLt"
        if self._problem.groups and self._device.capability // 10 == 10:
            return "DeepGEMM ran with its default group alignment, not the one that it suggests for this card"
        return None

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> None:
        matrix, routing = a
        addend = [out] if self._problem.accumulate else []
        self._gemm(matrix, b, self._by_group(out), *addend, *routing, *self._extra)

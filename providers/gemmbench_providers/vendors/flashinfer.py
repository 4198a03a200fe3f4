"""The adapter. For fp8 under 32 rows, FlashInfer swaps A and B, so that the tensor cores pad few rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from packaging.version import Version

from gemmbench import SCALE_BLOCK, Config, Device, Problem, cdiv, matrix_and_bias
from gemmbench_providers.common.unfused import UnfusedProvider, unfused_violation

_FIX = "pip install 'flashinfer-python>=0.6.13', and put ninja and nvcc (CUDA 12.8 or later) on the PATH"
_N_MULTIPLE = 64
_TINY_ROWS = 64  # its bf16 kernel is meant for a few rows, and reads the weights again for every eight
_TINY_FIXED = "0.6.14"  # before, it waits on another stage's barrier whenever a load is late


@cache
def _built_gemm(device: Device) -> Callable[..., Any]:
    """The first call builds FlashInfer's module, which takes minutes and is then cached on disk."""
    try:
        from flashinfer.gemm import fp8_blockscale_gemm_sm90

        data = torch.zeros(SCALE_BLOCK, SCALE_BLOCK, dtype=torch.float8_e4m3fn, device=device.id)
        scale = torch.ones(1, SCALE_BLOCK, dtype=torch.float32, device=device.id)
        fp8_blockscale_gemm_sm90(data, data, scale, scale.new_ones(1, 1))
    except Exception as error:
        raise RuntimeError(f"{_FIX}: FlashInfer does not build ({type(error).__name__}: {error})") from error
    return fp8_blockscale_gemm_sm90


class FlashInferProvider(UnfusedProvider):
    name = "flashinfer"
    features = ("bias", "activation", "quantize")
    contenders = 2
    build_seconds = 600

    def unavailable(self, device: Device) -> str | None:
        if device.capability != 90:
            return f"needs an NVIDIA Hopper GPU (sm_90), not {device.name}"
        if not find_spec("flashinfer"):
            return f"FlashInfer is not installed: {_FIX}"
        from torch.utils.cpp_extension import CUDA_HOME

        if CUDA_HOME is None or not Path(CUDA_HOME, "bin/nvcc").exists():
            return "FlashInfer compiles its kernels with nvcc: install the CUDA toolkit, or set CUDA_HOME"
        try:
            import flashinfer.gemm  # noqa: F401
        except Exception as error:
            raise RuntimeError(
                f"flashinfer does not import ({type(error).__name__}: {error}); {_FIX}"
            ) from error
        return None

    def version(self, device: Device) -> str:
        import flashinfer

        return flashinfer.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in ("bf16", "fp8_block"):
            return "only FlashInfer's fp8_block and small bf16 kernels are called"
        if problem.batch > 1 or problem.groups or problem.accumulate or problem.sparse:
            return "these FlashInfer kernels take no batch, groups or sparsity, and cannot accumulate"
        if problem.layout != "nt":
            return "FlashInfer needs both operands K-major (layout nt)"
        if problem.out_dtype != "bf16":  # it accepts an fp16 output, and writes bf16 into it
            return "these FlashInfer kernels give only bf16"
        if problem.dtype == "bf16":
            if problem.m > _TINY_ROWS or problem.n % 16 or problem.k % 64:
                return f"tinygemm_bf16 is called for M up to {_TINY_ROWS}, N a multiple of 16 and K of 64"
            if find_spec("flashinfer") and Version(self.version(device)) < Version(_TINY_FIXED):
                return f"before FlashInfer {_TINY_FIXED}, tinygemm_bf16 can hang the card"
        elif problem.k % SCALE_BLOCK or problem.n % _N_MULTIPLE:
            return f"FlashInfer needs K to be a multiple of {SCALE_BLOCK}, and N of {_N_MULTIPLE}"
        return unfused_violation(replace(problem, quantize=False), device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [{"pdl": pdl} for pdl in (False, True)] if problem.dtype == "bf16" else [{}]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        """It quantises A itself, and its bf16 kernel adds the bias."""
        self._tiny = problem.dtype == "bf16"
        if self._tiny:
            from flashinfer.gemm import tinygemm_bf16

            self._gemm: Callable[..., Any] = partial(tinygemm_bf16, use_pdl=config["pdl"])
        else:
            self._gemm = _built_gemm(device)
        self.setup_prologue_epilogue(
            problem, replace(problem, bias=problem.bias and self._tiny, activation="none"), device
        )

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        if self._tiny:
            weight, bias = matrix_and_bias(b)
            return a, (weight.T, bias)
        weights = b.data.T, b.scale.T.contiguous()
        if isinstance(a, torch.Tensor):
            return (a, None), weights
        # Whatever its docstring says, it reads A's scales as [K / 128, M rounded up to 4].
        m, blocks = a.scale.shape
        a_scale = a.scale.new_ones(blocks, cdiv(m, 4) * 4)
        a_scale[:, :m] = a.scale.T
        return (a.data, a_scale), weights

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> None:
        if self._tiny:
            self._gemm(a, b[0], out, b[1])
        else:
            self._gemm(a[0], b[0], a[1], b[1], out=out)

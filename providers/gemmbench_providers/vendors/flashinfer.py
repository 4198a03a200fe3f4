"""The adapter. Under 32 rows the library swaps A and B, so that few of the tensor cores' rows are padding."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from gemmbench import DTYPES, SCALE_BLOCK, Config, Device, Problem, Provider, Scaled, cdiv, reads_only

_FIX = "pip install 'flashinfer-python>=0.6.13', and put ninja and nvcc (CUDA 12.8 or later) on the PATH"
_N_MULTIPLE = 64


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


class FlashInferProvider(Provider):
    name = "flashinfer"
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
        if problem.recipe != DTYPES["fp8_block"]:
            return "only FlashInfer's fp8_block kernel is called"
        if problem.batch > 1 or problem.groups or problem.accumulate:
            return "FlashInfer's block-scaled GEMM takes no batch or groups, and cannot accumulate"
        if problem.layout != "nt":
            return "FlashInfer needs both operands K-major (layout nt)"
        if problem.out_dtype != "bf16":  # it accepts an fp16 output, and writes bf16 into it
            return "FlashInfer's block-scaled GEMM gives only bf16"
        if problem.k % SCALE_BLOCK or problem.n % _N_MULTIPLE:
            return f"FlashInfer needs K to be a multiple of {SCALE_BLOCK}, and N of {_N_MULTIPLE}"
        return None

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._gemm = _built_gemm(device)

    @reads_only
    def pack(self, a: Scaled, b: Scaled) -> tuple[Any, Any]:
        # Whatever its docstring says, it reads A's scales as [K / 128, M rounded up to 4].
        m, blocks = a.scale.shape
        a_scale = a.scale.new_ones(blocks, cdiv(m, 4) * 4)
        a_scale[:, :m] = a.scale.T
        return (a.data, a_scale), (b.data.T, b.scale.T.contiguous())

    def run(self, a: Any, b: Any, out: torch.Tensor) -> None:
        self._gemm(a[0], b[0], a[1], b[1], out=out)

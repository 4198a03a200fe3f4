"""torch's process-wide matmul switches, kept apart for each provider."""

from typing import Any

import torch

_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


def read_flags() -> dict[str, Any]:
    matmul = torch.backends.cuda.matmul
    flags = {name: getattr(matmul, name) for name in (*_REDUCTIONS, "allow_fp16_accumulation")}
    # Reading allow_tf32 itself raises once anyone has used the newer spelling.
    tf32 = matmul.fp32_precision == "tf32"
    blas: Any = torch.backends.cuda.preferred_blas_library()
    return {"allow_tf32": tf32, **flags, "blas": blas.name.lower()}


def write_flags(flags: dict[str, Any]) -> None:
    for name, value in flags.items():
        if name == "blas":
            torch.backends.cuda.preferred_blas_library(value)
        else:
            setattr(torch.backends.cuda.matmul, name, value)

"""The process-wide settings that change what a kernel computes, or how fast."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch


class Switch(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _attribute(owner: object, name: str) -> Switch:
    return Switch(partial(getattr, owner, name), partial(setattr, owner, name))


def _if_known(write: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda value: value is None or write(value)


def _of_cuda(read: Callable[[], Any], write: Callable[[Any], object]) -> Switch:
    """Reading it must not be what starts CUDA."""
    return Switch(lambda: read() if torch.cuda.is_initialized() else None, _if_known(write))


def variable(name: str) -> Switch:
    """An environment variable."""
    return Switch(
        partial(os.environ.get, name),
        lambda value: os.environ.pop(name) if value is None else os.environ.update({name: value}),
    )


def _float32_matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # torch refuses once it is mixed with the newer switches, which then decide
        return None


_MATMUL = torch.backends.cuda.matmul
_FLAGS = {
    # Reading allow_tf32 itself raises once anyone has used the newer spelling.
    "allow_tf32": Switch(lambda: _MATMUL.fp32_precision == "tf32", partial(setattr, _MATMUL, "allow_tf32")),
    **{
        name: _attribute(_MATMUL, name)
        for name in (
            "allow_fp16_reduced_precision_reduction",
            "allow_bf16_reduced_precision_reduction",
            "allow_fp16_accumulation",
        )
    },
    "blas": Switch(
        lambda: torch.backends.cuda.preferred_blas_library().name.lower(),  # type: ignore[attr-defined]
        torch.backends.cuda.preferred_blas_library,
    ),
}

# They are written in this order, so one that moves others comes before them.
SWITCHES = {
    "fp32_precision": _attribute(torch.backends, "fp32_precision"),
    "float32_matmul_precision": Switch(
        _float32_matmul_precision, _if_known(torch.set_float32_matmul_precision)
    ),
    **_FLAGS,
    "cuda_precision": _attribute(_MATMUL, "fp32_precision"),
    "mkldnn": Switch(torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    "mkldnn_precision": _attribute(torch.backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    "default_dtype": Switch(torch.get_default_dtype, torch.set_default_dtype),
    "default_device": Switch(
        torch.get_default_device,
        lambda device: torch.set_default_device(None if device.type == "cpu" else device),
    ),
    "threads": Switch(torch.get_num_threads, torch.set_num_threads),
    "grad": Switch(torch.is_grad_enabled, torch.set_grad_enabled),
    "deterministic": Switch(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "flush_denormal": Switch(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    **{
        f"autocast_{kind}": Switch(
            partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)
        )
        for kind in ("cpu", "cuda")
    },
    "stream": _of_cuda(torch.cuda.current_stream, torch.cuda.set_stream),
    "tunable_op": _of_cuda(torch.cuda.tunable.is_enabled, torch.cuda.tunable.enable),
    "cores": Switch(partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)),
    "folder": Switch(os.getcwd, os.chdir),
}


def precision_flags() -> dict[str, Any]:
    """torch's matmul switches, as run.json records them."""
    return {name: switch.read() for name, switch in _FLAGS.items()}

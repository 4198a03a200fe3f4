"""Any torch module: run it once, on the meta device where it can, and keep its GEMMs."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from gemmbench.core.dtypes import DTYPES, ELEMENTS, canonical_dtype
from gemmbench.core.errors import InputError, one_line
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import ImportedCalls
from gemmbench.importers.precision import as_served, backward_in, calls_for
from gemmbench.importers.recorder import Product, Recorder, tensors_in


def read(
    source: Any, calls: ImportedCalls, inputs: Any = None, dtype: Sequence[str] = (), train: bool = False
) -> None:
    """`source` is a module, or `file.py:NAME`."""
    with contextlib.redirect_stdout(sys.stderr), torch.random.fork_rng([]):  # stdout may be the suite
        if isinstance(source, str):
            with _named(source) as found:
                recorder = _first_that_runs(found, inputs, train, calls.notes)
        else:
            recorder = _first_that_runs(source, inputs, train, calls.notes)
    for product, count in recorder.products.items():
        call = product.call
        problems = {name: _in_dtype(product, name, calls.notes) for name in dtype} or {"": call.problem}
        for index, own in enumerate(calls_for(problems, call.label, None)):
            calls.add(own._replace(notes=() if index else call.notes), count)
    flops = sum(product.call.problem.flops * count for product, count in recorder.products.items())
    flops += recorder.left_out.total()
    counted = "known " * bool(recorder.uncounted)
    calls.notes += [
        f"left out: {what}, with {100 * part / flops:.3g}% of the {counted}FLOPs"
        for what, part in recorder.left_out.items()
        if part
    ]
    for op, count in recorder.uncounted.items():
        calls.tally(f"left out: {op}, whose FLOPs are not known", count)
    if recorder.is_recurrent:
        calls.notes.append("recurrent layers are imported step by step; cuDNN would join some of their GEMMs")
    if not dtype and any(product.call.problem.dtype == "fp32" for product in recorder.products):
        calls.notes.append("the module multiplies in fp32; if it runs under autocast, give --dtype bf16")


def _in_dtype(product: Product, dtype: str, notes: list[str]) -> Problem:
    """Only products by weights are quantised. The others are then in bf16."""
    problem, recipe = replace(product.call.problem, fast_accum=False), DTYPES[dtype]
    if recipe.b_format.bits >= 16:
        return replace(problem, dtype=dtype, out_dtype="")
    if product.of_a_layer:
        try:
            if product.is_backward:
                return backward_in(problem, dtype, "bf16", notes)
            return replace(problem, dtype=dtype, out_dtype="", layout="nt", **as_served(dtype))
        except InputError as error:
            notes.append(f"kept in bf16: {product.call.label}, as {error}")
    return replace(problem, dtype="bf16", out_dtype="")


@contextlib.contextmanager
def _named(source: str) -> Iterator[Any]:
    """What a file calls NAME, while the file's neighbours can be imported."""
    file, _, name = source.rpartition(":")
    if not (path := Path(file).absolute()).is_file():
        raise InputError(f"{file}: no such file")
    spec = importlib.util.spec_from_file_location("_gemmbench_imported", path)
    assert spec and spec.loader
    sys.modules[spec.name] = code = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        try:
            spec.loader.exec_module(code)
        except (Exception, SystemExit) as error:
            raise InputError(f"{file} cannot be imported: {_cause(error)}") from error
        if not hasattr(code, name):
            raise InputError(f"{file} has nothing named {name}")
        yield getattr(code, name)
    finally:
        sys.path.remove(str(path.parent))


def _cause(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 300)


def _first_that_runs(found: Any, inputs: Any, train: bool, notes: list[str]) -> Recorder:
    try:
        with torch.device("meta"):
            return _record(*_built(found, inputs), train, "meta")
    except InputError:
        raise
    except Exception as error:
        on_meta = _cause(error)
    try:
        recorder = _record(*_built(found, inputs), train, None)
    except Exception as error:
        also = f"; on the meta device: {on_meta}" * (on_meta != _cause(error))
        raise InputError(f"the module does not run: {_cause(error)}{also}") from error
    notes.append(f"it ran on real tensors, so shapes may depend on the values; on the meta device: {on_meta}")
    return recorder


def _built(found: Any, inputs: Any) -> tuple[torch.nn.Module, Any]:
    made = found() if callable(found) and not isinstance(found, torch.nn.Module) else found
    module, own = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch module, or a module and its inputs, not {type(module).__name__}")
    if inputs is None and own is None:
        raise InputError("the module needs inputs, such as --inputs 8x512 or --inputs 8x1024:int64")
    if isinstance(inputs, str):
        like = next((p for p in module.parameters() if p.is_floating_point()), torch.empty(0))
        inputs = [_zeros(text, like) for text in inputs.split(",")]
    return module, own if inputs is None else inputs


def _zeros(text: str, like: torch.Tensor) -> torch.Tensor:
    found = re.fullmatch(r"([1-9]\d{0,9}(?:x[1-9]\d{0,9})*)(?::(\w+))?", text.strip())
    name = canonical_dtype(found[2] or str(like.dtype)) if found else ""
    dtype = getattr(torch, ELEMENTS[name].torch_name if name in ELEMENTS else name, None)
    if not found or not isinstance(dtype, torch.dtype):
        raise InputError(f"--inputs takes shapes with any dtype, as in 8x3x224x224,8x77:int64, not {text!r}")
    device = None if torch.get_default_device().type == "meta" else like.device
    return torch.zeros([*map(int, found[1].split("x"))], dtype=dtype, device=device)


def _record(module: torch.nn.Module, inputs: Any, train: bool, device: str | None) -> Recorder:
    """On stand-ins for its tensors, so that the module gets no gradients and keeps its statistics."""

    def stand_in(tensor: torch.Tensor, copy: bool = True) -> torch.Tensor:
        return tensor.detach().to(device, copy=copy).requires_grad_(tensor.requires_grad)

    step = _Step(module)
    weights = {name: stand_in(weight, copy=False) for name, weight in step.named_parameters()}
    buffers = {name: stand_in(buffer) for name, buffer in step.named_buffers()}
    given = dict(inputs) if isinstance(inputs, Mapping) else inputs
    given = tree_map_only(torch.Tensor, stand_in, given)
    args = () if isinstance(given, dict) else tuple(given) if isinstance(given, list | tuple) else (given,)
    recorder = Recorder(module, list(weights.values()))
    with torch.set_grad_enabled(train), sdpa_kernel(SDPBackend.MATH), recorder.recording():
        torch.func.functional_call(step, weights | buffers, args, given if isinstance(given, dict) else {})
    return recorder


class _Step(torch.nn.Module):
    """Both passes in one call, so that a checkpointed block is recomputed on the stand-ins too."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> None:
        result = self.module(*args, **kwargs)
        if torch.is_grad_enabled():
            loss = result.get("loss") if isinstance(result, Mapping) else None
            ends = [end for end in tensors_in(result if loss is None else loss) if end.requires_grad]
            if not ends:
                raise InputError("--train needs an output that requires a gradient, and none does")
            torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])

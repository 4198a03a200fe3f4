"""Call a wrong kernel a few more times, and say where and how it is wrong."""

from typing import Any

import torch

from gemmbench.core.dtypes import cdiv
from gemmbench.core.operands import as_bits, map_tensors
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.outcome import Diagnosis
from gemmbench.measure.rotation import GUARD, POISON, Inputs, RotationPlan, pack_privately
from gemmbench.measure.workload import Workload
from gemmbench.plugins.kernel import Kernel
from gemmbench.verify.bounds import Tolerance
from gemmbench.verify.causes import Evidence, cause
from gemmbench.verify.compare import WrongResult, expectation, verify
from gemmbench.verify.regions import where

_PICTURE_SIDE = 256
_MOST_PADDING = 2**27


def diagnose(kernel: Kernel, workload: Workload) -> Diagnosis | None:
    """None where a plain call is right, or gives no output: the reason then says all that is known."""
    reference, problem, outputs = workload.reference, workload.problem, workload.outputs
    inputs = Inputs(
        *pack_privately(kernel.pack, workload.values), RotationPlan(1, cold=False), workload.inputs
    )

    def call(zeroed: bool = False, operands: tuple[Any, Any] = inputs.copies[0]) -> torch.Tensor:
        inputs.restore()
        outputs.reset(workload.values, 1)
        if zeroed:
            as_bits(outputs.copies[0]).zero_()
        synchronize(workload.device)
        result = kernel.run(*operands, outputs.copies[0])
        synchronize(workload.device)
        return result.clone()

    first, stray = call(), _stray_writes(workload)
    if (first.shape, first.dtype) != (outputs.copies[0].shape, outputs.copies[0].dtype):
        return None
    roundings = kernel.provider.output_roundings
    try:
        verify(first[None], reference, roundings)
        return Diagnosis("", stray) if stray else None
    except WrongResult:
        pass
    expected, allowed, _ = expectation(reference, slice(None), first.dtype, Tolerance.of(problem, roundings))
    allowed = allowed.expand_as(expected)
    got, again, from_zero = (
        result.flatten(0, -2).to(expected.dtype) for result in (first, call(), call(zeroed=True))
    )
    real = torch.ones_like(got, dtype=torch.bool)
    if reference.real_rows is not None:
        real &= reference.real_rows[:, None]
    wrong = real & ~((got - expected).abs() <= allowed)
    place, patterns = where(wrong, problem) if wrong.any() else ("no one element, but all together", [])

    was_poison = as_bits(first.contiguous()).flatten(0, -2) == POISON
    addend = workload.values.addend
    kept = was_poison if addend is None else got == addend.flatten(0, -2)
    unwritten = wrong & kept & (from_zero == 0)
    added = wrong & ~unwritten & ((from_zero - expected).abs() <= allowed) & (was_poison | got.isnan())
    rest = wrong & ~unwritten & ~added
    kinds = {
        "never written": unwritten,
        "right only if the output starts as zeros: the kernel adds onto it": added,
        "NaN: a load without a mask may have reached the NaN around the inputs": rest & got.isnan(),
        "infinite: something overflowed": rest & got.isinf(),
        "different on the next call: a race, or memory that was not initialised": rest
        & ((got - again).abs() > 2 * allowed),
    }
    findings, total = [], int(wrong.count_nonzero())
    for words, mask in kinds.items():
        if count := int(mask.count_nonzero()):
            share = "The wrong elements are" if count == total else f"{count:,} of the wrong elements are"
            findings.append(f"{share} {words}.")
    shown, suspects = got, rest if total else real
    if (rest & got.isnan()).any():  # a NaN says nothing of what was read before it
        reach = min(_MOST_PADDING, max(problem.m, problem.n, problem.k) ** 2)
        operands = map_tensors(pack_privately(kernel.pack, workload.values), lambda t, _: _padded(t, reach))
        shown = call(operands=operands).flatten(0, -2).to(expected.dtype)
        suspects = rest & ((shown - expected).abs() > allowed)
    found = cause(Evidence(problem, workload.values, shown, expected, allowed, suspects & shown.isfinite()))
    excess = ((got - expected).abs() / allowed.clamp(min=1e-30)).nan_to_num(1e30).masked_fill(~real, 0)
    return Diagnosis(
        place,
        [*stray, *filter(None, [found]), *findings, *patterns],
        _pooled(excess.masked_fill(wrong & (unwritten | ~got.isfinite()), torch.inf)),
        (got.shape[0], got.shape[1]),
    )


def _padded(tensor: torch.Tensor, elements: int) -> torch.Tensor:
    """A copy with so many zeros behind it."""
    stored = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)
    memory = tensor.new_zeros(len(stored) + elements)
    memory[: len(stored)] = stored
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _stray_writes(workload: Workload) -> list[str]:
    arena, out = workload.outputs.arena, workload.outputs.copies[0]
    beyond = (arena.memory[GUARD + arena.size :] != POISON).nonzero()
    if not len(beyond):
        return []
    elements = int(beyond[-1]) // out.element_size() + 1
    rows, columns = out.shape[-2:]
    reach = f"{elements:,} elements" if elements < columns else f"about {elements // columns:,} rows"
    return [
        f"It writes up to {reach} past the end of the {rows}x{columns} output: the store of an edge tile "
        "lacks its mask, or an index is too large."
    ]


def _pooled(matrix: torch.Tensor) -> list[list[float]]:
    """Each cell has the largest of the elements that it stands for, so that a single one still shows."""
    cell = [cdiv(side, _PICTURE_SIDE) for side in matrix.shape]
    return torch.nn.functional.max_pool2d(matrix.float()[None], cell, ceil_mode=True)[0].tolist()

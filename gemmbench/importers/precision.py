"""A layer's GEMMs in each of the dtypes that the user chose, forward and backward."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gemmbench.core.dtypes import DTYPES
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import Call

FP8_BACKWARD = (
    "the fp8 backward GEMMs have the forward dtype and layout nt; only A's quantising is timed, "
    "not B's and not the transposes"
)


def as_served(dtype: str) -> dict[str, Any]:
    """A server quantises each A as it arrives. vLLM's CUTLASS layers and Triton experts accumulate fast."""
    return {name: DTYPES[dtype].has(name) for name in ("quantize", "fast_accum")}


def backward_in(problem: Problem, dtype: str, wide: str, notes: list[str]) -> Problem:
    """A backward GEMM of a layer whose forward one is in `dtype`. No narrow type but fp8 has one."""
    recipe = DTYPES[dtype]
    if recipe.math == "fp8":
        notes.append(FP8_BACKWARD)
        return replace(problem, dtype=dtype, out_dtype="", layout="nt", quantize=True)
    if recipe.b_format.bits < 16:
        notes.append(f"the backward GEMMs of {dtype} are in {wide}")
        dtype = wide
    return replace(problem, dtype=dtype, out_dtype="")


def calls_for(problems: Mapping[str, Problem], label: str, tokens: int | None) -> Iterator[Call]:
    """`problems` has what each dtype's step runs. One call lists them all, if they differ in no more."""
    distinct = dict.fromkeys(problems.values())
    in_own_dtype = all(problem.dtype == dtype for dtype, problem in problems.items())
    if len(distinct) == 1 or (in_own_dtype and len({problem.layout for problem in distinct}) == 1):
        yield Call.of_alternatives(list(distinct), label, tokens)
        return
    for problem in distinct:
        yield Call(problem, label, tokens, step_dtypes=tuple(d for d in problems if problems[d] == problem))

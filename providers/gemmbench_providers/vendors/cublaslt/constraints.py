"""What cuBLASLt's documentation rules out. Its heuristic has the last word on the rest."""

from gemmbench import ELEMENTS, SCALE_BLOCK, Device, Problem, cdiv

CUDA_TYPES = {"fp32": 0, "fp16": 2, "int8": 3, "int32": 10, "bf16": 14, "fp8": 28}
"""The `cudaDataType` of each element that it multiplies or writes."""

BLOCK_SCALE_ALIGNMENT = 4
"""With block scales, M, N and the stride of B's scales are multiples of this."""


def launched_rows(problem: Problem) -> int:
    """M as the library is told it."""
    multiple = BLOCK_SCALE_ALIGNMENT if problem.recipe.a_scaling == "block" else 1
    return cdiv(problem.m, multiple) * multiple


def fuses(problem: Problem) -> bool:
    """Whether it has the epilogue of `problem`, with a bias in the output's type."""
    typed = ELEMENTS[problem.out_dtype].bits == 16 or problem.out_dtype == problem.recipe.a
    simple = typed and problem.batch == 1 and problem.recipe.accumulator == "fp32"
    return simple and problem.has_epilogue and problem.activation in ("none", "gelu")


def violation(problem: Problem, device: Device) -> str | None:
    recipe = problem.recipe
    if problem.sparse:
        return "cuBLASLt has no 2:4 sparse kernel"
    if problem.groups:
        if device.capability < 90:
            return f"cuBLASLt has no grouped GEMM for {device.arch}"
        release = "13.4" if device.capability == 90 else "13.3"
        return f"gemmbench does not call cuBLASLt's grouped GEMM, which needs cuBLAS {release} on this card"
    if recipe.a != recipe.b or recipe.a not in CUDA_TYPES:
        return f"cuBLASLt cannot multiply {recipe.a} by {recipe.b}"
    if recipe.math == "tf32" and not device.has_tf32:
        return f"{device.name} has no tf32"
    if recipe.math == "fp8":
        return _fp8_violation(problem, device)
    if recipe.scaled:
        return "cuBLASLt takes scales only for fp8"
    if recipe.exact:
        if problem.out_dtype not in (recipe.accumulator, recipe.a):
            return "cuBLASLt gives only int32 or int8 from int8"
        return problem.misaligned(4, output=False)
    return None


def _fp8_violation(problem: Problem, device: Device) -> str | None:
    recipe = problem.recipe
    if not device.has_fp8:
        return f"{device.name} has no fp8 tensor cores"
    if problem.layout != "nt" and device.capability // 10 not in (10, 11):
        return f"on {device.arch} cuBLASLt's fp8 needs both operands K-major (layout nt)"
    if recipe.a_scaling == "tensor":
        if problem.batch > 1:
            return "cuBLASLt takes one tensor scale for a whole batch, not one for each matrix"
    elif device.capability != 90:
        return f"cuBLASLt takes fp32 {recipe.a_scaling} scales only on sm_90"
    if recipe.a_scaling == "block":
        if (recipe.a_format.block, recipe.b_format.block) != ((1, SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK)):
            return "cuBLASLt's fp32 block scales are 1x128 and 128x128"
        if launched_rows(problem) != problem.m and (problem.accumulate or problem.batch > 1):
            return "to accumulate or take a batch, block-scaled cuBLASLt needs M to be a multiple of 4"
    return problem.misaligned()

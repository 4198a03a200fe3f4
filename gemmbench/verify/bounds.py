"""How far an honest kernel's result may lie from the exact one."""

import math
from dataclasses import dataclass, replace

from gemmbench.core.dtypes import ELEMENTS, Format
from gemmbench.core.problem import ACTIVATIONS, Problem

_MOST_ROUNDINGS = 8


@dataclass(frozen=True)
class Tolerance:
    """An honest kernel's errors. All but `rounding` are in units of an element's magnitude."""

    rounding: float
    """Of the result to the output type, relative to the result."""
    partials: float
    """Of split-K partial sums to a 16-bit output type, as cuBLAS does by default."""
    accumulation: float
    typical: float
    """The root mean square of all roundings to 16 bits or to the output type."""

    @classmethod
    def of(cls, problem: Problem, of_sum: float = 1) -> "Tolerance":
        """`of_sum` is how many roundings of the output a provider declares; see `with_running_sums`."""
        bits = ELEMENTS[problem.out_dtype].precision or 24
        if ELEMENTS[problem.recipe.accumulator].precision is None:  # only applying the scales rounds
            accumulation = 8 * 2.0**-24
        elif problem.recipe.math == "fp32":  # each addition rounds to nearest, so errors grow as a root
            accumulation = (4 + math.sqrt(problem.k)) * 2.0**-24
        else:  # tensor cores truncate after each instruction, so errors add up
            accumulation = (8 + problem.k / (8 if problem.recipe.math == "tf32" else 16)) * 2.0**-23
        if problem.recipe.math == "fp8":  # about 14 bits are kept between promotions to fp32
            accumulation += 2.0**-11
        fast = _fast_accumulation(problem.k) if problem.fast_accum else 0
        unit, of_sum = 2.0**-bits, min(max(1, of_sum), _MOST_ROUNDINGS)
        if problem.op == "moe":
            accumulation += _inside_a_layer(problem, unit)
        roundings = of_sum + weight_roundings(problem.recipe.b_format)
        # A rounding's root mean square is under half its worst case, and independent ones add as squares.
        partials = 2.0 ** -max(bits, 8) * math.sqrt(max(1, roundings / 2))
        typical = unit * max(1, math.sqrt(roundings) / 2)
        # An epilogue that is not fused rounds after the bias, the activation and swiglu's product too.
        steps = ACTIVATIONS[problem.activation] * (of_sum + problem.bias + (problem.activation != "none"))
        return cls(
            steps * unit + 2 * ACTIVATIONS[problem.activation] * fast, partials, accumulation + fast, typical
        )

    def with_running_sums(self, roundings: float) -> "Tolerance":
        """For split-K that adds its parts up in the output, by atomics or in turn.

        Each of P parts is rounded, and so is the sum of the first j, about j/P of the result. In units
        of one rounding, both the worst error relative to the result and the variance of the error are then
        `roundings` = 1 + (2 + ... + P) / P. `partials` allows for two, and grows as the root.
        """
        partials = self.partials * math.sqrt(max(1, roundings / 2))
        return replace(self, rounding=self.rounding * roundings, partials=partials)

    @property
    def element(self) -> float:
        return 4 * self.partials + 8 * self.accumulation

    def overall(self, elements: int) -> float:
        """The root-mean-square error; a few elements can stray further from the mean than many."""
        return (self.typical + self.accumulation) * (1 + 3 / math.sqrt(elements))


def _fast_accumulation(k: int) -> float:
    """The root mean square error of a sum that stays in Hopper's fp8 accumulator, over its magnitude S.

    Each of the K products is truncated at 2^-13 of the running sum. That error has the product's sign, so
    the errors add as squares, and each has a mean square of a third of that step's. The running sum's mean
    square is S^2 / 2. A large result had large running sums, so twice this is also allowed relative to it.
    """
    return math.sqrt(k / 6) * 2.0**-13


def _inside_a_layer(problem: Problem, unit: float) -> float:
    """The root mean square error of what an MoE layer may round between its input and its last sum.

    Those are gate_up's result, silu, the product, down's result and its weighting, each by under half of
    `unit`. Quantising the hidden values to e4m3 is one more rounding, whose worst case is 2^-4.
    """
    return math.sqrt(5) * unit / 2 + problem.requantizes * 2.0**-5


def weight_roundings(weights: Format) -> int:
    """Kernels round each scaled 4-bit weight to 16 bits; some first round zero * scale, or two scales."""
    if weights.bits >= 8:
        return 0
    inexact_product = weights.scale is not None and ELEMENTS[weights.scale].precision != 1
    return inexact_product + weights.zero_point + weights.global_scale

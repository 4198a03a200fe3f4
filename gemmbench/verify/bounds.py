"""How far an honest kernel's result may lie from the exact one."""

import math
from dataclasses import dataclass, replace

from gemmbench.core.dtypes import ELEMENTS, Format
from gemmbench.core.problem import ACTIVATIONS, Problem

_STREAM_K_PARTS = 10  # the most that 4-bit kernels such as Humming's add up in the output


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
    def of(cls, problem: Problem) -> "Tolerance":
        bits = ELEMENTS[problem.out_dtype].precision or 24
        if ELEMENTS[problem.recipe.accumulator].precision is None:  # only applying the scales rounds
            accumulation = 8 * 2.0**-24
        elif problem.recipe.math == "fp32":  # each addition rounds to nearest, so errors grow as a root
            accumulation = (4 + math.sqrt(problem.k)) * 2.0**-24
        else:  # tensor cores truncate after each instruction, so errors add up
            accumulation = (8 + problem.k / (8 if problem.recipe.math == "tf32" else 16)) * 2.0**-23
        if problem.recipe.math == "fp8":  # about 14 bits are kept between promotions to fp32
            accumulation += 2.0**-11
        unit = 2.0**-bits
        of_sum, partials, typical = 1.0, 2.0 ** -max(bits, 8), unit
        if (weights := problem.recipe.b_format).bits < 8:
            of_sum = _running_sums(_STREAM_K_PARTS)
            roundings = of_sum + _weight_roundings(weights)
            # A rounding's root mean square is under half its worst case, and independent ones add as squares.
            partials, typical = partials * math.sqrt(roundings / 2), unit * math.sqrt(roundings) / 2
        # An epilogue that is not fused rounds after the bias, the activation and swiglu's product too.
        steps = ACTIVATIONS[problem.activation] * (of_sum + problem.bias + (problem.activation != "none"))
        return cls(steps * unit, partials, accumulation, typical)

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


def _running_sums(parts: int) -> float:
    """The `roundings` of `Tolerance.with_running_sums`."""
    return 1 + sum(range(2, parts + 1)) / parts


def _weight_roundings(weights: Format) -> int:
    """Kernels round each scaled weight to 16 bits; some first round zero * scale, or scale * global scale."""
    inexact_product = weights.scale is not None and ELEMENTS[weights.scale].precision != 1
    return inexact_product + weights.zero_point + weights.global_scale

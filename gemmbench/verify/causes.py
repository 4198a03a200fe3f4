"""Name the mistake behind wrong values, by finding one that would give those very values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from gemmbench.core.operands import Grouped, Sparse
from gemmbench.core.problem import Problem
from gemmbench.verify.regions import TILES, spans, steps_ending_at
from gemmbench.verify.values import Values

_FEWEST = 16  # with fewer wrong elements, one of the many guesses would fit by chance
_MOST, _MOST_TERMS = 1024, 2**24
_SMALL = 8  # times the error allowed, as a root mean square


@dataclass(frozen=True)
class Evidence:
    """The matrices are [batch * stored rows, columns]."""

    problem: Problem
    values: Values
    got: torch.Tensor
    expected: torch.Tensor
    allowed: torch.Tensor
    wrong: torch.Tensor
    """The finite elements to explain."""


def cause(evidence: Evidence) -> str | None:
    if evidence.problem.op != "gemm" or evidence.wrong.count_nonzero() < _FEWEST:
        return None
    sample = _Sample(evidence)
    guesses = (sample.factors, sample.sums_over_k, sample.misread_operands, sample.misplaced)
    found = next((words for guess in guesses for words, values in guess() if sample.fits(values)), None)
    if found is None and (sample.got - sample.expected).norm() < _SMALL * sample.allowed.norm():
        return (
            "The errors are small, and fit no missing term. A 16-bit accumulator gives such errors, and "
            "so do inputs that were rounded, as to tf32."
        )
    return found


def _dense(operand: Any) -> torch.Tensor:
    """The true values, [matrices, rows, columns]."""
    operand = getattr(operand, "matrix", operand)
    if isinstance(operand, Sparse):
        matrix = operand.expand().double() * (1 if operand.scale is None else operand.scale)
    else:
        matrix = operand if isinstance(operand, torch.Tensor) else operand.dense()
    return matrix if matrix.dim() == 3 else matrix[None]


Guesses = Iterator[tuple[str, torch.Tensor]]
"""Each mistake in words, and the sample's values after it. NaN is a value that cannot be known."""


class _Sample:
    """Some of the wrong elements, with the terms of their sums."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, problem, a = evidence, evidence.problem, evidence.values.a
        places = evidence.wrong.flatten().nonzero().flatten()
        count = max(_FEWEST, min(_MOST, _MOST_TERMS // problem.k))
        draw = torch.Generator().manual_seed(0)
        if len(places) > count:
            places = places[torch.randint(len(places), (count,), generator=draw).unique().to(places.device)]
        self._lines, self._columns = places // evidence.got.shape[1], places % evidence.got.shape[1]
        self.got, self.expected, self.allowed = (
            matrix[self._lines, self._columns].double()
            for matrix in (evidence.got, evidence.expected, evidence.allowed)
        )
        self._a_items, self._rows = self._lines // problem.stored_rows, self._lines % problem.stored_rows
        self._b_items = a.row_group[self._rows].long() if isinstance(a, Grouped) else self._a_items
        # Each matrix as it lies in memory, and its strides along the output's side and along K.
        left, right, k = _dense(a), _dense(evidence.values.b), problem.k
        self._a = (left if problem.layout[0] == "n" else left.mT).flatten(1)
        self._b = (right if problem.layout[1] == "n" else right.mT).flatten(1)
        self._a_strides = {"n": (k, 1), "t": (1, problem.stored_rows)}
        self._b_strides = {"n": (1, problem.n), "t": (k, 1)}
        self._terms = self._terms_with(
            self._a_strides[problem.layout[0]], self._b_strides[problem.layout[1]], k
        )
        self._rest = self.expected - self._terms.sum(1)

    def _terms_with(self, a_strides: tuple[int, int], b_strides: tuple[int, int], k: int) -> torch.Tensor:
        def read(
            memory: torch.Tensor, items: torch.Tensor, lines: torch.Tensor, strides: Any
        ) -> torch.Tensor:
            offsets = lines[:, None] * strides[0] + torch.arange(k, device=lines.device) * strides[1]
            found = memory[items[:, None], offsets.clamp(max=memory.shape[1] - 1)].double()
            return found.masked_fill_(offsets >= memory.shape[1], 0)

        left = read(self._a, self._a_items, self._rows, a_strides)
        return left * read(self._b, self._b_items, self._columns, b_strides)

    def fits(self, guess: torch.Tensor) -> bool:
        """Nearly all values must be within rounding of the guess, and far nearer to it than to the truth."""
        known = guess.isfinite()
        miss, error = (self.got - guess)[known].abs(), (self.got - self.expected)[known].abs()
        rounding = 2 * self.allowed * (guess.abs() / self.expected.abs().clamp(min=1e-30)).clamp(1, 4)
        return bool(
            len(miss) >= max(_FEWEST, len(guess) // 2)
            and (miss <= rounding[known] + 1e-6 * guess[known].abs()).double().mean() >= 0.95
            and miss.mean() <= error.mean() / 2
        )

    def factors(self) -> Guesses:
        yield "The wrong elements are all zero.", torch.zeros_like(self.got)
        factor = self.got.dot(self.expected) / self.expected.dot(self.expected)
        yield (
            f"The wrong elements are {factor:.3g} times the right ones: a constant factor.",
            factor * self.expected,
        )
        evidence = self._evidence
        got, expected = (
            matrix.where(evidence.wrong, 0).float() for matrix in (evidence.got, evidence.expected)
        )
        for dim, noun, owner, index in ((1, "row", "A", self._lines), (0, "column", "B", self._columns)):
            factors = (got * expected).sum(dim) / expected.square().sum(dim)
            factors[evidence.wrong.sum(dim) < _FEWEST // 2] = torch.nan
            words = f"Each {noun} is off by a factor of its own, as with a wrong scale of {owner}."
            yield words, factors[index] * self.expected
        yield "These are the values of a @ b alone, without what the problem adds to it.", self._terms.sum(1)

    def sums_over_k(self) -> Guesses:
        k, prefixes = self._evidence.problem.k, self._terms.cumsum(1)

        def nearest(sums: torch.Tensor) -> tuple[int, torch.Tensor]:
            best = int((sums + (self._rest - self.got)[:, None]).square().sum(0).argmin())
            return best + 1, sums[:, best] + self._rest

        end, values = nearest(prefixes)
        steps = steps_ending_at(end, k)
        why = f" A loop in steps of {steps} that drops the K tail does that." if steps else ""
        yield f"The sums have only the first {end} of their K={k} terms.{why}", values
        start, values = nearest(prefixes[:, -1:] - prefixes)
        yield (
            f"The sums lack the first {start} of their K={k} terms, as when each step overwrites the sum.",
            values,
        )
        step = 8
        while k / step > len(self.got) / 4:
            step *= 2
        blocks = torch.nn.functional.pad(self._terms, (0, -k % step)).unflatten(1, (-1, step)).sum(2)
        fitted = torch.linalg.lstsq(blocks.cpu(), (self.got - self._rest).cpu()[:, None]).solution
        counts = fitted[:, 0].round().to(blocks.device)
        each = counts.repeat_interleave(step)[:k]
        parts = [
            f"terms {spans((each == count).nonzero().flatten().tolist())} are "
            + ("missing" if count == 0 else f"counted {count:g} times")
            for count in counts.unique().tolist()
            if count != 1
        ]
        yield f"Along K, {' and '.join(parts)}.", blocks @ counts + self._rest

    def misread_operands(self) -> Guesses:
        problem, other = self._evidence.problem, {"n": "t", "t": "n"}
        order = {"n": "row-major", "t": "column-major"}
        a, b, k = problem.layout[0], problem.layout[1], problem.k

        def product(a_strides: Any, b_strides: Any, depth: int = k) -> torch.Tensor:
            return self._terms_with(a_strides, b_strides, depth).sum(1) + self._rest

        def transposed(name: str, layout: str) -> str:
            return f"{name} is read transposed: as {order[other[layout]]}, but it is {order[layout]}."

        of_a, of_b = self._a_strides, self._b_strides
        yield transposed("B", b), product(of_a[a], of_b[other[b]])
        yield transposed("A", a), product(of_a[other[a]], of_b[b])
        yield f"{transposed('A', a)} {transposed('B', b)}", product(of_a[other[a]], of_b[other[b]])
        yield "B is read transposed: its two strides are swapped.", product(of_a[a], of_b[b][::-1])
        yield "A is read transposed: its two strides are swapped.", product(of_a[a][::-1], of_b[b])
        for depth in sorted({k + -k % tile for tile in TILES} - {k}):
            words = f"The sums run on to {depth} terms, past K={k}: the last loads lack a mask on K."
            yield words, product(of_a[a], of_b[b], depth)

    def misplaced(self) -> Guesses:
        evidence, rows = self._evidence, self._evidence.problem.stored_rows
        items = evidence.expected.unflatten(0, (-1, rows))
        stored_by_columns = items.mT.reshape(evidence.expected.shape)[self._lines, self._columns]
        yield "The output is stored transposed; it must be row-major.", stored_by_columns.double()
        sides = {"row": (self._lines, self._columns), "column": (self._columns, self._lines)}
        for noun, (index, across) in sides.items():
            got, expected = (m.mT if noun == "column" else m for m in (evidence.got, evidence.expected))
            if got.shape[1] < _FEWEST // 2:
                continue
            distances = torch.cdist(got[index].float().nan_to_num(), expected.float())
            sources = distances.argmin(1)
            words = f"Whole {noun}s are misplaced: {noun} {index[0]} has the values of {noun} {sources[0]}."
            yield words, expected[sources, across].double()

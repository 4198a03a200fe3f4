"""An algorithm by its attributes, and the order in which algorithms are tried. Nothing here needs a GPU."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from gemmbench import Config, Problem, apply_pins

WORKSPACE_BYTES = 64 * 2**20
# More workspace is not always faster. torch gives cuBLAS 32 MiB on Hopper, cuBLASLt 1 MiB, and int8 none.
_LIMITS = (32 * 2**20, 2**20, 0, WORKSPACE_BYTES)
_TORCH_LIMIT_BEFORE_HOPPER = 8 * 2**20 + 2**17
_HEURISTIC_COUNT = 8  # it never offers more
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32)
_LEAST_K_OF_A_SPLIT = 128
_SEEDS = 4  # the best-ranked algorithms, whose neighbours are tried
_CHECKED, _KEPT = 48, 8  # values of each attribute of a seed


class Algorithm(NamedTuple):
    """The fields are the config's keys."""

    algo: int = 0
    tile: str = "undefined"
    stages: str = "undefined"
    split_k: int = 1
    reduction: str = "none"
    swizzle: int = 0
    custom: int = 0
    inner_shape: str = "undefined"
    cluster: str = "auto"

    def pinned(self, pins: Config) -> "Algorithm":
        """With `pins` laid over it. Unless that is pinned too, the reduction follows the split of K."""
        changed = Algorithm(**apply_pins(self._asdict(), pins))
        if "reduction" in pins or changed.split_k == self.split_k:
            return changed
        return changed._replace(reduction="compute_type" if changed.split_k > 1 else "none")


class Library(Protocol):
    """What the search asks of cuBLASLt about one problem."""

    def heuristic(self, workspace: int, count: int, fp32_reduction: bool = False) -> list[Algorithm]: ...

    def choices(self, algorithm: Algorithm) -> dict[str, list[Any]]: ...

    def accepts(self, algorithm: Algorithm) -> bool: ...


class Search(Sequence[Config]):
    """The heuristic's algorithms, then their neighbours, which are checked only if someone reads that far."""

    def __init__(self, problem: Problem, library: Library) -> None:
        self._problem, self._library = problem, library
        # Asked for one algorithm, the heuristic gives what torch's calls get.
        firsts = [library.heuristic(limit, 1) for limit in (*_LIMITS, _TORCH_LIMIT_BEFORE_HOPPER)]
        rankings = [library.heuristic(limit, _HEURISTIC_COUNT) for limit in _LIMITS]
        if problem.misaligned():  # these kernels sum split-K parts in the output type, and may fail the check
            strict = library.heuristic(WORKSPACE_BYTES, _HEURISTIC_COUNT, fp32_reduction=True)
            firsts, rankings = [strict[:1], *firsts], [strict, *rankings]
        self.offered = list(dict.fromkeys([*_by_rank(firsts), *_by_rank(rankings)]))

    @cached_property
    def _all(self) -> list[Algorithm]:
        kinds = [kind for seed in self.offered[:_SEEDS] for kind in self._neighbours(seed)]
        return list(dict.fromkeys([*self.offered, *_by_rank(kinds)]))

    def _neighbours(self, seed: Algorithm) -> Iterator[list[Algorithm]]:
        """For each attribute, valid algorithms that differ from `seed` in that one."""
        splits = [parts for parts in _SPLITS if parts == 1 or parts * _LEAST_K_OF_A_SPLIT <= self._problem.k]
        choices: dict[str, list[Any]] = {"split_k": splits, **self._library.choices(seed)}
        choices["tile"] = sorted(choices["tile"], key=lambda tile: _distance(tile, seed.tile))
        for key, values in choices.items():
            others = (seed.pinned({key: value}) for value in values[:_CHECKED] if value != getattr(seed, key))
            yield list(itertools.islice(filter(self._library.accepts, others), _KEPT))

    def pinned(self, pins: Config) -> Algorithm:
        """The best offered algorithm that has the pinned values; failing that, the best that takes them."""
        changed = [algorithm.pinned(pins) for algorithm in self.offered]
        unchanged = (new for new, old in zip(changed, self.offered, strict=True) if new == old)
        return next(itertools.chain(unchanged, filter(self._library.accepts, changed)), changed[0])

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            near = index.start is None and index.step is None and 0 <= (index.stop or -1) <= len(self.offered)
            return [algorithm._asdict() for algorithm in (self.offered if near else self._all)[index]]
        return (self.offered if 0 <= index < len(self.offered) else self._all)[index]._asdict()


def _by_rank(rankings: Sequence[Sequence[Algorithm]]) -> list[Algorithm]:
    """Every ranking's first, then every ranking's second, and so on."""
    return [algorithm for rank in itertools.zip_longest(*rankings) for algorithm in rank if algorithm]


def _distance(tile: str, other: str) -> float:
    """How far apart two tiles such as `128x64` are, as the product of their sides' ratios."""
    sides = [int(side) for side in f"{tile}x{other}".split("x") if side.isdecimal()]
    if len(sides) != 4:
        return float("inf")
    return max(sides[::2]) / min(sides[::2]) * max(sides[1::2]) / min(sides[1::2])

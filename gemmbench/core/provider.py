"""The interface that every backend implements."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.problem import Problem

ConfigValue = bool | int | float | str
Config = Mapping[str, ConfigValue]
Coefficients = Mapping[str, Mapping[str, float]]
"""Of a cost model: by kernel, and then by term."""


BASE_FEATURES = frozenset(
    [
        *("fp32", "tf32", "fp16", "bf16", "int8", "fp8", "fp8_e5m2", "fp8_row", "fp8_block", "bf16_fp8"),
        *("out_dtype", "layout", "sparsity", "batch", "groups", "accumulate"),
    ]
)
"""The dtypes and problem fields of gemmbench 0.1, which every provider is taken to know."""


class Unsupported(Exception):
    """Raised by any hook to decline a problem or config. The message is the row's reason."""


class Timing(NamedTuple):
    problem: Problem
    config: Config
    latency_us: float


class ConfigTable(NamedTuple):
    """A file from which a library takes the config that is listed for the nearest M."""

    name: str
    keys: Sequence[str]
    """Of the config, those that the file holds."""
    own: Sequence[tuple[int, Config]]
    """What the library uses as it is: each config, after the first M that it holds for."""
    usage: str
    """The shell line that has the library read the files in `{folder}`."""

    def own_at(self, m: int) -> Config:
        return next((config for first, config in reversed(self.own) if first <= m), self.own[0][1])

    def entry(self, config: Config) -> Config | None:
        """None for a config of another kernel."""
        return {key: config[key] for key in self.keys} if config.keys() >= set(self.keys) else None


Pack = TypeVar("Pack", bound=Callable[..., Any])


def reads_only(pack: Pack) -> Pack:
    """Marks a `pack` that never writes to its arguments, so that `bind` need not clone them for each call."""
    pack.reads_only = True  # type: ignore[attr-defined]
    return pack


class Provider(ABC):
    """One way to compute a GEMM. Only `run` is required, and only `run` is timed.

    The harness makes a new instance, with no arguments, for each problem and config, and calls the
    hooks in the order in which they stand here. What `setup` stores on `self` is there for `run`.
    """

    name: str = "provider"
    """What the rows are called; by default the class name in lower case."""

    features: Collection[str] = ()
    """The dtypes and problem fields newer than gemmbench 0.1 that it knows. Any other is declined for it.

    A subclass does not inherit them, since its own hooks may be older than its base's.
    """

    contenders: int = 1
    """How many of the first `configs` are tried on every run. The fastest is then measured afresh."""

    coefficients: Coefficients | None = None
    """What `fit` last returned on this model of GPU, if the tuning file has that. The harness sets it."""

    returns_output: bool = False
    """For a library call that cannot write into `out`: `run` returns the result, and no copy is timed."""

    framework: str = "torch"
    """Whose arrays `run` gets: torch, jax, cupy or numpy. For jax, `run` is traced by `jax.jit`."""

    output_roundings: float = 1
    """For a library that rounds more often by design, as when it adds split-K parts up in the output.

    Its bounds alone widen, by up to 8 roundings, and its row's `note` says so. `setup` may set it.
    """

    moe: "type[Provider] | None" = None
    """Another class that takes this provider's MoE layers. Its `features` list `moe`."""

    build_seconds: float = 0
    """For a backend that compiles for minutes: what each of its steps may take beyond `--timeout`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        if "features" not in vars(cls):
            cls.features = ()
        if "moe" not in vars(cls):  # or its parent's layer would run under its name
            cls.moe = None

    def unavailable(self, device: Device) -> str | None:
        """Why this backend is absent or cannot run on `device`, and the fix. One that is broken raises."""
        return None

    def version(self, device: Device) -> str:
        """The backend's version, for the record. Asked only of an available provider."""
        return ""

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        """The constraint that `problem` breaks, or None. By default, all but the plain ones are declined."""
        plain = (
            problem.dtype in ("fp32", "fp16", "bf16")
            and problem.out_dtype == problem.dtype
            and problem.batch == 1
            and not (problem.sparse or problem.groups or problem.accumulate)
        )
        if plain:
            return None
        return "offered only plain, dense fp32, fp16 and bf16 problems; override unsupported() to take more"

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """The ways to run `problem`, best guess first. The first is used unless the user pins another."""
        return [{}]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        """Complete the values that the user fixed into a config; by default from the best guess."""
        configs = self.configs(problem, device)
        whole = (config for config in configs if _reads_alike(config, pins))
        return next(whole, None) or apply_pins(configs[0], pins)

    def fit(self, timings: Sequence[Timing], device: Device) -> Coefficients:
        """For one whose `configs` come from a cost model: its coefficients, given `tune --fit`'s times."""
        return {}

    def config_table(self, problem: Problem, device: Device) -> ConfigTable | None:
        """Where its library would read tuned configs from. `pin` must take the table's entries."""
        return None

    def setup(self, problem: Problem, device: Device, config: Config) -> None:  # noqa: B027
        """Compile, and allocate workspace."""

    @reads_only
    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Do what a model would do once at load time: compress or reorder weights, lay out scales.

        Return tensors, or tuples, lists, dicts and dataclasses of tensors and plain values, and keep
        none on `self`: the harness copies them into its rotation and passes the copies to `run`.
        """
        return a, b

    @abstractmethod
    def run(self, a: Any, b: Any, out: Any) -> Any:
        """out = a @ b (out += a @ b for an accumulating problem), on the current stream."""

    def unpack(self, result: Any) -> Any:
        """With `returns_output`: turn what `run` returned into the problem's output, for the check."""
        return result

    def remark(self, kernels: Sequence[str]) -> str | None:
        """Words for the row's `note`, given the names of the kernels that a call launched."""
        return None


def apply_pins(config: Config, pins: Config) -> dict[str, Any]:
    """`config` with the user's values in it. A key it lacks, or a value of the wrong type, is an error."""
    pinned = dict(config)
    for key, value in pins.items():
        if key not in config:
            raise InputError(unknown("config key", key, config))
        kind = type(config[key])
        if type(value) is not kind:
            if _reads_alike({key: config[key]}, {key: value}):
                continue
            if not (kind is float and type(value) is int):
                raise InputError(f"the config key {key} takes a value like {config[key]!r}, not {value!r}")
        pinned[key] = value
    return pinned


def _reads_alike(config: Config, pins: Config) -> bool:
    """A value such as a tuple comes back from a results table or a command line only as its text."""
    ours, theirs = (format_config(parse_config(format_config(values))) for values in (config, pins))
    return ours == theirs


def format_config(config: Config) -> str:
    """A config as a cell of the results table: `block_m=64 tma=true`."""
    return " ".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in config.items()
    )


def parse_config_value(text: str) -> ConfigValue:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        try:
            return number(text) if math.isfinite(number(text)) else text
        except (ValueError, OverflowError):
            continue
    return text


def parse_config(text: str) -> dict[str, ConfigValue]:
    """The inverse of `format_config`."""
    pairs = (part.partition("=") for part in re.split(r" (?=[^\s=]+=)", text) if part)
    return {key: parse_config_value(value) for key, _, value in pairs}

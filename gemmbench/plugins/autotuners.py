"""Watch and steer the `@triton.autotune` and `@tilelang.autotune` kernels that a provider's `run` launches.

Their configs stand for the provider's own: a row records them, `check` tries each, and `tune` ranks them.
"""

import copy
import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from gemmbench.core.errors import InputError, one_line, unknown
from gemmbench.core.provider import Config, Unsupported, apply_pins, format_config

_STEERING: ContextVar["Autotuning | None"] = ContextVar("steering", default=None)


class _Tuner(ABC):
    """One library's autotuner, as one instance of a provider launches it."""

    def __init__(self, tuner: Any, launch: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.tuner, self._launch, self.prefix = tuner, launch, ""
        self.name, self.offered = self._inspect(args, kwargs)
        self.chosen: Any = None

    @abstractmethod
    def _inspect(self, args: Any, kwargs: Any) -> tuple[str, list[Any]]:
        """The kernel's name, and the configs among which it would choose for these arguments."""

    @abstractmethod
    def _values(self, config: Any) -> Mapping[str, Any]: ...

    @abstractmethod
    def _edited(self, config: Any, values: Config) -> Any: ...

    @abstractmethod
    def _keep(self, configs: list[Any]) -> None:
        """Go on with a copy of the tuner that has only these, and leave the user's as it is."""

    @abstractmethod
    def launch(self, args: Any, kwargs: Any, needed: bool) -> Any:
        """Launch, and note what was `chosen`. The result of a launch that is not `needed` is ignored."""

    def described(self, config: Any) -> Config:
        return {
            self.prefix + key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in self._values(config).items()
        }

    def narrow(self, wanted: Config) -> Collection[str]:
        """Keep the configs that have the wanted values, or else give them to all. Returns the keys taken."""
        offered = [(config, self.described(config)) for config in self.offered]
        if not (pins := {key: wanted[key] for key in wanted if any(key in its for _, its in offered)}):
            return ()
        words = {format_config({key: value}) for key, value in pins.items()}
        found = [(c, its) for c, its in offered if words <= {format_config({k: its[k]}) for k in its}]
        kept = [config for config, its in found if len(its) == len(pins)][:1] or [c for c, _ in found]
        if not kept:
            own = {key.removeprefix(self.prefix): value for key, value in pins.items()}
            apply_pins({key: value for _, its in offered for key, value in its.items()}, pins)  # their types
            edited = (self._edited(config, own) for config in self.offered)
            kept = list({format_config(self.described(config)): config for config in edited}.values())
        self._keep(kept)
        self.offered = kept
        return pins


class _TritonTuner(_Tuner):
    def _inspect(self, args: Any, kwargs: Any) -> tuple[str, list[Any]]:
        probe = copy.copy(self.tuner)
        probe.nargs = dict(zip(probe.arg_names, args, strict=False))
        configs = probe.prune_configs(kwargs) if probe.configs[1:] else probe.configs
        return probe.base_fn.__name__, list(configs)

    def _values(self, config: Any) -> Mapping[str, Any]:
        return {key: value for key, value in config.all_kwargs().items() if (key, value) != ("num_ctas", 1)}

    def _edited(self, config: Any, values: Config) -> Any:
        edited = copy.copy(config)
        edited.kwargs = dict(config.kwargs)
        for key, value in values.items():
            (vars(edited) if key in vars(edited) else edited.kwargs)[key] = value
        return edited

    def _keep(self, configs: list[Any]) -> None:
        self.tuner = copy.copy(self.tuner)
        vars(self.tuner).update(configs=configs, cache={}, early_config_prune=None, perf_model=None)

    def launch(self, args: Any, kwargs: Any, needed: bool) -> Any:
        if not needed:
            return None
        if self.chosen is None and interpreting():  # which has no timer to choose by
            self._keep(self.offered[:1])
        try:
            result = self._launch(self.tuner, *args, **kwargs)
        except Exception as error:
            # Triton's own search passes over such a config.
            if type(error).__name__ in ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError"):
                raise Unsupported(one_line(str(error), 300)) from error
            raise
        self.chosen = self.tuner.best_config
        return result


class _TileLangTuner(_Tuner):
    _only: Any = None

    def _inspect(self, args: Any, kwargs: Any) -> tuple[str, list[Any]]:
        kwargs = {key: value for key, value in kwargs.items() if key != "__return_kernel"}
        configs, jit = self.tuner.configs, self.tuner.jit_impl
        configs = list(configs(*args, **kwargs) if callable(configs) else configs)
        given = jit.signature.bind_partial(*args, **kwargs).arguments
        # It does not search where the caller gives a tuned argument.
        return jit.func.orig_func.__name__, [] if given.keys() & configs[0].keys() else configs

    def _values(self, config: Any) -> Mapping[str, Any]:
        return config

    def _edited(self, config: Any, values: Config) -> Any:
        return {**config, **values}

    def _keep(self, configs: list[Any]) -> None:
        self.tuner = replace(self.tuner, configs=configs)
        if not configs[1:]:  # TileLang would time even a single config
            self.chosen, jit = configs[0], self.tuner.jit_impl
            passes = self.chosen.get("pass_configs")
            self._only = replace(jit, pass_configs={**(jit.pass_configs or {}), **passes}) if passes else jit

    def launch(self, args: Any, kwargs: Any, needed: bool) -> Any:
        if self._only:
            kwargs = kwargs | {key: value for key, value in self.chosen.items() if key != "pass_configs"}
            return (self._only.compile if kwargs.pop("__return_kernel", 0) else self._only)(*args, **kwargs)
        if self.chosen is not None or not self.offered:
            return self._launch(self.tuner, *args, **kwargs)
        self.tuner._tuner_cache = cache = _NotingReads(self.tuner._tuner_cache)
        result = self._launch(self.tuner, *args, **kwargs)
        found = cache.last[1] or {}
        self.chosen = next((c for c in self.offered if all(found.get(k, c[k]) == c[k] for k in c)), found)
        return result


class _NotingReads(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        self.last = super().__getitem__(key)
        return self.last


_LIBRARIES: list[tuple[str, str, str, type[_Tuner]]] = [
    ("triton.runtime.autotuner", "Autotuner", "run", _TritonTuner),
    ("tilelang.autotuner.tuner", "AutoTuneImpl", "__call__", _TileLangTuner),
]


def interpreting() -> bool:
    """Whether Triton is in use, and runs its kernels in NumPy."""
    knobs = sys.modules.get("triton.knobs")
    return bool(knobs and knobs.runtime.interpret)


@functools.cache
def _intercept(owner: type, method: str, kind: type[_Tuner]) -> None:
    """Outside a provider's `run`, the method does what it did."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def intercepted(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if autotuning := _STEERING.get():
            return autotuning.launch(kind, tuner, original, args, kwargs)
        return original(tuner, *args, **kwargs)

    setattr(owner, method, intercepted)


class Autotuning:
    """Takes the place of one provider's `run`, for as long as that may launch an autotuned kernel."""

    def __init__(self, provider: Any, config: Config) -> None:
        self._provider, self._run, self._config = provider, provider.run, config
        self._tuners: dict[int, _Tuner] = {}
        self._held: list[Any] = []  # so that no id is used again
        self._taken: set[str] = set(getattr(provider, "keywords", ()))
        self._launched: dict[_Tuner, None] = {}
        self._calls = 0
        self.dry = False
        """Whether launches may be left out, as only the configs are wanted."""
        vars(provider)["run"] = self

    def __call__(self, a: Any, b: Any, out: Any) -> Any:
        if early := self._calls < 2:  # the first call may be what imports the library
            for module, owner, method, kind in _LIBRARIES:
                if hasattr(sys.modules.get(module), owner):
                    _intercept(getattr(sys.modules[module], owner), method, kind)
            self._launched = {}
        token = _STEERING.set(self)
        try:
            result = self._run(a, b, out)
        finally:
            _STEERING.reset(token)
        self._calls += 1
        if early and (strange := [key for key in self._config if key not in self._taken]):
            known = (key for tuner in self._launched for key in tuner.described(tuner.offered[0]))
            raise InputError(unknown("config key", strange[0], sorted({*self._taken, *known})))
        if self._calls == 2 and not self._launched:
            del vars(self._provider)["run"]
            if self._provider.run != self._run:  # a bridge's
                vars(self._provider)["run"] = self._run
        return result

    def launch(self, kind: type[_Tuner], tuner: Any, how: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not (known := self._tuners.get(id(tuner))):
            known = kind(tuner, how, args, kwargs)
            known.prefix = f"{known.name}:" if self._tuners else ""
            self._taken.update(known.narrow(self._config))
            self._tuners[id(tuner)] = known
            self._held.append(tuner)
        if known.offered:
            self._launched[known] = None
        return known.launch(args, kwargs, needed=not self.dry)

    @property
    def chosen(self) -> Config:
        found = (tuner.described(tuner.chosen) for tuner in self._tuners.values() if tuner.chosen is not None)
        return {key: value for config in found for key, value in config.items()}

    @property
    def searched(self) -> bool:
        return any(tuner.offered[1:] for tuner in self._launched)

    @property
    def offered(self) -> list[Config]:
        """Every combination, of the kernels that each call launches."""
        parts = [list(map(tuner.described, tuner.offered)) for tuner in self._launched]
        return [{k: v for part in chosen for k, v in part.items()} for chosen in itertools.product(*parts)]

"""The commands, as Python functions."""

import contextlib
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from gemmbench.analysis.across_runs import RunComparison, compare_runs
from gemmbench.analysis.comparison import Comparison, compare_providers
from gemmbench.core.dtypes import DTYPES
from gemmbench.core.errors import InputError
from gemmbench.core.observer import Observer
from gemmbench.core.problem import Problem
from gemmbench.core.settings import Settings
from gemmbench.plugins import specs
from gemmbench.plugins.specs import ProviderLike
from gemmbench.render.repeat import config_flag, setting_flags
from gemmbench.runner import fitting
from gemmbench.runner.job import Job
from gemmbench.runner.runner import run_job
from gemmbench.runner.selection import Selection
from gemmbench.store.destination import Destination
from gemmbench.store.frames import Frame, returning_frame, to_frame
from gemmbench.store.ownership import check_picture
from gemmbench.store.reader import Run, RunLike, is_run, load_run, rows_frame
from gemmbench.store.table import PROBLEM_COLUMNS
from gemmbench.store.tuning import default_tuning_file
from gemmbench.suite.load import SuiteLike, load_suite
from gemmbench.suite.model import Suite, Sweep, filter_terms
from gemmbench.suite.nearby import with_nearby
from gemmbench.suite.shards import Shard
from gemmbench.workers.worker import DeviceWorker

Suites = SuiteLike | Sequence[SuiteLike]
Providers = str | Sequence[ProviderLike]


def select(suites: Suites, filter: str | Sequence[str] = ()) -> Suite:
    return load_suite(suites).filtered(filter)


def cases(suites: Suites, *, filter: str | Sequence[str] = ()) -> Frame:
    """The expanded problems, with their `label` and `count`. Nothing is measured."""
    return to_frame((case.columns() for case in select(suites, filter).cases), PROBLEM_COLUMNS)


def measure_runs(
    suites: Suites,
    providers: Providers | None = None,
    *,
    filter: str | Sequence[str] = (),
    configs: Mapping[str, Sweep] | None = None,
    nearby: bool = False,
    device: str = "auto",
    shard: str | None = None,
    ray: str | None = None,
    each_model: bool = False,
    out: str | os.PathLike[str] | None = None,
    under: str | os.PathLike[str] = "results",
    resume: bool = False,
    overwrite: bool = False,
    plots: bool = True,
    tune: bool | Literal["again"] = False,
    tune_budget: float = Job.tune_budget,
    tuning: str | os.PathLike[str] | None = None,
    untuned: bool = False,
    jobs: int | None = None,
    observer: Observer | None = None,
    command: str | None = None,
    **settings: Any,
) -> list[Run]:
    """Measure, and write a run folder, which `attrs["path"]` names; with `each_model`, one for each model.

    `settings` are the fields of `Settings`. A provider's failure is a row, never an exception.
    """
    suite = select(suites, filter)
    suite = (with_nearby(suite) if nearby else suite).pinned(configs or {})
    selection, chosen = Selection(suite, providers, remote=bool(ray)), Settings(**settings)
    search = "all" if tune == "again" else "missing" if tune else None
    flags = {
        "device": device,
        "providers": ",".join(plugin.spec for plugin in selection.plugins) if providers else None,
        "nearby": nearby,
        "shard": shard,
        "ray": ray,
        "each-model": each_model,
        "tune": search == "missing",
        "tune-budget": tune_budget if tune else None,
        "tuning": tuning,
        "untuned": untuned,
    }
    job = Job(
        suite=suite,
        selection=selection,
        settings=chosen,
        tuning=None if untuned else Path(tuning or default_tuning_file()),
        search=search,
        tune_budget=tune_budget,
        observer=observer or Observer(),
        jobs=jobs,
        shard=None if shard is None else Shard.parse(shard),
        command=command
        or _command("tune" if search == "all" else "run", suites, flags, filter, configs or {}, chosen),
    )
    destination = Destination(
        out=None if out is None else Path(out), under=Path(under), resume=resume, overwrite=overwrite
    )
    runs = run_job(job, destination, device, ray, each_model)
    # For one problem and no sweep, the table says all that a plot would.
    if plots and (suite.cases[1:] or any(pins[3:] for case in suite.cases for pins in case.configs.values())):
        from gemmbench.render.plots.figures import write_plots

        for stored in runs:
            write_plots(stored)
    return runs


def _rows(runs: Sequence[Run]) -> Frame:
    paths = [str(stored.path) for stored in runs]
    return rows_frame((row for stored in runs for row in stored.rows), path=paths[0], paths=paths)


run = returning_frame("run", measure_runs, _rows)


def tune(suites: Suites, providers: Providers | None = None, *, fit: bool = False, **options: Any) -> Frame:
    """Search every problem's configs anew, store the winners, and then `run` with them.

    With `fit`, fit the providers' cost models instead, and return a row for each provider.
    """
    if fit:
        return to_frame(fit_models(suites, providers, **options))
    return run(suites, providers, **{**options, "tune": "again"})


def fit_models(
    suites: Suites,
    providers: Providers | None = None,
    *,
    filter: str | Sequence[str] = (),
    device: str = "auto",
    tuning: str | os.PathLike[str] | None = None,
    fit_share: float = 25,
    jobs: int | None = None,
    seed: int = Settings.seed,
    timeout: float = Settings.timeout,
    observer: Observer | None = None,
    command: str = "",
    **others: Any,
) -> list[dict[str, Any]]:
    if others:
        raise InputError(f"a fit writes no run and has its own method, so {', '.join(others)} cannot apply")
    if not 0 < fit_share <= 100:
        raise InputError(f"fit-share must be a percentage above 0 and up to 100, not {fit_share}")
    suite = select(suites, filter)
    job = Job(
        suite=suite,
        selection=Selection(suite, providers),
        settings=Settings(seed=seed, timeout=timeout),
        tuning=Path(tuning or default_tuning_file()),
        search="all",
        observer=observer or Observer(),
        jobs=jobs,
        command=command,
    )
    return fitting.fit(job, device, fit_share / 100)


def comparison(
    source: "Suites | RunLike | Sequence[RunLike]" = "decode",
    providers: Providers | None = None,
    *,
    picture: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Comparison | RunComparison:
    """Each later provider's speed-up over the first, a row for each problem; see also `geometric_means`.

    `source` is a run folder, or suites to measure first with the `options` of `run`. For a list of runs,
    it is each later run's speed-up over the first, for each provider; `picture` is then a PNG to write.
    """
    providers = None if providers is None else specs.listed(providers)
    if of_runs(source):
        return _of_runs(cast(Sequence[RunLike], source), providers, picture, options)
    if picture is not None:
        raise InputError("--picture goes with two or more runs; a run's own plots are in its folder")
    if isinstance(source, list | tuple) and len(source) == 1 and _is_measured(source[0]):
        source = source[0]
    if providers is not None and len(providers) < 2:
        raise InputError("compare needs at least two providers, as in --providers torch,triton")
    if not _is_measured(source):
        if options.get("each_model"):
            raise InputError("a comparison is for one model; use run --each-model, and compare each folder")
        return compare_providers(measure_runs(cast(Suites, source), providers, **options)[0])
    names = None if providers is None else list(map(specs.row_name, providers))
    return compare_providers(_stored(cast(RunLike, source), options), names)


compare = returning_frame("compare", comparison, lambda found: found.frame())


def of_runs(source: object) -> bool:
    """Whether it names several things, with a run among them."""
    return isinstance(source, list | tuple) and len(source) > 1 and any(map(_is_measured, source))


def _of_runs(
    sources: Sequence[RunLike],
    providers: Sequence[ProviderLike] | None,
    picture: str | os.PathLike[str] | None,
    options: Mapping[str, Any],
) -> RunComparison:
    if any(isinstance(source, Suite | Problem) for source in sources):
        raise InputError("give compare either runs or problems to measure, not both")
    names = None if providers is None else list(map(specs.row_name, providers))
    found = compare_runs([_stored(source, options) for source in sources], names)
    if picture is not None:
        from gemmbench.render.plots.figures import write_comparison

        check_picture(Path(picture))
        write_comparison(found, Path(picture))
    return found


def _stored(source: RunLike, options: Mapping[str, Any]) -> Run:
    stored = load_run(source)
    if idle := sorted(options.keys() - {"filter", "observer", "command", "plots"}):
        raise InputError(f"{stored.path} is already measured, so {', '.join(idle)} cannot apply")
    return stored.filtered(options.get("filter", ()))


def _is_measured(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return is_run(source) or Path(source).suffix in (".csv", ".json")
    return isinstance(source, Run) or hasattr(source, "attrs")


def providers(providers: Providers | None = None, *, device: str = "auto") -> Frame:
    """Each provider's version, and whether it gets a small GEMM right here; by default all installed."""
    chosen = list(specs.installed().values()) if providers is None else specs.resolve(providers)
    with contextlib.closing(DeviceWorker(device, Settings.timeout)) as worker:
        return to_frame([_try(worker, plugin, named=providers is not None) for plugin in chosen])


def _try(worker: DeviceWorker, plugin: specs.Plugin, named: bool) -> dict[str, str]:
    """Give a provider a small checked GEMM, in the first dtype that it takes."""
    info = worker.probe(plugin)
    status, reason = "installed", "it runs only when named"
    if named or not plugin.on_request or info.status != "ok":
        settings = Settings(cache="flush", budget=0.01)
        for dtype in dict.fromkeys(["bf16", *DTYPES]):
            entry = specs.Entry(Problem(128, 128, 128, dtype), plugin, info=info)
            (outcome,) = worker.measure([entry], settings)
            if outcome.status != "unsupported":
                break
        status, reason = outcome.status, outcome.reason
    found = {"provider": info.name, "version": info.version, "status": status, "reason": reason}
    return found | {"device": worker.device().name}


def _command(
    name: str,
    suites: Suites,
    flags: Mapping[str, object],
    terms: str | Sequence[str],
    configs: Mapping[str, Sweep],
    settings: Settings,
) -> str:
    """The shell command for a run made from Python; empty if its problems are in no file."""
    sources = suites if isinstance(suites, list | tuple) else [suites]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        return ""
    words = ["gemmbench", name, *map(str, sources)]
    words += [f"--{flag}" if value is True else f"--{flag}={value}" for flag, value in flags.items() if value]
    words += [f"--filter={term}" for term in filter_terms(terms)]
    for provider, sweep in configs.items():
        for key, values in sweep.items():
            listed = [values] if isinstance(values, str | int | float) else values
            words.append(config_flag(provider, key, listed))
    return shlex.join(words + setting_flags(vars(settings)))

"""For each token count and dtype of a model: a step's GEMM time, the weights' size, and the error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gemmbench.analysis.conditions import timer_used
from gemmbench.analysis.server import ServerTime, server_of, server_time
from gemmbench.analysis.totals import StepTotal, step_totals
from gemmbench.core.dtypes import DTYPES
from gemmbench.core.problem import Problem
from gemmbench.plugins.specs import installed
from gemmbench.store.reader import Run
from gemmbench.store.table import Row
from gemmbench.suite.steps import GRADIENTS, split_title


@dataclass(frozen=True)
class StepLine:
    tokens: int | None
    dtype: str
    """With the step's other choices among alternatives, such as a layout."""
    step_us: float | None
    """With the fastest provider for each layer."""
    backends: list[str]
    """Those providers, by their shares of the time."""
    flags: list[str]
    weight_bytes: int | None
    quant_error: float | None
    unquantised: bool
    """Whether an A arrives quantised, so that the time leaves that work out."""
    server: ServerTime | None
    gap: str
    """Why there is no time."""
    gain: float | None = None


@dataclass(frozen=True)
class StepChoice:
    suite: str
    baseline: str
    lines: list[StepLine]

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(line.dtype for line in self.lines))


def step_choices(run: Run, providers: Sequence[str] | None = None) -> list[StepChoice]:
    """One for each suite that has counts and a whole step's time."""
    names, timer = providers or run.specs, timer_used(run.manifest)
    timed: dict[int, list[Row]] = {}
    for row in run.rows:
        if row["status"] == "ok" and row["provider"] in names and row["timer"] in ("", timer):
            timed.setdefault(row["case"], []).append(row)
    server = server_of(row for rows in timed.values() for row in rows)
    known = {*run.specs, *(installed() if server else ())}
    suites: dict[str, list[StepLine]] = {}
    for step in step_totals(run, providers):
        layers = ((layer.case.problem, layer.count, timed.get(layer.index, [])) for layer in step.layers)
        served = server_time(server, layers, known) if server and step.best_us else None
        suites.setdefault(step.layers[0].case.suite, []).append(_line(step, served))
    return [_choice(suite, lines) for suite, lines in suites.items() if any(line.step_us for line in lines)]


def _choice(suite: str, lines: Sequence[StepLine]) -> StepChoice:
    baseline = next((line.dtype for line in lines if line.dtype.split()[0] == "bf16"), lines[0].dtype)
    base = {line.tokens: line.step_us for line in lines if line.dtype == baseline}
    gained = (
        replace(line, gain=us / line.step_us) if (us := base.get(line.tokens)) and line.step_us else line
        for line in lines
    )
    return StepChoice(suite, baseline, sorted(gained, key=lambda line: line.tokens or 0))


def _line(step: StepTotal, server: ServerTime | None) -> StepLine:
    tokens, choices = split_title(step.title, step.layers[0].case.suite)
    problems = [layer.case.problem for layer in step.layers]
    if not any(choice in DTYPES for choice in choices):
        quantised = [problem for problem in problems if problem.recipe.scaled]
        choices.insert(0, "+".join(dict.fromkeys(problem.dtype for problem in quantised or problems)))
    shares = Counter[str]()
    for layer in step.layers:
        if layer.best and step.best_us:
            shares[layer.best] += layer.times_us[layer.best]  # type: ignore[assignment]
    forward = [layer for layer in step.layers if not layer.case.label.endswith(GRADIENTS)]
    stored = ((layer.count, layer.case.problem) for layer in forward)
    weights = sum(count * problem.matrices * problem.weight_bytes for count, problem in stored)
    untimed = next(
        (f"no provider has a time for {layer.name}" for layer in step.layers if not layer.best), ""
    )
    return StepLine(
        tokens=tokens,
        dtype=" ".join(choices),
        step_us=step.best_us,
        backends=[name for name, _ in shares.most_common()],
        flags=step.flags() if step.best_us else [],
        # Calls without a token count, as from a trace, need not multiply by weights at all.
        weight_bytes=weights if tokens and not step.absent else None,
        quant_error=None if step.absent else _worst_error(problems),
        unquantised=any(problem.a_format.scale for problem in problems),
        server=server,
        gap="some of its layers are not in this run" if step.absent else untimed,
    )


def _worst_error(problems: Iterable[Problem]) -> float | None:
    """None if that of a layer is unknown, as what pruning costs is."""
    from gemmbench.analysis.quant_error import quant_error  # it loads numpy

    errors = [None if problem.sparse else quant_error(problem.recipe) for problem in problems]
    return None if None in errors else max(filter(None, errors), default=0.0)

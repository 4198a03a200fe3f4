"""A comparison: the answer first, and then as much detail as fits a screen or two."""

from collections import Counter

from gemmbench.analysis.comparison import Comparison, Gate
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.naming import count_text, problem_text, time_text
from gemmbench.analysis.step_choice import step_choices
from gemmbench.analysis.totals import step_totals
from gemmbench.core.errors import in_words
from gemmbench.render.blocks import Blocks, Heading, Line, Paragraph, Table
from gemmbench.render.dtype_text import dtype_blocks
from gemmbench.render.nearby_text import nearby_blocks
from gemmbench.render.step_text import step_blocks
from gemmbench.render.text.run import (
    compiler_output,
    kernel_timer_note,
    legend,
    reasons,
    short_totals,
    totals,
)
from gemmbench.render.wording import COLOURS, ratio_text

_MOST_MEANS, _MOST_PROBLEMS, _MOST_REASONS = 20, 12, 4


def comparison_blocks(
    comparison: Comparison, gate: Gate | None, everything: bool, every_problem: bool = False
) -> Blocks:
    run, names, hidden = comparison.run, comparison.names, []
    if gate:
        yield Paragraph("", COLOURS[gate.state], lead=gate.text)
    yield from step_blocks(step_choices(run, names), run.device)
    yield Heading(f"Speed-up over {names[0]} on {run.device}: above 1 is faster")
    yield from _findings(comparison)
    if (means := _means(comparison)).rows:
        yield Heading("Geometric means, on the problems that both ran")
        if len(means.rows) > _MOST_MEANS and not (everything or every_problem):
            hidden.append("each mean's worst, best and number of problems")
            means = _grid(means)
        yield means
    times, flags = _times(comparison)
    if len(times.rows) > _MOST_PROBLEMS and not (everything or every_problem):
        hidden.append(f"the times of {len(times.rows)} problems")
    elif times.rows:
        yield Line()
        yield times
    yield from legend(flags)
    yield from kernel_timer_note(run)
    left_out = Counter((pair["dtype"], pair["left_out"]) for pair in comparison.pairs if pair["left_out"])
    if len(left_out) > _MOST_REASONS and not everything:
        hidden.append(f"{count_text(len(left_out), 'reason')} for what was left out")
        yield from reasons(comparison.failures)
    else:
        for (dtype, why), count in left_out.items():
            yield Paragraph(f"Left out, {count} in {dtype}: {why}")
    yield from compiler_output(
        provider for provider in run.manifest["providers"] if provider["name"] in names
    )
    yield from dtype_blocks(dtype_choices(comparison.results), everything)
    if len(steps := step_totals(run, names)) > 1 and not everything:
        hidden.append("each step's layers")
        yield from short_totals(steps, names)
    else:
        yield from totals(steps)
    yield from nearby_blocks(run, comparison.results, names[0])
    yield Line()
    if hidden:
        yield Paragraph(f"--all adds {'; '.join(hidden)}.")
    yield Line(f"Results: {run.path}")


def _findings(comparison: Comparison) -> Blocks:
    """Who won how often, which file each namesake is, and what the table of means would silently drop."""
    verdicts = Counter(result.verdict for result in comparison.results)
    others = {"a tie": "tie", "too few samples": "undecided", "no opponent": "alone"}
    counts = [*comparison.wins.most_common(), *((text, verdicts[key]) for text, key in others.items())]
    if listed := ", ".join(f"{name} on {count}" for name, count in counts if count):
        yield Paragraph(f"Fastest, of {count_text(len(comparison.results), 'problem')}: {listed}.")

    specs, namesakes = comparison.run.specs, Counter(name.partition("#")[0] for name in comparison.names)
    twins = [name for name in comparison.names if namesakes[name.partition("#")[0]] > 1]
    if len({specs[name] for name in twins}) > 1:
        yield from (Paragraph(f"{name} is {specs[name]}") for name in twins)

    def dropped(column: str) -> list[str]:
        shown = {mean[column] for mean in comparison.means if mean["problems"]}
        return list(dict.fromkeys(mean[column] for mean in comparison.means if mean[column] not in shown))

    baseline, *rivals = comparison.names
    if absent := dropped("provider"):
        yield Paragraph(f"No problem has a time for both {baseline} and {in_words(absent)}.")
    if absent != rivals and (dtypes := dropped("dtype")):
        yield Paragraph(f"Nothing to set against {baseline} in {in_words(dtypes)}.")


def _means(comparison: Comparison) -> Table:
    rows = [
        [
            mean["dtype"],
            mean["provider"],
            *(ratio_text(mean[key]) for key in ("speedup", "worst", "best")),
            *(str(mean[key]) for key in ("problems", "left_out")),
        ]
        for mean in comparison.means
        if mean["problems"]
    ]
    return Table(["dtype", "provider", "speed-up", "worst", "best", "problems", "left out"], rows, 2, 2)


def _grid(means: Table) -> Table:
    """Only the speed-ups, with a column for each provider."""
    cells = {(str(dtype), str(provider)): speedup for dtype, provider, speedup, *_ in means.rows}
    dtypes, providers = (dict.fromkeys(side) for side in zip(*cells, strict=True))
    rows = [[dtype, *(cells.get((dtype, provider), "-") for provider in providers)] for dtype in dtypes]
    return Table(["dtype", *providers], rows)


def _times(comparison: Comparison) -> tuple[Table, list[str]]:
    """The baseline's time, and then each rival's time and speed-up. Also the flags of each time."""
    pairs, (baseline, *rivals) = comparison.pairs, comparison.names
    rows, flags = [], []
    for start in range(0, len(pairs), len(rivals)):
        first, *_ = own = pairs[start : start + len(rivals)]
        if all(pair["left_out"] for pair in own):
            continue
        cells = [problem_text(first), "*" * bool(first["baseline_flags"]) + time_text(first["baseline_us"])]
        for pair in own:
            mark = "*" * bool(pair["provider_flags"])
            cells += [mark + time_text(pair["latency_us"]), mark + ratio_text(pair["speedup"])]
        rows.append(cells)
        flags += [first["baseline_flags"], *(pair["provider_flags"] for pair in own)]
    headers = ["problem", f"{baseline} us", *(text for name in rivals for text in (f"{name} us", name))]
    rivals_times = range(2, len(headers), 2)
    return Table(
        headers, rows, optional=[rivals_times], elsewhere="The other times are in results.csv."
    ), flags

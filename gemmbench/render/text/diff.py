"""What changed between two runs."""

from gemmbench.analysis.diff import Diff
from gemmbench.analysis.naming import count_text, problem_text, provider_text, time_text
from gemmbench.render.blocks import Blocks, Heading, Line, Table
from gemmbench.render.wording import COLOURS


def diff_blocks(diff: Diff, everything: bool = False, is_verdict: bool = True) -> Blocks:
    """By default without the rows that kept both their time and their kernels.

    Beside a history's open problems, a diff is no verdict, and its heading gives none.
    """
    finding = count_text(diff.regressions, "regression") if diff.regressions else "No regression"
    headline = f"{'Inconclusive' if diff.state == 'inconclusive' else finding} on {diff.new.device}"
    yield Heading(headline, COLOURS[diff.state]) if is_verdict else Heading("This run against one other")
    counts = ", ".join(f"{number} {verdict}" for verdict, number in diff.tally.items()) or "no measured rows"
    yield Line(f"{diff.old.path} \u2192 {diff.new.path}: {counts}.")
    yield Line(f"Threshold {diff.threshold:g}%; noise between the runs {diff.noise:.2g}%.")
    if diff.state == "inconclusive":
        yield Line(_why_inconclusive(diff))
    for run, count in ((diff.old, diff.left_out["old"]), (diff.new, diff.left_out["new"])):
        if count:
            yield Line(f"{run.path} has only part of the other run's problems: {count} left out.")
    yield from (Line(f"{path} did not finish.") for path in diff.unfinished)

    rows, notes = [], []
    for row in diff.rows:
        if everything or row["verdict"] != "same" or row["switched"]:
            names, times = [problem_text(row), provider_text(row)], [row["old_us"], row["new_us"]]
            change = "-" if row["change"] is None else f"{row['change']:+.1%}"
            rows.append([row["verdict"], *names, *map(time_text, times), change])
            notes.append(row["note"] and f"{', '.join(names)}: {row['note']}")
    if rows:
        yield Line()
        headers = ["verdict", "problem", "provider", "old \u00b5s", "new \u00b5s", "change"]
        yield Table(headers, rows, left=3, keys=3, footnotes=notes)
    if diff.differences:
        yield Heading("What differs between the runs")
        yield from (Line(str(difference)) for difference in diff.differences)


def _why_inconclusive(diff: Diff) -> str:
    if diff.suspects:
        return f"Much slower, but undecided: {count_text(diff.suspects, 'row')}. Measure again."
    if not diff.tally["undecided"]:
        return "No row has a time in both runs."
    if 2 * diff.noise > diff.threshold:
        return f"Most rows are undecided. With this much noise, try --threshold {4 * diff.noise:.0f}%."
    return "Most rows are undecided. Measure again on a quiet machine, or raise --threshold."

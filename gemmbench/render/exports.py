"""A run in other tools' formats."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from gemmbench.analysis.diff import Diff
from gemmbench.analysis.naming import problem_text, provider_text
from gemmbench.analysis.step_choice import step_choices
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.core.problem import Problem
from gemmbench.core.provider import parse_config
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.run import summary_blocks
from gemmbench.store.reader import Run
from gemmbench.store.table import Row, format_csv, row_key


def _json(data: Any) -> str:
    return json.dumps(data, indent=1, allow_nan=False) + "\n"


def diff_json(diff: Diff) -> str:
    return _json({**diff.facts(), "rows": diff.rows})


def _ok_rows(run: Run) -> list[Row]:
    if rows := [row for row in run.rows if row["status"] == "ok"]:
        return rows
    raise NothingMeasuredError(f"{run.path} has no ok row to export")


def _everything(run: Run) -> str:
    return _json(
        {
            "run": run.manifest,
            "rows": [
                {
                    **row,
                    "samples_us": run.samples.get(row_key(row), []),
                    "launches": run.launches.get(row_key(row), []),
                }
                for row in run.rows
            ],
        }
    )


def _github_benchmark(run: Run) -> str:
    """The list that github-action-benchmark's customSmallerIsBetter takes. Names identify series."""
    rows = _ok_rows(run)
    names = [f"{row['suite']} / {problem_text(row)} / {provider_text(row)}" for row in rows]
    times_used = Counter(names)
    return _json(
        [
            {
                "name": name + (f" / {row['groups']}" if times_used[name] > 1 else ""),
                "unit": "us",
                "value": row["latency_us"],
                "range": f"\u00b1 {(row['p80_us'] - row['p20_us']) / 2:.3g}",
                "extra": "\n".join(
                    filter(None, [row["device"], f"{row['tflops']:.4g} TFLOPS", row["config"], row["flags"]])
                ),
            }
            for name, row in zip(names, rows, strict=True)
        ]
    )


def _infersim(run: Run) -> str:
    rows = _ok_rows(run)
    for column in ("provider", "dtype"):
        if len(found := dict.fromkeys(row[column] for row in rows)) > 1:
            raise InputError(f"infersim takes one {column}; choose with --{column} from: {', '.join(found)}")
    best: dict[tuple[int, int, int], Row] = {}
    for result in case_results(rows):
        problem, row = result.case.problem, result.ranking[0]
        rival = best.setdefault((problem.m, problem.k, problem.n), row)
        if problem.sparse or problem.groups or problem.experts or problem.batch > 1:
            raise InputError(
                f"infersim's table holds single dense GEMMs, not {problem}; leave it out with --filter"
            )
        if Problem.from_dict(rival) != problem:
            raise InputError(
                f"{problem_text(rival)} and {problem_text(row)} would share a line; choose with --filter"
            )
        if row["mfu"] is None:
            raise InputError(
                f"the peak of {row['device']} is unknown, so there is no mfu; give --peak-tflops"
            )
    return format_csv(
        [best[shape] for shape in sorted(best, key=lambda shape: (*shape[1:], shape[0]))],
        ["m", "k", "n", "latency_us", "mfu"],
    )


def _best(run: Run) -> str:
    fastest: dict[Problem, CaseResult] = {}
    for result in case_results(_ok_rows(run)):  # a problem can stand under several labels, but gets one entry
        rival = fastest.setdefault(result.case.problem, result)
        fastest[result.case.problem] = min(result, rival, key=lambda found: found.ranking[0]["latency_us"])
    return _json(
        {
            "format_version": 1,
            "device": run.device,
            "versions": {provider["name"]: provider.get("version") for provider in run.manifest["providers"]},
            "problems": [
                {
                    **problem.to_dict(),
                    "provider": row["provider"],
                    "config": parse_config(row["config"]),
                    "latency_us": row["latency_us"],
                    "tied_with": [other["provider"] for other in tied],
                }
                for problem, (row, *tied) in ((problem, found.winners) for problem, found in fastest.items())
            ],
        }
    )


def _steps(run: Run) -> str:
    rows = [
        {
            "tokens": line.tokens,
            "dtype": line.dtype,
            "step_us": line.step_us and round(line.step_us, 3),
            "weight_bytes": line.weight_bytes,
            "quant_error": line.quant_error and round(line.quant_error, 4),
            "gain": line.gain and round(line.gain, 4),
            "backends": " ".join(line.backends),
            "flags": " ".join(line.flags),
            "server": line.server and line.server.name,
            "server_us": line.server and line.server.us and round(line.server.us, 3),
            "server_at_least": line.server and line.server.us and line.server.at_least,
            "suite": choice.suite,
        }
        for choice in step_choices(run)
        for line in choice.lines
    ]
    if not rows:
        raise InputError(
            f"{run.path} has no whole model step; that needs a suite with counts, and a time for each layer"
        )
    return format_csv(rows, list(rows[0]))


FORMATS: dict[str, Callable[[Run], str]] = {
    "markdown": lambda run: markdown(summary_blocks(run), whole=True),
    "json": _everything,
    "github-benchmark": _github_benchmark,
    "infersim": _infersim,
    "best": _best,
    "steps": _steps,
}

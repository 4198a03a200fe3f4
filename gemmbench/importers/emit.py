"""Write imported calls as a tidy suite."""

import math
from typing import Any

import yaml

from gemmbench.core.groups import Groups
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import ImportedCalls
from gemmbench.suite.schema import SUITE_FORMAT


def suite_text(calls: ImportedCalls, name: str, description: str) -> str:
    """One line for each layer, with its token counts as a list wherever m is the token count."""
    dtypes = [call.dtypes or (call.problem.dtype,) for call in calls.counts]
    usual = max(dict.fromkeys(dtypes), key=dtypes.count)
    entries: dict[str, dict[str, Any]] = {}
    for (problem, label, tokens, alternatives, _, others), count in calls.counts.items():
        entry = {
            "label": label or f"n{problem.n}_k{problem.k}",
            "m": problem.m,
            "n": problem.n,
            "k": problem.k,
        }
        entry |= {
            **_options(problem, alternatives or (problem.dtype,), usual),
            **dict(others),
            "count": count,
        }
        if tokens == problem.m and not problem.groups:
            merged = entries.setdefault(repr({**entry, "m": None}), {**entry, "m": [], "tokens": "m"})
            merged["m"].append(problem.m)
        else:
            entries[repr((entry, tokens))] = entry | ({"tokens": tokens} if tokens else {})
    top = {"format_version": SUITE_FORMAT, "name": name, "description": description, "dtypes": [*usual]}
    if all("tokens" in entry for entry in entries.values()):
        top["tokens"] = "m"
        entries = {
            key: {k: v for k, v in entry.items() if (k, v) != ("tokens", "m")}
            for key, entry in entries.items()
        }
    notes = [
        f"# Note: {' '.join(''.join(filter(str.isprintable, note)).split())}\n" for note in calls.warnings()
    ]
    shapes = [f"  - {_yaml(entry, flow=True)}" for entry in entries.values()]
    return "".join([*notes, _yaml(top, flow=None), "shapes:\n", *shapes])


def _yaml(data: dict[str, Any], flow: bool | None) -> str:
    return yaml.safe_dump(data, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=math.inf)


def _options(problem: Problem, dtypes: tuple[str, ...], usual: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {} if dtypes == usual else {"dtype": [*dtypes] if dtypes[1:] else dtypes[0]}
    options |= {key: value for key, value in problem.to_dict().items() if key in problem.unusual}
    if (groups := problem.groups) and groups == Groups.spread(problem.m, groups.count):
        options["groups"] = {"count": groups.count, "spread": "even"}
    return options

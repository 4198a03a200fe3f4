"""Write imported calls as a tidy suite."""

import math
from typing import Any

import yaml

from gemmbench.core.groups import Groups
from gemmbench.importers.calls import Call, ImportedCalls
from gemmbench.suite.schema import SUITE_FORMAT


def suite_text(calls: ImportedCalls, name: str, description: str) -> str:
    """One line for each layer, with its token counts as a list wherever m is the token count."""
    dtypes = [call.dtypes or (call.problem.dtype,) for call in calls.counts]
    usual = max(dict.fromkeys(dtypes), key=dtypes.count)
    top = {"format_version": SUITE_FORMAT, "name": name, "description": description, "dtypes": [*usual]}
    if all(call.tokens for call in calls.counts):
        top["tokens"] = "m"
    entries: dict[str, dict[str, Any]] = {}
    for call, count in calls.counts.items():
        m, n, k = call.problem.m, call.problem.n, call.problem.k
        entry = {"label": call.label or f"n{n}_k{k}", "m": m, "n": n, "k": k, **_options(call, usual)}
        entry["count"] = count
        if call.tokens == m and not call.problem.groups:
            entry |= {"m": []} if "tokens" in top else {"m": [], "tokens": "m"}
            entries.setdefault(repr(entry), entry)["m"].append(m)
        else:
            entry |= {"tokens": call.tokens} if call.tokens else {}
            entries[repr(entry)] = entry
    notes = [
        f"# Note: {' '.join(''.join(filter(str.isprintable, note)).split())}\n" for note in calls.warnings()
    ]
    shapes = [f"  - {_yaml(entry, flow=True)}" for entry in entries.values()]
    return "".join([*notes, _yaml(top, flow=None), "shapes:\n", *shapes])


def _yaml(data: dict[str, Any], flow: bool | None) -> str:
    return yaml.safe_dump(data, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=math.inf)


def _options(call: Call, usual: tuple[str, ...]) -> dict[str, Any]:
    problem, dtypes = call.problem, call.dtypes or (call.problem.dtype,)
    options: dict[str, Any] = {} if dtypes == usual else {"dtype": [*dtypes] if dtypes[1:] else dtypes[0]}
    options |= {key: value for key, value in problem.to_dict().items() if key in problem.unusual}
    if (groups := problem.groups) and groups == Groups.spread(problem.m, groups.count):
        options["groups"] = {"count": groups.count, "spread": "even"}
    return options | dict(call.others) | ({"step_dtypes": [*call.step_dtypes]} if call.step_dtypes else {})

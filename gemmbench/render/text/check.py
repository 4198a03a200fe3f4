"""The verdicts of `check` for a terminal."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmbench.analysis.naming import count_text, problem_text
from gemmbench.analysis.verdicts import Verdicts
from gemmbench.render.blocks import Blocks, Heading, Line
from gemmbench.render.text.run import compiler_output
from gemmbench.store.table import Row

_MOST_KINDS, _MOST_NAMED, _MOST_LOG_LINES = 6, 4, 20
_BAD_ACCESS = re.compile(r"illegal (memory|address)|misaligned address|Segmentation fault|Bus error")
_HARNESS = "|".join(map(re.escape, [f"{Path(__file__).parents[2]}/", contextlib.__file__, "<frozen "]))
_NOT_THE_USERS = re.compile(rf'^  File "(?:{_HARNESS}).*\n(?:    .*\n)*|^Extension modules: .*', re.M)


def check_blocks(verdicts: Verdicts) -> Blocks:
    provider, rows, failed, right = verdicts.provider, verdicts.rows, verdicts.failed, verdicts.right
    if provider.status != "ok":
        yield Line(f"{provider.name} {provider.status}: {provider.reason}", "red")
        yield from compiler_output([vars(provider)])
        return
    tally = ", ".join(f"{n} {status}" for status, n in Counter(row["status"] for row in rows).most_common())
    if len(rows) > (problems := len(set(map(problem_text, rows)))) and any(row["config"] for row in rows):
        tally += f", over the configs of {count_text(problems, 'problem')}"
    yield Heading(f"{provider.name} on {verdicts.device}: {tally}", "red" if failed else "green")
    for first, *others in verdicts.kinds[:_MOST_KINDS]:
        yield Heading(f"{first['status']}: {_name(first)}")
        yield from (Line(f"  {line}") for line in _explanation(first, others))
    if hidden := sum(map(len, verdicts.kinds[_MOST_KINDS:])):
        yield Line(f"\n... and {hidden} more; narrow the suite with --filter")
    if configs := verdicts.failed_configs:
        yield Heading("These configs fail where others are right")
        yield from (Line(f"  {config} ({count_text(n, 'problem')})") for config, n in configs.items())
    if trait := verdicts.trait:
        yield Heading(f"Every failed problem has {trait}, and no right one has.")
    remarks = Counter(f"Declined: {row['reason']}" for row in rows if row["status"] == "unsupported")
    remarks += Counter(f"Note: {row['note']}" for row in right if row["note"])
    remarks += Counter("Right, but less accurate than one rounding" for row in right if row["flags"])
    if failed and remarks:
        yield Line()
    for remark, count in remarks.most_common(_MOST_KINDS):
        yield Line(f"{remark} ({count_text(count, 'problem')})", "dim")
    if len(remarks) > _MOST_KINDS:
        yield Line(f"... and {len(remarks) - _MOST_KINDS} more remarks", "dim")
    if any(row["status"] in ("error", "crashed") for row in failed) and verdicts.log.strip():
        yield Heading("The end of the worker's log")
        last_error = "".join(verdicts.log.rpartition("Traceback (most recent call last):")[1:])
        yield Line("\n".join(_NOT_THE_USERS.sub("", last_error).strip().splitlines()[-_MOST_LOG_LINES:]))
    if sanitized := verdicts.sanitized:
        verdict, colour = ("found nothing", "green") if sanitized.clean else ("failed", "red")
        yield Heading(f"compute-sanitizer's {sanitized.tool} {verdict}", colour)
        yield Line(sanitized.output)


def _explanation(first: Row, others: Sequence[Row]) -> Iterator[str]:
    yield first["reason"]
    if first["where"]:
        yield f"Where: {first['where']}."
    yield from first["findings"]
    if first["status"] == "crashed" and _BAD_ACCESS.search(first["reason"]):
        yield "A load or store may lack its mask. On a GPU, --sanitizer memcheck names the line."
    if others:
        more = f", and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        yield f"Likewise: {', '.join(map(_name, others[:_MOST_NAMED]))}{more}."


def _name(row: Row) -> str:
    return problem_text(row) + (f" [{row['config']}]" if row["config"] else "")

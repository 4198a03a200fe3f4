"""The table of a model's step time, memory and error in each dtype."""

from collections.abc import Sequence

from gemmbench.analysis.step_choice import StepChoice, StepLine
from gemmbench.render.blocks import Blocks, Heading, Paragraph, Table
from gemmbench.render.dtype_text import UNQUANTISED
from gemmbench.render.wording import milliseconds_text

NOT_ACCURACY = "quant_error is one product's, after round-to-nearest: not a model's accuracy."
_MOST_BACKENDS = 2


def step_blocks(choices: Sequence[StepChoice], device: str) -> Blocks:
    for choice in choices:
        yield Heading(f"{choice.suite} on {device}: a step's GEMM time, memory and error")
        yield choice_table(choice)
        yield from map(Paragraph, choice_notes(choice))


def gib_text(size: int | None) -> str:
    return "-" if size is None else f"{size / 2**30:.{2 if size >= 2**30 else 4}f}"


def error_text(error: float | None) -> str:
    return "-" if error is None else f"{error:.1%}" if error else "0"


def choice_table(choice: StepChoice) -> Table:
    columns = {
        "tokens": [str(line.tokens or "all") for line in choice.lines],
        "dtype": [line.dtype for line in choice.lines],
        "best backends": [_backends(line.backends) for line in choice.lines],
        "ms": ["*" * bool(line.flags) + milliseconds_text(line.step_us) for line in choice.lines],
    }
    if choice.dtypes[1:]:
        columns["gain"] = [f"{line.gain:.2f}x" if line.gain else "-" for line in choice.lines]
    if server := next((line.server for line in choice.lines if line.server), None):
        columns[f"{server.name} ms"] = list(map(_server_cell, choice.lines))
    columns["GiB"] = [gib_text(line.weight_bytes) for line in choice.lines]
    columns["quant_error"] = [error_text(line.quant_error) for line in choice.lines]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), left=3, keys=3)


def _backends(names: Sequence[str]) -> str:
    shown, more = names[:_MOST_BACKENDS], len(names[_MOST_BACKENDS:])
    return " ".join(shown) + f" +{more}" * bool(more) or "-"


def _server_cell(line: StepLine) -> str:
    if not (server := line.server):
        return "-"
    return "*" * bool(server.flags) + ">" * server.at_least + milliseconds_text(server.us)


def choice_notes(choice: StepChoice) -> list[str]:
    lines, servers = choice.lines, [line.server for line in choice.lines if line.server]
    gain = f"; gain is over {choice.baseline}" * bool(choice.dtypes[1:])
    notes = [f"Each layer has its fastest backend{gain}. GiB is their weights."]
    notes += [NOT_ACCURACY] * any(line.quant_error for line in lines)
    if servers:
        name = servers[0].name
        notes.append(f"{name} ms sums the kernels that it picks, its own or not: torch for 16 bits.")
        if any(server.at_least for server in servers):
            notes.append(f"> is a lower bound: {name} picks a kernel that lost to another of its own.")
        if lacking := dict.fromkeys(other for server in servers for other in server.lacking):
            notes.append(f"{name} ms is missing where a layer has no time for {' or '.join(lacking)}.")
    if unquantised := dict.fromkeys(line.dtype for line in lines if line.unquantised):
        notes.append(f"{UNQUANTISED}: {', '.join(unquantised)}.")
    gaps = {line.dtype: line.gap for line in reversed(lines) if line.gap}
    notes += [f"No total for {dtype}: {gap}." for dtype, gap in reversed(gaps.items())]
    flags = {flag for line in lines for flag in line.flags}.union(*(server.flags for server in servers))
    return notes + [f"* sums flagged rows: {', '.join(sorted(flags))}."] * bool(flags)

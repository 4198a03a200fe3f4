"""The commands. Their imports are late, so that `--help` stays quick."""

import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from gemmbench.cli import authoring, measuring, options as o, reading
from gemmbench.core.errors import InputError, one_line
from gemmbench.store.table import PROBLEM_COLUMNS, format_csv

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"gemmbench {metadata.version('gemmbench')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Checked, fair GEMM benchmarks.

    Exit status: 0 fine, 1 a wrong or failed row, 2 bad usage or input, 3 nothing measured or decided.
    """


def cases(
    suites: Annotated[list[str], typer.Argument(help=o.SUITES, show_default=False)],
    filter: o.Filters = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the problem columns as CSV.")] = False,
) -> None:
    """List a suite's expanded problems, measuring nothing."""
    from gemmbench.api import measuring

    listed = measuring.select(suites, filter or ()).cases
    if csv:
        print(format_csv((case.columns() for case in listed), PROBLEM_COLUMNS), end="")
        return
    width = max(len(case.label) + 2 if case.label else 0 for case in listed)
    for case in listed:
        print(f"{case.label:{width}}{case.problem}" + (f"  x{case.count}" if case.count > 1 else ""))
    print(f"{len(listed)} problem{'s' * (len(listed) > 1)}")


def import_file(
    file: Annotated[
        str,
        typer.Argument(
            help="A model's config.json, folder or hub id; a trace, BLAS log, TunableOp file or CSV.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The suite to write. Default: standard output.")
    ] = None,
    tp: Annotated[int | None, typer.Option(help="A model's tensor-parallel size. Default: 1.")] = None,
    ep: Annotated[int | None, typer.Option(help="A model's expert-parallel size. Default: 1.")] = None,
    dp: Annotated[
        int | None, typer.Option(help="Copies of attention that share the experts. Default: --ep over --tp.")
    ] = None,
    tokens: Annotated[
        str | None, typer.Option(metavar="A,B", help="A model's token counts. Default: 1,16,128.")
    ] = None,
    logits: Annotated[
        int | None, typer.Option(help="The most rows of a step that need logits. Default: all.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="For a model, or a table's rows that name none; a total for each."),
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Add each layer's two backward GEMMs.")] = False,
    fused: Annotated[
        bool,
        typer.Option("--fused", help="Add the model's biases, activation and quantising of activations."),
    ] = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Make a suite from a model config, trace, log or table, gzipped or not."""
    from gemmbench.importers.formats import import_suite

    counts = o.split_commas([] if tokens is None else [tokens])
    if not all(re.fullmatch(r"[1-9]\d{0,9}", count) for count in counts):
        raise InputError(f"--tokens takes whole numbers from 1, as in 1,16,128, not {tokens!r}")
    made = import_suite(
        file,
        name=out.stem if out else None,
        tp=tp,
        ep=ep,
        dp=dp,
        tokens=list(map(int, counts)),
        logits=logits,
        dtype=o.split_commas([] if dtype is None else [dtype]),
        train=train,
        fused=fused,
    )
    o.deliver(made.text, out, overwrite)
    for warning in made.warnings:
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    if out:
        print(f"Problems in {out}: {len(made.suite.cases)}. Next: gemmbench run {shlex.quote(str(out))}")


def list_providers(providers: o.Providers = None, device: o.DeviceName = None) -> None:
    """Show what is installed, whether it really runs here, and the fix if not."""
    from gemmbench.api import measuring
    from gemmbench.render.text.terminal import plain_console, print_table, say

    rows, console = (
        measuring.providers(providers, device=device or "auto").to_dict("records"),
        plain_console(),
    )
    columns = ["provider", "status", "version", "device"]
    print_table(console, columns, ([row[column] for column in columns] for row in rows), left=len(columns))
    for row in rows:
        if row["reason"]:
            say(console, f"{row['provider']}: {row['reason']}")


def _measuring(name: str) -> Callable[..., None]:
    command = o.hiding(measuring.measure, measuring.HIDDEN[name])
    command.__doc__ = measuring.HELP[name]
    return command


_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Find the fastest backend": {name: _measuring(name) for name in ("run", "compare", "tune")},
    "Decide what to measure": {"import": import_file, "cases": cases, "providers": list_providers},
    "Work on a kernel": {"check": authoring.check, "profile": authoring.profile},
    "Share results": {"report": reading.report, "export": reading.export, "merge": reading.merge},
    "Catch regressions": {
        "diff": reading.diff,
        "nightly": _measuring("nightly"),
        "dashboard": reading.dashboard,
        "accept": reading.accept,
    },
}
for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(_command)

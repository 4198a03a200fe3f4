"""The list of commands, and those that decide what to measure. Slow imports are late, for a quick --help."""

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

import gemmbench
from gemmbench.cli import authoring, flags as f, measuring, reading
from gemmbench.cli.options import Command, Flag, split_commas, takes
from gemmbench.cli.output import deliver
from gemmbench.core.errors import InputError, one_line
from gemmbench.render.blocks import Table
from gemmbench.render.text.terminal import show
from gemmbench.store.table import PROBLEM_COLUMNS, format_csv

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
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


@takes(Flag("--csv", "Print the problem columns as CSV."), *f.shared("filter"))
def cases(
    suites: Annotated[list[str], typer.Argument(help=f.SUITES)], *, csv: bool = False, **options: Any
) -> None:
    """List a suite's expanded problems, measuring nothing."""
    listed = gemmbench.load_suite(suites).filtered(options.get("filter", ())).cases
    if csv:
        print(format_csv((case.columns() for case in listed), PROBLEM_COLUMNS), end="")
        return
    width = max(len(case.label) + 2 if case.label else 0 for case in listed)
    for case in listed:
        print(f"{case.label:{width}}{case.problem}" + (f"  x{case.count}" if case.count > 1 else ""))
    print(f"{len(listed)} problem{'s' * (len(listed) > 1)}")


def _token_counts(text: str) -> list[int]:
    if not all(re.fullmatch(r"[1-9]\d{0,9}", count) for count in split_commas(text)):
        raise InputError(f"--tokens takes whole numbers from 1, as in 1,16,128, not {text!r}")
    return list(map(int, split_commas(text)))


@takes(
    Flag("--out -o FILE", "The suite to write. Default: standard output.", Path),
    Flag("--tp N", "A model's tensor-parallel size. Default: 1.", int),
    Flag("--ep N", "A model's expert-parallel size. Default: 1.", int),
    Flag("--dp N", "Copies of attention that share the experts. Default: --ep over --tp.", int),
    Flag("--tokens A,B", "A model's token counts. Default: 1,16,128.", read=_token_counts),
    Flag("--logits N", "The most rows of a step that need logits. Default: all.", int),
    Flag(
        "--dtype A,B", "For a model, or a table's rows that name none; a total for each.", read=split_commas
    ),
    Flag("--train", "Add each layer's backward GEMMs, and pad nothing."),
    Flag("--inputs SHAPES", "A torch module's arguments, as in 8x3x224x224,8x77:int64."),
    Flag("--fused", "Add the model's biases and activation, and take its expert layers whole."),
    *f.shared("overwrite"),
)
def import_file(
    file: Annotated[
        str,
        typer.Argument(
            help="A model's config.json, folder or hub id; a module, as file.py:NAME; a trace, log or CSV."
        ),
    ],
    *,
    out: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Make a suite from a model config, torch module, trace, log or table."""
    made = gemmbench.import_suite(file, name=out.stem if out else None, **options)
    deliver(made.text, out, overwrite)
    for warning in made.warnings:
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    if out:
        print(f"Problems in {out}: {len(made.suite.cases)}. Next: gemmbench run {shlex.quote(str(out))}")


@takes(*f.shared("providers", "device"))
def list_providers(**options: Any) -> None:
    """Show what is installed, whether it really runs here, and the fix if not."""
    rows, columns = (
        gemmbench.providers(**options).to_dict("records"),
        ["provider", "status", "version", "device"],
    )
    reasons = [row["reason"] and f"{row['provider']}: {row['reason']}" for row in rows]
    show([Table(columns, [[row[name] for name in columns] for row in rows], len(columns), footnotes=reasons)])


_COMMANDS: dict[str, dict[str, Command]] = {
    "Find the fastest backend": {"run": measuring.run, "compare": measuring.compare, "tune": measuring.tune},
    "Decide what to measure": {"import": import_file, "cases": cases, "providers": list_providers},
    "Work on a kernel": {"check": authoring.check, "profile": authoring.profile},
    "Share results": {"report": reading.report, "export": reading.export, "merge": reading.merge},
    "Catch regressions": {
        "diff": reading.diff,
        "nightly": measuring.nightly,
        "dashboard": reading.dashboard,
        "accept": reading.accept,
    },
}
for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(_command)

"""The commands. Their imports are late, so that `--help` stays quick."""

from typing import Annotated

import typer

from gemmbench.cli import measuring, reading
from gemmbench.cli import options as o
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

    Exit status: 0 fine, 1 a wrong or failed row, 2 bad usage or input, 3 nothing could be measured.
    """


for _name, _help in measuring.HELP.items():
    app.command(_name, help=_help)(measuring.measure)
for _command in (reading.diff, reading.report, reading.dashboard, reading.export):
    app.command()(_command)


@app.command()
def cases(
    suites: Annotated[list[str], typer.Argument(help=o.SUITES, show_default=False)],
    filter: o.Filters = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the problem columns as CSV.")] = False,
) -> None:
    """List a suite's expanded problems, measuring nothing."""
    from gemmbench import api

    listed = api.select(suites, filter or ()).cases
    if csv:
        print(format_csv((case.columns() for case in listed), PROBLEM_COLUMNS), end="")
        return
    width = max(len(case.label) + 2 if case.label else 0 for case in listed)
    for case in listed:
        print(f"{case.label:{width}}{case.problem}" + (f"  x{case.count}" if case.count > 1 else ""))
    print(f"{len(listed)} problem{'s' * (len(listed) > 1)}")


@app.command("providers")
def list_providers(providers: o.Providers = None, device: o.DeviceName = None) -> None:
    """Show what is installed, whether it really runs here, and the fix if not."""
    from gemmbench import api
    from gemmbench.report.terminal import plain_console, print_table, say

    rows, console = api.providers(providers, device=device or "auto").to_dict("records"), plain_console()
    columns = ["provider", "status", "version", "device"]
    print_table(console, columns, ([row[column] for column in columns] for row in rows), left=len(columns))
    for row in rows:
        if row["reason"]:
            say(console, f"{row['provider']}: {row['reason']}")

"""The flags that several commands share, by the panel of `--help` that has them."""

from functools import partial
from operator import not_
from pathlib import Path
from typing import Annotated, Any

import typer

from gemmbench.cli.options import Flag, panel, parse_configs, percentage, split_commas
from gemmbench.core.errors import InputError
from gemmbench.core.problem import OPTIONS
from gemmbench.suite.load import suite_from_flags

SUITES = "YAML files, or the names of shipped suites such as decode."
Suites = Annotated[list[str] | None, typer.Argument(help=SUITES)]

_CHOOSING = panel(
    "Choose problems and providers",
    Flag("--providers A,B", "Names, file.py:FUNCTION, file.py:CLASS or file.cu. Default: all installed."),
    Flag(
        "--filter TERM",
        "Keep problems that match: dtype=bf16, m=1,10, 'm>10', label!=o, or plain text.",
        list[str],
    ),
    Flag(
        "--config P.KEY=V",
        "Pin a config value, or sweep several: triton.block_n=64,128.",
        list[str],
        read=parse_configs,
        keyword="configs",
    ),
    Flag("--nearby", "Also try N and K padded to round sizes, and name those that are faster."),
)
SHAPE = panel(
    "Describe a shape, in place of a suite",
    Flag("--shape MxNxK", "Measure this shape, or several: 1,16,64x4096x4096. May be repeated.", list[str]),
    *(
        Flag(
            field.flag if field.kind is bool else f"{field.flag} {field.metavar or 'TEXT'}",
            field.help or f"The {name} of --shape.",
            list[str] if field.listed else str,
        )
        for name, field in OPTIONS.items()
    ),
)
_DEVICES = panel(
    "Choose devices",
    Flag("--device NAME", "cpu, cuda:N, a list of them, or all. Default: the first GPU, else the CPU."),
    Flag("--shard I/N", "Measure the Ith of N parts of equal cost, from 1."),
    Flag("--ray [ADDRESS]", "Use every GPU of a running Ray cluster."),
    Flag("--each-model", "With unlike GPUs, run the whole suite on each model."),
)
_SAVING = panel(
    "Save the results",
    Flag("--out DIR", "The run folder. Default: results/DEVICE/SUITE/TIME.", Path),
    Flag("--resume", "Measure only the rows that --out lacks."),
    Flag("--overwrite", "Replace what is in --out."),
    Flag("--no-plots", "Write no plots.", read=not_, keyword="plots"),
)
_LIMITS = panel(
    "Limit how long it takes",
    Flag("--jobs N", "Processes that compile. Default: one a core, on a GPU.", int),
    Flag("--precision PERCENT", "Stop when the median is known this well. Default: 0.5.", float),
    Flag("--budget SECONDS", "Or after this long a row. Default: 0.5, or 10 sustained.", float),
    Flag("--timeout SECONDS", "Give up on a provider's step after this. Default: 120.", float),
)
_TIMING = panel(
    "Change how calls are timed",
    Flag("--timer KIND", "graph (default), eager or kernel."),
    Flag("--cache KIND", "rotate (default), flush or hot."),
    Flag("--regime KIND", "burst (default) or sustained."),
    Flag("--spacing KIND", "kernel (default): a small kernel stands between timed calls. Or none."),
    Flag("--rotation-mib N", "The least size of all operand copies. Default: 512.", int),
    Flag("--seed N", "Seeds the operands. Default: 0.", int),
    Flag("--peak-tflops X", "The peak for mfu, in place of the published one.", float),
)
_TUNING = panel(
    "Tune configs",
    Flag("--tune", "First search the configs of problems not yet tuned."),
    Flag("--tune-budget SECONDS", "For each problem and provider. Default: 10.", float),
    Flag("--tuning FILE", "The winners. Default: ~/.cache/gemmbench/tuning.jsonl.", Path),
    Flag("--untuned", "Ignore the stored winners."),
)
_WATCHING = panel(
    "Watch for regressions",
    Flag(
        "--threshold PERCENT",
        "The least change that counts. Default: 3.",
        read=partial(percentage, "--threshold"),
    ),
    Flag("--baseline RUN", "Hold each row to its time in this run.", Path),
)
OF_A_RUN = [*_CHOOSING, *SHAPE, *_DEVICES, *_SAVING, *_LIMITS, *_TIMING, *_TUNING]
SHARED = {flag.name: flag for flag in (*OF_A_RUN, *_WATCHING)}


def shared(*names: str) -> list[Flag]:
    return [SHARED[name] for name in names]


def sources(suites: list[str] | None, options: dict[str, Any]) -> list[Any]:
    """The suites that were named, and one of `--shape`. The flags of `SHAPE` are taken out of `options`."""
    given = {
        name: split_commas(*value) if field.listed else [str(value)]
        for name, field in OPTIONS.items()
        if (value := options.pop(name, None))
    }
    if shapes := options.pop("shape", None):
        entry = {name: values if OPTIONS[name].listed else values[0] for name, values in given.items()}
        return [*(suites or ()), suite_from_flags(shapes, **entry)]
    for name, values in given.items():
        term = f"{name}={','.join(values)}"
        raise InputError(f"{OPTIONS[name].flag} goes with --shape; to narrow a suite, use --filter {term}")
    return list(suites or ())

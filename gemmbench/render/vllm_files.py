"""The config files that a vLLM server reads, and what they gain."""

import json
import os
import shlex
from pathlib import Path

from gemmbench.analysis.config_tables import TunedTable, tuned_tables
from gemmbench.core.errors import InputError
from gemmbench.core.files import write_atomically
from gemmbench.render.blocks import Blocks, Heading, Line, Paragraph, Table
from gemmbench.store.reader import Run


def write_vllm_files(run: Run, folder: Path, overwrite: bool) -> Blocks:
    if not (tables := tuned_tables(run)):
        raise InputError(
            f"{run.path} has no undisturbed time for a config of vLLM's; that needs a run of "
            "gemmbench tune --providers vllm, with an MoE layer or an fp8_block GEMM"
        )
    files = {folder / tuned.table.name: json.dumps(tuned.listed(), indent=4) + "\n" for tuned in tables}
    if not overwrite and (taken := next(filter(os.path.lexists, files), None)):
        raise InputError(f"{taken} exists; give --overwrite to replace it")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    write_atomically(files)
    return _report(run, tables, folder)


def _report(run: Run, tables: list[TunedTable], folder: Path) -> Blocks:
    for tuned in tables:
        yield Heading(tuned.table.name)
        times = [(size.m, size.own["latency_us"], size.chosen["latency_us"]) for size in tuned.sizes]
        rows = [
            [str(m), f"{own:.1f}", f"{new:.1f}", f"{own / new:.2f}x" if new < own else "vLLM's own"]
            for m, own, new in times
        ]
        yield Table(["tokens", "vLLM us", "exported us", "gain"], rows, left=0)
    yield Paragraph(f"Measured on {run.device}. To have a server use the files:")
    for usage in dict.fromkeys(tuned.table.usage for tuned in tables):
        yield Line(usage.replace("{folder}", shlex.quote(str(folder.absolute()))))

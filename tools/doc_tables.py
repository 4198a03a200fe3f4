"""The docs' generated tables, from the runs under results/ and from the providers. See update_docs.py."""

import functools
import io
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import Console

from gemmbench import DTYPES, Device, Groups, Problem, Provider, Run, load_run
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.step_choice import step_choices
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.provider import BASE_FEATURES
from gemmbench.plugins.loading import load
from gemmbench.plugins.specs import installed
from gemmbench.render.blocks import Blocks
from gemmbench.render.dtype_text import dtype_blocks
from gemmbench.render.step_text import step_blocks
from gemmbench.render.text.run import run_blocks
from gemmbench.render.text.terminal import show
from gemmbench.runner.fitting import shares_of_best
from gemmbench.store.table import FAILURES, row_key
from gemmbench.store.tuning import TuningFile

ROOT = Path(__file__).parent.parent
OPPONENTS, OURS = (
    ("torch", "cublaslt", "deepgemm", "flashinfer", "humming", "vllm", "inductor"),
    ("triton", "tilelang"),
)
DENSE = ("decode", "serving", "prefill", "quant")
HEADLINES = {"quant": ("bf16", "fp8_row", "fp8_block", "bf16_int4_sym"), "moe-layer": ("fp8_block",)}
METHOD, DRAWN, SEARCH = "checks/h100/method", "checks/h200/drawn", "checks/h200/search.jsonl"
Part = tuple[str, list[CaseResult]]


def markdown(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    rule = ["---" if index < left else "--:" for index in range(len(headers))]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [headers, rule, *rows])


@functools.cache
def stored(folder: str) -> Run:
    return load_run(ROOT / "results" / folder)


def reference(suite: str) -> Run:
    return stored(f"reference/{suite}")


def short_name(device: str) -> str:
    return device.removeprefix("NVIDIA ").split()[0]


def gpu(run: Run) -> str:
    return short_name(run.device)


def features() -> str:
    hopper = Device(**reference("decode").manifest["device"])
    base = Problem(256, 256, 256)
    problems = {dtype: Problem(256, 256, 256, dtype) for dtype in DTYPES}
    problems |= {
        "int8 to fp16": Problem(256, 256, 256, "int8", "fp16"),
        "bf16 to fp32": replace(base, out_dtype="fp32"),
        "bf16, layout tn": replace(base, layout="tn"),
        "fp8_block, layout nn": Problem(256, 256, 256, "fp8_block", layout="nn"),
        "bf16, odd sizes": Problem(107, 233, 311),
        "fp8_block, M=1": Problem(1, 256, 256, "fp8_block"),
        "int8, M=16": Problem(16, 256, 256, "int8"),
        "accumulate into bf16": replace(base, accumulate=True),
        "accumulate into fp32": replace(base, accumulate=True, out_dtype="fp32"),
        "batch, bf16": replace(base, batch=2),
        "batch, fp8_block": Problem(256, 256, 256, "fp8_block", batch=2),
    }
    problems |= {
        "bias and gelu, bf16": replace(base, bias=True, activation="gelu"),
        "swiglu, bf16": replace(base, activation="swiglu"),
        "quantize, fp8_block": Problem(256, 256, 256, "fp8_block", quantize=True),
    }
    for dtype in ("fp16", "bf16", "int8", "fp8", "fp8_e5m2"):
        problems[f"2:4 sparse, {dtype}"] = Problem(256, 256, 256, dtype, sparsity="2:4")
    for kind in ("contiguous", "masked", "packed"):
        for dtype in ("bf16", "fp8_block"):
            problems[f"{kind} groups, {dtype}"] = Problem(
                256, 256, 256, dtype, groups=Groups((100, 156), kind)
            )
    names = [*(name for name in OPPONENTS if name != "inductor"), *OURS]
    providers = [load(installed()[name])[0]() for name in names]
    rows = (
        [feature, *("yes" if _takes(provider, problem, hopper) else "no" for provider in providers)]
        for feature, problem in problems.items()
    )
    return markdown(["", *names], rows, left=1 + len(names))


def _takes(provider: Provider, problem: Problem, device: Device) -> bool:
    known = problem.features <= {*BASE_FEATURES, *provider.features}
    return known and not provider.unsupported(problem, device)


def speed(result: CaseResult, ours: Sequence[str], rivals: Sequence[str]) -> float | None:
    """The faster of `ours` against the faster of `rivals`."""
    times = [
        [row["latency_us"] for row in result.ranking if row["provider"] in side] for side in (ours, rivals)
    ]
    return min(times[1]) / min(times[0]) if all(times) else None


def figure(ratio: float) -> str:
    """A loss never reads as a tie."""
    return f"{min(ratio, 0.99) if ratio < 1 else ratio:.2f}"


def mean(values: Iterable[float | None]) -> str:
    known = [value for value in values if value]
    return figure(statistics.geometric_mean(known)) if known else "-"


def _grouped(results: Iterable[CaseResult], title: Callable[[Problem], str]) -> list[Part]:
    parts = defaultdict(list)
    for result in results:
        # An opponent that failed a check has no time, and the race without it would flatter us.
        failed = any(row["status"] in FAILURES or "was wrong" in row["note"] for row in result.rows.values())
        if speed(result, OURS, OPPONENTS) and not failed:
            parts[title(result.case.problem)].append(result)
    return list(parts.items())


def _band(problem: Problem) -> str:
    if problem.m <= 64:
        return "up to 64"
    return "above 64" if problem.experts else "65 to 1024" if problem.m <= 1024 else "above 1024"


def _races(runs: Iterable[Run]) -> list[Part]:
    def title(problem: Problem) -> str:
        return f"{problem.dtype}, M {_band(problem)}"

    return [
        (f"{run.manifest['suite']['name']}, {name} ({gpu(run)})", results)
        for run in runs
        for name, results in sorted(_grouped(case_results(run.rows), title), key=_order)
    ]


def _order(part: Part) -> tuple[int, int]:
    problem = part[1][0].case.problem
    return list(DTYPES).index(problem.dtype), problem.m


def _ours(results: Sequence[CaseResult]) -> list[str]:
    return [mean(speed(result, [name], OPPONENTS) for result in results) for name in OURS]


def _against_opponents(runs: Iterable[Run]) -> str:
    rows = []
    for title, results in _races(runs):
        best = [ratio for result in results if (ratio := speed(result, OURS, OPPONENTS))]
        floors = [
            mean(max(row["roofline"] for row in r.ranking if row["provider"] in side) for r in results)
            for side in (OPPONENTS, OURS)
        ]
        rows.append([title, len(best), *_ours(results), figure(min(best)), sum(r < 1 for r in best), *floors])
    headers = ["problems", "Triton", "TileLang", "worst", "losses", "roofline, opponent", "roofline, ours"]
    return markdown(["suite, dtype, M (GPU)", *headers], rows)


def against_opponents() -> str:
    return _against_opponents(map(reference, DENSE))


def moe_layers() -> str:
    return _against_opponents([reference("moe-layer")])


def unseen_shapes() -> str:
    return _against_opponents([stored(DRAWN)])


def first_choice() -> str:
    rows, run = [], stored(DRAWN)
    for name in OURS:
        own = [row for row in run.rows if row["provider"] == name and row["status"] == "ok"]
        shares = [row["latency_us"] / (row["first_us"] or row["latency_us"]) for row in own]
        won = sum(row["rank"] in (1, None) for row in own)
        rows.append([name, f"{won} of {len(own)}", mean(shares), figure(min(shares))])
    return markdown([gpu(run), "the first won", "geometric mean", "worst"], rows)


def full_search() -> str:
    rows, store = [], TuningFile(ROOT / "results" / SEARCH, warnings.warn)
    for name in OURS:
        timings = store.timings_of(name)
        shares = shares_of_best(timings)
        rows.append([name, len(shares), len(timings), mean(shares), figure(min(shares))])
    (card,) = store.cards
    headers = ["problems", "configs", "geometric mean", "worst"]
    return markdown([short_name(card), *headers], rows)


def rarer_paths() -> str:
    run = stored("checks/h200/paths")
    rows = (
        [result.case.problem, *(mean([speed(result, [name], OPPONENTS)]) for name in OURS)]
        for result in case_results(run.rows)
        if speed(result, OURS, OPPONENTS)
    )
    return markdown([f"problem ({gpu(run)})", "Triton", "TileLang"], rows)


def headline() -> str:
    """The better of ours, with few rows and with many."""
    rows = []
    for suite, dtypes in HEADLINES.items():
        parts = dict(_grouped(case_results(reference(suite).rows), lambda problem: problem.dtype))
        for dtype in dtypes:
            sides = ([r for r in parts[dtype] if (r.case.problem.m > 64) == many] for many in (False, True))
            means = (mean(speed(result, OURS, OPPONENTS) for result in side) for side in sides)
            rows.append([f"{suite}, {dtype} ({gpu(reference(suite))})", *means])
    return markdown(["suite, dtype (GPU)", "M up to 64", "above 64"], rows)


def _printed(blocks: Blocks) -> str:
    show(blocks, Console(file=(text := io.StringIO()), force_terminal=False, width=120))
    return text.getvalue()


def first_rows() -> str:
    run = reference("decode").filtered(["m=1", "dtype=bf16"])
    text = _printed(run_blocks(replace(run, rows=[row for row in run.rows if row["status"] == "ok"])))
    table = text.partition("\n\n")[0]
    return f"```text\n{table}\n```"


def which_dtype() -> str:
    choices = dtype_choices(case_results((run := reference("decode")).filtered("label=qkv").rows))
    return f"On an {run.device}:\n\n```text\n{_printed(dtype_blocks(choices, everything=True))}```"


def model_steps() -> str:
    run = reference("qwen3-8b-dtypes")
    return f"```text\n{_printed(step_blocks(step_choices(run), run.device))}```"


def each_opponent() -> str:
    def cell(name: str, results: Sequence[CaseResult]) -> str:
        speeds = [ratio for result in results if (ratio := speed(result, [name], OPPONENTS))]
        return mean(speeds) + (f" ({len(speeds)})" if 0 < len(speeds) < len(results) else "")

    names = [name for name in OPPONENTS if name != "inductor"]
    parts = _races(map(reference, [*DENSE, "moe-layer"]))
    rows = ([title, *(cell(name, results) for name in names)] for title, results in parts)
    return markdown(["suite, dtype, M (GPU)", *names], rows)


def same_launch_gaps(run: Run, quantize: Collection[bool] = (False, True)) -> list[float]:
    """How far cublaslt's time is from torch's, where they launch the same kernels on an unshared card."""
    rows = {row_key(row): row for row in run.rows if row["status"] == "ok" and "shared" not in row["flags"]}
    cases = {row["case"] for row in run.rows if row["quantize"] in quantize}
    pairs = (((case, "cublaslt", ""), (case, "torch", "")) for case in cases)
    return [
        abs(rows[ours]["latency_us"] / rows[theirs]["latency_us"] - 1)
        for ours, theirs in pairs
        if ours in rows and theirs in rows and run.launches[ours] == run.launches[theirs]
    ]


def same_launches() -> str:
    runs = [*map(reference, (*DENSE, "qwen3-8b-dtypes")), stored(DRAWN)]
    rows = (
        [f"{run.path.name} ({gpu(run)})", len(gaps), sum(gap > 0.01 for gap in gaps), f"{max(gaps):.1%}"]
        for run in runs
        if (gaps := same_launch_gaps(run))
    )
    return markdown(["suite (GPU)", "problems", "over 1% apart", "largest gap"], rows)


def inductor() -> str:
    results = case_results((run := stored("checks/h200/inductor")).rows)
    names = list(results[0].rows)
    rows = ([r.case.problem, *(f"{r.rows[name]['latency_us']:.2f}" for name in names)] for r in results)
    return markdown([f"µs ({gpu(run)})", *names], rows)


def methods() -> str:
    titles = {
        "burst": "graph, rotate, burst",
        "eager": "`--timer eager`",
        "kernel": "`--timer kernel`",
        "flush": "`--cache flush`",
        "hot": "`--cache hot`",
        "sustained": "`--regime sustained`",
    }
    runs = {title: case_results(stored(f"{METHOD}/{name}").rows) for name, title in titles.items()}
    shapes = [str(result.case.problem).split()[0] for result in runs[titles["burst"]]]
    return markdown(
        [gpu(stored(f"{METHOD}/burst")), *shapes],
        ([title, *(f"{r.rows['torch']['latency_us']:.2f}" for r in run)] for title, run in runs.items()),
    )


def repeatability() -> str:
    first, second = (stored(f"checks/h200/repeat/{order}") for order in ("forward", "reversed"))
    times = [
        {row_key(row): row["latency_us"] for row in run.rows if row["status"] == "ok"}
        for run in (first, second)
    ]
    gaps = [abs(times[1][key] / latency - 1) for key, latency in times[0].items()]
    rows = [
        [
            f"Two decode runs ({gpu(first)}), in opposite order: {name} of {len(gaps)} rows",
            f"{np.percentile(gaps, share):.2%}",
        ]
        for name, share in (("median", 50), ("95th percentile", 95), ("largest", 100))
    ]
    for regime in ("burst", "sustained"):
        twins = case_results((run := stored(f"{METHOD}/{regime}")).rows)[-1]
        gap = abs(twins.rows["torch#2"]["latency_us"] / twins.rows["torch"]["latency_us"] - 1)
        rows.append([f"torch entered twice at {twins.case.problem}, {regime} ({gpu(run)})", f"{gap:.2%}"])
    return markdown(["", "difference"], rows)


def cost() -> str:
    run = stored("checks/h200/cold")
    seconds, measured = run.manifest["seconds"], sum(row["status"] == "ok" for row in run.rows)
    phases = {"starting": "starting", "compiling": "compiling", "measuring": "checking and timing"}
    return markdown(
        ["GPU", *phases.values(), "each measured row"],
        [
            [
                gpu(run),
                *(f"{seconds[phase]:.0f}" for phase in phases),
                f"{seconds['measuring'] / measured:.2f}",
            ]
        ],
    )


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        features,
        against_opponents,
        moe_layers,
        unseen_shapes,
        first_choice,
        full_search,
        rarer_paths,
        headline,
        first_rows,
        model_steps,
        which_dtype,
        each_opponent,
        same_launches,
        inductor,
        methods,
        repeatability,
        cost,
    )
}

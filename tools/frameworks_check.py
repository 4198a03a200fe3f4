"""On a GPU: autotuned kernels and other frameworks, by the real commands, beside each one's own profiler.

python tools/frameworks_check.py [FOLDER [STEP...]]

The steps are faulty_config, sound_configs, tuning, ranking and beside_profilers, which reads ranking's run.
Each is tried whatever became of the others. The runs stay in FOLDER, and a table comes last.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gemmbench

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FAULTY_CONFIG = "BLOCK_M=32 BLOCK_N=32 BLOCK_K=16 num_warps=4 num_stages=3"
SHAPES = [(16, 8192, 8192), (2048, 4096, 4096)]
TOLERANCE = 0.05
_COPIES, _LAPS = 10, 3  # ten copies of these weights are several times the L2 cache
_DEADLINE = time.monotonic() + 110

Verdict = tuple[str, bool, str]


def write_faulty_example(folder: Path) -> str:
    """The autotuned example with one more config: a slow one, and the only one that drops a step of K."""
    kernel, tuned = ((EXAMPLES / f"triton_{name}.py").read_text() for name in ("matmul", "autotuned"))
    (folder / "dropping.py").write_text(
        kernel.replace("cdiv(k, BLOCK_K)", "cdiv(k, BLOCK_K) - 16 // BLOCK_K")
    )
    config = '    triton.Config({"BLOCK_M": 32, "BLOCK_N": 32, "BLOCK_K": 16}),\n]\n'
    (folder / "faulty.py").write_text(
        tuned.replace("triton_matmul", "dropping").replace("\n]\n", f"\n{config}")
    )
    return f"{folder}/faulty.py:matmul"


def _left() -> float:
    return max(1, _DEADLINE - time.monotonic())


def command(line: str) -> subprocess.CompletedProcess[str]:
    start, words = time.monotonic(), [sys.executable, "-m", "gemmbench", *line.split()]
    done = subprocess.run(words, capture_output=True, text=True, timeout=min(60, _left()))
    took = f"[exit {done.returncode} after {time.monotonic() - start:.0f} s]"
    print(f"$ gemmbench {line}\n{done.stdout}{done.stderr[-1500:]}{took}\n", flush=True)
    return done


def faulty_config() -> list[Verdict]:
    write_faulty_example(Path())
    done = command("check faulty.py:matmul --shape 107x233x311 --dtype fp16")
    named = done.stdout.partition("fail where others are right")[2].strip()
    return [
        ("check names the faulty config", done.returncode == 1 and named.startswith(FAULTY_CONFIG), named)
    ]


def sound_configs() -> list[Verdict]:
    done = command("check triton_autotuned.py:matmul --shape 1024x4096x4096")
    return [("check passes without it", done.returncode == 0 and "3 ok" in done.stdout, "")]


def tuning() -> list[Verdict]:
    verdicts = []
    for name, verb, source in (
        ("first", "run", "searched"),
        ("tune", "tune", "tuned"),
        ("again", "run", "tuned"),
    ):
        flags = "--shape 1024x4096x4096 --providers triton_autotuned.py:matmul --jobs 1 --overwrite"
        command(f"{verb} {flags} --out {name}")
        (row,), log = gemmbench.load_run(name).rows, Path(name, "worker.log")
        searched = log.exists() and "Triton autotuning for function" in log.read_text()
        fine = row["config_source"] == source and "BLOCK_K" in row["config"] and searched == (name != "again")
        found = f"{row['config']}; {row['latency_us']} us; Triton searched: {searched} {row['reason']}"
        verdicts.append((f"{name}: {source}", fine, found))
    return verdicts


def ranking() -> list[Verdict]:
    shapes = " ".join("--shape {}x{}x{}".format(*shape) for shape in SHAPES)
    providers = "torch,jax,frameworks.py:with_jax,frameworks.py:with_cupy"
    command(f"run {shapes} --dtype fp16 --providers {providers} --jobs 1 --no-plots --overwrite --out ranked")
    rows = gemmbench.load_run("ranked").rows
    if any(row["status"] != "ok" for row in rows) and (log := Path("ranked/worker.log")).exists():
        print(log.read_text()[-2500:])
    timers = {row["timer"] for row in rows if row["status"] == "ok"}
    return [
        ("all ranked by one timer", all(r["status"] == "ok" for r in rows) and len(timers) == 1, str(timers))
    ]


def beside_profilers() -> list[Verdict]:
    """JAX's profiler runs in another process than torch's, since CUPTI takes one subscriber."""
    own: dict[str, float] = {}
    with contextlib.ExitStack() as stack:
        words, pipe = [sys.executable, __file__, "--own"], subprocess.PIPE
        children = [
            subprocess.Popen([*words, n], stdin=pipe, stdout=pipe, text=True) for n in ("torch", "jax")
        ]
        for child in children:
            stack.callback(child.kill)
        for child in children:  # they import side by side, and then have the card in turn
            with contextlib.suppress(subprocess.TimeoutExpired):  # its rows then have no figure
                last = child.communicate("", timeout=_left())[0].strip().rpartition("\n")[2]
                own |= json.loads(last or "{}")
    verdicts = []
    for row in gemmbench.load_run("ranked").rows:
        ours, theirs = row["latency_us"] or 0, own.get(f"{row['provider']} {row['m']}") or float("nan")
        found = f"{ours:.2f} us, profiler {theirs:.2f} us, {ours / theirs - 1:+.1%} {row['reason']}"
        verdicts.append((f"{row['provider']} M={row['m']}", abs(ours / theirs - 1) <= TOLERANCE, found))
    return verdicts


def _by_jax(m: int, n: int, k: int) -> dict[str, float]:
    import jax
    from frameworks import with_jax

    def operand(seed: int, rows: int) -> Any:
        return jax.random.normal(jax.random.key(seed), (rows, k), "float16").block_until_ready()

    pairs, found = [(operand(i, m), operand(i + _COPIES, n)) for i in range(_COPIES)], {}
    for name, function in (("jax", jax.numpy.matmul), ("with_jax", with_jax)):
        call = jax.jit(lambda a, w, function=function: function(a, w.T))
        call(*pairs[-1]).block_until_ready()
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                _ = [call(*pair).block_until_ready() for pair in pairs * _LAPS]
            profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        lines = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines]
        events = [event for line in lines if line.name.startswith("Stream") for event in line.events]
        print("kernels of", name, m, sorted({event.name[:50] for event in events}), file=sys.stderr)
        found[name] = sum(event.duration_ns for event in events) / 1e3 / (_COPIES * _LAPS)
    return found


def _by_torch_and_cupy(m: int, n: int, k: int) -> dict[str, float]:
    """CuPy's profiler is a pair of events, so it gets a whole lap, queued behind a delay."""
    import cupy
    import torch
    from cupyx.profiler import benchmark
    from frameworks import with_cupy

    def operand(*size: int) -> Any:
        return torch.randn(size, dtype=torch.float16, device="cuda")

    tensors = [(operand(m, k), operand(n, k).T, operand(m, n)) for _ in range(_COPIES)]
    arrays, times = [tuple(map(cupy.from_dlpack, each)) for each in tensors], []
    for _ in range(1 + _LAPS):
        time.sleep(0.02)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            _ = [torch.mm(a, b, out=out) for a, b, out in tensors]
            torch.cuda.synchronize()
        kernels = (event for event in profile.events() or () if event.device_type.name == "CUDA")
        times.append(sum(event.time_range.elapsed_us() for event in kernels) / _COPIES)

    def seconds(calls: list[Any]) -> float:
        def delayed() -> None:
            torch.cuda._sleep(10_000_000)
            for each in calls:
                with_cupy(*each)

        return float(statistics.median(benchmark(delayed, n_repeat=9, n_warmup=2).gpu_times[0]))

    lap = seconds(arrays * 2) - seconds(arrays)
    return {"torch": statistics.median(times[1:]), "with_cupy": lap * 1e6 / _COPIES}


def own_profiler(name: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    sys.path.insert(0, str(EXAMPLES))
    __import__(name)
    sys.stdin.read()
    profiled = _by_jax if name == "jax" else _by_torch_and_cupy
    print(json.dumps({f"{key} {shape[0]}": us for shape in SHAPES for key, us in profiled(*shape).items()}))


def attempt(step: Callable[[], list[Verdict]]) -> list[Verdict]:
    try:
        return step()
    except Exception as error:
        traceback.print_exc()
        return [(step.__name__, False, repr(error)[:100])]


def main(folder: Path, only: list[str]) -> int:
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    scratch = tempfile.mkdtemp()
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path[1:])),
        TRITON_PRINT_AUTOTUNING="1",
        PYTHONUNBUFFERED="1",
        GEMMBENCH_TUNING=f"{scratch}/tuning.jsonl",
        JAX_COMPILATION_CACHE_DIR=f"{scratch}/jax",  # so that XLA tunes once, and both sides get its choice
    )
    os.chdir(folder)
    untimed, timed = (
        [step for step in steps if not only or step.__name__ in only]
        for steps in ((faulty_config, sound_configs), (tuning, ranking, beside_profilers))
    )
    with ThreadPoolExecutor() as pool:
        verdicts = [verdict for found in pool.map(attempt, untimed) for verdict in found]
    verdicts += [verdict for step in timed for verdict in attempt(step)]
    for name, fine, found in verdicts:
        print(f"{'pass' if fine else 'FAIL'}  {name:<30} {found[:200]}")
    return int(not all(fine for _, fine, _ in verdicts))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--own"]:
        own_profiler(sys.argv[2])
    else:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()), sys.argv[2:]))

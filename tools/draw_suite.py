"""Draw problems that nobody picked, from the layers of some models.

    python tools/draw_suite.py fit SEED CONFIG... > suites/fit.yaml
    python tools/draw_suite.py drawn SEED CONFIG... > suites/drawn.yaml

The cost models are fitted on `fit`, and judged on `drawn`. The two have no dense weight shape in common, nor
with the suites in `JUDGED`.
"""

import random
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gemmbench import InputError, cdiv, import_suite, load_suite

LARGEST_M, EACH_LINE = 4096, 60
MOST_FLOPS, MOST_WEIGHTS = 8e11, 5e8  # in `fit`, which times many configs of each problem
JUDGED = ("decode", "serving", "prefill", "quant")
ROWS = ({"dtypes": ["fp8_row"], "fast_accum": True}, {"dtypes": ["int8_row"]})
# The paths that only the fit needs, and the problems of each.
OTHERS: tuple[tuple[dict[str, Any], int], ...] = (
    *(({"dtypes": [dtype]}, 6) for dtype in ("bf16_nvfp4", "bf16_mxfp4", "bf16_fp8", "fp32")),
    ({"dtypes": ["bf16"], "layout": "nn"}, 12),
    ({"dtypes": ["bf16"], "layout": "tn", "accumulate": True}, 8),
    *(({"dtypes": ["bf16"], "layout": layout, "sparsity": "2:4"}, 6) for layout in ("nt", "nn")),
)
GROUPED, EACH_GROUPED = ("bf16", "fp8_block", "bf16_int4"), 14

Layer = tuple[int, int, int]
"""N, K, and the number of experts or 0."""


def layers(configs: list[str]) -> dict[Layer, str]:
    """With their labels. The opponents' quantised kernels need multiples of 64 and 128."""
    found: dict[Layer, str] = {}
    for config in sorted(map(Path, configs)):
        for tp in (1, 2, 4, 8):
            try:
                cases = import_suite(config, tp=tp, tokens=[1], dtype="bf16").suite.cases
            except InputError as refused:
                print(refused, file=sys.stderr)
                continue
            for case in cases:
                problem, model = case.problem, config.name.removesuffix("_config.json").lower()
                if not (problem.batch > 1 or problem.n % 64 or problem.k % 128):
                    layer = problem.n, problem.k, problem.groups.count if problem.groups else 0
                    found.setdefault(layer, f"{model} tp{tp} {case.label}")
    return found


def kinds(name: str) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each problem's keys, and whether it is grouped. The formats take turns, so any start is a fair draw."""
    for turn in range(EACH_LINE):
        rows = ROWS[turn % 2] | {"quantize": True} if name == "drawn" else ROWS[0]
        int4 = "bf16_int4_sym" if turn % 2 else "bf16_int4"
        for keys in ({"dtypes": ["bf16"]}, {"dtypes": ["fp8_block"]}, rows, {"dtypes": [int4]}):
            yield keys, False
    if name == "fit":
        yield from (({"dtypes": [dtype]}, True) for _ in range(EACH_GROUPED) for dtype in GROUPED)
        yield from ((keys, False) for keys, count in OTHERS for _ in range(count))


def main(name: str, seed: str, *configs: str) -> None:
    labels, draw = layers(list(configs)), random.Random(f"{name} {seed}")
    judged = {(case.problem.n, case.problem.k, 0) for suite in JUDGED for case in load_suite(suite).cases}
    unseen = [layer for layer in sorted(labels.keys() - judged) if not layer[2]]
    dense = [layer for layer in unseen if (zlib.crc32(str(layer).encode()) % 5 < 2) == (name == "drawn")]
    experts = [layer for layer in sorted(labels) if layer[2]]

    def line(keys: dict[str, Any], grouped: bool, draw: random.Random) -> str:
        while True:
            n, k, groups = layer = draw.choice(experts if grouped else dense)
            m = round(LARGEST_M ** draw.random()) * (8 if grouped else 1)
            m = cdiv(m, 8) * 8 if keys.get("layout") == "tn" else m  # for aligned rows
            if name == "drawn" or (2 * m * n * k < MOST_FLOPS and n * k * max(1, groups) < MOST_WEIGHTS):
                break
        shape = (
            {"label": labels[layer], "m": m, "n": n, "k": k} | ({"groups": groups} if groups else {}) | keys
        )
        return "  - " + yaml.safe_dump(shape, default_flow_style=True, sort_keys=False, width=200)

    lines: list[str] = []
    for keys, grouped in kinds(name):
        drawn = line(keys, grouped, draw)
        while drawn in lines:  # again with a seed of its own, so that no later problem changes
            drawn = line(keys, grouped, random.Random(drawn))
        lines.append(drawn)
    print(f"name: {name}\ndescription: Drawn from {len(dense)} weight shapes with seed {seed}.\nshapes:")
    print(*lines, sep="", end="")


if __name__ == "__main__":
    main(*sys.argv[1:])

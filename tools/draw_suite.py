"""Draw a suite of problems that nobody picked, from the dense layers of some models.

python tools/draw_suite.py SEED CONFIG... > suites/drawn.yaml
"""

import random
import sys
from pathlib import Path

from gemmbench import InputError, import_suite, load_suite

PROBLEMS, LARGEST_M = 40, 4096
seed, *configs = sys.argv[1:]
serving = [case.problem for case in load_suite("serving").cases]

labels: dict[tuple[int, int], str] = {}
for config in sorted(map(Path, configs)):
    for tp in (1, 2, 4, 8):
        try:
            cases = import_suite(config, tp=tp, tokens=[1], dtype="bf16").suite.cases
        except InputError as refused:
            print(refused, file=sys.stderr)
            continue
        for case in cases:
            problem = case.problem
            # The opponents' fp8 kernels need multiples of 16.
            if not (problem.groups or problem.batch > 1 or problem.n % 16 or problem.k % 16):
                model = config.name.removesuffix("_config.json").lower()
                labels.setdefault((problem.n, problem.k), f"{model} tp{tp} {case.label}")

draw = random.Random(int(seed))
dtypes = sorted({problem.dtype for problem in serving})
print("name: drawn")
print(
    f"description: Drawn from {len(labels)} weight shapes with seed {seed}. Never fit a heuristic to these."
)
print("shapes:")
for n, k in draw.sample(sorted(labels.keys() - {(problem.n, problem.k) for problem in serving}), PROBLEMS):
    m, dtype = round(LARGEST_M ** draw.random()), draw.choice(dtypes)
    print(f"  - {{label: {labels[n, k]}, m: {m}, n: {n}, k: {k}, dtypes: [{dtype}]}}")

"""Compile Triton's MoE layer for Hopper. Run as a script: the interpreter must be off."""

import json

import triton

from cross_compile import Driver
from devices import H100, Absent
from gemmbench import Problem
from gemmbench.verify.values import empty_output, make_values
from gemmbench_providers.triton.moe.provider import TritonMoe

shared = {}


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        built = kernel.warmup(*arguments, grid=grid, **options)
        shared[kernel.__name__] = max(shared.get(kernel.__name__, 0), built.metadata.shared)

    return launch


device = Absent(**vars(H100))
triton.runtime.driver.set_active(Driver(device))
triton.JITFunction.__getitem__ = compile_only
for m, dtype in ((256, "bf16"), (256, "fp8_block"), (4, "bf16_int4")):
    problem, provider = Problem(m, 256, 512, dtype, op="moe", experts=4, top_k=2), TritonMoe()
    provider.setup(problem, device, provider.configs(problem, device)[0])
    values = make_values(problem, device, 0)
    provider.run(*provider.pack(values.a, values.b), empty_output(problem, device))
print(json.dumps(shared))

"""Compile the kernels around a library's GEMM for Hopper. Run as a script: the interpreter must be off."""

import json
import re

import triton

from cross_compile import Driver
from devices import H100, Absent
from gemmbench import Groups, Problem
from gemmbench.verify.values import empty_output, make_values
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of

PROBLEMS = [
    Problem(64, 1024, 512, "fp8", quantize=True),
    Problem(
        64, 1024, 512, "fp8_block", groups=Groups((24, 40)), quantize=True, bias=True, activation="swiglu"
    ),
]
found = {}


class Nothing(UnfusedProvider):
    def pack_gemm(self, a, b):
        return a, b

    def run_gemm(self, a, b, out):
        pass


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        ptx = kernel.warmup(*arguments, grid=grid, **options).asm["ptx"]
        waits = ptx.index("griddepcontrol.wait") < ptx.index("ld.global")
        wide = bool(re.search(r"ld\.global\.v4", ptx)) and not re.search(r"(ld|st)\.global\.b(8|16)", ptx)
        found[kernel.__name__] = found.get(kernel.__name__, True) and waits and wide

    return launch


def compile_all(problems):
    device = Absent(**vars(H100))
    triton.runtime.driver.set_active(Driver(device))
    triton.JITFunction.__getitem__ = compile_only
    for problem in problems:
        provider, values = Nothing(), make_values(problem, device, 0)
        provider.setup_prologue_epilogue(problem, gemm_of(problem), device)
        provider.run(*provider.pack(values.a, values.b), empty_output(problem, device))


if __name__ == "__main__":
    compile_all(PROBLEMS)
    print(json.dumps(found))

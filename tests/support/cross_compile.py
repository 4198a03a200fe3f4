"""Compile the Triton kernels for GPUs that are not here. Run as a script: the interpreter must be off."""

import json
import sys
from dataclasses import dataclass

import torch
import triton
from triton.backends.compiler import GPUTarget

import devices
from devices import Absent
from gemmbench import Device, Groups, Problem, torch_dtype
from gemmbench.verify.values import make_values, output_shape
from gemmbench_providers.triton import TritonProvider
from helpers import chosen_config

PROBLEMS = [
    Problem(10, 1920, 2048, "bf16"),
    Problem(40, 1920, 2112, "fp8_block"),
    Problem(16, 1024, 1024, "bf16_fp8"),
    Problem(2048, 2304, 256, "bf16"),
    Problem(2048, 2048, 256, "fp16", layout="nn"),
    Problem(256, 4096, 256, "fp8_block"),
    Problem(2048, 2048, 256, "int8"),
    Problem(2048, 2048, 256, "fp8_block"),
    Problem(107, 233, 2311, "fp16", layout="tn", accumulate=True),
    Problem(128, 128, 128, "tf32", batch=2),
    Problem(128, 128, 128, "fp8_row"),
    Problem(16, 256, 2048, "bf16_int4", bias=True, activation="swiglu"),
    Problem(200, 256, 2048, "bf16_nvfp4", bias=True, activation="gelu"),
    Problem(133, 128, 352, "bf16_mxfp4", groups=Groups((3, 0, 130))),
    Problem(33, 128, 352, "bf16_mxfp4", groups=Groups((3, 0, 30))),
    Problem(16, 256, 2048, "int8_row", bias=True, activation="swiglu"),
    Problem(133, 128, 256, "bf16", groups=Groups((3, 0, 130), "masked")),
]


@dataclass
class Driver:
    device: Device

    def get_current_device(self):
        return self.device.arch

    def get_current_stream(self, _):
        return 0

    def get_current_target(self):
        if self.device.vendor == "amd":
            return GPUTarget("hip", self.device.arch, 64)
        return GPUTarget("cuda", self.device.capability, 32)


def build(problem, device, pins=None):
    """Compile exactly what the provider would launch."""
    device = Absent(**vars(device))
    triton.runtime.driver.set_active(Driver(device))
    provider = TritonProvider()
    config = chosen_config(TritonProvider, problem, device, pins or {})
    provider.setup(problem, device, config)
    values = make_values(problem, device, 0)
    out = torch.empty(output_shape(problem), dtype=torch_dtype(problem.out_dtype, device))
    launcher = provider.launcher
    arguments = launcher.fixed | launcher.operands(*provider.pack(values.a, values.b), out)
    arguments |= launcher.workspace.get() if launcher.workspace else {}
    return config, launcher.kernel.warmup(**arguments, grid=launcher.grid)


def describe(problem, device, pins=None):
    config, kernel = build(problem, device, pins)
    assembly = kernel.asm["amdgcn" if device.vendor == "amd" else "ptx"]
    found = [name for name in ("v_mfma", "tcgen05.mma", "wgmma", "mma.sync") if name in assembly]
    loop = kernel.asm.get("ttgir", "").partition("scf.for")[2].partition("scf.yield")[0]
    shuffles = [line for line in loop.splitlines() if "convert_layout" in line and "#blocked" in line]
    facts = {"shared": kernel.metadata.shared, "uses": found, "shuffles": len(shuffles)}
    return {"problem": str(problem), **config, **facts}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        target = getattr(devices, name)
        supported = [problem for problem in PROBLEMS if not TritonProvider().unsupported(problem, target)]
        cases = [(problem, target) for problem in supported]
        if target.capability >= 90:
            cases.append((Problem(2048, 2048, 256, "fp16", layout="nn"), target, {"kernel": "persistent"}))
        print(json.dumps([describe(*case) for case in cases]))

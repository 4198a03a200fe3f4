"""A CUDA file as a provider. entry_point.cuh declares the function that it defines."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p
from functools import cache
from pathlib import Path

import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config, Provider, Unsupported
from gemmbench.core.toolkit import find_tool, not_found
from gemmbench.plugins.functions import beyond_plain
from gemmbench.plugins.nvcc import Build, build

_LARGEST_INT = 2**31 - 1


class CudaFile(Provider):
    source: Path
    build_seconds = 300  # a file that instantiates CUTLASS kernels can take minutes

    @classmethod
    def of(cls, source: Path, name: str) -> type["CudaFile"]:
        return type("CudaFile", (cls,), {"source": source, "name": name})

    @classmethod
    @cache
    def built(cls, device: Device) -> Build:
        done = build(str(find_tool("nvcc")), cls.source, device.capability)
        print(done.remarks, end="")  # into the run's log
        return done

    def unavailable(self, device: Device) -> str | None:
        if device.vendor != "nvidia":
            return "a .cu file needs an NVIDIA GPU"
        if not find_tool("nvcc"):
            raise InputError(not_found("nvcc"))
        return None

    def version(self, device: Device) -> str:
        return self.built(device).version

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.recipe.scaled:
            return "the entry point of a .cu file takes no scales; call the kernel from a function or a class"
        if max(problem.m, problem.n, problem.k) > _LARGEST_INT:
            return "the entry point of a .cu file takes M, N and K as int"
        return beyond_plain(problem)

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        library = ctypes.CDLL(str(self.built(device).library))
        if not hasattr(library, "gemmbench_run"):
            raise InputError(
                f"{self.source.name} does not define gemmbench_run with the documented parameters"
            )
        self._run, self._launch_error = library.gemmbench_run, library.gemmbench_launch_error
        self._run.argtypes = [*[c_void_p] * 3, *[c_int] * 3, c_char_p, c_char_p, c_void_p]
        self._run.restype = self._launch_error.restype = c_char_p
        self._problem = (problem.m, problem.n, problem.k, problem.dtype.encode(), problem.layout.encode())

    def run(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        reason = self._run(a.data_ptr(), b.data_ptr(), out.data_ptr(), *self._problem, stream)
        if reason is not None:
            raise Unsupported(reason.decode(errors="replace"))
        if error := self._launch_error():
            raise InputError(f"a CUDA call in {self.source.name} failed: {error.decode()}")

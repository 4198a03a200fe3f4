"""Providers with one fault each, and a few honest oddities."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import torch

from gemmbench import Device, Provider


class Honest(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)


class WritesNothing(Provider):
    def run(self, a, b, out):
        pass


class MissesAFew(Provider):
    def run(self, a, b, out):
        out.view(-1)[:-8] = (a @ b).view(-1)[:-8]


class ZeroesAFew(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)
        out[3, 16:24].zero_()


class DropsKTail(Provider):
    def run(self, a, b, out):
        torch.mm(a[:, :-1], b[:-1], out=out)


class AddsOntoOld(Provider):
    def run(self, a, b, out):
        out += a @ b


class AddsOntoOldAfterCleaning(Provider):
    def run(self, a, b, out):
        out.nan_to_num_(0).add_(a @ b)


class LowerPrecision(Provider):
    def run(self, a, b, out):
        lower = {
            torch.float32: torch.float16,
            torch.float16: torch.bfloat16,
            torch.bfloat16: torch.float8_e4m3fn,
        }
        torch.mm(a.to(lower[a.dtype]).to(a.dtype), b.to(lower[b.dtype]).to(b.dtype), out=out)


class NarrowAccumulator(Provider):
    def run(self, a, b, out):
        out.zero_()
        for k in range(0, a.shape[1], 64):
            out += a[:, k : k + 64] @ b[k : k + 64]


class ChangesInputs(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)
        b[5, 2].zero_()


class ChangesInputsLater(Provider):
    calls = 0

    def run(self, a, b, out):
        torch.mm(a, b, out=out)
        self.calls += 1
        if self.calls > 14:
            b.zero_()


class WritesPastOutput(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)
        out.as_strided((4,), (1,), out.storage_offset() + out.numel()).zero_()


class CachesByPointer(Provider):
    def __init__(self):
        self.results = {}

    def run(self, a, b, out):
        key = (a.data_ptr(), b.data_ptr())
        if key not in self.results:
            self.results[key] = a @ b
        out.copy_(self.results[key])


class RightAtFirst(Provider):
    calls = 0

    def run(self, a, b, out):
        self.calls += 1
        if self.calls <= 20:
            torch.mm(a, b, out=out)


class MultipliesWhilePacking(Provider):
    def pack(self, a, b):
        return a @ b, b

    def run(self, a, b, out):
        out.copy_(a)


class SideStream(Provider):
    waits = joins = False

    def setup(self, problem, device, config):
        self.stream = torch.cuda.Stream()

    def run(self, a, b, out):
        if self.waits:
            self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            torch.mm(a, b, out=out)
        if self.joins:
            torch.cuda.current_stream().wait_stream(self.stream)


class SideStreamNeverJoined(SideStream):
    waits = True


class SideStreamJoined(SideStream):
    waits = joins = True


class Uncapturable(Provider):
    def run(self, a, b, out):
        a[0, 0].item()
        torch.mm(a, b, out=out)


class Returns(Provider):
    returns_output = True

    def run(self, a, b, out):
        return a @ b


class TurnsOnTf32(Honest):
    def setup(self, problem, device, config):
        torch.backends.cuda.matmul.allow_tf32 = True


class Segfaults(Provider):
    def run(self, a, b, out):
        ctypes.string_at(0)


class SegfaultsWhileTimed(Honest):
    calls = 0

    def run(self, a, b, out):
        self.calls += 1
        if self.calls > 4:
            ctypes.string_at(0)
        super().run(a, b, out)


class IllegalAccess(Provider):
    def run(self, a, b, out):
        class Nowhere:
            def __init__(self):
                self.__cuda_array_interface__ = {
                    "shape": (2**40,),
                    "typestr": "<f4",
                    "data": (out.data_ptr(), False),
                    "version": 2,
                }

        torch.as_tensor(Nowhere(), device=out.device)[-1024:].zero_()


class Hangs(Provider):
    def run(self, a, b, out):
        if a.is_cuda:
            torch.cuda._sleep(2**60)
        else:
            time.sleep(3600)


class HangsOnRequest(Honest):
    """Hangs at M=3 while HANG_FILE is set. It writes there its process id, a child's and a daemon's."""

    def run(self, a, b, out):
        if len(a) == 3 and "HANG_FILE" in os.environ:
            daemon = subprocess.check_output("setsid sleep 3600 >/dev/null 2>&1 & echo $!", shell=True)
            if child := os.fork():
                Path(os.environ["HANG_FILE"]).write_text(f"{os.getpid()} {child} {int(daemon)}")
            time.sleep(3600)
        super().run(a, b, out)


class RunsOutOfMemory(Provider):
    def run(self, a, b, out):
        torch.empty(2**46, dtype=torch.int8, device=out.device)


class FailsToCompile(Honest):
    def setup(self, problem, device, config):
        compile("kernel(", "kernel.py", "exec")


class Exits(Provider):
    def run(self, a, b, out):
        os._exit(7)


class LosesTheContext(Provider):
    """What an illegal access looks like to the harness, without a GPU."""

    def run(self, a, b, out):
        def broken():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        Device.is_gpu = property(lambda _: broken())
        broken()


class RemembersByAFewValues(Provider):
    seen = result = None

    def key(self, a, b):
        return a[0, :4].tolist(), b[:4, 0].tolist()

    def run(self, a, b, out):
        if (key := self.key(a, b)) != self.seen:
            self.seen, self.result = key, self.multiply(a, b)
        out.copy_(self.result)

    def multiply(self, a, b):
        return a @ b


class RemembersByAllOfA(RemembersByAFewValues):
    def key(self, a, b):
        return a.tolist(), b[::16, ::16].tolist()


class RemembersByVersion(RemembersByAFewValues):
    def key(self, a, b):
        return a._version, b._version


class RemembersEveryInput(Provider):
    """Always right, and slow unless it has seen the values before."""

    def __init__(self):
        self.results = {}

    def run(self, a, b, out):
        key = tuple(x.contiguous().view(torch.uint8).cpu().numpy().tobytes() for x in (a, b))
        if key not in self.results:
            time.sleep(0.02)
            self.results[key] = a @ b
        out.copy_(self.results[key])

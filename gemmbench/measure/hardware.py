"""Open a device, and the few operations on it that differ between a GPU and a CPU."""

import platform
import re
from pathlib import Path

import psutil
import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError, NothingMeasuredError

HEAD_START = 1.2e-3
"""Seconds that the host needs after a sleep to queue a sample; 0.3 ms proved too little."""

_INFINITY_CACHE = {"gfx942": 256 * 2**20, "gfx950": 256 * 2**20}  # lies behind the L2 that torch reports


def open_device(name: str) -> Device:
    """Make `name` this process's device, on a stream that can be captured."""
    device = find_device(name)
    if device.is_gpu:
        torch.cuda.set_device(device.index)
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.set_stream(torch.cuda.Stream())
    return device


def find_device(name: str) -> Device:
    """Describe `name`: auto, cpu, cuda or cuda:N."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"unknown device {name!r}; use cpu, cuda or cuda:N")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return _describe_cpu()
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise NothingMeasuredError(
            f"no device {name}: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
        )
    gpu = torch.cuda.get_device_properties(index)
    arch = gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    return Device(
        name=gpu.name,
        vendor="amd" if torch.version.hip else "nvidia",
        arch=arch,
        sm_count=gpu.multi_processor_count,
        shared_memory=getattr(gpu, "shared_memory_per_block_optin", 64 * 1024),
        cache_bytes=_INFINITY_CACHE.get(arch, gpu.L2_cache_size),
        memory_bytes=gpu.total_memory,
        index=index,
        uuid=str(gpu.uuid),
    )


def _describe_cpu() -> Device:
    model = re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text())
    name = model[1].strip() if model else platform.machine()
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    caches = [int(size.read_text().strip().removesuffix("K")) * 1024 for size in sizes]
    return Device(
        name=name,
        vendor="cpu",
        arch=platform.machine(),
        sm_count=torch.get_num_threads(),
        cache_bytes=max(caches, default=32 * 2**20),
        memory_bytes=psutil.virtual_memory().total,
    )


def synchronize(device: Device) -> None:
    if device.is_gpu:
        torch.cuda.synchronize()


def free_memory(device: Device) -> int:
    if not device.is_gpu:
        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def occupy_gpu(seconds: float) -> None:
    """Keep the current stream busy for about this long, so that the host can queue work behind it."""
    torch.cuda._sleep(int(seconds * 2e9))


class CacheFlusher:
    """Evicts the last-level cache by reading: a write would leave dirty lines for the timed call."""

    def __init__(self, device: Device) -> None:
        self._buffer = torch.ones(device.cache_bytes, dtype=torch.float32, device=device.id)  # 4x the cache

    def __call__(self) -> None:
        self._buffer.sum()

    def randomise_scheduler(self) -> None:
        """Run a grid of many waves, which leaves the GPU's block scheduler in a random state.

        That state outlasts small grids and pauses, and some cuBLAS kernels are 6% slower in one than
        in another. Left alone, it would give a whole row one of those times, by chance.
        """
        self._buffer.fill_(1)
        self()

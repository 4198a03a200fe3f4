"""Described devices, for testing decisions without the hardware."""

from gemmbench import Device

MIB, GIB = 2**20, 2**30
A100 = Device("NVIDIA A100-SXM4-80GB", "nvidia", "sm_80", 108, 166912, 40 * MIB, 80 * GIB)
RTX4090 = Device("NVIDIA GeForce RTX 4090", "nvidia", "sm_89", 128, 101376, 72 * MIB, 24 * GIB)
H100 = Device("NVIDIA H100 80GB HBM3", "nvidia", "sm_90", 132, 232448, 50 * MIB, 80 * GIB)
B200 = Device("NVIDIA B200", "nvidia", "sm_100", 148, 232448, 126 * MIB, 180 * GIB)
MI300X = Device("AMD Instinct MI300X", "amd", "gfx942", 304, 65536, 256 * MIB, 192 * GIB)
CPU = Device("a CPU", "cpu", "x86_64", 4, cache_bytes=MIB, memory_bytes=16 * GIB)


class Absent(Device):
    """Decisions are made for the GPU, while tensors stay on the CPU."""

    id = "cpu"

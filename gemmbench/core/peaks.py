"""Vendors' published peaks: dense, with fp32 or int32 accumulation."""

import re
from typing import NamedTuple


class Peaks(NamedTuple):
    """Rates in TFLOPS (0 where the card lacks the type), and memory bandwidth."""

    fp32: float
    tf32: float
    fp16: float
    fp8: float
    int8: float
    gbps: float

    def tflops(self, math: str) -> float | None:
        return getattr(self, "fp16" if math == "bf16" else math) or None


# The first pattern that matches the device's name wins. Consumer names must match to the end:
# a Ti, Super or Laptop part is another chip, and an unknown peak is better than a wrong one.
_PEAKS = {
    r"A[18]00.*40GB": Peaks(19.5, 156, 312, 0, 624, 1555),
    r"A[18]00.*PCIe": Peaks(19.5, 156, 312, 0, 624, 1935),
    r"A[18]00\b": Peaks(19.5, 156, 312, 0, 624, 2039),
    r"H[18]00 PCIe": Peaks(51.2, 378, 756, 1513, 1513, 2039),
    r"H[18]00 NVL": Peaks(60, 417.5, 835.5, 1670.5, 1670.5, 3938),
    r"H[18]00\b": Peaks(66.9, 494.7, 989.4, 1978.9, 1978.9, 3352),
    r"H200 NVL": Peaks(60, 417.5, 835.5, 1670.5, 1670.5, 4800),
    r"H200\b": Peaks(66.9, 494.7, 989.4, 1978.9, 1978.9, 4800),
    r"H20-3e": Peaks(44, 74, 148, 296, 296, 4800),
    r"H20\b": Peaks(44, 74, 148, 296, 296, 4000),
    r"GH200.*(144G|HBM3e)": Peaks(66.9, 494.7, 989.4, 1978.9, 1978.9, 4900),
    r"GH200\b": Peaks(66.9, 494.7, 989.4, 1978.9, 1978.9, 4000),
    r"B200\b": Peaks(75, 1125, 2250, 4500, 4500, 7700),
    r"GB200\b": Peaks(80, 1250, 2500, 5000, 5000, 8000),
    r"L40S\b": Peaks(91.6, 183, 362, 733, 733, 864),
    r"MI300X\b": Peaks(163.4, 653.7, 1307.4, 2614.9, 2614.9, 5300),
    r"RTX 3080$": Peaks(29.8, 29.8, 59.5, 0, 238, 760),
    r"RTX 3090$": Peaks(35.6, 35.6, 71, 0, 284, 936),
    r"RTX 4080$": Peaks(48.7, 48.7, 97.5, 194.9, 389.9, 717),
    r"RTX 4090$": Peaks(82.6, 82.6, 165.2, 330.3, 660.6, 1008),
    # Their block-scaled MMA accumulates fp8 in fp32 at twice the rate of the plain one.
    r"RTX 5080$": Peaks(56.3, 56.3, 112.6, 450.2, 450.2, 960),
    r"RTX 5090$": Peaks(104.8, 104.8, 209.5, 838, 838, 1792),
}


def published_peaks(device_name: str) -> Peaks | None:
    if "MIG" in device_name:  # a slice of the card
        return None
    return next((peaks for name, peaks in _PEAKS.items() if re.search(rf"\b{name}", device_name, re.I)), None)

"""What the providers with kernels of their own share, whatever language the kernels are in."""

from gemmbench_kernels.config import KernelConfig, Launcher
from gemmbench_kernels.cost import DECODE_ROWS, TUNED_TILINGS, Tile, beyond_decode, ranked
from gemmbench_kernels.elements import CACHE_LINE_BITS, is_fp8, is_integer, unswappable
from gemmbench_kernels.provider import KernelProvider, missing_library
from gemmbench_kernels.schedule import (
    BAND_ROWS,
    HEIGHTS,
    MOST_PARTS,
    MOST_STAGES,
    SLAB,
    Schedule,
    deepest_pipeline,
    misaligned_groups,
    tile_rows,
)

__all__ = [
    "BAND_ROWS",
    "CACHE_LINE_BITS",
    "DECODE_ROWS",
    "HEIGHTS",
    "MOST_PARTS",
    "MOST_STAGES",
    "SLAB",
    "TUNED_TILINGS",
    "KernelConfig",
    "KernelProvider",
    "Launcher",
    "Schedule",
    "Tile",
    "beyond_decode",
    "deepest_pipeline",
    "is_fp8",
    "is_integer",
    "misaligned_groups",
    "missing_library",
    "ranked",
    "tile_rows",
    "unswappable",
]

"""What the providers with kernels of their own share, whatever language the kernels are in."""

from gemmbench_kernels.config import KernelConfig, Launcher, halves, with_decode_epilogue, with_epilogue
from gemmbench_kernels.cost import (
    DECODE_ROWS,
    TUNED_TILINGS,
    Tile,
    beyond_decode,
    expected_tile_rows,
    memory_us,
    overlapped,
    ranked,
)
from gemmbench_kernels.elements import CACHE_LINE_BITS, is_fp8, is_integer, promotes, unswappable
from gemmbench_kernels.provider import FEATURES, KernelProvider, missing_library
from gemmbench_kernels.scales import scales_by_step
from gemmbench_kernels.schedule import (
    BAND_ROWS,
    HEIGHTS,
    LARGEST_CLUSTER,
    MOST_PARTS,
    MOST_STAGES,
    SLAB,
    Schedule,
    clusters_at_once,
    deepest_pipeline,
    misaligned_groups,
    products_in_flight,
    tile_rows,
    too_many_tiles,
)
from gemmbench_kernels.weights import OFFSETS, laid_out, narrow_weights, scale_word_depth

__all__ = [
    "BAND_ROWS",
    "CACHE_LINE_BITS",
    "DECODE_ROWS",
    "FEATURES",
    "HEIGHTS",
    "LARGEST_CLUSTER",
    "MOST_PARTS",
    "MOST_STAGES",
    "OFFSETS",
    "SLAB",
    "TUNED_TILINGS",
    "KernelConfig",
    "KernelProvider",
    "Launcher",
    "Schedule",
    "Tile",
    "beyond_decode",
    "clusters_at_once",
    "deepest_pipeline",
    "expected_tile_rows",
    "halves",
    "is_fp8",
    "is_integer",
    "laid_out",
    "memory_us",
    "misaligned_groups",
    "missing_library",
    "narrow_weights",
    "overlapped",
    "products_in_flight",
    "promotes",
    "ranked",
    "scale_word_depth",
    "scales_by_step",
    "tile_rows",
    "too_many_tiles",
    "unswappable",
    "with_decode_epilogue",
    "with_epilogue",
]

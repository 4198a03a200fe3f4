"""How a kernel is launched, and whether it can be."""

from dataclasses import asdict, dataclass

from gemmbench import ELEMENTS, SCALE_BLOCK, Config, Device, Problem, cdiv

_COMMON = ("kernel", "block_m", "block_n", "block_k", "num_warps", "num_stages")
_KEYS = {
    "tiled": (*_COMMON, "split_k", "group_m"),
    "decode": (*_COMMON, "split_k", "swap", "tma"),
    "persistent": (*_COMMON, "ctas_per_sm", "group_m"),
    "specialized": (*(key for key in _COMMON if key != "num_warps"), "group_m", "tail_pieces", "out_stages"),
}
AMD_OPTIONS = ("matrix_instr_nonkdim", "kpack", "waves_per_eu")
KERNELS = tuple(_KEYS)
MOST_PARTS = 64
_WIDE_OUTPUTS = ("fp16", "bf16", "fp32", "int32")


@dataclass(frozen=True)
class Tiling:
    kernel: str
    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int = 3
    split_k: int = 1
    ctas_per_sm: int = 1
    """The persistent kernel's programs on each SM."""
    group_m: int = 8
    swap: bool = True
    tma: bool = False
    matrix_instr_nonkdim: int = 16
    kpack: int = 1
    waves_per_eu: int = 0
    tail_pieces: int = 1
    """Into how many the specialized kernel cuts each tile of a part-empty last wave."""
    out_stages: int = 2
    """The specialized kernel's buffers for the output, each 128 bytes wide."""

    def as_config(self, device: Device) -> Config:
        """The values that matter to this kernel on this device."""
        values = asdict(self)
        return {
            key: values[key] for key in _KEYS[self.kernel] + (AMD_OPTIONS if device.vendor == "amd" else ())
        }

    def tile_rows(self, problem: Problem) -> int:
        """For groups this is a bound, since only the device knows how the rows are shared."""
        return cdiv(problem.m, self.block_m) + (problem.groups.count - 1 if problem.groups else 0)

    def tiles(self, problem: Problem) -> int:
        return problem.batch * self.tile_rows(problem) * cdiv(problem.n, self.block_n)

    def piece(self) -> tuple[int, int]:
        """The size of a piece of the last wave. Two warpgroups need 128 rows."""
        rows = max(128, self.block_m // self.tail_pieces)
        return rows, self.block_m * self.block_n // (self.tail_pieces * rows)

    def waves(self, problem: Problem, device: Device) -> tuple[int, int]:
        """The tiles that are computed whole, and the pieces of the others."""
        tail = self.tiles(problem) % device.sm_count if self.tail_pieces > 1 else 0
        return self.tiles(problem) - tail, tail * self.tail_pieces

    def programs(self, problem: Problem, device: Device) -> int:
        if self.kernel == "specialized":
            return min(max(self.waves(problem, device)), device.sm_count)
        if self.kernel == "persistent":
            return min(self.tiles(problem), self.ctas_per_sm * device.sm_count)
        return self.tiles(problem) * self.split_k

    def stage_bytes(self, problem: Problem) -> int:
        a, b = (ELEMENTS[element].size for element in (problem.recipe.a, problem.recipe.b))
        return (self.block_m * a + self.block_n * b) * self.block_k

    def invalid(self, problem: Problem, device: Device) -> str | None:
        for key in ("block_m", "block_n", "block_k", "num_warps"):
            value, least, most = getattr(self, key), *((1, 16) if key == "num_warps" else (16, 1024))
            if not least <= value <= most or value & (value - 1):
                return f"{key} must be a power of two from {least} to {most}, not {value}"
        if min(self.num_stages, self.split_k, self.group_m, self.ctas_per_sm) < 1:
            return "num_stages, split_k, group_m and ctas_per_sm must be positive"
        if problem.recipe.math in ("fp8", "int8") and self.block_k < 32:
            return "8-bit matrix instructions need block_k of at least 32"
        if problem.recipe.b_scaling == "block" and max(self.block_n, self.block_k) > SCALE_BLOCK:
            return f"with block scales, block_n and block_k can be at most {SCALE_BLOCK}"
        if self.split_k > MOST_PARTS:
            return f"split_k can be at most {MOST_PARTS}"
        return None if self.kernel == "tiled" else self._invalid_special(problem, device)

    def _invalid_special(self, problem: Problem, device: Device) -> str | None:
        if problem.batch > 1 or problem.groups:
            return f"the {self.kernel} kernel takes neither batches nor groups"
        if self.kernel == "specialized":
            return self._invalid_specialized(problem, device)
        if self.kernel == "decode":
            if problem.layout != "nt" or problem.m > self.block_m:
                return "the decode kernel needs layout nt and M <= block_m"
            if (problem.n + self.block_n) * self.block_m * self.split_k >= 2**31:
                return "the output is too large for the decode kernel's 32-bit offsets"
            if not self.tma:
                return None
        elif problem.accumulate:
            return "the persistent kernel cannot accumulate"
        elif self.block_n * ELEMENTS[problem.out_dtype].size < 32:
            return "the persistent kernel needs at least 32 bytes in a tile's row"
        if device.is_gpu and device.capability < 90:
            return "TMA needs sm_90 or later"
        return problem.misaligned(output=self.kernel == "persistent")

    def _invalid_specialized(self, problem: Problem, device: Device) -> str | None:
        if device.capability != 90:
            return "the specialized kernel needs sm_90"
        if problem.layout != "nt" or problem.accumulate:
            return "the specialized kernel needs layout nt, and cannot accumulate"
        if (
            problem.dtype not in ("fp16", "bf16", "int8", "fp8_block")
            or problem.out_dtype not in _WIDE_OUTPUTS
        ):
            return "the specialized kernel takes fp16, bf16, int8 and fp8_block, with 16- or 32-bit outputs"
        if self.block_k * ELEMENTS[problem.recipe.a].size != 128:
            return "the specialized kernel takes 128 bytes of K at a time"
        if self.block_m not in (128, 256) or self.block_m * self.block_n > 128 * 256:
            return "the specialized kernel's tile has 128 or 256 rows, and at most 32768 elements"
        if problem.dtype == "int8" and self.block_n > 128:
            return "Triton's int8 matrix instruction is at most 128 wide"
        if self.tail_pieces not in (1, 2, 4) or self.piece()[1] < 64:
            return "tail_pieces must be 1, 2 or 4, and leave pieces of at least 128x64"
        if not 1 <= self.out_stages <= 8:
            return "out_stages must be from 1 to 8"
        return problem.misaligned()

"""Load a tile of A from its rows' tokens, which TMA cannot do before Blackwell.

Eight lanes copy 128 bytes of a row, into the swizzled place that TMA would give them. So a pass of the
gathering threads covers an eighth as many rows, and each lane keeps its row's token for every eighth pass.
"""

from typing import Any

import tilelang.language as T

from gemmbench import cdiv

GATHER = """
template <int Threads> __device__ __forceinline__ int gathered_row(int pass) {
  return pass * (Threads / 8) + threadIdx.x % Threads / 8;
}
template <int Rows, int Threads>
__device__ __forceinline__ void find_tokens(int *own, const int *tokens, int first, int end) {
#pragma unroll
  for (int i = 0; i * Threads < Rows; ++i) {
    const int row = gathered_row<Threads>(8 * i + threadIdx.x % 8);
    own[i] = row < Rows && first + row < end ? __ldcg(tokens + first + row) : -1;
  }
}
template <int Rows, int Threads>
__device__ __forceinline__ void gather(int *own, void *tile, const void *a, int pitch, int line, int rows) {
  constexpr int Passes = Rows * 8 / Threads;
  const int piece = threadIdx.x % 8, at = 128 * line + 16 * piece, size = at < pitch ? 16 : 0;
  const char *column = (const char *)a + (at < pitch ? at : 0);
#pragma unroll
  for (int first = 0; first < Passes; first += 8) {
    if (first * (Threads / 8) >= rows) break;
    int token[8];  // shuffled together, or each copy would wait for its own
#pragma unroll
    for (int i = 0; i < 8 && first + i < Passes; ++i) token[i] = __shfl_sync(~0u, own[first / 8], i, 8);
#pragma unroll
    for (int i = 0; i < 8 && first + i < Passes; ++i) {
      const int row = gathered_row<Threads>(first + i);
      const unsigned to = (unsigned)__cvta_generic_to_shared(tile) + 128 * row + 16 * (piece ^ row % 8);
      // In C++, the address would take seven instructions.
      asm volatile("{.reg .pred p; .reg .b64 from; setp.ge.s32 p, %3, 0; mad.wide.u32 from, %3, %4, %1;"
                   "@p cp.async.cg.shared.global [%0], [from], 16, %2;}"
                   :: "r"(to), "l"(column), "r"(size), "r"(token[i]), "r"(pitch) : "memory");
    }
  }
}
template <int Rows, int Threads>
__device__ __forceinline__ void gather_scales(int *own, void *tile, const float *all, int depth, int step) {
#pragma unroll
  for (int i = 0; i * Threads < Rows; ++i) {
    const int row = gathered_row<Threads>(8 * i + threadIdx.x % 8);
    asm volatile("{.reg .pred p; setp.ge.s32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4;}"
                 :: "r"((unsigned)__cvta_generic_to_shared(tile) + 4 * row),
                    "l"(all + (long)own[i] * depth + step), "r"(own[i]) : "memory");
  }
}
__device__ __forceinline__ void arrive_when_gathered(void *barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
               :: "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}
__device__ __forceinline__ void wait_until_gathered() { asm volatile("cp.async.wait_all;" ::: "memory"); }
"""


class Gather:
    """What a padding row of a tile holds is of no account. Past the end of K, a real one gets zeros."""

    def __init__(self, a: Any, rows: int, threads: int) -> None:
        self._a, self._rows, self._sizes = a, rows, f"<{rows}, {threads}>"
        self._own = T.alloc_local((cdiv(rows, threads),), "int32")

    def _call(self, name: str, *arguments: Any) -> Any:
        return T.call_extern("handle", name + self._sizes, self._own.data, *arguments)

    def find(self, tokens: Any, first: Any, end: Any) -> Any:
        return self._call("find_tokens", tokens.data, first, end)

    def copy(self, tiles: Any, index: Any, line: Any, rows: Any) -> Any:
        """Fill the first `rows` of one of the tiles with the `line`th 128 bytes of their tokens."""
        tile = T.handle_add_byte_offset(tiles.data, index * 128 * self._rows)
        return self._call(
            "gather", tile, self._a.data, self._a.shape[1] * (self._a.dtype.bits // 8), line, rows
        )

    def copy_scales(self, tiles: Any, index: Any, scales: Any, step: Any) -> Any:
        tile = T.handle_add_byte_offset(tiles.data, index * 4 * self._rows)
        return self._call("gather_scales", tile, scales.data, scales.shape[2], step)

    def arrive(self, barrier: Any) -> Any:
        """Each thread counts once, when its copies have landed."""
        return T.call_extern("handle", "arrive_when_gathered", T.address_of(barrier))

    def finish(self) -> Any:
        return T.call_extern("handle", "wait_until_gathered")

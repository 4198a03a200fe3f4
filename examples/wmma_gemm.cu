// A bf16 GEMM on the tensor cores, by the WMMA API. Needs sm_80 or later.
//
//   gemmbench run --shape 4096x4096x4096 --providers torch,examples/wmma_gemm.cu

#include <cuda_bf16.h>
#include <mma.h>

#include <cstring>

using namespace nvcuda;
using bf16 = __nv_bfloat16;

// A block computes TILE x TILE of the output, and each of its four warps 16 rows of that.
constexpr int TILE = 64, DEPTH = 64, THREADS = 128;
constexpr int PITCH = DEPTH + 8;  // the padding spreads a column over the banks

// Copies TILE x DEPTH of a K-major matrix, 16 bytes at a time, with zeros beyond its edges.
__device__ void load_tile(bf16 (*tile)[PITCH], const bf16 *matrix, int first, int lines, int start, int k) {
  for (int i = threadIdx.x * 8; i < TILE * DEPTH; i += THREADS * 8) {
    int line = i / DEPTH, depth = i % DEPTH;
    uint4 eight = {};
    if (first + line < lines && start + depth < k)
      eight = *reinterpret_cast<const uint4 *>(matrix + size_t(first + line) * k + start + depth);
    *reinterpret_cast<uint4 *>(&tile[line][depth]) = eight;
  }
}

__global__ void wmma_gemm(const bf16 *a, const bf16 *b, bf16 *out, int m, int n, int k) {
  __shared__ __align__(32) bf16 a_tile[TILE][PITCH];
  __shared__ __align__(32) bf16 b_tile[TILE][PITCH];
  __shared__ __align__(32) float result[TILE][TILE];
  int row = blockIdx.x * TILE, column = blockIdx.y * TILE, warp_row = threadIdx.x / 32 * 16;

  wmma::fragment<wmma::matrix_a, 16, 16, 16, bf16, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, bf16, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> accumulators[TILE / 16];
  for (auto &accumulator : accumulators) wmma::fill_fragment(accumulator, 0.0f);

  for (int start = 0; start < k; start += DEPTH) {
    load_tile(a_tile, a, row, m, start, k);
    load_tile(b_tile, b, column, n, start, k);
    __syncthreads();
    for (int depth = 0; depth < DEPTH; depth += 16) {
      wmma::load_matrix_sync(left, &a_tile[warp_row][depth], PITCH);
      for (int j = 0; j < TILE / 16; ++j) {
        wmma::load_matrix_sync(right, &b_tile[16 * j][depth], PITCH);
        wmma::mma_sync(accumulators[j], left, right, accumulators[j]);
      }
    }
    __syncthreads();
  }

  for (int j = 0; j < TILE / 16; ++j)
    wmma::store_matrix_sync(&result[warp_row][16 * j], accumulators[j], TILE, wmma::mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < TILE * TILE; i += THREADS)
    if (row + i / TILE < m && column + i % TILE < n)
      out[size_t(row + i / TILE) * n + column + i % TILE] = __float2bfloat16(result[i / TILE][i % TILE]);
}

extern "C" const char *gemmbench_run(const void *a, const void *b, void *out, int m, int n, int k,
                                     const char *dtype, const char *layout, cudaStream_t stream) {
  if (strcmp(dtype, "bf16") || strcmp(layout, "nt")) return "takes only bf16 in layout nt";
  if (k % 8) return "K must be a multiple of 8";
  dim3 grid((m + TILE - 1) / TILE, (n + TILE - 1) / TILE);
  wmma_gemm<<<grid, THREADS, 0, stream>>>((const bf16 *)a, (const bf16 *)b, (bf16 *)out, m, n, k);
  return nullptr;
}

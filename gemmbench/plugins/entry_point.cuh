// Included ahead of a .cu provider, so that the compiler checks the signature of its entry point.
#include <cuda_runtime.h>

// out[m, n] = a[m, k] @ b[k, n], on `stream`. Returns nullptr, or the reason why it declines the problem.
extern "C" const char *gemmbench_run(const void *a, const void *b, void *out, int m, int n, int k,
                                     const char *dtype, const char *layout, cudaStream_t stream);

// The library has a CUDA runtime of its own, so torch would never hear of a launch that failed.
extern "C" const char *gemmbench_launch_error() {
  cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

// Everything that only nvcc can compile: the launch syntax, shared memory and PTX. The emulator in
// tests/cuda supplies the same names, so that all other CUDA sources also run on a CPU.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#ifdef __CUDACC__
namespace fg::cuda {

template <class Params>
void start_kernel(void (*kernel)(Params), unsigned blocks, unsigned threads, size_t shared_bytes,
                  cudaStream_t stream, const Params& params) {
  kernel<<<blocks, threads, shared_bytes, stream>>>(params);
}

template <class T>
__device__ __forceinline__ T& shared_memory() {
  extern __shared__ uint4 block_memory[];
  return *reinterpret_cast<T*>(block_memory);
}

// Emits no instruction, but forces the value to be computed here. Otherwise the compiler moves each
// load down to its first use, so loads that could overlap run one after another.
__device__ __forceinline__ void pin(unsigned& value) { asm volatile("" : "+r"(value)); }
__device__ __forceinline__ void pin(const char*& value) { asm volatile("" : "+l"(value)); }

// A tensor-core product by the whole warp: sum += A Bᵀ, for fp16 A [16, 16] and B [8, 16]. With
// g = lane / 4 and t = lane % 4, each lane passes the same four columns of A's row g (`upper`), A's
// row g + 8 (`lower`) and B's row g. It receives the dot products of those two rows of A with B's
// rows 2t and 2t + 1.
__device__ __forceinline__ void mma(float (&sum)[4], uint2 upper, uint2 lower, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y));
}

// Starts a copy of 16 bytes from global to shared memory.
__device__ __forceinline__ void copy_async(void* to, const void* from) {
  const unsigned address = unsigned(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(address), "l"(__cvta_generic_to_global(from))
               : "memory");
}

// Closes the thread's current group of copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" : : : "memory");
}

// Waits until at most `Pending` of the thread's groups of copies are still in flight.
template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

}  // namespace fg::cuda
#endif

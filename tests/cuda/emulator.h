// CUDA's device functions for g++. Force-included, it lets the real .cu files run on a CPU.
// Vector and half types are the toolkit's own. emulator.cpp runs the threads.
#pragma once
#include <cuda_runtime_api.h>

#undef __forceinline__
#undef __launch_bounds__
#define __forceinline__ inline
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

extern uint3 threadIdx, blockIdx;

namespace emulator {

// Lanes meet only if they wait at the same place in the source.
struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

void run(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& body);
void* block_memory();
bool meet_block(bool vote, Site);
uint64_t shuffle(unsigned mask, uint64_t value, int from, Site);
unsigned ballot(unsigned mask, bool vote, Site);
unsigned minimum(unsigned mask, unsigned value, Site);

template <class To, class From>
To bits_as(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

}  // namespace emulator

inline void __syncthreads(emulator::Site site = {}) { emulator::meet_block(false, site); }
inline int __syncthreads_or(int vote, emulator::Site site = {}) {
  return emulator::meet_block(vote, site);
}
inline void __syncwarp(unsigned mask = ~0u, emulator::Site site = {}) {
  emulator::ballot(mask, false, site);
}
inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Site site = {}) {
  return emulator::ballot(mask, vote, site);
}
inline int __any_sync(unsigned mask, int vote, emulator::Site site = {}) {
  return emulator::ballot(mask, vote, site) != 0;
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value, emulator::Site site = {}) {
  return emulator::minimum(mask, value, site);
}
template <class T>
T __shfl_sync(unsigned mask, T value, int from, emulator::Site site = {}) {
  return emulator::bits_as<T>(
      emulator::shuffle(mask, emulator::bits_as<uint64_t>(value), from, site));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int apart, emulator::Site site = {}) {
  return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ apart, site);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int by, emulator::Site site = {}) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < by ? lane : lane - by, site);
}

template <class T>
T __ldg(const T* from) {
  return *from;
}
inline int atomicAdd(int* to, int value) { return (*to += value) - value; }
inline void atomicMax(int* to, int value) { *to = std::max(*to, value); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
#define __expf(x) exp2f((x) * 1.44269504f)  // as the hardware does; glibc has taken the name
using std::max;
using std::min;

// The names of csrc/common/hardware.cuh.
namespace fg::cuda {

template <class Params>
void start_kernel(void (*kernel)(Params), unsigned blocks, unsigned threads, size_t shared_bytes,
                  cudaStream_t, const Params& params) {
  emulator::run(blocks, threads, shared_bytes, [&] { kernel(params); });
}

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulator::block_memory());
}

template <class T>
void pin(T&) {}

void mma(float (&sum)[4], uint2 upper, uint2 lower, uint2 b, emulator::Site = {});
void copy_async(void* to, const void* from);
void commit_copies();
void finish_copies(int pending);

template <int Pending>
void wait_for_copies() {
  finish_copies(Pending);
}

}  // namespace fg::cuda

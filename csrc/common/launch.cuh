// Host-side helpers for launching CUDA kernels. None calls cudaMalloc or synchronises.
#pragma once
#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include "../aggregate/aggregate.h"
#include "../attention/attention.h"
#include "../graph/graph.h"
#include "../neighbors/batch.h"
#include "../neighbors/topk.h"
#include "hardware.cuh"

namespace fg::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
// Blocks are small, because a block occupies its registers until its slowest row is finished.
constexpr int kThreads = 128, kWarps = kThreads / kWarp;

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("fastgraph: CUDA error: ") + cudaGetErrorString(status));
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int ceil_log2(int64_t n) { return n <= 1 ? 0 : 1 + ceil_log2((n + 1) / 2); }

// Converts a size to 32 bits, after checking that a kernel can round it up without overflow.
inline int narrow(int64_t size, const char* what) {
  if (size > INT32_MAX - 1023)
    throw std::invalid_argument(std::string("fastgraph: the CUDA kernels take fewer than 2^31 ") +
                                what + ", got " + std::to_string(size));
  return int(size);
}

// Checks a row's number of features, so that its size in bytes fits 32 bits at 16 bytes each.
inline int row_width(int64_t features) {
  if (features >= 1 << 28)
    throw std::invalid_argument(
        "fastgraph: the CUDA kernels take rows of fewer than 2^28 "
        "features, got " +
        std::to_string(features));
  return int(features);
}

// The stream of one call, and the torch services that its launchers can use.
struct Context {
  cudaStream_t stream;
  int multiprocessors;
  // Memory from torch's allocator. It stays valid for all work that this call queues on the stream.
  std::function<void*(int64_t bytes)> allocate;
  // Stable argsort by torch. `keys` must be an entire buffer returned by `allocate`.
  std::function<const int64_t*(const int64_t* keys)> argsort;
  // The same for 32-bit keys. Returns the sorted keys and their order.
  std::function<std::pair<const int32_t*, const int64_t*>(const int32_t* keys)> sort;
  // An inclusive prefix sum, in place, of an entire buffer returned by `allocate`.
  std::function<void(int32_t* counts)> running_sum;

  template <class T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(allocate(count * int64_t(sizeof(T))));
  }

  template <class Params>
  void launch(void (*kernel)(Params), int64_t blocks, const Params& params,
              size_t shared_bytes = 0) const {
    if (blocks == 0) return;
    start_kernel(kernel, narrow(blocks, "blocks"), kThreads, shared_bytes, stream, params);
    check(cudaGetLastError());
  }

  void zero(void* floats, int64_t count) const {
    if (count > 0) check(cudaMemsetAsync(floats, 0, count * sizeof(float), stream));
  }
};

void run(const BuildCsrArgs&, const Context&);
void run(const TransposeCsrArgs&, const Context&);
void run(const NeighborGraphArgs&, const Context&);
void run(const SortBatchArgs&, const Context&);
void run(const GraphRangesArgs&, const Context&);
void run(const TopkArgs&, const Context&);
void run(const FarthestArgs&, const Context&);
void run(const UnitRowsArgs&, const Context&);
void run(const UnitRowsBackwardArgs&, const Context&);
void run(const StepArgs&, const Context&);
void run(const RecurrenceArgs&, const Context&);
void run(const EdgeDotArgs&, const Context&);
void run(const DegreeScaleArgs&, const Context&);
void run(const DegreeScaleBackwardArgs&, const Context&);
void run(const FactorGradientsArgs&, const Context&);
void run(const RowMaxArgs&, const Context&);
void run(const RowMaxBackwardArgs&, const Context&);
void run(const EdgeAddArgs&, const Context&);
void run(const ActivationArgs&, const Context&);
void run(const AttentionArgs&, const Context&);
void run(const AttentionBackwardArgs&, const Context&);
void run(const SoftmaxBackwardArgs&, const Context&);

}  // namespace fg::cuda

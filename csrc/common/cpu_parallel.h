// Scratch memory, and loops on torch's threads.
#pragma once
#include "cpu.h"
#include "cpu_lanes.h"

namespace fg::FG_ISA {

// An uninitialised, aligned array of plain data.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }
  Buffer(const Buffer&) = delete;
  ~Buffer() { release(data_); }

  // Makes room for `count` elements. If the buffer grows, its contents are lost.
  FG_INLINE T* reserve(int64_t count) {
    if (count > capacity_) {
      const int64_t capacity = max(count, 2 * capacity_);
      T* grown = static_cast<T*>(allocate(capacity * sizeof(T)));
      release(data_);
      data_ = grown, capacity_ = capacity;
    }
    return data_;
  }
  operator T*() const { return data_; }

 private:
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

// Hands out task numbers with work stealing. A worker takes its own contiguous range first, and
// then what is left of the other ranges. So it mostly gets the same rows as in the previous kernel,
// and finds them in its own cache.
struct Tasks {
  struct alignas(64) Range {
    int64_t taken, end;
  };
  Range* ranges;
  int workers, at, left;

  bool next(int64_t& task) {
    for (; left; --left, at = (at + 1) % workers) {
      task = __atomic_fetch_add(&ranges[at].taken, 1, __ATOMIC_RELAXED);
      if (task < ranges[at].end) return true;
    }
    return false;
  }
};

// Calls worker(tasks) once per thread. A worker allocates its scratch memory, and then calls
// tasks.next() until no task is left.
template <class F>
void parallel(int64_t count, F worker) {
  constexpr int kMost = 64;  // the maximum number of ranges; further workers share them
  const int workers = count > 1 ? min<int64_t>(count, thread_count()) : 1;
  const int parts = min(workers, kMost);
  Tasks::Range ranges[kMost];
  for (int p = 0; p < parts; ++p) ranges[p] = {count * p / parts, count * (p + 1) / parts};
  auto work = [&](int index) {
    Tasks tasks{ranges, parts, index * parts / workers, parts};
    worker(tasks);
  };
  if (workers == 1) return work(0);
  run_workers(
      workers, [](void* f, int index) { (*static_cast<decltype(work)*>(f))(index); }, &work);
}

template <class F>
void parallel_for(int64_t count, F body) {
  parallel(count, [&](Tasks& tasks) {
    for (int64_t task; tasks.next(task);) body(task);
  });
}

// Splits a CSR's rows into tasks of about equal work, independently of the number of threads. A row
// is never split, so it is summed in the same order however many threads run.
struct RowBlocks {
  static constexpr int64_t kRowCost = 4;     // the overhead of one row, counted in edges
  static constexpr int64_t kWork = 1 << 18;  // features x edges per task: tens of microseconds
  Csr csr;
  int64_t size, count;

  RowBlocks(const Csr& csr, int64_t width, int64_t most = 1 << 20) : csr(csr) {
    const int64_t total = csr.ptr[csr.rows] + kRowCost * csr.rows;
    size = max(max<int64_t>(kWork / (width + 16), 1), ceil_div(total, most));
    count = ceil_div(total, size);
  }

  int64_t first_row(int64_t task) const {
    int64_t low = 0, high = csr.rows;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (csr.ptr[middle] + kRowCost * middle < task * size)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  }
};

// Calls body(first, last) in parallel for each block of rows.
template <class F>
void for_row_blocks(const Csr& csr, int64_t width, F body) {
  const RowBlocks blocks(csr, width);
  parallel_for(blocks.count,
               [&](int64_t t) { body(blocks.first_row(t), blocks.first_row(t + 1)); });
}

// How many edges ahead a kernel prefetches neighbour rows. They take up to a third of the L1 cache,
// which is usually 48 kB on processors with AVX-512 and 32 kB on others.
constexpr int64_t prefetch_distance(int64_t row_bytes) {
  constexpr int64_t kAhead = kBytes == 64 ? 16384 : 8192, kNarrow = kAhead / 64;
  return kAhead / (row_bytes < kNarrow ? kNarrow : row_bytes > 4096 ? 4096 : row_bytes);
}

// While random row accesses fill the memory queues, the hardware prefetcher stops following the
// arrays that are read sequentially. So kernels prefetch those too, this many nodes ahead.
constexpr int64_t kNodesAhead = 4;

FG_INLINE void prefetch_slots(const Csr& csr, int64_t i) {
  const int32_t* col = csr.col + csr.ptr[i + 1];
  __builtin_prefetch(col + 128), __builtin_prefetch(col + 144);
  __builtin_prefetch(csr.ptr + i + 32);
}

// Prefetches upcoming CSR indices, and an upcoming tile of each non-null array [nodes, width].
template <class Tile, class... T>
FG_INLINE void prefetch_node(const Csr& csr, int64_t i, const Tile& tile, int64_t width,
                             const T*... arrays) {
  prefetch_slots(csr, i);
  ((arrays ? tile.prefetch(arrays + (i + kNodesAhead) * width) : void()), ...);
}

// The column indices `distance` slots after [begin, end), or those of [begin, end) itself if that
// would run past the array.
FG_INLINE const int32_t* slots_ahead(const Csr& csr, int64_t begin, int64_t end, int64_t distance) {
  return csr.col + begin + (end + distance <= csr.capacity ? distance : 0);
}

// A long row is summed in runs of this many edges, to limit the rounding error at high degrees.
constexpr int64_t kRun = 256;

// Sums N vectors over the edges [begin, end). add(edge, partial) must add one edge to `partial`.
template <class V, int N, class F>
FG_INLINE void sum_edges(V (&sum)[N], int64_t begin, int64_t end, F add) {
  FG_UNROLL
  for (int v = 0; v < N; ++v) sum[v] = V{};
  while (begin < end) {
    V partial[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) partial[v] = V{};
    for (const int64_t stop = min(end, begin + kRun); begin < stop; ++begin) add(begin, partial);
    FG_UNROLL
    for (int v = 0; v < N; ++v) sum[v] += partial[v];
  }
}

template <class T>
FG_INLINE const T* as(const void* p) {
  return static_cast<const T*>(p);
}
template <class T>
FG_INLINE T* as(void* p) {
  return static_cast<T*>(p);
}

}  // namespace fg::FG_ISA

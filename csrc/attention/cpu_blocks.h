// The CPU attention kernels process edges in blocks of four (two in double precision). All edges of
// a block belong to the same row.
//
// A kernel runs each stage on several blocks at once, even if they are in different rows. That lets
// the processor overlap the slow exponentials, and only one loop has to branch at the end of a row.
#pragma once
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

template <class T>
constexpr int kBlock = 16 / sizeof(T);  // edges in a block

// Lists the blocks of a range of rows. A row's last block is padded with copies of its last edge.
template <class T>
class Blocks {
 public:
  static constexpr int B = kBlock<T>;
  static constexpr int kAhead = 96;  // edges that may be read past the last block, to prefetch
  int64_t count = 0;

  Blocks(const Csr& csr, bool self_loops, bool with_ids = true)
      : csr_(csr), self_loops_(self_loops), with_ids_(with_ids) {}

  FG_INLINE const uint32_t* others(int64_t b) const { return other_ + b * B; }  // the neighbours
  FG_INLINE const uint32_t* ids(int64_t b) const { return id_ + b * B; }
  FG_INLINE int64_t node(int64_t b) const { return node_[b]; }
  FG_INLINE int64_t last_of_row(int64_t b) const { return (stop_[b] - 1) / B; }
  FG_INLINE bool ends_row(int64_t b) const { return stop_[b] <= (b + 1) * B; }
  // A mask of the lanes that hold a real edge, and not padding.
  FG_INLINE auto live(int64_t b) const {
    return (iota<Int<T>>() & (B - 1)) < Int<T>(stop_[b] - b * B);
  }
  // Called for each block, this prefetches the slots that are likely to be listed next.
  FG_INLINE void prefetch_slots(int64_t b) const {
    __builtin_prefetch(csr_.col + next_slot_ + b * B, 0, 2);
    if (with_ids_) __builtin_prefetch(csr_.edge + next_slot_ + b * B, 0, 2);
  }
  // The end of about `blocks` blocks from `begin`, rounded up to the end of a row.
  int64_t whole_rows(int64_t begin, int64_t blocks) const {
    return last_of_row(min(begin + blocks, count) - 1) + 1;
  }

  // Lists the rows [first, last), with any added self loop last. Calls empty(i) for an empty row.
  template <class F>
  __attribute__((noinline)) void list(int64_t first, int64_t last, F empty) {
    const Csr csr = csr_;
    const int64_t most = csr.ptr[last] - csr.ptr[first] + (last - first) * B + kAhead + kWords;
    uint32_t *other = other_.reserve(most), *id = id_.reserve(most);
    uint32_t *node = node_.reserve(most / B + kWords), *stop = stop_.reserve(most / B + kWords);
    int64_t n = 0;
    for (int64_t i = first; i < last; ++i) {
      const int64_t start = n, end = csr.ptr[i + 1];
      const uint32_t skipped = self_loops_ ? i : -1;
      for (int64_t p = csr.ptr[i]; p < end; p += kWords) {
        const Words col = words(csr.col, p);
        const unsigned kept = bits((col != skipped) & (iota<int32_t>() < int32_t(end - p)));
        compress(other + n, col, kept);
        if (with_ids_) compress(id + n, words(csr.edge, p), kept);
        n += count_lanes(kept);
      }
      if (self_loops_ && i < csr.cols) other[n] = i, id[n++] = csr.capacity + i;
      if (n == start) {
        empty(i);
        continue;
      }
      store(other + n, splat(other[n - 1]));
      if (with_ids_) store(id + n, splat(id[n - 1]));
      for (int64_t b = start / B; b * B < n; b += kWords)
        store(node + b, splat<uint32_t>(i)), store(stop + b, splat<uint32_t>(n));
      n = (n + B - 1) & -B;
    }
    count = n / B, next_slot_ = csr.ptr[last];
    for (int64_t p = 0; p < kAhead; p += kWords) {
      store(other + n + p, words(csr.col, csr.ptr[last] + p));
      store(id + n + p, words(csr.edge, csr.ptr[last] + p));
    }
  }

 private:
  using Words = Vec<uint32_t>;
  static constexpr int kWords = kLanes<uint32_t>;

  FG_INLINE Words words(const int32_t* slots, int64_t p) const {
    if (__builtin_expect(p + kWords <= csr_.capacity, 1)) return Words(load(slots + p));
    Words last{};
    for (int l = 0; p + l < csr_.capacity; ++l) last[l] = slots[p + l];
    return last;
  }

  const Csr csr_;
  const bool self_loops_, with_ids_;
  int64_t next_slot_ = 0;
  Buffer<uint32_t> other_, id_;   // for each edge
  Buffer<uint32_t> node_, stop_;  // for each block: its row, and where that row's edges end
};

// Pointers to one row of an array for each edge of a block. Usable as an operand in cpu_heads.h.
template <class T>
struct Rows {
  T* row[kBlock<T>];

  FG_INLINE Rows(const void* array, const uint32_t* index, int64_t width) {
    const int64_t bytes = width * sizeof(T);
    FG_UNROLL
    for (int u = 0; u < kBlock<T>; ++u)
      row[u] = as<T>(as<char>(const_cast<void*>(array)) + index[u] * bytes);
  }
  template <class At>
  FG_INLINE Vec<T> operator()(const At& at, int u) const {
    return at(row[u]);
  }
};

// Prefetches the start of a block's rows in an array [rows, width], unless it is null or small.
template <class T>
class Prefetcher {
 public:
  Prefetcher(const void* array, int64_t rows, int64_t width)
      : array_(rows * width * sizeof(T) > kCached ? array : nullptr), width_(width) {
    const int64_t bytes = min<int64_t>(width * sizeof(T), 1024);
    // Unless rows are aligned, their last byte may lie on one more cache line.
    last_ = bytes % 64 == 0 || (bytes & (bytes - 1)) == 0 ? (bytes - 1) & -64 : bytes - 1;
  }

  FG_INLINE void operator()(const uint32_t* index) const {
    if (!array_) return;
    const Rows<T> rows(array_, index, width_);
    const auto prefetch = [&](int64_t byte) FG_LAMBDA {
      FG_UNROLL
      for (int u = 0; u < kBlock<T>; ++u) __builtin_prefetch(as<char>(rows.row[u]) + byte);
    };
    for (int64_t byte = 0; byte < last_; byte += 64) prefetch(byte);
    prefetch(last_);
  }

 private:
  static constexpr size_t kCached = 192 << 10;  // an array of this many bytes fits any L2 cache
  const void* array_;
  int64_t width_, last_;
};

// Zero-initialised scratch memory, so that unused lanes never hold subnormals, which are slow. It
// is padded so that a whole vector can be read at any position.
template <class T>
class Zeroed {
 public:
  explicit Zeroed(int64_t count = 0) { reserve(count); }
  FG_INLINE T* reserve(int64_t count) {
    if (count <= count_) return data_;
    count_ = count;
    return as<T>(__builtin_memset(data_.reserve(count + kLanes<T>), 0, count * sizeof(T) + kBytes));
  }
  operator T*() const { return data_; }

 private:
  Buffer<T> data_;
  int64_t count_ = -1;
};

// The running sums of the current row. In a long row they are moved to a second buffer after every
// kRun edges, to limit rounding error. Read them with `take`, which resets them for the next row.
template <class T>
class RowSums {
 public:
  explicit RowSums(int64_t size) : size_(size), sums_(size), aside_(size) {}
  operator T*() const { return sums_; }

  // Call this after each block. It returns `ends_row`.
  FG_INLINE bool complete(bool ends_row) {
    ++blocks_;
    if (__builtin_expect(blocks_ >= kRunBlocks, 0)) {
      if (ends_row)
        move(aside_, sums_);
      else if (blocks_ % kRunBlocks == 0)
        move(sums_, aside_);
    }
    if (ends_row) blocks_ = 0;
    return ends_row;
  }

 private:
  static constexpr int64_t kRunBlocks = kRun / kBlock<T>;

  void move(T* from, T* to) const {
    for (int64_t at = 0; at < size_; at += kLanes<T>)
      store(to + at, load(to + at) + load(from + at)), store(from + at, Vec<T>{});
  }

  const int64_t size_;
  int64_t blocks_ = 0;
  Zeroed<T> sums_, aside_;
};

// Reads a vector of sums, and resets it to zero.
template <class T>
FG_INLINE Vec<T> take(T* sums) {
  const Vec<T> value = load(sums);
  store(sums, Vec<T>{});
  return value;
}

}  // namespace fg::FG_ISA

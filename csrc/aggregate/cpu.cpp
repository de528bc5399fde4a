// step and recurrence. Each thread owns whole rows. A tile of the row stays in registers while its
// neighbours stream past, prefetched a fixed number of slots ahead, and is written once.
#include "cpu_rows.h"

namespace fg::FG_ISA {
namespace {

// weight[e] col_scale[j] for the slots [begin, end), leaving out weights that differ by head. In a
// loop of their own, these scattered loads can overlap.
template <class T>
void find_coefficients(const StepArgs& a, int64_t begin, int64_t end, T* out) {
  const T *weight = a.heads == 1 ? as<T>(a.weight) : nullptr, *scale = as<T>(a.col_scale);
  const int32_t *col = a.csr.col + begin, *edge = a.csr.edge + begin;
  const int64_t n = end - begin;
  if (weight && scale)
    for (int64_t p = 0; p < n; ++p) out[p] = weight[edge[p]] * scale[col[p]];
  else if (weight)
    for (int64_t p = 0; p < n; ++p) out[p] = weight[edge[p]];
  else if (scale)
    for (int64_t p = 0; p < n; ++p) out[p] = scale[col[p]];
  else
    for (int64_t p = 0; p < n; ++p) out[p] = 1;
}

// A tile of one element. Degrees are a step of width one, and would waste a vector.
template <class T>
struct Scalar {
  static constexpr int kVectors = 1, offset = 0;
  FG_INLINE T load(const T* row, int) const { return *row; }
  FG_INLINE void store(T* row, int, T value) const { *row = value; }
  FG_INLINE void prefetch(const T*) const {}
};

constexpr int64_t kNearBytes = (kBytes == 64 ? 768 : 384) << 10;  // this much of x fits in L2

// Returns whether the slots [begin, end) need no prefetch per edge, which for narrow rows is half
// of all instructions. That is so if x is small, or if a sample of the slots points into a short
// range of its rows, as in a batch of small graphs. That range is then prefetched here.
bool fetch_if_local(const StepArgs& a, int64_t begin, int64_t end, int64_t row_bytes) {
  if (a.csr.cols * row_bytes <= kNearBytes) return true;
  int64_t low = INT32_MAX, high = 0;
  for (int64_t p = begin; p < end; p += (end - begin) / 16 + 1)
    low = min<int64_t>(low, a.csr.col[p]), high = max<int64_t>(high, a.csr.col[p]);
  if (2 * (high - low) > end - begin || (high - low) * row_bytes > kNearBytes) return false;
  for (int64_t at = low * row_bytes; at < high * row_bytes; at += 64)
    __builtin_prefetch(as<char>(a.x) + at, 0, 2);
  return true;
}

// Orders the rows [first, last) by their number of edges. With few features, mispredicting the end
// of a row's loop costs more than the row's work. In this order most loops run as often as the one
// before, so the processor predicts them.
void order_by_length(const Csr& csr, int64_t first, int64_t last, int32_t* order) {
  constexpr int kLongest = 63;
  int32_t next[kLongest + 2] = {};
  const auto length = [&](int64_t i)
                          FG_LAMBDA { return min(csr.ptr[i + 1] - csr.ptr[i], kLongest); };
  for (int64_t i = first; i < last; ++i) ++next[length(i) + 1];
  for (int n = 0; n < kLongest; ++n) next[n + 1] += next[n];
  for (int64_t i = first; i < last; ++i) order[next[length(i)]++] = i;
}

// Mode::Local expects the neighbours' rows to be in cache, and takes the rows in a given order. The
// other modes prefetch the neighbours' rows.
enum class Mode { Local, Prefetch, Centered, Heads };

// `coefficient` starts at the first row's first slot.
template <class S, Mode kMode, class Tile, class T = Accumulator<S>>
__attribute__((noinline)) void step_rows(const StepArgs a, const Tile tile, int64_t first,
                                         int64_t last, const T* coefficient,
                                         const int32_t* order = nullptr) {
  constexpr int N = Tile::kVectors;
  const S* x = as<S>(a.x);
  using V = decltype(tile.load(x, 0));
  const TileWeights<T, kMode == Mode::Heads ? N : 1> weights(
      kMode == Mode::Heads ? a.weight : nullptr, a.heads, a.width, tile.offset);
  const int64_t width = a.width, distance = prefetch_distance(N * kLanes<T> * sizeof(S));
  const int64_t first_slot = a.csr.ptr[first];
  for (int64_t n = first; n < last; ++n) {
    const int64_t i = kMode == Mode::Local ? order[n - first] : n;
    const RowSlots slots(a.csr, i, distance);
    const T* factors = coefficient + (slots.begin - first_slot);
    const int64_t row = i * width, skipped = a.skip_loops ? i : -1;
    // Rows taken out of order cannot be prefetched just ahead, so those of the next block are.
    const int64_t coming = kMode == Mode::Local ? min(n + last - first, a.csr.rows - 1) : i;
    if (!std::is_same_v<V, T>)
      prefetch_node(a.csr, coming, tile, width, as<S>(a.out), as<S>(a.plus), as<S>(a.minus));
    // In a tile of one vector, each addition would wait for the one before. So two sums are used in
    // turn.
    constexpr bool kTurns = N == 1;
    V sum[kTurns ? 2 * N : N];
    sum_edges(sum, 0, slots.count, [&](int64_t p, V* partial) FG_LAMBDA {
      if (kMode != Mode::Local) tile.prefetch(x + slots.col_ahead[p] * width);
      if (__builtin_expect(slots.col[p] == skipped, 0)) return;
      const S* neighbour = x + slots.col[p] * width;
      [[maybe_unused]] V weight[N];
      if constexpr (kMode == Mode::Heads) weights.spread(slots, p, weight);
      const V factor = factors[p] - V{};
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        V value = tile.load(neighbour, v);
        if constexpr (kMode == Mode::Centered) value -= tile.load(as<S>(a.center) + row, v);
        if constexpr (kMode == Mode::Heads) value *= weight[v];
        if constexpr (std::is_same_v<V, T>)
          value = factor * value + partial[v];
        else
          value = fma(factor, value, partial[v]);
        if constexpr (kTurns)
          partial[v] = partial[N + v], partial[N + v] = value;
        else
          partial[v] = value;
      }
    });

    const T alpha = a.alpha, scale = a.row_scale ? alpha * as<T>(a.row_scale)[i] : alpha;
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      if constexpr (kTurns) sum[v] += sum[N + v];
      V out = sum[v] * scale;
      if (a.diagonal)
        out += alpha * as<T>(a.diagonal)[i * a.diagonal_stride] * tile.load(x + row, v);
      if (a.plus) out += tile.load(as<S>(a.plus) + row, v);
      if (a.minus) out -= tile.load(as<S>(a.minus) + row, v);
      tile.store(as<S>(a.out) + row, v, out);
    }
  }
}

template <class S>
bool is_narrow(const StepArgs& a) {
  return a.width <= kLanes<Accumulator<S>> && a.heads == 1 && !a.center;
}

// `coefficient` starts at the block's first slot. `order` lists its rows, if they are narrow.
template <class S, class T = Accumulator<S>>
void step_block(const StepArgs& a, int64_t first, int64_t last, const T* coefficient,
                const int32_t* order) {
  if (a.heads > 1) {
    return for_row_tiles<S, 4>(
        a.width, [&](auto tile) { step_rows<S, Mode::Heads>(a, tile, first, last, coefficient); });
  }
  if constexpr (std::is_same_v<S, T>) {
    if (a.center)
      return for_row_tiles<S, kBusyTile>(a.width, [&](auto tile) {
        step_rows<S, Mode::Centered>(a, tile, first, last, coefficient);
      });
    if (a.width == 1)
      return step_rows<S, Mode::Local>(a, Scalar<T>{}, first, last, coefficient, order);
  }
  for_row_tiles<S>(a.width, [&](auto tile) {
    if constexpr (tile.kVectors == 1)
      if (is_narrow<S>(a) &&
          fetch_if_local(a, a.csr.ptr[first], a.csr.ptr[last], a.width * sizeof(S)))
        return step_rows<S, Mode::Local>(a, tile, first, last, coefficient, order);
    step_rows<S, Mode::Prefetch>(a, tile, first, last, coefficient);
  });
}

template <class S>
void step(const StepArgs& a) {
  const RowBlocks blocks(a.csr, a.width);
  parallel(blocks.count, [&](Tasks& tasks) {
    Buffer<Accumulator<S>> coefficient;
    Buffer<int32_t> order;
    for (int64_t task; tasks.next(task);) {
      const int64_t first = blocks.first_row(task), last = blocks.first_row(task + 1);
      const int64_t begin = a.csr.ptr[first], end = a.csr.ptr[last];
      auto* found = coefficient.reserve(end - begin);
      find_coefficients(a, begin, end, found);
      if (is_narrow<S>(a)) order_by_length(a.csr, first, last, order.reserve(last - first));
      step_block<S>(a, first, last, found, order);
    }
  });
}

// A block of rows in a recurrence. Its next hop can run once the blocks that it reads have done as
// many hops as it has.
struct Progress {
  int64_t first, last;  // its rows
  int64_t low, high;    // the least and the greatest row that it reads
  int64_t hops;         // how many it has done
};

Progress survey(const Csr& csr, int64_t first, int64_t last) {
  using V = Vec<int32_t>;
  V low = splat(int32_t(first)), high = low;
  int64_t p = csr.ptr[first];
  for (; p + kLanes<int32_t> <= csr.ptr[last]; p += kLanes<int32_t>)
    low = min(low, load(csr.col + p)), high = max(high, load(csr.col + p));
  for (; p < csr.ptr[last]; ++p)
    low = min(low, splat(csr.col[p])), high = max(high, splat(csr.col[p]));
  return {first, last, min_across(low)[0], max_across(high)[0], 0};
}

// A thread runs the first hop on a range of consecutive blocks, and runs each later hop of a block
// as soon as its inputs are ready. So in a batch of small graphs, all hops of a graph run while it
// is in cache. Blocks that read from outside the thread's range are finished afterwards, one hop at
// a time.
template <class S>
void recurrence(const RecurrenceArgs& r) {
  const Csr& csr = r.matrix.csr;
  const RowBlocks blocks(csr, r.matrix.width);
  const Buffer<Accumulator<S>> coefficient(csr.ptr[csr.rows]);
  const Buffer<int32_t> order(csr.rows);
  const Buffer<Progress> progress(blocks.count);
  const auto advance = [&](Progress& block) {
    step_block<S>(hop_of(r, block.hops++), block.first, block.last,
                  coefficient + csr.ptr[block.first], order + block.first);
  };

  const int64_t stretches = min<int64_t>(blocks.count, 4 * thread_count());
  parallel_for(stretches, [&](int64_t s) {
    const int64_t begin = blocks.count * s / stretches, end = blocks.count * (s + 1) / stretches;
    // For each hop: the next block to try, and the rows [from, to) that have all done that hop.
    struct Front {
      int64_t block, from, to;
    };
    const Buffer<Front> fronts(r.hops);
    const int64_t start = blocks.first_row(begin);
    for (int64_t k = 0; k < r.hops; ++k) fronts[k] = {begin, start, start};
    for (int64_t b = begin; b < end; ++b) {
      Progress& block = progress[b] = survey(csr, fronts[0].to, blocks.first_row(b + 1));
      const int64_t slot = csr.ptr[block.first];
      find_coefficients(r.matrix, slot, csr.ptr[block.last], coefficient + slot);
      if (is_narrow<S>(r.matrix))
        order_by_length(csr, block.first, block.last, order + block.first);
      advance(block);
      fronts[0] = {b + 1, start, block.last};
      for (int64_t k = 1; k < r.hops; ++k) {
        const Front& before = fronts[k - 1];
        for (Front& front = fronts[k]; front.block < before.block; ++front.block) {
          Progress& next = progress[front.block];
          if (next.high >= before.to && next.low >= before.from) break;
          if (next.low >= before.from)
            advance(next);
          else
            front.from = next.last;
          front.to = next.last;
        }
      }
    }
  });
  for (int64_t k = 1; k < r.hops; ++k) {
    bool left_over = false;
    for (int64_t b = 0; b < blocks.count; ++b) left_over |= progress[b].hops == k;
    if (!left_over) continue;
    parallel_for(blocks.count, [&](int64_t b) {
      if (progress[b].hops == k) advance(progress[b]);
    });
  }
}

}  // namespace

void run(const RecurrenceArgs& a) {
  with_storage(a.matrix.dtype, [&](auto storage) { recurrence<decltype(storage)>(a); });
}

void run(const StepArgs& a) {
  with_storage(a.dtype, [&](auto storage) { step<decltype(storage)>(a); });
}

}  // namespace fg::FG_ISA

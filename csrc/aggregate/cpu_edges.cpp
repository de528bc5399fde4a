// edge_dot and edge_add, whose results are per edge. A thread owns whole rows of the CSR, so that
// it reads each row's own features once, and writes wherever that row's edges have their places.
#include "cpu_rows.h"

namespace fg::FG_ISA {
namespace {

// Prefetches at most a row's first 512 bytes. The processor's own prefetcher fetches the rest.
template <class S>
FG_INLINE void prefetch_row(const S* row, int64_t width) {
  const int64_t count = min<int64_t>(width, 512 / sizeof(S));
  for (int64_t f = 0; f < count; f += 64 / sizeof(S)) __builtin_prefetch(row + f);
  if (width % (64 / sizeof(S))) __builtin_prefetch(row + count - 1);
}

// Lane l gets v[l / R].
template <int R, class V, size_t... I>
FG_INLINE V repeat_lanes(V v, std::index_sequence<I...>) {
  return __builtin_shufflevector(v, v, (I / R)...);
}

// out[edge[n]] = the first `heads` of sums[n], for rows of `stride` sums and n < count.
template <class T>
void write_sums(const T* sums, int64_t stride, const int32_t* edge, int64_t count, int64_t heads,
                T* out) {
  if (heads == 1) {
    for (int64_t n = 0; n < count; ++n) out[edge[n]] = sums[n * stride];
    return;
  }
  for_row_tiles<T, 4>(heads, [&](auto tile) FG_LAMBDA {
    for (int64_t n = 0; n < count; ++n) {
      FG_UNROLL
      for (int v = 0; v < tile.kVectors; ++v)
        tile.store(out + edge[n] * heads, v, tile.load(sums + n * stride, v));
    }
  });
}

// The dot products of a batch of edges take three loops. The first stores vectors of products, in
// which each group of R lanes belongs to one head. The second sums those groups for R vectors at a
// time, whichever edges they belong to, and the third writes each edge's sums to its place.
//
// Heads of exactly R features stay side by side, as they lie in memory. A head of any other width
// is summed into one vector, and R is then the number of lanes.
template <class S, int R, bool kSideBySide, bool kWinners, class T = Accumulator<S>>
__attribute__((noinline)) void dot_rows(const EdgeDotArgs a, int64_t first, int64_t last) {
  constexpr int W = kLanes<T>;
  using V = Vec<T>;
  const Csr& csr = a.csr;
  const int64_t width = a.width, heads = a.heads, distance = prefetch_distance(width * sizeof(T));
  const int64_t vectors = kSideBySide ? ceil_div(width, W) : heads;  // for each edge
  const int64_t stride = vectors * (W / R);                          // its sums, with padding
  const int64_t head_width = width / heads, batch = max<int64_t>(128 / vectors, 1);
  const Span<T> span(kSideBySide ? width : head_width);
  const Buffer<V> products(batch * vectors + R);
  V* next = products;
  int64_t written = csr.ptr[first];

  const auto finish_batch = [&](int64_t end) FG_LAMBDA {
    FG_UNROLL
    for (int v = 0; v < R; ++v) next[v] = V{};
    V* sums = products;
    for (const V* from = products; from < next; from += R) *sums++ = lane_sums<V, R>(from);
    write_sums(as<T>(products + 0), stride, csr.edge + written, end - written, heads, as<T>(a.out));
    next = products, written = end;
  };

  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(csr, i, distance);
    const S *own = as<S>(a.a) + i * width, *best = kWinners ? as<S>(a.best) + i * width : nullptr;
    const int64_t skipped = a.skip_loops ? i : -1;
    prefetch_slots(csr, i), prefetch_row(own + kNodesAhead * width, width);
    for (int64_t p = 0; p < row.count; ++p) {
      const S *other = as<S>(a.b) + row.col[p] * width,
              *later = as<S>(a.b) + row.col_ahead[p] * width;
      const T* weights = kWinners ? as<T>(a.weight) + row.edge[p] * heads : nullptr;
      const int64_t later_edge = row.edge_ahead[p] * heads;
      for (int64_t h = 0; h < heads; h += 64 / sizeof(T)) {
        __builtin_prefetch(as<T>(a.out) + later_edge + h);
        if (kWinners) __builtin_prefetch(as<T>(a.weight) + later_edge + h);
      }
      // `read` is a whole load or a partial one.
      const auto plus_product = [&](V sum, auto read, int64_t f, V weight) FG_LAMBDA {
        __builtin_prefetch(later + f);
        const V theirs = read(other + f), more = fma(read(own + f), theirs, sum);
        if constexpr (kWinners) return weight * theirs == read(best + f) ? more : sum;
        return more;
      };
      const auto whole = [](const S* at) FG_LAMBDA { return load(at); };
      const auto tail = [&](const S* at) FG_LAMBDA { return load(span.tail, at); };
      if (__builtin_expect(row.col[p] == skipped, 0)) {
        for (int64_t v = 0; v < vectors; ++v) *next++ = V{};
      } else if constexpr (kSideBySide) {
        const auto weights_at = [&](int64_t f, int lanes) FG_LAMBDA {
          const V loaded = kWinners ? Part<T>{lanes / R}.load(weights + f / R) : V{};
          return repeat_lanes<R>(loaded, std::make_index_sequence<W>());
        };
        for (int64_t f = 0; f < span.last; f += W)
          *next++ = plus_product(V{}, whole, f, weights_at(f, W));
        *next++ = plus_product(V{}, tail, span.last, weights_at(span.last, span.tail.n));
      } else {
        for (int64_t h = 0, start = 0; h < heads; ++h, start += head_width) {
          const V weight = kWinners ? splat(weights[h]) : V{};
          V sum = plus_product(V{}, tail, start + span.last, weight);
          for (int64_t f = 0; f < span.last; f += W)
            sum = plus_product(sum, whole, start + f, weight);
          *next++ = sum;
        }
      }
      if (span.tail.n < W) __builtin_prefetch(later + width - 1);
      if (row.begin + p + 1 - written == batch) finish_batch(written + batch);
    }
  }
  finish_batch(csr.ptr[last]);
}

// Calls dot_rows with R equal to the heads' width, if that is a power of two that fits a vector.
template <class S, bool kWinners, int R = 1>
void dot_block(const EdgeDotArgs& a, int64_t first, int64_t last) {
  if (a.width == a.heads * R) return dot_rows<S, R, true, kWinners>(a, first, last);
  if constexpr (R < kLanes<Accumulator<S>>)
    dot_block<S, kWinners, 2 * R>(a, first, last);
  else
    dot_rows<S, R, false, kWinners>(a, first, last);
}

// edge_dot for rows of one feature, such as the scales of the two ends of each edge.
template <class T>
void multiply_ends(const EdgeDotArgs a, int64_t first, int64_t last) {
  const Csr& csr = a.csr;
  for (int64_t i = first; i < last; ++i) {
    const int64_t skipped = a.skip_loops ? i : -1;
    const T own = as<T>(a.a)[i];
    for (int64_t p = csr.ptr[i], end = csr.ptr[i + 1]; p < end; ++p)
      as<T>(a.out)[csr.edge[p]] = csr.col[p] == skipped ? 0 : own * as<T>(a.b)[csr.col[p]];
  }
}

template <class S>
void edge_dot(const EdgeDotArgs& a) {
  using T = Accumulator<S>;
  if (a.width == 0) {
    for (int64_t n = 0; n < a.csr.capacity * a.heads; ++n) as<T>(a.out)[n] = 0;
    return;
  }
  zero_dead_slots(a.csr, as<T>(a.out), a.heads);
  for_row_blocks(a.csr, a.width, [&](int64_t first, int64_t last) {
    if constexpr (std::is_same_v<S, T>) {
      if (a.best) return dot_block<S, true>(a, first, last);
      if (a.width == 1) return multiply_ends<T>(a, first, last);
    }
    dot_block<S, false>(a, first, last);
  });
}

template <class S, class Tile>
__attribute__((noinline)) void add_rows(const EdgeAddArgs a, const Tile tile, int64_t first,
                                        int64_t last) {
  constexpr int N = Tile::kVectors;
  using V = Vec<Accumulator<S>>;
  const int64_t width = a.width, distance = prefetch_distance(2 * N * kLanes<Lane<V>> * sizeof(S));
  const S *others = as<S>(a.other), *per_edge = as<S>(a.per_edge), *best = as<S>(a.best);
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, distance);
    prefetch_node(a.csr, i, tile, width, as<S>(a.own), best);
    V own[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) own[v] = tile.load(as<S>(a.own) + i * width, v);
    for (int64_t p = 0; p < row.count; ++p) {
      tile.prefetch(as<S>(a.out) + row.edge_ahead[p] * width);
      if (others) tile.prefetch(others + row.col_ahead[p] * width);
      if (per_edge) tile.prefetch(per_edge + row.edge_ahead[p] * width);
      const int64_t neighbour = row.col[p] * width, edge = row.edge[p] * width;
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        V out = own[v];
        if (others) out += tile.load(others + neighbour, v);
        if (best)
          out = tile.load(per_edge + edge, v) == tile.load(best + i * width, v) ? out : V{};
        else if (per_edge)
          out += tile.load(per_edge + edge, v);
        tile.store(as<S>(a.out) + edge, v, out);
      }
    }
  }
}

}  // namespace

void run(const EdgeDotArgs& a) {
  with_storage(a.dtype, [&](auto storage) { edge_dot<decltype(storage)>(a); });
}

void run(const EdgeAddArgs& a) {
  if (a.width == 0) return;
  with_storage(a.dtype, [&](auto storage) {
    using S = decltype(storage);
    zero_dead_slots(a.csr, as<S>(a.out), a.width);
    for_row_blocks(a.csr, a.width, [&](int64_t first, int64_t last) {
      for_row_tiles<S>(a.width, [&](auto tile) { add_rows<S>(a, tile, first, last); });
    });
  });
}

}  // namespace fg::FG_ISA

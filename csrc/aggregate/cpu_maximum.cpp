// row_max and its backward. As in a step, a thread owns whole rows. A tile of the row stays in
// registers while its neighbours stream past.
#include "cpu_rows.h"

namespace fg::FG_ISA {
namespace {

// A minimum is the maximum of the values with their sign bits flipped, flipped back.
template <class S, bool kWeighted, class Tile, class T = Accumulator<S>>
__attribute__((noinline)) void rows(const RowMaxArgs a, const Tile tile, int64_t first,
                                    int64_t last) {
  constexpr int N = Tile::kVectors;
  using V = Vec<T>;
  using Bits = Vec<Int<T>>;
  const TileWeights<T, N> weights(a.weight, a.heads, a.width, tile.offset);
  const Bits flip = a.smallest ? Bits(-V{}) : Bits{};
  const S* x = as<S>(a.x);
  const int64_t width = a.width, distance = prefetch_distance(N * kBytes);
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, distance);
    prefetch_node(a.csr, i, tile, width, as<S>(a.out), as<T>(a.ties));
    V best[N];
    Bits ties[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v)
      best[v] = row.count ? splat(-kInfinity<T>) : V(flip), ties[v] = Bits{};
    for (int64_t p = 0; p < row.count; ++p) {
      tile.prefetch(x + row.col_ahead[p] * width);
      [[maybe_unused]] V weight[N];
      if constexpr (kWeighted) weights.spread(row, p, weight);
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        V value = tile.load(x + row.col[p] * width, v);
        if constexpr (kWeighted) value *= weight[v];
        value = V(Bits(value) ^ flip);
        ties[v] = value > best[v] ? Bits{} : ties[v];
        ties[v] = value >= best[v] ? ties[v] + 1 : ties[v];
        best[v] = value != value ? value : max(value, best[v]);
      }
    }
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      tile.store(as<S>(a.out) + i * width, v, V(Bits(best[v]) ^ flip));
      if (!a.ties) continue;
      tile.store(as<T>(a.ties) + i * width, v,
                 __builtin_convertvector(max(ties[v], Bits{} + 1), V));
    }
  }
}

template <class S, bool kWeighted, class Tile, class T = Accumulator<S>>
__attribute__((noinline)) void rows(const RowMaxBackwardArgs a, const Tile tile, int64_t first,
                                    int64_t last) {
  constexpr int N = Tile::kVectors;
  using V = Vec<T>;
  const TileWeights<T, N> weights(a.weight, a.heads, a.width, tile.offset);
  const S* out = as<S>(a.out);
  const T* share = as<T>(a.share);
  const int64_t width = a.width, distance = prefetch_distance(2 * N * kBytes);
  for (int64_t j = first; j < last; ++j) {
    const RowSlots row(a.csr, j, distance);
    prefetch_node(a.csr, j, tile, width, as<S>(a.x), as<S>(a.grad));
    V own[N], sum[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) own[v] = tile.load(as<S>(a.x) + j * width, v);
    sum_edges(sum, 0, row.count, [&](int64_t p, V* partial) FG_LAMBDA {
      tile.prefetch(out + row.col_ahead[p] * width);
      tile.prefetch(share + row.col_ahead[p] * width);
      [[maybe_unused]] V weight[N];
      if constexpr (kWeighted) weights.spread(row, p, weight);
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        V sent = own[v], given = tile.load(share + row.col[p] * width, v);
        if constexpr (kWeighted) sent *= weight[v], given *= weight[v];
        partial[v] += sent == tile.load(out + row.col[p] * width, v) ? given : V{};
      }
    });
    FG_UNROLL
    for (int v = 0; v < N; ++v) tile.store(as<S>(a.grad) + j * width, v, sum[v]);
  }
}

template <class Args>
void run_on_blocks(const Args& a) {
  if (a.width == 0) return;
  with_storage(a.dtype, [&](auto storage) {
    using S = decltype(storage);
    using T = Accumulator<S>;
    for_row_blocks(a.csr, a.width, [&](int64_t first, int64_t last) {
      for_row_tiles<S, kBusyTile>(a.width, [&](auto tile) {
        if constexpr (std::is_same_v<S, T>)
          if (a.weight) return rows<S, true>(a, tile, first, last);
        rows<S, false>(a, tile, first, last);
      });
    });
  });
}

}  // namespace

void run(const RowMaxArgs& a) { run_on_blocks(a); }
void run(const RowMaxBackwardArgs& a) { run_on_blocks(a); }

}  // namespace fg::FG_ISA

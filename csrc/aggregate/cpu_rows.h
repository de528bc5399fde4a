// What the CPU kernels over edges share: a row's slots, and weights that differ by head.
#pragma once
#include "../common/cpu_bfloat16.h"
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

// The slots of one row. The `_ahead` arrays are about `distance` slots further on, for prefetching.
struct RowSlots {
  int64_t begin, count;
  const int32_t *col, *edge, *col_ahead, *edge_ahead;

  FG_INLINE RowSlots(const Csr& csr, int64_t i, int64_t distance)
      : begin(csr.ptr[i]),
        count(csr.ptr[i + 1] - begin),
        col(csr.col + begin),
        edge(csr.edge + begin),
        col_ahead(slots_ahead(csr, begin, begin + count, distance)),
        edge_ahead(csr.edge + (col_ahead - csr.col)) {}
};

#if defined(__AVX512F__)
// A whole row of at most kRowBytes, 16 or 32. A masked access waits for every cache line under it,
// wanted or not, so this tile uses one that is no wider than it must be.
template <class T, int kRowBytes>
struct ShortTile {
  static constexpr int kVectors = 1, offset = 0;
  __mmask8 words;
  bool straddles;  // whether some rows lie in two cache lines

  explicit ShortTile(int width)
      : words((1u << width * sizeof(T) / 4) - 1), straddles(width * sizeof(T) != kRowBytes) {}

  FG_INLINE Vec<T> load(const T* row, int) const {
    if (kRowBytes == 16) return Vec<T>(_mm512_zextps128_ps512(_mm_maskz_loadu_ps(words, row)));
    const __m256 half = _mm256_maskz_loadu_ps(words, row);
    return Vec<T>(__builtin_shufflevector(half, __m256{}, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,
                                          13, 14, 15));
  }
  FG_INLINE void store(T* row, int, Vec<T> value) const {
    const Vec<float> v = Vec<float>(value);
    if (kRowBytes == 16)
      return _mm_mask_storeu_ps(row, words, __builtin_shufflevector(v, v, 0, 1, 2, 3));
    _mm256_mask_storeu_ps(row, words, __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7));
  }
  FG_INLINE void prefetch(const T* row) const {
    __builtin_prefetch(row);
    if (straddles) __builtin_prefetch(row + kRowBytes / sizeof(T) - 1);
  }
};
#endif

// The widest tile of a kernel that holds two or three registers for each of its vectors.
constexpr int kBusyTile = kRegisters / 4;

// Calls body(tile) for tiles that cover a row of `width` elements, which are stored as S.
template <class S, int kMost = 8, class F>
FG_INLINE void for_row_tiles(int64_t width, F body) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<S, float>) {
    if (width > 0 && width <= 4) return body(ShortTile<S, 16>(width));
    if (width > 0 && width <= 8) return body(ShortTile<S, 32>(width));
  }
#endif
  for_tiles_of<S, kMost>(width, body);
}

// Zeroes the rows of the dead slots in an array [capacity, width].
template <class S>
void zero_dead_slots(const Csr& csr, S* array, int64_t width) {
  for (int64_t p = csr.ptr[csr.rows]; width && p < csr.capacity; ++p)
    __builtin_memset(array + csr.edge[p] * width, 0, width * sizeof(S));
}

// Gives each lane of a tile of N vectors the weight of its head, from an array [capacity, heads].
template <class T, int N>
struct TileWeights {
  static constexpr int W = kLanes<T>;
  const T* data;
  int64_t heads;
  Part<T> few;           // all heads, if one vector has room for them
  int64_t start[N];      // otherwise, the head from which a vector's weights are loaded
  Vec<Int<T>> index[N];  // each lane's head, counted from `start`

  TileWeights(const void* weight, int64_t heads, int64_t width, int64_t offset)
      : data(as<T>(weight)), heads(heads), few{heads <= W ? int(heads) : 0} {
    if (!data) return;
    const int64_t head_width = width / heads;
    int64_t head = offset / head_width, left = head_width - offset % head_width;
    for (int v = 0; v < N; ++v) {
      start[v] = min(head, max<int64_t>(heads - W, 0));
      for (int l = 0; l < W; ++l) {
        index[v][l] = head - start[v];
        if (--left == 0 && head + 1 < heads) ++head, left = head_width;
      }
    }
  }

  // Fills `factors` with the weights of the row's p-th edge.
  FG_INLINE void spread(const RowSlots& row, int64_t p, Vec<T> (&factors)[N]) const {
    const T *weights = data + row.edge[p] * heads, *later = data + row.edge_ahead[p] * heads;
    if (kPermutes<T> && few.n) {
      __builtin_prefetch(later);
      if (few.n & (few.n - 1)) __builtin_prefetch(later + few.n - 1);  // it may span two lines
      const Vec<T> all = few.load_few(weights);
      FG_UNROLL
      for (int v = 0; v < N; ++v) factors[v] = permute(all, index[v]);
      return;
    }
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      __builtin_prefetch(later + start[v]);
      if constexpr (kPermutes<T>) {
        factors[v] = permute(load(weights + start[v]), index[v]);
      } else {
        T lanes[W];
        FG_UNROLL
        for (int l = 0; l < W; ++l) lanes[l] = weights[start[v] + index[v][l]];
        factors[v] = load(lanes);
      }
    }
    __builtin_prefetch(later + start[N - 1] + index[N - 1][W - 1]);
  }
};

}  // namespace fg::FG_ISA

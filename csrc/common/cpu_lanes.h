// Helpers on the vector type: reductions across lanes, loops along a row, and the exponential.
#pragma once
#include "cpu_vec.h"

namespace fg::FG_ISA {

// Swaps each lane of a whose index has bit D set with the lane of b that has that bit cleared.
template <int D, class V, size_t... I>
FG_INLINE void exchange(V& a, V& b, std::index_sequence<I...>) {
  constexpr int W = sizeof...(I);
  const V low = __builtin_shufflevector(a, b, (I & D ? W + (I ^ D) : I)...);
  b = __builtin_shufflevector(a, b, (I & D ? W + I : I ^ D)...);
  a = low;
}
template <int D, class V>
FG_INLINE void exchange(V& a, V& b) {
  exchange<D>(a, b, std::make_index_sequence<kLanes<Lane<V>>>());
}

// Transposes a square of vectors.
template <class V, int D = kLanes<Lane<V>> / 2>
FG_INLINE void transpose(V* v) {
  FG_UNROLL
  for (int i = 0; i < kLanes<Lane<V>>; ++i)
    if (!(i & D)) exchange<D>(v[i], v[i + D]);
  if constexpr (D > 1) transpose<V, D / 2>(v);
}

// A horizontal add. Each group of P lanes gets the sums of a's adjacent pairs, and then of b's.
template <int P, class V, size_t... I>
FG_INLINE V pair_sums(V a, V b, std::index_sequence<I...>) {
  constexpr int W = sizeof...(I);
#define FG_EVEN (I / P * P + 2 * I % P + (I % P < P / 2 ? 0 : W))
  return __builtin_shufflevector(a, b, FG_EVEN...) +
         __builtin_shufflevector(a, b, (FG_EVEN + 1)...);
#undef FG_EVEN
}

template <int P, int N, class V>
FG_INLINE V sums_in_parts(const V* v) {
  if constexpr (N == 1)
    return *v;
  else
    return pair_sums<P>(sums_in_parts<P, N / 2>(v), sums_in_parts<P, N / 2>(v + N / 2),
                        std::make_index_sequence<kLanes<Lane<V>>>());
}

// Takes R lanes from each half in turn.
template <int R, class V, size_t... I>
FG_INLINE V interleave_halves(V v, std::index_sequence<I...>) {
  return __builtin_shufflevector(v, v,
                                 (I / R % 2 * (sizeof...(I) / 2) + I / (2 * R) * R + I % R)...);
}

// Sums each group of N consecutive lanes in each of N vectors, in a fixed order. With the default
// N, lane l of the result is the sum of all lanes of v[l].
template <class V, int N = kLanes<Lane<V>>>
FG_INLINE V lane_sums(const V* v) {
  constexpr int W = kLanes<Lane<V>>, H = W / 2;
  // On AVX2, shuffles between the two halves of a vector are slow, so only the last step uses one.
  if constexpr (kBytes != 32 || N == 1) {
    return sums_in_parts<W, N>(v);
  } else if constexpr (N < W) {
    return interleave_halves<H / N>(sums_in_parts<H, N>(v), std::make_index_sequence<W>());
  } else {
    V a = sums_in_parts<H, H>(v), b = sums_in_parts<H, H>(v + H);
    exchange<H>(a, b);
    return a + b;
  }
}

// Reduces all lanes that are a multiple of `period` (a power of two) apart, and broadcasts the
// result back to those lanes.
template <class V, class F, int D = kLanes<Lane<V>> / 2>
FG_INLINE V across(V v, F combine, int period = 1) {
  if (D < period) return v;
  V other = v;
  exchange<D>(v, other);
  if constexpr (D == 1)
    return combine(v, other);
  else
    return across<V, F, D / 2>(combine(v, other), combine, period);
}
template <class V>
FG_INLINE V sum_across(V v, int period = 1) {
  return across(v, [](V a, V b) FG_LAMBDA { return a + b; }, period);
}
template <class V>
FG_INLINE V min_across(V v, int period = 1) {
  return across(v, [](V a, V b) FG_LAMBDA { return min(a, b); }, period);
}
template <class V>
FG_INLINE V max_across(V v, int period = 1) {
  return across(v, [](V a, V b) FG_LAMBDA { return max(a, b); }, period);
}

// A row of `width` > 0 elements: whole vectors, then a last one that may be partial.
template <class T>
struct Span {
  int64_t last;  // where the last vector starts
  Part<T> tail;

  explicit Span(int64_t width)
      : last((width - 1) / kLanes<T> * kLanes<T>), tail{int(width - last)} {}

  // Accumulates sum = term(one vector of each row..., sum) over the whole width.
  template <class F, class... Rows>
  FG_INLINE Vec<T> fold(F term, Rows... rows) const {
    Vec<T> sum = term(tail.load(rows + last)..., Vec<T>{});
    for (int64_t f = 0; f < last; f += kLanes<T>) sum = term(load(rows + f)..., sum);
    return sum;
  }
  FG_INLINE Vec<T> dot(const T* a, const T* b) const {
    return fold([](Vec<T> x, Vec<T> y, Vec<T> sum) FG_LAMBDA { return fma(x, y, sum); }, a, b);
  }
};

// N consecutive vectors of a row, few enough to stay in registers while a kernel loops over the
// row's edges. The last vector may be partial. Above four vectors only even N are compiled, to save
// build time, so there the last vector may be empty and the one before it partial.
template <class T, int N>
struct Tile {
  static constexpr int kVectors = N, W = kLanes<T>;
  int64_t offset;
  Part<T> tail, before;
  int last;  // the offset of the last vector, or 0 if it is empty, to avoid touching a cache line

  Tile(int64_t offset, int width)
      : offset(offset),
        tail{max(width - (N - 1) * W, 0)},
        before{min(width - (N - 2) * W, W)},
        last(tail.n ? (N - 1) * W : 0) {}

  // The empty asm hides the address from GCC, which would otherwise keep a separate base address
  // for each vector of the tile and run out of registers.
  FG_INLINE const T* start(const T* row) const {
    row += offset;
    asm("" : "+r"(row));
    return row;
  }
  FG_INLINE Vec<T> load(const T* row, int v) const {
    if (v == N - 1) return tail.load(start(row) + (N > 4 ? last : v * W));
    return N > 4 && v == N - 2 ? before.load(start(row) + v * W) : FG_ISA::load(start(row) + v * W);
  }
  FG_INLINE void store(T* row, int v, Vec<T> value) const {
    T* p = row + offset + v * W;
    if (v == N - 1) return tail.store(p, value);
    N > 4 && v == N - 2 ? before.store(p, value) : FG_ISA::store(p, value);
  }
  FG_INLINE void prefetch(const T* row) const {
    FG_UNROLL
    for (int byte = 0; byte < N * kBytes; byte += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(start(row)) + byte);
    if (tail.n > 0 && tail.n < W) __builtin_prefetch(start(row) + N * W - 1);
  }
};

// Calls body(tile) for tiles that cover `width` elements, each of at most kMost (4 or 8) vectors.
template <class T, int kMost = 8, class F>
FG_INLINE void for_tiles(int64_t width, F body) {
  constexpr int W = kLanes<T>;
  for (int64_t offset = 0; offset < width; offset += kMost * W) {
    const int size = min<int64_t>(width - offset, kMost * W);
    if (size <= W)
      body(Tile<T, 1>(offset, size));
    else if (size <= 2 * W)
      body(Tile<T, 2>(offset, size));
    else if (size <= 3 * W)
      body(Tile<T, 3>(offset, size));
    else if (size <= 4 * W)
      body(Tile<T, 4>(offset, size));
    else if constexpr (kMost > 4)
      size <= 6 * W ? body(Tile<T, 6>(offset, size)) : body(Tile<T, 8>(offset, size));
  }
}

// e^x for x <= 0, accurate to about 1 ulp. NaN stays NaN, and subnormal results become 0.
template <class V, class T = Lane<V>>
FG_INLINE V exp(V x) {
  constexpr bool single = sizeof(T) == 4;
  constexpr int mantissa = single ? 23 : 52, degree = single ? 7 : 13;
  constexpr T lowest = single ? -87 : -708;
  // Adding `shift` rounds x / ln 2 to an integer n, and leaves n's biased exponent in the low bits.
  constexpr T shift = single ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  const V clamped = max(splat(lowest), x);
  const V shifted = fma(clamped, splat(T(1.4426950408889634)), splat(shift)), n = shifted - shift;
  constexpr T ln2_high = single ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr T ln2_low = single ? 1.4286068203094173e-6 : 1.9082149292705877e-10;
  const V r = fma(n, splat(-ln2_low), fma(n, splat(-ln2_high), clamped));

  double factorial = 1;
  FG_UNROLL
  for (int d = 2; d <= degree; ++d) factorial *= d;
  V series = splat(T(1 / factorial));
  FG_UNROLL
  for (int d = degree; d > 0; --d) series = fma(series, r, splat(T(1 / (factorial /= d))));
  const V power = V(Vec<std::make_unsigned_t<Int<T>>>(shifted) << mantissa);
  return x < lowest ? V{} : series * power;
}

}  // namespace fg::FG_ISA

// For each query, the candidates that the filter's bounds cannot rule out yet.
#pragma once
#include "cpu_best.h"
#include "cpu_bounds.h"

namespace fg::FG_ISA {

// Returns a bound that at least k of the n values are at or under, and not many more than k. It is
// kLargest if fewer than k are finite. One vector after the values is overwritten.
template <class T>
T kth_bound(T* values, int64_t n, int64_t k) {
  constexpr int W = kLanes<T>;
  using V = Vec<T>;
  store(values + n, splat(kInfinity<T>));
  if (n <= 2 * W) {  // the exact k-th value, by counting how many are at or under each
    const V a = load(values), b = n > W ? load(values + W) : splat(kInfinity<T>);
    Vec<Int<T>> under_a{}, under_b{};
    for (int64_t j = 0; j < n; ++j) {
      under_a = values[j] <= a ? under_a + 1 : under_a;
      under_b = values[j] <= b ? under_b + 1 : under_b;
    }
    const V none = splat(kLargest<T>);
    return min_across(
        min(min(under_a >= Int<T>(k) ? a : none, under_b >= Int<T>(k) ? b : none), none))[0];
  }
  V lows = splat(kLargest<T>), highs = -lows;
  int64_t finite = 0;
  for (int64_t at = 0; at < n; at += W) {
    const V v = load(values + at);
    lows = min(v, lows);
    highs = v <= kLargest<T> ? max(v, highs) : highs;
    finite += count_lanes(at_most(v, splat(kLargest<T>)));
  }
  if (finite < k) return kLargest<T>;
  T low = min_across(lows)[0], high = max_across(highs)[0];
  for (int round = 0; round < 24; ++round) {
    const T middle = low / 2 + high / 2;
    int64_t under = 0;
    for (int64_t at = 0; at < n; at += W)
      under += count_lanes(at_most(load(values + at), splat(middle)));
    if (uint64_t(under - k) <= uint64_t(k / 8 + 1)) return middle;
    high = under >= k ? middle : high;
    low = under >= k ? low : middle;
  }
  return high;
}

struct Shortlist {
  float threshold;  // the highest lower bound that passes; NaN once the list takes no more
  float margin;     // twice the query's slack
  int64_t count, count_when_pruned;
  float *low, *high;  // each entry's lower and upper bound
  int32_t* id;

  bool closed() const { return threshold != threshold; }
  void tighten(float kth_high) { threshold = min(kth_high + margin, threshold); }

  void prefetch() const {
    for (int64_t at = 0; at < count + L; at += 16)
      __builtin_prefetch(low + at, 1, 2), __builtin_prefetch(high + at, 1, 2),
          __builtin_prefetch(id + at, 1, 2);
  }

  // Tightens the threshold to the k-th upper bound, and drops the entries that no longer pass.
  void prune(int64_t k) {
    store(low + count, splat(kInfinity<float>));
    tighten(kth_bound(high, count, k));
    int64_t kept = 0;
    for (int64_t at = 0; at < count; at += L) {
      const Floats lows = load(low + at), highs = load(high + at);
      const Vec<int32_t> ids = load(id + at);
      const unsigned mask = at_most(lows, splat(threshold));
      compress(low + kept, lows, mask), compress(high + kept, highs, mask),
          compress(id + kept, ids, mask);
      kept += count_lanes(mask);
    }
    count_when_pruned = count = kept;
  }
};

// One graph, with its candidates packed from `offset` on.
template <class T>
struct Graph : Segment {
  const Packed* packed;
  int64_t offset, padded;
  const T* center;
  bool* unsettled;  // for each query of the call: whether the product search must take it
};

// Consecutive queries of one graph, quantised, each with its shortlist.
template <class T>
class Queries {
 public:
  int64_t k, first, stride;
  Buffer<int32_t> integers;  // [query][stride], with room for a last register tile
  Buffer<float> scale;
  Buffer<Shortlist> lists;

  static int64_t bytes_each(int64_t k) { return 12 * room(k); }

  void allocate(const Problem<T>& p, const Graph<T>& g, int64_t first_query, int64_t count) {
    p_ = &p, g_ = &g, k = p.wanted(g), first = first_query, stride = round_up(p.width, 2 * L) / 2;
    integers.reserve((count + kRows) * stride), scale.reserve(count + kRows), lists.reserve(count);
    __builtin_memset(integers + count * stride, 0, kRows * stride * sizeof(int32_t));
    __builtin_memset(scale + count, 0, kRows * sizeof(float));
    bounds_.reserve(2 * count * room(k)), id_.reserve(count * room(k));
  }

  void prepare(int64_t begin, int64_t end) {
    const Quantizer<T> quantize(*p_, g_->center);
    for (int64_t q = begin; q < end; ++q) {
      const T* row = p_->query_row(first + q);
      const Quantized x = quantize(row, reinterpret_cast<int16_t*>(integers + q * stride));
      float* low = bounds_ + 2 * q * room(k);
      const float threshold = x.finite ? kLargest<float> : kNaN<float>;
      scale[q] = x.scale;
      lists[q] = {threshold, 2 * x.slack, 0, k, low, low + room(k), id_ + q * room(k)};
      if (!p_->euclidean && is_zero(row)) list_first_candidates(lists[q]);
    }
  }

  FG_INLINE void add(int64_t q, float low, float gap, int32_t id) {
    Shortlist& list = lists[q];
    const int64_t n = list.count++;
    list.low[n] = low, list.high[n] = low + gap, list.id[n] = id;
    if (n + 1 == full(k)) make_room(q);
  }

  // Prunes the list, if enough has been added since the last time to make that worthwhile.
  FG_INLINE void refresh(int64_t q) {
    if (lists[q].count >= lists[q].count_when_pruned + k / 2 + 4 && !lists[q].closed())
      lists[q].prune(k);
  }

  // Scores the listed candidates by the direct formula, and writes the results.
  void finish(int64_t begin, int64_t end) const {
    constexpr int W = kLanes<T>;
    const Buffer<Vec<T>> memory(Best<T>::room(k));
    const Buffer<Vec<T>> columns(p_->width);
    for (int64_t q = begin; q < end;) {
      const Shortlist* own[W];
      int64_t rows[W], n = 0;
      for (; q < end && n < W; ++q) {
        if (g_->unsettled[first + q]) continue;
        if (lists[q].count > k + k / 4 + 2 && !lists[q].closed()) lists[q].prune(k);
        if (p_->rescored) p_->rescored[first + q] = lists[q].count;
        own[n] = lists + q, rows[n++] = first + q;
      }
      if (n == 0) return;
      Best<T> best;
      best.start(*p_, k, memory, n, [&](int l) { return rows[l]; });
      best.gather(*p_, 0, p_->width, columns);
      p_->euclidean ? rescore<true>(best, columns, own, n) : rescore<false>(best, columns, own, n);
      best.write(*p_);
    }
  }

 private:
  static constexpr int64_t full(int64_t k) { return 4 * k + 40; }
  static constexpr int64_t room(int64_t k) { return round_up(full(k) + L, L); }

  bool is_zero(const T* row) const {
    for (int64_t f = 0; f < p_->width; ++f)
      if (row[f] != 0) return false;
    return true;
  }

  // All products of a zero query are 0, so the lowest indices win. This lists k + 1 of them,
  // because one may be the query itself.
  void list_first_candidates(Shortlist& list) const {
    for (int64_t j = 0; j < g_->candidates && list.count <= k; ++j)
      if (g_->packed->low[g_->offset + j] < kInfinity<float>) list.id[list.count++] = g_->first + j;
    list.threshold = kNaN<float>;
  }

  __attribute__((noinline)) void make_room(int64_t q) {
    Shortlist& list = lists[q];
    list.prune(k);
    if (list.count <= 3 * k + 24 && !list.closed()) return;
    g_->unsettled[first + q] = true;  // the bounds cannot tell these candidates apart
    list.threshold = kNaN<float>, list.count = 0;
  }

  // Each lane scores the next candidate on its own query's list.
  template <bool kEuclidean>
  void rescore(Best<T>& best, const Vec<T>* columns, const Shortlist* const* own, int n) const {
    constexpr int W = kLanes<T>;
    const int64_t width = p_->width;
    const bool uncached =
        g_->candidates * width * sizeof(T) > 512 << 10;  // larger than the L2 cache
    Vec<Int<T>> counts{};
    for (int l = 0; l < n; ++l) counts[l] = own[l]->count;
    const Int<T> longest = max_across(counts)[0];
    // Lanes whose lists have ended score the graph's first candidate, and that result is discarded.
    const int32_t* listed[W];
    for (int l = 0; l < W; ++l) listed[l] = own[l < n ? l : 0]->id;
    for (int l = 0; l < n; ++l)
      for (int64_t at = counts[l]; at < longest; at += L)
        store(own[l]->id + at, splat<int32_t>(g_->first));
    for (Int<T> place = 0; place < longest; ++place) {
      const T* rows[W];
      Int<T> ids[W];
      for (int l = 0; l < W; ++l) {
        ids[l] = listed[l][place];
        rows[l] = p_->base_row(ids[l]);
      }
      for (int l = 0; l < W && uncached && place + 1 < longest; ++l)
        for (int64_t f = 0; f < min(width, kRunFeatures); f += 64 / sizeof(T))
          __builtin_prefetch(p_->base_row(listed[l][place + 1]) + f);
      Vec<T> cost{};
      for (int64_t f = 0; f < width; f += kRunFeatures) {
        Vec<T> run{};
        for_columns(rows, f, min(width, f + kRunFeatures), [&](int64_t at, Vec<T> x) FG_LAMBDA {
          run = add_term<kEuclidean>(columns[at], x, run);
        });
        cost += run;
      }
      best.offer(place < counts ? cost : splat(kNaN<T>), load(ids));
    }
  }

  const Problem<T>* p_;
  const Graph<T>* g_;
  Buffer<float> bounds_;
  Buffer<int32_t> id_;
};

}  // namespace fg::FG_ISA

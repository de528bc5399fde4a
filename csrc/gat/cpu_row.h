// One node's edges, as attention's forward and both backward walks see them.
//
// Heads are taken in groups of up to a vector. A row's per-edge numbers lie flat as [edge][period],
// the period being the group's size rounded up to a power of two. So the softmax fills its vectors
// whether there is one head or sixteen, and each lane always belongs to the same head.
#pragma once
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

template <class T>
class Row {
 public:
  using V = Vec<T>;
  using Ints = Vec<Int<T>>;
  static constexpr int W = kLanes<T>, kGroup = kPermutes<T> ? W : 1;

  int64_t node, edges;
  int64_t head, heads;  // the group's first head, and how many it has
  int period;
  int64_t size;  // edges x period: the length of a flat array

  Row(const AttentionInputs& in, const Csr& csr, bool needs_slots)
      : in_(in), csr_(csr), needs_slots_(needs_slots), features_(in.heads * in.width) {
    const int64_t span = min<int64_t>(in.heads, kGroup) * in.width;
    Int<T>* head_of = head_of_.reserve(span + W);
    for (int64_t f = 0; f < span + W; ++f) head_of[f] = f < span ? f / in.width : 0;
    distance_ = prefetch_distance(features_ * sizeof(T));
  }

  // Lists the node's neighbours, its added loop last.
  FG_INLINE void visit(int64_t i) {
    const int64_t begin = csr_.ptr[i], end = csr_.ptr[i + 1], most = end - begin + 1;
    const int32_t *col = csr_.col, skipped = in_.self_loops ? i : -1;
    int32_t* neighbour = neighbour_.reserve(most);
    int64_t n = 0;
    for (int64_t p = begin; p < end; ++p) {
      neighbour[n] = col[p];
      n += col[p] != skipped;
    }
    neighbour[n] = i;
    if (needs_slots_) {
      uint32_t* slot = slot_.reserve(most);
      for (int64_t p = begin; p < end; ++p)
        if (col[p] != skipped) *slot++ = csr_.edge[p];
      *slot = csr_.capacity + i;
    }
    node = i, edges = n + (in_.self_loops && i < csr_.cols);
    ahead_ = end + distance_ < csr_.capacity ? col + begin + distance_ : neighbour;
  }

  FG_INLINE void select_group(int64_t first) {
    head = first, heads = min<int64_t>(kGroup, in_.heads - first);
    period = heads == 1 ? 1 : 2 << (31 - __builtin_clz(heads - 1));
    size = edges * period;
    group_ = Part<T>{int(heads)};
  }

  FG_INLINE T* flat(Buffer<T>& buffer) const { return buffer.reserve(size + 2 * W); }
  // `value` in the lanes that hold an edge, for the flat vector that starts at `at`.
  FG_INLINE V live(int64_t at, V value, V otherwise = V{}) const {
    return iota<Int<T>>() < Int<T>(min<int64_t>(W, size - at)) ? value : otherwise;
  }

  // This node's numbers in an array [nodes, stride] of heads, repeated for each edge of a vector.
  FG_INLINE V own(const T* array, int64_t stride) const {
    return permute(group_.load(array + node * stride + head), iota<Int<T>>() & (period - 1));
  }
  FG_INLINE void set_own(T* array, int64_t stride, V value) const {
    group_.store(array + node * stride + head, value);
  }

  FG_INLINE void of_neighbours(const T* array, int64_t stride, T* out) const {
    gather<true>(array + head, stride, &neighbour_[0], out);
  }
  FG_INLINE void of_slots(const T* array, T* out) const {
    gather<false>(array + head, in_.heads, &slot_[0], out);
  }
  void to_slots(const T* values, T* array) const {
    for (int64_t e = 0; e < edges; ++e)
      group_.store(array + slot_[e] * in_.heads + head, load(values + e * period));
  }

  // Dropout's factor for each edge and head.
  void dropout(T* out) {
    using Words = Vec<uint32_t, W>;
    uint32_t* hash = hash_.reserve(size + W);
    const uint32_t seed = in_.seed[0];
    for (int64_t e = 0; e < edges; ++e) {
      const Words same = mix(slot_[e] ^ seed) + Words{};
      __builtin_memcpy(hash + e * period, &same, sizeof same);
    }
    const Words lane = __builtin_convertvector(iota<Int<T>>() & (period - 1), Words);
    const Words offset = (lane + uint32_t(head)) * kHeadStride + uint32_t(in_.seed[1]);
    for (int64_t at = 0; at < size; at += W) {
      Words words;
      __builtin_memcpy(&words, hash + at, sizeof words);
      const Ints chance = __builtin_convertvector(mix(words + offset) >> 8, Ints);
      store(out + at, chance >= Int<T>(in_.threshold) ? splat<T>(in_.boost) : V{});
    }
  }

  // out[edge][head] = Σ over the head's channels of term(other[neighbour], own..., sum).
  // Each `own` points at a row of all heads.
  template <class F, class... Own>
  FG_INLINE void reduce_channels(T* out, F term, const T* other, Own... own) const {
    const int64_t width = in_.width, first = head * width, features = features_;
    const int64_t prefetched = min<int64_t>(heads * width, 512 / sizeof(T));
    const int32_t *neighbour = neighbour_, *ahead = ahead_;
    const int count = heads, per_vector = W / period;
    const Span<T> span(max<int64_t>(width, 1));
    V partial[W] = {};
    for (int64_t e = 0; e < edges; out += W) {
      V* to = partial;
      for (const int64_t stop = min(edges, e + per_vector); e < stop && width; ++e, to += period) {
        const T *later = other + ahead[e] * features + first,
                *row = other + neighbour[e] * features;
        for (int64_t f = 0; f < prefetched; f += 64 / sizeof(T)) __builtin_prefetch(later + f);
        for (int64_t h = 0, f = first; h < count; ++h, f += width)
          to[h] = span.fold(term, row + f, (own + f)...);
      }
      if (!width) e += per_vector;
      store(out, lane_sums(partial));
    }
  }

  // For each tile of the group's features: sum = Σ over edges of term(factor[edge][head],
  // other[neighbour], own[node], sum), then finish(tile, v, sum) for each vector. Tiles count from
  // the start of a row of all heads.
  template <class F, class G>
  FG_INLINE void reduce_edges(const T* factor, const T* other, const T* own, F term,
                              G finish) const {
    const int32_t *neighbour = neighbour_, *ahead = ahead_;
    const int64_t features = features_, step = period;
    for_tiles<T>(heads * in_.width, [&](auto tile) FG_LAMBDA {
      constexpr int N = tile.kVectors;
      const Int<T>* head_of = head_of_ + tile.offset;
      tile.offset += head * in_.width;
      V sum[N];
      sum_edges(sum, 0, edges, [&](int64_t e, V* partial) FG_LAMBDA {
        tile.prefetch(other + ahead[e] * features);
        const T* row = other + neighbour[e] * features;
        const V factors = load(factor + e * step);
        FG_UNROLL
        for (int v = 0; v < N; ++v)
          partial[v] = term(permute(factors, load(head_of + v * W)), tile.load(row, v),
                            own ? tile.load(own, v) : V{}, partial[v]);
      });
      FG_UNROLL
      for (int v = 0; v < N; ++v) finish(tile, v, sum[v]);
    });
  }

  // The sum over edges of a flat array's vectors, which value(at) gives, for each head.
  template <class F>
  FG_INLINE V total(F value) const {
    V sum[1];
    sum_edges(sum, 0, ceil_div(size, W),
              [&](int64_t n, V* partial) FG_LAMBDA { *partial += live(n * W, value(n * W)); });
    return sum_across(*sum, period);
  }

 private:
  template <class U>
  static FG_INLINE U mix(U x) {
    x = (x ^ x >> 16) * kMixA;
    x = (x ^ x >> 15) * kMixB;
    return x ^ x >> 16;
  }

  template <bool kPrefetch, class I>
  FG_INLINE void gather(const T* array, int64_t stride, const I* index, T* out) const {
    const int32_t* ahead = ahead_;
    const Part<T> group = group_;
    const int64_t n = edges, step = period;
    for (int64_t e = 0; e < n; ++e) {
      if (kPrefetch) __builtin_prefetch(array + ahead[e] * stride);
      if (step == 1)
        out[e] = array[index[e] * stride];
      else
        store(out + e * step, group.load(array + index[e] * stride));
    }
  }

  const AttentionInputs in_;
  const Csr csr_;
  const bool needs_slots_;
  const int64_t features_;
  int64_t distance_;
  const int32_t* ahead_;  // a neighbour to prefetch for each edge
  Part<T> group_{0};
  Buffer<int32_t> neighbour_;
  Buffer<uint32_t> slot_, hash_;
  Buffer<Int<T>> head_of_;  // for each feature of a group
};

}  // namespace fg::FG_ISA

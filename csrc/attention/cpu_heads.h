// Attention's two operations on the features of a block of edges: a dot product per head, and a sum
// weighted per head. Both read the block's rows together, from start to end. The sums are kept in
// the L1 cache and updated once per block, so any width works without running out of registers or
// reading a row twice.
#pragma once
#include "cpu_groups.h"

namespace fg::FG_ISA {

// How a vector fits in its head. If a head's width is not a multiple of the vector width, its last
// vector overlaps the previous one. That avoids a masked load, which would also wait for the cache
// line after the row. Only a head that is narrower than a vector needs a partial load.
enum class Fit { Whole, Overlapping, Partial };

// A vector's offset in a row of features, and in a row of sums, where heads are padded to vectors.
template <class T, Fit kFit>
struct Place {
  int64_t feature, sum;
  const Part<T>& tail;  // the lanes of a head that are left over after its whole vectors
  bool more = true;     // whether the row has room for a whole vector here

  FG_INLINE Vec<T> operator()(const T* row) const {
    return kFit == Fit::Partial ? tail.load(row + feature) : load(row + feature);
  }
  // Masked stores are slow on AVX2, so this may overwrite later heads, which are written
  // afterwards.
  FG_INLINE void set(T* row, Vec<T> value) const {
    kFit == Fit::Partial && (kBytes == 64 || !more) ? tail.store(row + feature, value)
                                                    : store(row + feature, value);
  }
  // `value` in the lanes that no earlier vector has covered, and `otherwise` in the rest.
  FG_INLINE Vec<T> if_new(Vec<T> value, Vec<T> otherwise) const {
    if constexpr (kFit != Fit::Overlapping) return value;
    return iota<Int<T>>() >= kLanes<T> - tail.n ? value : otherwise;
  }
};

// An operand is a callable (place, edge) -> vector. This one returns the same row for every edge.
template <class T>
struct OneRow {
  const T* row;
  template <class At>
  FG_INLINE Vec<T> operator()(const At& at, int) const {
    return at(row);
  }
};

// The layout of a row's heads. If kShared > 0, exactly that many heads fill one vector. If it is 0,
// heads may have any width.
template <class T, int kShared = 0, bool kEdgeFeatures = false>
struct Heads {
  using Type = T;
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, B = kBlock<T>;
  static constexpr bool kHasEdges = kEdgeFeatures;
  int64_t count, width, features = count * width, whole = width & -W;
  Part<T> tail{int(width - whole)};

  FG_INLINE OneRow<T> own(const void* array, int64_t node) const {
    return {as<T>(array) + node * features};
  }
  FG_INLINE Rows<T> rows(const void* array, const uint32_t* index) const {
    return {array, index, features};
  }
  // The operand `nodes`, plus the block's rows of the edge features `edges` if those are not null.
  template <class Nodes>
  FG_INLINE auto with_edges(Nodes nodes, const void* edges, const uint32_t* ids) const {
    if constexpr (kEdgeFeatures)
      return
          [nodes, edges, added = Rows<T>(edges, ids, edges ? features : 0)](const auto& at, int u)
              FG_LAMBDA { return edges ? nodes(at, u) + added(at, u) : nodes(at, u); };
    else
      return nodes;
  }

  // Calls slice(head, vectors) for each head, or for each set of heads that share a vector.
  // vectors(body) then calls body(place) for each of the slice's vectors.
  template <class F>
  FG_INLINE void for_slices(F slice) const {
    if constexpr (kShared > 0) {
      for (int64_t f = 0, head = 0; f < features; f += W, head += kShared)
        slice(head, [&](auto body) FG_LAMBDA { body(Place<T, Fit::Whole>{f, f, tail}); });
    } else {
      for (int64_t f = 0, sum = 0, head = 0; head < count; ++head)
        slice(head, [&](auto body) FG_LAMBDA {
          for (const int64_t end = f + whole; f < end; f += W, sum += W)
            body(Place<T, Fit::Whole>{f, sum, tail});
          if (!tail.n) return;
          if (whole)
            body(Place<T, Fit::Overlapping>{f + tail.n - W, sum, tail});
          else
            body(Place<T, Fit::Partial>{f, sum, tail, f + W <= features});
          f += tail.n, sum += W;
        });
    }
  }
  template <class F>
  FG_INLINE void for_vectors(F body) const {
    for_slices([&](int64_t, auto vectors) FG_LAMBDA { vectors(body); });
  }

  // Sets factor[u] to edge u's value in `numbers`, broadcast over the lanes of each head of a
  // slice.
  template <int U = 0>
  FG_INLINE void spread(const T* numbers, int64_t head, V* factor) const {
    if constexpr (kShared > 1)
      factor[U] = pick<Spread<U>, W>(load(numbers + head * B), V{});
    else
      factor[U] = splat(numbers[head * B + U]);
    if constexpr (U + 1 < B) spread<U + 1>(numbers, head, factor);
  }

  // out[head][edge] = Σ over the head of a(place, edge) b(place, edge), always in the same order.
  template <class F, class G>
  FG_INLINE void dots(T* out, F a, G b) const {
    dots(out, [&](const auto& at, int u, V sum) FG_LAMBDA { return fma(a(at, u), b(at, u), sum); });
  }
  template <class F>
  FG_INLINE void dots(T* out, F term) const {
    for_slices([&](int64_t head, auto vectors) FG_LAMBDA {
      V sum[B] = {};
      vectors([&](const auto& at) FG_LAMBDA {
        FG_UNROLL
        for (int u = 0; u < B; ++u) sum[u] = at.if_new(term(at, u, sum[u]), sum[u]);
      });
      fold<W>(sums_in_parts<B, B>(sum), out + head * B);
    });
  }

  // sums += Σ over the edges of weights[head][edge] rows(place, edge).
  template <class F>
  FG_INLINE void add_weighted(T* sums, const T* weights, F rows) const {
    for_slices([&](int64_t head, auto vectors) FG_LAMBDA {
      V factor[B];
      spread(weights, head, factor);
      vectors([&](const auto& at) FG_LAMBDA {
        V sum = factor[0] * rows(at, 0);
        FG_UNROLL
        for (int u = 1; u < B; ++u) sum = fma(factor[u], rows(at, u), sum);
        store(sums + at.sum, sum + load(sums + at.sum));
      });
    });
  }

  // Sets each edge's row of `out` to weights[head][edge] rows(place, edge). The edges are written
  // in reverse order, so that a real edge overwrites the padding that repeats it.
  template <class F>
  FG_INLINE void set_weighted(Rows<T> out, const T* weights, F rows) const {
    for_slices([&](int64_t head, auto vectors) FG_LAMBDA {
      V factor[B];
      spread(weights, head, factor);
      vectors([&](const auto& at) FG_LAMBDA {
        FG_UNROLL
        for (int u = B - 1; u >= 0; --u) at.set(out.row[u], factor[u] * rows(at, u));
      });
    });
  }

  // A block's logits, without the dot product's scale. Forward and backward round them identically.
  template <class Query, class Key>
  FG_INLINE void logits(T* out, const AttentionInputs& in, Query query, Key key) const {
    if (in.form == Form::Dot) return dots(out, query, key);
    const T *att = as<T>(in.att), slope = in.slope;
    dots(out, [&](const auto& at, int u, V sum) FG_LAMBDA {
      const V z = query(at, u) + key(at, u), above = at(att), below = above * slope;
      return fma(z, z > 0 ? above : below, sum);
    });
  }

 private:
  template <int U>
  struct Spread {
    static constexpr int of(int l) { return l / (W / kShared) * B + U; }
  };
  // The shuffle that selects the first (S = 0) or second half of each head in a vector of N lanes.
  template <int N, int S>
  struct Half {
    static constexpr int kLength = N / 2 / (kShared ? kShared : 1);
    static constexpr int of(int l) { return (l / kLength * 2 + S) * kLength + l % kLength; }
  };
  // Adds up the 128-bit parts of each head.
  template <int N, class U>
  static FG_INLINE void fold(U v, T* out) {
    if constexpr (N == B * (kShared ? kShared : 1))
      *reinterpret_cast<typename VectorOf<T, N>::unaligned*>(out) = v;
    else
      fold<N / 2>(pick<Half<N, 0>, N / 2>(v, v) + pick<Half<N, 1>, N / 2>(v, v), out);
  }
};

// Calls body(heads) with the fastest kind of `Heads` that the inputs allow.
template <class T, class F>
void with_heads(const AttentionInputs& in, F body) {
  const int64_t heads = in.heads, width = in.width;
  if (in.edge_key || in.edge_value) return body(Heads<T, 0, true>{heads, width});
  if constexpr (sizeof(T) == 4 && kGroup > 1) {
    if (width == kLanes<T>) return body(Heads<T, 1>{heads, width});
    if (2 * width == kLanes<T> && heads % 2 == 0) return body(Heads<T, 2>{heads, width});
  }
  body(Heads<T>{heads, width});
}

// The number of elements in a row of sums.
template <class T>
constexpr int64_t sums_size(const AttentionInputs& in) {
  return in.heads * round_up(in.width, kLanes<T>);
}

// How many edges ahead to prefetch rows: about 8 kB of each array.
template <class T>
constexpr int64_t edges_ahead(const AttentionInputs& in) {
  const int64_t bytes = in.heads * in.width * sizeof(T);
  return bytes > 512 ? 16 : bytes < 256 ? 48 : 8192 / bytes;
}

// Prefetches a later node's row in each array [nodes, features] that is not null.
template <class T, class... Arrays>
FG_INLINE void prefetch_own(int64_t node, int64_t features, Arrays... arrays) {
  const auto prefetch = [&](const void* array) FG_LAMBDA {
    if (!array) return;
    const T* row = as<T>(array) + (node + kNodesAhead) * features;
    for (int64_t f = 0; f < min<int64_t>(features, 256); f += 64 / sizeof(T))
      __builtin_prefetch(row + f);
  };
  (prefetch(arrays), ...);
}

// The estimated work per edge, in features, for dividing rows between threads.
constexpr int64_t edge_cost(int64_t heads, int64_t width) { return heads * (width + 8) + 16; }

}  // namespace fg::FG_ISA

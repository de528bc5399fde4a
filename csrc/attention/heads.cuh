// Code shared by the CUDA attention kernels. Each lane handles one pack of one head. Every lane of
// a head computes that head's softmax redundantly, which is cheaper than communicating it.
//
// A head of up to 32 packs fits in a warp, so its dot products are summed by shuffles in the same
// kernel. For a "wide" head, with more packs, a separate kernel first stores them in memory.
#pragma once
#include "../aggregate/dots.cuh"

namespace fg::cuda {

struct Heads : AttentionTerms {
  int count, width;
  int lanes = 1;  // per head; a power of two if they have to sum a dot product
  float slope, dot_scale, boost;
  const int32_t* seed;
  uint32_t threshold;
  unsigned zero = 0;  // a zero that the compiler cannot optimise away: see `Attend::gather`
  bool wide = false;
  const float* logits = nullptr;  // [slots, heads], for wide heads of GATv2 or the dot product

  explicit Heads(const AttentionInputs& in)
      : AttentionTerms(in),
        count(row_width(in.heads)),
        width(row_width(in.width)),
        slope(float(in.slope)),
        dot_scale(float(in.dot_scale)),
        boost(float(in.boost)),
        seed(in.seed),
        threshold(in.threshold) {
    row_width(in.heads * in.width);
  }

  // Assigns one lane to each pack of a head. A head of width 0 gets one lane, for its softmax.
  void spread(int pack, bool with_dots) {
    lanes = std::max(width / pack, 1);
    wide = lanes > kWarp;
    if (with_dots && !wide) lanes = 1 << ceil_log2(lanes);
  }

  Walk walk(Edges edges, bool needs_ids) const {
    if (!(needs_ids || wide || edge || edge_key || edge_value || seed)) edges.csr.edge = nullptr;
    return Walk(edges, int64_t(count) * lanes);
  }
};

// Calls body(form), with the form as a compile-time constant.
template <class Body>
void with_form(Form form, Body body) {
  if (form == Form::Gat) return body(std::integral_constant<Form, Form::Gat>());
  if (form == Form::V2) return body(std::integral_constant<Form, Form::V2>());
  body(std::integral_constant<Form, Form::Dot>());
}

inline Edges attention_edges(const AttentionInputs& in, const Csr& csr) {
  return {csr, in.self_loops, in.self_loops ? int(std::min(csr.rows, csr.cols)) : 0};
}

// Computes [slots, heads]: <own[i], other[j] + added[e]>, or GATv2's logits if `att` is given.
inline float* wide_dots(const AttentionInputs& in, const void* own, const void* other,
                        const void* added, const void* att, const Context& context) {
  float* out = context.scratch<float>(in.slots * in.heads);
  edge_dots(attention_edges(in, in.incoming),
            {in.dtype, int(in.heads), int(in.width), own, other, out, att, float(in.slope), added},
            context);
  return out;
}

inline float* wide_logits(const AttentionInputs& in, const Context& context) {
  const void* keys = in.form == Form::Dot ? in.key : in.value;
  return wide_dots(in, in.query, keys, in.edge_key, in.att, context);
}

FG_DEVICE uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * kMixA;
  x = (x ^ (x >> 15)) * kMixB;
  return x ^ (x >> 16);
}

// The head and pack that one lane handles. `leads` is true in the first lane of each head.
template <class T, int V>
struct HeadLane {
  const Heads& h;
  int row, head, offset;  // `offset` is the pack's, within a node's [heads, width]
  bool in_head, in_features, leads;
  uint32_t key = 0, salt = 0;

  FG_DEVICE HeadLane(const Heads& h, int row, int column) : h(h), row(row), head(column / h.lanes) {
    const int feature = (column - head * h.lanes) * V;
    in_head = head < h.count;
    in_features = in_head && feature < h.width;
    leads = in_head && feature == 0;
    offset = in_features ? head * h.width + feature : 0;
    if (h.seed) key = __ldg(h.seed), salt = uint32_t(__ldg(h.seed + 1)) + head * kHeadStride;
  }

  FG_DEVICE int64_t pack_of(int64_t row) const { return row * (h.count * h.width) + offset; }
  FG_DEVICE int64_t head_of(int64_t item) const { return item * h.count + head; }

  FG_DEVICE Strided<T, V> features(const void* array) const {
    return {array, h.count * h.width, offset, in_features};
  }
  // This head's entries in an optional array [nodes or slots, heads, N].
  template <int N = 1>
  FG_DEVICE Strided<float, N> scalars(const void* array) const {
    return {array, N * h.count, N * head, in_head};
  }
  FG_DEVICE Pack<float, V> att(bool wanted) const {
    return load<float, V>(h.att, offset, wanted && in_features);
  }
  FG_DEVICE float scalar(const void* array, int64_t item, bool wanted = true) const {
    return load_or(0, array, head_of(item), wanted && in_head);
  }
  FG_DEVICE float peak(const void* stats) const { return scalar(stats, 2 * int64_t(row)); }
  FG_DEVICE float scale(const void* stats) const { return scalar(stats, 2 * int64_t(row) + 1); }

  // This head's value for each edge, from an array [slots, heads]. Zeros if the array is null.
  FG_DEVICE Floats<kBatch> per_edge(const void* array, const Batch& edges) const {
    Floats<kBatch> values{};
    if (!array) return values;
#pragma unroll
    for (int u = 0; u < kBatch; ++u) values[u] = scalar(array, edges[u].id, edges[u].live);
    return values;
  }

  FG_DEVICE Floats<kBatch> dropout(const Batch& edges) const {
    Floats<kBatch> factor;
#pragma unroll
    for (int u = 0; u < kBatch; ++u) factor[u] = 1;
    if (!h.seed) return factor;
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      factor[u] = mix(mix(edges[u].id ^ key) + salt) >> 8 >= h.threshold ? h.boost : 0;
    return factor;
  }

  // Calls body(add), where add(x, u, i) is x plus feature i of edge u in an optional array
  // [slots, heads, width]. The body is compiled twice, so a null array adds no work.
  template <class Body>
  FG_DEVICE void with_edges(const void* array, const Batch& edges, Body body) const {
    if (!array) return body([](float x, int, int) { return x; });
    Pack<T, V> added[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      added[u] = load<T, V>(array, pack_of(edges[u].id), edges[u].live && in_features);
    body([&](float x, int u, int i) { return x + added[u][i]; });
  }

  // For each edge u, accumulates sum = term(first(u, i), second(u, i) + added[e], i, sum) over the
  // head's features i. For a wide head, the sums were precomputed in `ready`.
  template <class First, class Second, class Term>
  FG_DEVICE Floats<kBatch> head_sums(const Batch& edges, const float* ready, First first,
                                     Second second, const void* added, Term term) const {
    if (h.wide) return per_edge(ready, edges);
    Floats<kBatch> sum{};
    with_edges(added, edges, [&](auto add) {
#pragma unroll
      for (int n = 0; n < kBatch * V; ++n) {
        const int u = n / V, i = n % V;
        sum[u] = term(first(u, i), add(second(u, i), u, i), i, sum[u]);
      }
    });
    sum_lanes(sum, h.lanes);
    return sum;
  }

  template <class First, class Second>
  FG_DEVICE Floats<kBatch> dots(const Batch& edges, const float* ready, First first, Second second,
                                const void* added) const {
    return head_sums(edges, ready, first, second, added,
                     [](float x, float y, int, float sum) { return fmaf(x, y, sum); });
  }

  // The logits of GATv2 or of the dot product. Forward and backward round them identically.
  template <Form F, class Query, class Key>
  FG_DEVICE Floats<kBatch> logits(const Batch& edges, const Pack<float, V>& att, Query query,
                                  Key key) const {
    if constexpr (F == Form::V2) {
      return head_sums(edges, h.logits, query, key, h.edge_key,
                       [&](float x, float y, int i, float sum) {
                         return fmaf(att[i], leaky(x + y, h.slope), sum);
                       });
    } else {
      auto logit = dots(edges, h.logits, query, key, h.edge_key);
#pragma unroll
      for (int u = 0; u < kBatch; ++u) logit[u] *= h.dot_scale;
      return logit;
    }
  }
};

// An operand of `head_sums`: the row's own pack for all edges, or a separate pack for each edge.
template <class T, int V>
FG_DEVICE auto operand(const Pack<T, V>& own) {
  return [&](int, int i) { return own[i]; };
}
template <class T, int V>
FG_DEVICE auto operand(const Pack<T, V> (&far)[kBatch]) {
  return [&](int u, int i) { return far[u][i]; };
}

}  // namespace fg::cuda

// Attention's forward in CUDA: one pass over each target's edges, with an online softmax that
// rescales once per batch of edges. A source's row is loaded once per edge. This file also has the
// backward of `edge_softmax`.
#include "heads.cuh"

namespace fg::cuda {
namespace {

struct ForwardArgs {
  Heads heads;
  const void* plus;
  bool plus_per_node;
  void *out, *sum;
  float *stats, *weights;
};

// The state is V weighted sums, their total weight, and the maximum logit that both are scaled by.
template <class T, int V, Form F>
struct Attend : Summed<V + 2> {
  using Args = ForwardArgs;
  static constexpr int kResident = F == Form::Gat ? 7 - V / 8 : 5 - V / 8;
  static constexpr int kTotal = V, kPeak = V + 1;
  using Summed<V + 2>::state;
  const Args& a;
  const HeadLane<T, V> at;
  const Strided<T, V> values, keys;
  const Strided<float, 1> source_scores;
  const Pack<T, V> query;
  const Pack<float, V> att;
  const float target;

  FG_DEVICE Attend(const Args& a, int row, int column)
      : a(a),
        at(a.heads, row, column),
        values(at.features(a.heads.value)),
        keys(at.features(a.heads.key)),
        source_scores(at.scalars(a.heads.source)),
        query(F == Form::Gat ? Pack<T, V>{} : at.features(a.heads.query)[row]),
        att(at.att(F == Form::V2)),
        target(at.scalar(a.heads.target, row, F == Form::Gat)) {
    state[kPeak] = -kLargest;
  }

  // Gathers the values, and returns the logits, which are -inf for edges that are not live.
  FG_DEVICE Floats<kBatch> gather(const Batch& edges, Pack<T, V> (&value)[kBatch]) const {
    Pack<T, V> key[kBatch];
    Floats<kBatch> logit;
    const auto edge = at.per_edge(F == Form::Gat ? a.heads.edge : nullptr, edges);
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      value[u] = values.or_zeros(edges[u].other, edges[u].live);
      if constexpr (F == Form::Gat) logit[u] = source_scores[edges[u].other][0];
      if constexpr (F == Form::Dot) key[u] = keys[edges[u].other];
    }
    if constexpr (F == Form::Gat) {
      // `own` equals `target`, but has a fake dependency on all the loads above. Without it, the
      // assembler delays the value loads until the scores arrive, so each batch waits for L2 twice.
      unsigned gathered = 0;
#pragma unroll
      for (int u = 0; u < kBatch; ++u) gathered |= value[u].word[0] | __float_as_uint(logit[u]);
      const float own = __uint_as_float(__float_as_uint(target) | (gathered & a.heads.zero));
#pragma unroll
      for (int u = 0; u < kBatch; ++u) logit[u] = leaky(logit[u] + own + edge[u], a.heads.slope);
    } else {
      logit =
          at.template logits<F>(edges, att, operand(query), operand(F == Form::Dot ? key : value));
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      if (!edges[u].live) logit[u] = -kInfinity;
    return logit;
  }

  FG_DEVICE void update_peak(float peak) {
    peak = fmaxf(peak, state[kPeak]);
    const float shrink = __expf(state[kPeak] - peak);
#pragma unroll
    for (int i = 0; i <= kTotal; ++i) state[i] *= shrink;
    state[kPeak] = peak;
  }

  FG_DEVICE void visit(const Batch& edges) {
    const auto dropout = at.dropout(edges);
    Pack<T, V> value[kBatch];
    const auto logit = gather(edges, value);
    float peak = logit[0];
#pragma unroll
    for (int u = 1; u < kBatch; ++u) peak = fmaxf(peak, logit[u]);
    update_peak(peak);
    at.with_edges(F == Form::Dot ? a.heads.edge_value : nullptr, edges, [&](auto add) {
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        const float weight = __expf(logit[u] - state[kPeak]), kept = weight * dropout[u];
        state[kTotal] += weight;
#pragma unroll
        for (int i = 0; i < V; ++i) state[i] = fmaf(kept, add(value[u][i], u, i), state[i]);
      }
    });
    if (!a.weights || !at.leads) return;
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      if (edges[u].live) a.weights[at.head_of(edges[u].id)] = logit[u];
  }

  FG_DEVICE void merge(const Floats<V + 2>& other) {
    update_peak(other[kPeak]);
    const float shrink = __expf(other[kPeak] - state[kPeak]);
#pragma unroll
    for (int i = 0; i <= kTotal; ++i) state[i] = fmaf(shrink, other[i], state[i]);
  }

  FG_DEVICE void finish() {
    const float scale = state[kTotal] == 0 ? 0 : 1 / state[kTotal];
#pragma unroll
    for (int i = 0; i < V; ++i) state[i] *= scale;
    if (at.in_features) {
      if (a.sum) store<float, V>(a.sum, at.pack_of(at.row), state);
      const auto plus = load<T, V>(a.plus, at.pack_of(a.plus_per_node ? at.row : 0), a.plus);
#pragma unroll
      for (int i = 0; i < V; ++i) state[i] += plus[i];
      store<T, V>(a.out, at.pack_of(at.row), state);
    }
    if (!at.leads) return;
    a.stats[at.head_of(2 * int64_t(at.row))] = state[kPeak];
    a.stats[at.head_of(2 * int64_t(at.row) + 1)] = scale;
  }
};

// Turns the logits that `Attend` left in `weights` into weights, with a lane for each head.
struct Normalize : Stateless {
  using Args = ForwardArgs;
  const Args& a;
  const HeadLane<float, 1> at;
  const float peak, scale;

  FG_DEVICE Normalize(const Args& a, int row, int column)
      : a(a), at(a.heads, row, column), peak(at.peak(a.stats)), scale(at.scale(a.stats)) {}

  FG_DEVICE void visit(const Batch& edges) {
    auto weight = at.dropout(edges);
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      if (edges[u].live && at.in_head)
        weight[u] *= __expf(a.weights[at.head_of(edges[u].id)] - peak) * scale;
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      if (edges[u].live && at.in_head) a.weights[at.head_of(edges[u].id)] = weight[u];
  }
};

struct SoftmaxArgs {
  int heads;
  const void *weights, *grad;
  float *deltas, *out;
};

// The two passes of the softmax's backward, with one lane per head. The first sums weights * grad,
// and the second (kWrites) writes the result.
template <bool kWrites>
struct SoftmaxBackward : std::conditional_t<kWrites, Stateless, Summed<1>> {
  using Args = SoftmaxArgs;
  const Args& a;
  const int64_t item;
  const int head;

  FG_DEVICE SoftmaxBackward(const Args& a, int row, int head)
      : a(a), item(int64_t(row) * a.heads + head), head(head) {}

  FG_DEVICE void visit(const Batch& edges) {
    const float delta = load_or(0, a.deltas, item, kWrites && head < a.heads);
    Floats<kBatch> result;
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const int64_t at = int64_t(edges[u].id) * a.heads + head;
      const bool live = edges[u].live && head < a.heads;
      result[u] = load_or(0, a.weights, at, live) * (load_or(0, a.grad, at, live) - delta);
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      if constexpr (!kWrites)
        this->state[0] += result[u];
      else if (edges[u].live && head < a.heads)
        a.out[int64_t(edges[u].id) * a.heads + head] = result[u];
    }
  }

  FG_DEVICE void finish() {
    if (head < a.heads) a.deltas[item] = this->state[0];
  }
};

}  // namespace

void run(const AttentionArgs& args, const Context& context) {
  const AttentionInputs& in = args.in;
  const Edges edges = attention_edges(in, in.incoming);
  ForwardArgs a{Heads(in),
                args.plus,
                args.plus_per_node,
                args.out,
                args.sum,
                static_cast<float*>(args.stats),
                static_cast<float*>(args.weights)};
  const auto attend = [&](auto format) {
    using T = typename decltype(format)::Type;
    constexpr int V = decltype(format)::kPack;
    a.heads.spread(V, in.form != Form::Gat);
    if (a.heads.wide && in.form != Form::Gat) a.heads.logits = wide_logits(in, context);
    with_form(in.form, [&](auto form) {
      run_walk<Attend<T, V, decltype(form)::value>>(a.heads.walk(edges, a.weights), a, context);
    });
  };
  with_format(in.dtype, in.width,
              {in.value, in.query, in.key, in.edge_key, in.edge_value, a.plus, a.out, a.sum},
              {in.att}, attend);
  if (!a.weights) return;
  a.heads.lanes = 1;
  if (in.form == Form::Dot) a.heads.seed = nullptr;
  run_walk<Normalize>(a.heads.walk(edges, true), a, context);
}

void run(const SoftmaxBackwardArgs& args, const Context& context) {
  const SoftmaxArgs a{row_width(args.heads), args.weights, args.grad,
                      context.scratch<float>(args.csr.rows * args.heads),
                      static_cast<float*>(args.out)};
  const Walk walk(Edges{args.csr}, args.heads);
  run_walk<SoftmaxBackward<false>>(walk, a, context);
  run_walk<SoftmaxBackward<true>>(walk, a, context);
}

}  // namespace fg::cuda

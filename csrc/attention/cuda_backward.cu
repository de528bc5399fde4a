// Attention's backward in CUDA, in the three steps of attention.h. Each team of lanes writes only
// to its own row and that row's edges, so no atomics are needed.
#include "heads.cuh"

namespace fg::cuda {
namespace {

struct BackwardArgs {
  Heads heads;
  const void *sum, *stats, *grad_out, *grad_weights, *weights_delta;
  AttentionTerms grad;
  int64_t targets;
  float* summary;  // [targets, heads, 4]: packed so that step 2 needs one load per edge
  // [slots, heads]: the gradient of the logit for GATv2, of the leaky ReLU's input for GAT, and of
  // the unscaled product for the dot product.
  float* grad_logits;
  const float* dots = nullptr;  // wide heads only: [slots, heads], <grad_out, value + edge_value>
  float* att_parts = nullptr;   // GATv2: [blocks, heads, width], to be summed into att's gradient
};
enum Summary { kTargetScore, kPeak, kScale, kDelta };

FG_DEVICE float leaky_slope(float z, float slope) { return z > 0 ? 1 : slope; }

// Step 1. Each head gets up to a warp of lanes, which loop over its packs.
template <class T, int V>
__global__ void __launch_bounds__(kThreads) summary_kernel(const BackwardArgs a) {
  const int heads = a.heads.count, width = a.heads.width, lanes = min(a.heads.lanes, kWarp);
  const int64_t item = thread_index() / lanes;
  const int lane = threadIdx.x & (lanes - 1);
  const bool live = item < a.targets * heads;
  Floats<1> delta{};
  for (int at = lane * V; live && at < width; at += lanes * V) {
    const auto grad = load<T, V>(a.grad_out, item * width + at);
    const auto sum = load<float, V>(a.sum, item * width + at);
#pragma unroll
    for (int i = 0; i < V; ++i) delta[0] = fmaf(grad[i], sum[i], delta[0]);
  }
  sum_lanes(delta, lanes);
  if (!live || lane > 0) return;
  const int64_t peak = item + item / heads * heads;
  const Floats<4> summary{{load_or(0, a.heads.target, item), load_or(0, a.stats, peak),
                           load_or(0, a.stats, peak + heads),
                           delta[0] + load_or(0, a.weights_delta, item)}};
  store<float, 4>(a.summary, 4 * item, summary);
}

// Step 2. The state is V sums for the value's gradient, and then those for the source's score
// (GAT) or key (dot product).
template <class T, int V, Form F,
          int N = V + (F == Form::Gat   ? 1
                       : F == Form::Dot ? V
                                        : 0)>
struct Sources : Summed<N> {
  using Args = BackwardArgs;
  using Summed<N>::state;
  static constexpr int kResident = F == Form::V2 && V == 4 ? 3 : (F == Form::Gat ? 5 : 4) - V / 8;
  using Parts = float[V][kThreads];
  static constexpr size_t kBlockShared = F == Form::V2 ? sizeof(Parts) : 0;
  const Args& a;
  const HeadLane<T, V> at;
  const Strided<T, V> grads, queries;
  const Strided<float, 4> summaries;
  const Pack<T, V> value, key;
  const Pack<float, V> att;
  const float source;
  Floats<V> grad_att{};

  FG_DEVICE Sources(const Args& a, int row, int column)
      : a(a),
        at(a.heads, row, column),
        grads(at.features(a.grad_out)),
        queries(at.features(a.heads.query)),
        summaries(at.template scalars<4>(a.summary)),
        value(at.features(a.heads.value)[row]),
        key(F == Form::Dot ? at.features(a.heads.key)[row] : value),
        att(at.att(F == Form::V2)),
        source(at.scalar(a.heads.source, row, F == Form::Gat)) {}

  // Writes factor * row as the gradient of an edge's features, unless `array` is null.
  template <class Row>
  FG_DEVICE void write_edge(void* array, const Edge& edge, float factor, const Row& row) const {
    if (!array || !at.in_features) return;
    Floats<V> grad;
#pragma unroll
    for (int i = 0; i < V; ++i) grad[i] = factor * row[i];
    store<T, V>(array, at.pack_of(edge.id), grad);
  }

  FG_DEVICE void visit(const Batch& edges) {
    const Heads& h = a.heads;
    const auto dropout = at.dropout(edges), direct = at.per_edge(a.grad_weights, edges);
    const auto edge = at.per_edge(F == Form::Gat ? h.edge : nullptr, edges);
    Pack<T, V> grad[kBatch], query[kBatch];
    Pack<float, 4> target[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      grad[u] = grads[edges[u].other];
      target[u] = summaries[edges[u].other];
      if constexpr (F != Form::Gat) query[u] = queries[edges[u].other];
    }
    const void* edge_value = F == Form::Dot ? h.edge_value : nullptr;
    const auto dot = at.dots(edges, a.dots, operand(grad), operand(value), edge_value);
    Floats<kBatch> logit;
    if constexpr (F != Form::Gat)
      logit = at.template logits<F>(edges, att, operand(query), operand(key));

    at.with_edges(F == Form::V2 ? h.edge_key : nullptr, edges, [&](auto add) {
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        if (!edges[u].live) continue;
        const float z = source + target[u][kTargetScore] + edge[u];
        if constexpr (F == Form::Gat) logit[u] = leaky(z, h.slope);
        const float p = __expf(logit[u] - target[u][kPeak]) * target[u][kScale];
        const float d = dot[u] * dropout[u] + direct[u] * (F == Form::Dot ? 1 : dropout[u]);
        float grad_logit = target[u][kScale] == 1 ? 0 : p * (d - target[u][kDelta]);
        if constexpr (F == Form::Gat) state[V] += grad_logit *= leaky_slope(z, h.slope);
        if constexpr (F == Form::Dot) grad_logit *= h.dot_scale;
        if (at.leads) a.grad_logits[at.head_of(edges[u].id)] = grad_logit;

        const float weight = p * dropout[u];
#pragma unroll
        for (int i = 0; i < V; ++i) state[i] = fmaf(weight, grad[u][i], state[i]);
        if constexpr (F == Form::Dot) {
#pragma unroll
          for (int i = 0; i < V; ++i) state[V + i] = fmaf(grad_logit, query[u][i], state[V + i]);
          write_edge(a.grad.edge_key, edges[u], grad_logit, query[u]);
          write_edge(a.grad.edge_value, edges[u], weight, grad[u]);
        } else if constexpr (F == Form::V2) {
          Floats<V> slopes;  // the derivative of the logit with respect to each feature
#pragma unroll
          for (int i = 0; i < V; ++i) {
            const float input = query[u][i] + add(value[i], u, i);
            const float slope = leaky_slope(input, h.slope);
            slopes[i] = slope * att[i];
            state[i] = fmaf(grad_logit, slopes[i], state[i]);
            grad_att[i] = fmaf(grad_logit * slope, input, grad_att[i]);
          }
          write_edge(a.grad.edge_key, edges[u], grad_logit, slopes);
        }
      }
    });
  }

  // Sums the contributions of this block's threads to grad_att, column by column.
  FG_DEVICE void end_block(unsigned block, int column_lanes) {
    Parts& parts = shared_memory<Parts>();
#pragma unroll
    for (int i = 0; i < V; ++i) parts[i][threadIdx.x] = grad_att[i];
    __syncthreads();
    if (int(threadIdx.x) >= column_lanes || !at.in_features) return;
#pragma unroll 1
    for (int thread = threadIdx.x + column_lanes; thread < kThreads; thread += column_lanes) {
#pragma unroll
      for (int i = 0; i < V; ++i) grad_att[i] += parts[i][thread];
    }
    store<float, V>(a.att_parts, at.pack_of(block), grad_att);
  }

  FG_DEVICE void finish() {
    if (at.in_features) store<T, V>(a.grad.value, at.pack_of(at.row), state);
    if constexpr (F == Form::Dot) {
      if (at.in_features) store<T, V>(a.grad.key, at.pack_of(at.row), state.item + V);
    } else if constexpr (F == Form::Gat) {
      if (at.leads) static_cast<float*>(a.grad.source)[at.head_of(at.row)] = state[V];
    }
  }
};

// Step 3. For GAT it runs with one float for each head.
template <class T, int V, Form F>
struct Targets : Summed<V> {
  using Args = BackwardArgs;
  using Summed<V>::state;
  static constexpr int kResident = F == Form::Gat ? 8 : 6 - V / 8;
  const Args& a;
  const HeadLane<T, V> at;
  const Strided<T, V> keys;
  const Pack<T, V> query;

  FG_DEVICE Targets(const Args& a, int row, int column)
      : a(a),
        at(a.heads, row, column),
        keys(at.features(F == Form::Dot ? a.heads.key : a.heads.value)),
        query(F == Form::V2 ? at.features(a.heads.query)[row] : Pack<T, V>{}) {}

  FG_DEVICE void visit(const Batch& edges) {
    const auto grad_logit = at.per_edge(a.grad_logits, edges);
    Pack<T, V> key[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      key[u] = F == Form::Gat ? Pack<T, V>{} : keys.or_zeros(edges[u].other, edges[u].live);
    at.with_edges(F == Form::Gat ? nullptr : a.heads.edge_key, edges, [&](auto add) {
#pragma unroll
      for (int n = 0; n < kBatch * V; ++n) {
        const int u = n / V, i = n % V;
        float factor = F == Form::Gat ? 1 : add(key[u][i], u, i);
        if constexpr (F == Form::V2) factor = leaky_slope(query[i] + factor, a.heads.slope);
        state[i] = fmaf(grad_logit[u], factor, state[i]);
      }
    });
  }

  FG_DEVICE void finish() {
    if constexpr (F == Form::V2) {
      const auto att = at.att(true);
#pragma unroll
      for (int i = 0; i < V; ++i) state[i] *= att[i];
    }
    void* out = F == Form::Gat ? a.grad.target : a.grad.query;
    if (at.in_features) store<T, V>(out, at.pack_of(at.row), state);
  }
};

struct FoldArgs {
  static constexpr int kRows = 64;  // the rows that one thread adds up
  const float* in;                  // [rows, width]
  float* out;                       // [ceil(rows / kRows), width]
  int64_t rows, width;
};

__global__ void __launch_bounds__(kThreads) fold_kernel(const FoldArgs a) {
  const int64_t thread = thread_index();
  const int64_t first = thread / a.width * a.kRows, column = thread % a.width;
  if (first >= a.rows) return;
  float sum = 0;
#pragma unroll 16
  for (int64_t row = first; row < first + a.kRows; ++row)
    sum += load_or(0, a.in, row * a.width + column, row < a.rows);
  a.out[thread] = sum;
}

// out [width] = the sum of the rows of `in`, in a fixed order.
void sum_rows(const float* in, int64_t rows, int64_t width, void* out, const Context& context) {
  if (rows == 0) return context.zero(out, width);
  const int64_t left = ceil_div(rows, FoldArgs::kRows);
  float* sums = left == 1 ? static_cast<float*>(out) : context.scratch<float>(left * width);
  context.launch(fold_kernel, ceil_div(left * width, kThreads), FoldArgs{in, sums, rows, width});
  if (left > 1) sum_rows(sums, left, width, out, context);
}

template <class T, int V, Form F>
void run_steps(const AttentionBackwardArgs& args, BackwardArgs a, const Context& context) {
  const AttentionInputs& in = args.in;
  a.heads.spread(V, true);
  const int64_t threads = a.targets * in.heads * std::min(a.heads.lanes, kWarp);
  context.launch(summary_kernel<T, V>, ceil_div(threads, kThreads), a);

  if (a.heads.wide) a.dots = wide_dots(in, a.grad_out, in.value, in.edge_value, nullptr, context);
  if (a.heads.wide && F != Form::Gat) a.heads.logits = wide_logits(in, context);
  const Walk sources = a.heads.walk(attention_edges(in, args.outgoing), true);
  const int64_t width = in.heads * in.width, blocks = args.outgoing.rows ? sources.blocks : 0;
  if (F == Form::V2) a.att_parts = context.scratch<float>(blocks * width);
  run_walk<Sources<T, V, F>>(sources, a, context);
  if (F == Form::V2) sum_rows(a.att_parts, blocks, width, a.grad.att, context);

  using Target = std::conditional_t<F == Form::Gat, Targets<float, 1, F>, Targets<T, V, F>>;
  if (F == Form::Gat) a.heads.width = 1;
  a.heads.spread(F == Form::Gat ? 1 : V, false);
  run_walk<Target>(a.heads.walk(attention_edges(in, in.incoming), true), a, context);
}

}  // namespace

void run(const AttentionBackwardArgs& args, const Context& context) {
  const AttentionInputs& in = args.in;
  const AttentionTerms& grad = args.grad;
  const int64_t targets = in.incoming.rows, summaries = targets * in.heads * 4;
  float* scratch = context.scratch<float>(summaries + (grad.edge ? 0 : in.slots * in.heads));
  const BackwardArgs a{Heads(in),
                       args.sum,
                       args.stats,
                       args.grad_out,
                       args.grad_weights,
                       args.weights_delta,
                       grad,
                       targets,
                       scratch,
                       grad.edge ? static_cast<float*>(grad.edge) : scratch + summaries};
  const auto backward = [&](auto format) {
    using Format = decltype(format);
    with_form(in.form, [&](auto form) {
      run_steps<typename Format::Type, Format::kPack, decltype(form)::value>(args, a, context);
    });
  };
  with_format(in.dtype, in.width,
              {in.value, in.query, in.key, in.edge_key, in.edge_value, a.sum, a.grad_out,
               grad.value, grad.query, grad.key, grad.edge_key, grad.edge_value},
              {in.att}, backward);
}

}  // namespace fg::cuda

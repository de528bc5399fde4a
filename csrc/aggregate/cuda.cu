// step, row_max and row_max_backward as walks. A lane owns one pack of a row's features, keeps its
// sums in registers, and writes them once. Loading the neighbours' rows limits the speed of all
// three.
#include "column.cuh"

namespace fg::cuda {
namespace {

template <class T, int V>
struct Step : Summed<V> {
  static constexpr int kResident = V == 8 ? 6 : 8;
  struct Args : StepArgs {
    float factor;  // alpha
    // For a recurrence: weight[e] col_scale[j] in the order of the slots, to write or to read.
    float* coefficients_out;
    const float* coefficients;
  };
  const Args& a;
  const Column<V> at;
  const Strided<T, V> neighbours;
  const Pack<T, V> center;
  const HeadWeights weights;

  FG_DEVICE Step(const Args& a, int row, int column)
      : a(a),
        at(row, column, a.width),
        neighbours(at.template in<T>(a.x)),
        center(at.template own<T>(a.center)),
        weights(at.weights(a.weight, a.heads)) {}

  FG_DEVICE void visit(const Batch& edges) {
    Pack<T, V> x[kBatch];
    float weight[kBatch], scale[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      x[u] = neighbours[edges[u].other];
      weight[u] = weights[edges[u].id];
      scale[u] = a.coefficients ? load_or(0, a.coefficients, edges[u].slot, edges[u].live)
                                : load_or(1, a.col_scale, edges[u].other);
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const float w = weight[u] * scale[u];
      if (a.coefficients_out && at.feature == 0 && edges[u].live)
        a.coefficients_out[edges[u].slot] = w;
#pragma unroll
      for (int i = 0; i < V; ++i)
        if (edges[u].live) this->state[i] = fmaf(w, x[u][i] - center[i], this->state[i]);
    }
  }

  FG_DEVICE void finish() {
    if (!at.inside) return;
    const auto self = at.template own<T>(a.diagonal ? a.x : nullptr);
    const auto plus = at.template own<T>(a.plus), minus = at.template own<T>(a.minus);
    const float scale = load_or(1, a.row_scale, at.row),
                diagonal = load_or(0, a.diagonal, at.row * a.diagonal_stride);
    Floats<V> out;
#pragma unroll
    for (int i = 0; i < V; ++i)
      out[i] = fmaf(a.factor, fmaf(diagonal, self[i], scale * this->state[i]), plus[i]) - minus[i];
    store<T, V>(a.out, at.of(at.row), out);
  }
};

// The state is V maxima, then how many edges reach each. A minimum is minus the maximum of -x.
template <class T, int V, bool kWeighted>
struct RowMax : Summed<2 * V> {
  using Args = RowMaxArgs;
  const Args& a;
  const Column<V> at;
  const Strided<T, V> neighbours;
  const HeadWeights weights;

  FG_DEVICE RowMax(const Args& a, int row, int column)
      : a(a),
        at(row, column, a.width),
        neighbours(at.template in<T>(a.x)),
        weights(at.weights(kWeighted ? a.weight : nullptr, a.heads)) {
#pragma unroll
    for (int i = 0; i < V; ++i) this->state[i] = -kInfinity;
  }

  FG_DEVICE float sign() const { return a.smallest ? -1 : 1; }

  FG_DEVICE void offer(int i, float x, float count) {
    float &best = this->state[i], &ties = this->state[V + i];
    const bool wins = x > best || x != x;
    ties = wins ? count : x == best ? ties + count : ties;
    best = wins ? x : best;
  }

  FG_DEVICE void visit(const Batch& edges) {
    Pack<T, V> x[kBatch];
    float weight[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      x[u] = neighbours[edges[u].other];
      weight[u] = sign() * weights[edges[u].id];
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
#pragma unroll
      for (int i = 0; i < V; ++i)
        offer(i, edges[u].live ? weight[u] * x[u][i] : -kInfinity, edges[u].live);
    }
  }

  FG_DEVICE void merge(const Floats<2 * V>& other) {
#pragma unroll
    for (int i = 0; i < V; ++i) offer(i, other[i], other[V + i]);
  }

  FG_DEVICE void finish() {
    if (!at.inside) return;
    Floats<V> out, ties;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float count = this->state[V + i];
      out[i] = count > 0 ? sign() * this->state[i] : 0;
      ties[i] = count > 0 && out[i] == out[i] ? count : 1;
    }
    store<T, V>(a.out, at.of(at.row), out);
    if (a.ties) store<float, V>(a.ties, at.of(at.row), ties);
  }
};

template <class T, int V, bool kWeighted>
struct RowMaxBackward : Summed<V> {
  using Args = RowMaxBackwardArgs;
  static constexpr int kResident = V == 8 ? 5 : kWeighted ? 6 : 7;
  const Args& a;
  const Column<V> at;
  const Strided<T, V> outs;
  const Strided<float, V> shares;
  const Pack<T, V> x;
  const HeadWeights weights;

  FG_DEVICE RowMaxBackward(const Args& a, int row, int column)
      : a(a),
        at(row, column, a.width),
        outs(at.template in<T>(a.out)),
        shares(at.template in<float>(a.share)),
        x(at.template own<T>(a.x)),
        weights(at.weights(kWeighted ? a.weight : nullptr, a.heads)) {}

  FG_DEVICE void visit(const Batch& edges) {
    Pack<T, V> out[kBatch];
    Pack<float, V> share[kBatch];
    float weight[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      out[u] = outs[edges[u].other];
      share[u] = shares[edges[u].other];
      weight[u] = weights[edges[u].id];
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
#pragma unroll
      for (int i = 0; i < V; ++i)
        if (edges[u].live && weight[u] * x[i] == out[u][i])
          this->state[i] += weight[u] * share[u][i];
    }
  }

  FG_DEVICE void finish() {
    if (at.inside) store<T, V>(a.grad, at.of(at.row), this->state);
  }
};

// Weights need extra registers, so they are a template parameter. Weighted maxima are always
// float32.
template <template <class, int, bool> class Op, class Args>
void walk_maximum(const Args& a, std::initializer_list<const void*> features, const void* floats,
                  const Context& context) {
  if (a.width == 0) return;
  Edges edges{a.csr};
  if (!a.weight) edges.csr.edge = nullptr;
  with_format(a.dtype, row_width(a.width) / a.heads, features, {floats}, [&](auto format) {
    using T = typename decltype(format)::Type;
    constexpr int V = decltype(format)::kPack;
    const Walk walk(edges, a.width / V);
    if constexpr (std::is_same_v<T, float>)
      if (a.weight) return run_walk<Op<T, V, true>>(walk, a, context);
    run_walk<Op<T, V, false>>(walk, a, context);
  });
}

void step(const StepArgs& a, float* coefficients_out, const float* coefficients,
          const Context& context) {
  if (a.width == 0) return;
  Edges edges{a.csr, a.skip_loops};
  if (!a.weight) edges.csr.edge = nullptr;
  const auto features = {a.x, a.plus, a.minus, a.center, static_cast<const void*>(a.out)};
  with_format(a.dtype, row_width(a.width) / a.heads, features, {}, [&](auto format) {
    using F = decltype(format);
    run_walk<Step<typename F::Type, F::kPack>>(Walk(edges, a.width / F::kPack),
                                               {a, float(a.alpha), coefficients_out, coefficients},
                                               context);
  });
}

}  // namespace

void run(const StepArgs& a, const Context& context) { step(a, nullptr, nullptr, context); }

void run(const RecurrenceArgs& r, const Context& context) {
  const bool has_factors = r.matrix.weight || r.matrix.col_scale;
  float* coefficients = has_factors ? context.scratch<float>(r.matrix.csr.capacity) : nullptr;
  for (int64_t k = 0; k < r.hops; ++k) {
    StepArgs a = hop_of(r, k);
    if (k > 0) a.weight = a.col_scale = nullptr;
    step(a, k > 0 ? nullptr : coefficients, k > 0 ? coefficients : nullptr, context);
  }
}

void run(const RowMaxArgs& a, const Context& context) {
  walk_maximum<RowMax>(a, {a.x, a.out}, a.ties, context);
}

void run(const RowMaxBackwardArgs& a, const Context& context) {
  walk_maximum<RowMaxBackward>(a, {a.x, a.out, a.grad}, a.share, context);
}

}  // namespace fg::cuda

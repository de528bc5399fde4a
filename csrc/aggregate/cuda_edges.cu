// edge_add and the sums of an activation, as walks. Both read and write rows of per-edge arrays,
// each in one coalesced access, and both keep the row's own pack in registers.
#include "column.cuh"

namespace fg::cuda {
namespace {

template <class T, int V>
struct EdgeAdd : Stateless {
  using Args = EdgeAddArgs;
  static constexpr int kResident = 6;
  static constexpr bool kZeroesDeadSlots = true;
  const Args& a;
  const Column<V> at;
  const Strided<T, V> others, per_edge;
  const Pack<T, V> own, best;

  FG_DEVICE EdgeAdd(const Args& a, int row, int column)
      : a(a),
        at(row, column, a.width),
        others(at.template in<T>(a.other)),
        per_edge(at.template in<T>(a.per_edge)),
        own(at.template own<T>(a.own)),
        best(at.template own<T>(a.best)) {}

  FG_DEVICE void visit(const Batch& edges) {
    Pack<T, V> other[kBatch], edge[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      other[u] = others[edges[u].other], edge[u] = per_edge[edges[u].id];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      Floats<V> out;
#pragma unroll
      for (int i = 0; i < V; ++i)
        out[i] = !a.best ? own[i] + other[u][i] + edge[u][i] : edge[u][i] == best[i] ? own[i] : 0;
      if (edges[u].live && at.inside) store<T, V>(a.out, at.of(edges[u].id), out);
    }
  }
};

struct Activated {
  float value, derivative;
};

// Each takes one exponential, of a number that is not positive, so that nothing overflows.
FG_DEVICE Activated activate(Activation kind, float z, float negative_slope) {
  if (kind == Activation::Relu) return z <= 0 ? Activated{0, 0} : Activated{z, 1};
  if (kind == Activation::LeakyRelu)
    return z > 0 ? Activated{z, 1} : Activated{negative_slope * z, negative_slope};
  if (kind == Activation::Tanh) {
    const float value = tanhf(z);
    return {value, (1 - value) * (1 + value)};
  }
  if (kind == Activation::Gelu) {
    const float below = 0.5f * erfcf(-0.70710678f * z);
    return {z * below, fmaf(0.39894228f * z, __expf(-0.5f * z * z), below)};  // 1 / sqrt(2 pi)
  }
  const float e = __expf(-fabsf(z)), upper = 1 / (1 + e), lower = e * upper;
  const Activated sigmoid{z < 0 ? lower : upper, lower * upper};
  if (kind == Activation::Sigmoid) return sigmoid;
  if (kind == Activation::Silu)
    return {z * sigmoid.value, fmaf(z, sigmoid.derivative, sigmoid.value)};
  return {(z < 0 ? 0 : z) + log1pf(e), sigmoid.value};
}

// The state is V sums of values, then V of derivatives.
template <class T, int V>
struct Activate : Summed<2 * V> {
  static constexpr int kResident = V == 1 ? 6 : 4;
  struct Args : ActivationArgs {
    float slope;
  };
  const Args& a;
  const Column<V> at;
  const Strided<T, V> others, per_edge, col_factors;
  const Pack<T, V> own, row_factors;

  FG_DEVICE Activate(const Args& a, int row, int column)
      : a(a),
        at(row, column, a.width),
        others(at.template in<T>(a.other)),
        per_edge(at.template in<T>(a.per_edge)),
        col_factors(at.template in<T>(a.col_factor)),
        own(at.template own<T>(a.own)),
        row_factors(at.template own<T>(a.row_factor)) {}

  FG_DEVICE float row_factor(int i) const { return a.row_factor ? row_factors[i] : 1; }

  FG_DEVICE void visit(const Batch& edges) {
    Pack<T, V> other[kBatch], edge[kBatch], factors[kBatch];
    float scale[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      other[u] = others[edges[u].other];
      edge[u] = per_edge[edges[u].id];
      factors[u] = col_factors[edges[u].other];
      scale[u] = load_or(1, a.col_scale, edges[u].other);
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      if (!edges[u].live || !at.inside) continue;
      Floats<V> terms;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const Activated y = activate(a.activation, own[i] + other[u][i] + edge[u][i], a.slope);
        const float factor = a.col_factor ? scale[u] * factors[u][i] : 1;
        this->state[i] = fmaf(y.value, factor, this->state[i]);
        this->state[V + i] = fmaf(y.derivative, factor, this->state[V + i]);
        terms[i] = y.derivative * factor * row_factor(i);
      }
      if (a.terms) store<T, V>(a.terms, at.of(edges[u].id), terms);
    }
  }

  FG_DEVICE void finish() {
    if (!at.inside) return;
    const float scale = load_or(1, a.row_scale, at.row);
    const bool empty = __ldg(a.csr.ptr + at.row) == __ldg(a.csr.ptr + at.row + 1);
    Floats<V> sums, derivatives;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sums[i] = scale * this->state[i];
      derivatives[i] = empty ? 0 : scale * row_factor(i) * this->state[V + i];
    }
    if (a.sums) store<T, V>(a.sums, at.of(at.row), sums);
    if (a.derivatives) store<T, V>(a.derivatives, at.of(at.row), derivatives);
  }
};

}  // namespace

void run(const EdgeAddArgs& a, const Context& context) {
  with_format(a.dtype, row_width(a.width), {a.own, a.other, a.per_edge, a.best, a.out}, {},
              [&](auto format) {
                using F = decltype(format);
                Walk walk({a.csr}, a.width / F::kPack);
                if (a.padded) walk.dead_slots = {a.out, a.dtype, a.width};
                run_walk<EdgeAdd<typename F::Type, F::kPack>>(walk, a, context);
              });
}

void run(const ActivationArgs& a, const Context& context) {
  Edges edges{a.csr};
  if (!a.per_edge && !a.terms) edges.csr.edge = nullptr;
  const std::initializer_list<const void*> features = {
      a.own, a.row_factor, a.other, a.col_factor, a.per_edge, a.sums, a.derivatives, a.terms};
  with_format(a.dtype, row_width(a.width), features, {}, [&](auto format) {
    // With three gathers for each edge, eight halves in a lane would not fit the registers.
    constexpr int V = std::min(decltype(format)::kPack, 4);
    run_walk<Activate<typename decltype(format)::Type, V>>(Walk(edges, a.width / V),
                                                           {a, float(a.negative_slope)}, context);
  });
}

}  // namespace fg::cuda

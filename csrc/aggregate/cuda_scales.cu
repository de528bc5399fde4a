// The scales that normalise a weighted graph, and the gradients of weights and scales. Each edge
// has one number, so these are walks of one column, in which all lanes of a team take edges.
#include "../common/walk.cuh"

namespace fg::cuda {
namespace {

FG_DEVICE float& element(void* array, int64_t at) { return static_cast<float*>(array)[at]; }

struct DegreeScale : Summed<1> {
  using Args = DegreeScaleArgs;
  const Args& a;
  const int row;

  FG_DEVICE DegreeScale(const Args& a, int row, int) : a(a), row(row) {}

  FG_DEVICE void visit(const Batch& edges) {
    float weight[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) weight[u] = load_or(0, a.weight, edges[u].id, edges[u].live);
#pragma unroll
    for (int u = 0; u < kBatch; ++u) state[0] += a.absolute ? fabsf(weight[u]) : weight[u];
  }

  FG_DEVICE void finish() {
    const float degree = state[0] + load_or(0, a.added, row);
    const float scale = degree == 0 ? 0 : 1 / sqrtf(fabsf(degree));
    element(a.degree, row) = degree;
    element(a.scale, row) = scale, element(a.negated, row) = -scale;
  }
};

struct DegreeScaleBackward : Stateless {
  using Args = DegreeScaleBackwardArgs;
  static constexpr bool kZeroesDeadSlots = true;
  const Args& a;
  const int row;
  float grad_degree;

  FG_DEVICE DegreeScaleBackward(const Args& a, int row, int) : a(a), row(row) {
    const float degree = load_or(0, a.degree, row), scale = load_or(0, a.scale, row);
    const float half = degree < 0 ? 0.5f : -0.5f;
    const float grad_scale = load_or(0, a.grad, row) - load_or(0, a.grad_negated, row);
    grad_degree = degree == 0 ? 0 : half * grad_scale * scale * scale * scale;
  }

  FG_DEVICE void visit(const Batch& edges) {
    float weight[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      weight[u] = load_or(0, a.weight, edges[u].id, edges[u].live && a.absolute);
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const bool skipped = a.skip_loops && edges[u].other == unsigned(row);
      const float grad = weight[u] < 0 ? -grad_degree : grad_degree;
      if (edges[u].live) element(a.grad_weight, edges[u].id) = skipped ? 0 : grad;
    }
  }
};

struct FactorGradients : Summed<1> {
  using Args = FactorGradientsArgs;
  static constexpr bool kZeroesDeadSlots = true;
  const Args& a;
  const int row;
  const float row_scale;

  FG_DEVICE FactorGradients(const Args& a, int row, int)
      : a(a), row(row), row_scale(load_or(1, a.row_scale, row)) {}

  FG_DEVICE void visit(const Batch& edges) {
    bool counts[kBatch];
    Floats<kBatch> col_scale, weighted{};
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      counts[u] = edges[u].live && !(a.skip_loops && edges[u].other == unsigned(row));
      col_scale[u] = load_or(1, a.col_scale, edges[u].other, counts[u]);
    }
#pragma unroll 1
    for (int64_t head = 0; head < a.heads; ++head) {
      Floats<kBatch> grad;
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        const int64_t at = edges[u].id * a.heads + head;
        grad[u] = fmaf(2, load_or(0, a.twice, at, counts[u]), load_or(0, a.once, at, counts[u]));
        weighted[u] = fmaf(grad[u], load_or(1, a.weight, at, counts[u]), weighted[u]);
      }
#pragma unroll
      for (int u = 0; u < kBatch; ++u)
        if (a.grad_weight && edges[u].live)
          element(a.grad_weight, edges[u].id * a.heads + head) =
              counts[u] ? grad[u] * (row_scale * col_scale[u]) : 0;
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      if (edges[u].live) element(a.weighted, edges[u].id) = weighted[u];
      state[0] = fmaf(weighted[u], col_scale[u], state[0]);
    }
  }

  FG_DEVICE void finish() { element(a.grad_row_scale, row) = state[0]; }
};

}  // namespace

void run(const DegreeScaleArgs& a, const Context& context) {
  run_walk<DegreeScale>(Walk({a.csr, a.skip_loops}, 1), a, context);
}

// The two gradients visit the skipped loops too, to write zeros for them.

void run(const DegreeScaleBackwardArgs& a, const Context& context) {
  Walk walk({a.csr}, 1);
  walk.dead_slots = {a.grad_weight, Dtype::F32, 1};
  run_walk<DegreeScaleBackward>(walk, a, context);
}

void run(const FactorGradientsArgs& a, const Context& context) {
  Walk walk({a.csr}, 1);
  walk.dead_slots = {a.grad_weight, Dtype::F32, a.heads};
  run_walk<FactorGradients>(walk, a, context);
}

}  // namespace fg::cuda

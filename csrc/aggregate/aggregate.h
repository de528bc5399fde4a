// Sums and maxima over the edges e = j -> i of each row i, and results for each edge. Arrays are
// contiguous, and a pointer marked "?" may be null. Results do not depend on the run or the number
// of threads. The CPU kernels here read BF16 features too, unlike the other CPU kernels.
//
// With `heads`, a row's features are that many parts of equal length, and each has its own weight.
#pragma once
#include "../common/types.h"

namespace fg {

// One hop of a recurrence:
//   sum    = Σ weight[e] col_scale[j] (x[j] - center[i])
//   out[i] = alpha (row_scale[i] sum + diagonal[i] x[i]) + plus[i] - minus[i]
// A null factor is one, and a null term is left out.
struct StepArgs {
  Dtype dtype;
  Csr csr;
  int64_t width, heads;
  const void* weight;       // ? [capacity, heads] accumulator
  const void* row_scale;    // ? [rows] accumulator
  const void* col_scale;    // ? [cols] accumulator
  const void* diagonal;     // ? [rows] or [1] accumulator, where rows == cols
  int64_t diagonal_stride;  // 1, or 0 if all rows share one number
  bool skip_loops;          // leave out the edges with j == i
  const void* x;            // [cols, width]
  double alpha;
  const void *plus, *minus;  // ? [rows, width]
  const void* center;        // ? [rows, width], for one head and not in BF16 on a CPU
  void* out;                 // [rows, width]
};

// A three-term recurrence on the square matrix L of a step with one head, from z₀ = x and z₋₁ = 0:
//   out[k] = zₖ₊₁ = alpha[k] L zₖ + plus[k] - zₖ₋₁
// The first hop stores weight[e] col_scale[j] in the order of the slots, and later hops read that.
struct RecurrenceArgs {
  StepArgs matrix;  // with x, and no other features
  int64_t hops;
  const double* alpha;      // [hops]
  const void* const* plus;  // [hops] of ? [rows, width]
  void* const* out;         // [hops] of [rows, width]
};

// Static, so that each instruction set has its own copy.
static inline StepArgs hop_of(const RecurrenceArgs& r, int64_t k) {
  StepArgs a = r.matrix;
  a.x = k > 0 ? r.out[k - 1] : r.matrix.x;
  a.minus = k > 1 ? r.out[k - 2] : k > 0 ? r.matrix.x : nullptr;
  a.alpha = r.alpha[k], a.plus = r.plus[k], a.out = r.out[k];
  return a;
}

// out[e, h] = <a[i, h], b[j, h]>, and 0 in dead slots and skipped loops.
//
// With `weight` and `best`, only the features where weight[e, h] b[j, h] equals best[i, h] count.
// That is the gradient of a weighted maximum's weights. It needs features of the accumulator type.
struct EdgeDotArgs {
  Dtype dtype;
  Csr csr;
  int64_t width, heads;
  bool skip_loops;
  const void* a;       // [rows, width]
  const void* b;       // [cols, width]
  const void* weight;  // ? [capacity, heads]
  const void* best;    // ? [rows, width]
  void* out;           // [capacity, heads] accumulator
};

// The scale that normalises a weighted graph symmetrically:
//   degree[i] = Σ weight[e] + added[i]
//   scale[i]  = |degree[i]|^-½, or 0 where the degree is 0
// A Laplacian scales one side by -scale, so that is an output too, which saves three launches.
struct DegreeScaleArgs {
  Dtype dtype;  // F32 or F64, for all arrays
  Csr csr;
  bool skip_loops;
  bool absolute;                   // sum |weight[e]| instead
  const void* weight;              // [capacity]
  const void* added;               // ? [rows]
  void *degree, *scale, *negated;  // [rows]
};

// The gradient of those weights, which is 0 in dead slots, skipped loops and rows of degree 0:
//   grad_weight[e] = -½ (grad[i] - grad_negated[i]) scale[i]³ sign(degree[i])
// With `absolute`, a negative weight gets the opposite sign. The factors are applied one at a time,
// because scale³ alone overflows for a tiny degree.
struct DegreeScaleBackwardArgs {
  Dtype dtype;  // F32 or F64, for all arrays
  Csr csr;
  bool skip_loops, absolute;
  const void* weight;                                // [capacity]
  const void *degree, *scale, *grad, *grad_negated;  // [rows]
  void* grad_weight;                                 // [capacity]
};

// The gradients of the factors of a matrix with entries row_scale[i] weight[e, h] col_scale[j],
// from the gradient g = once[e, h] + 2 twice[e, h] of those entries:
//   grad_weight[e, h] = g row_scale[i] col_scale[j], and 0 in dead slots and skipped loops
//   weighted[e]       = Σₕ g weight[e, h], and 0 in skipped loops; dead slots may hold anything
//   grad_row_scale[i] = Σ weighted[e] col_scale[j]
// A null factor is one. A step on the transposed CSR turns `weighted` into col_scale's gradient.
struct FactorGradientsArgs {
  Dtype dtype;  // F32 or F64, for all arrays
  Csr csr;
  int64_t heads;
  bool skip_loops;
  const void* once;            // [capacity, heads]
  const void *twice, *weight;  // ? [capacity, heads]
  const void* row_scale;       // ? [rows]
  const void* col_scale;       // ? [cols]
  void* grad_weight;           // ? [capacity, heads]
  void* weighted;              // [capacity]
  void* grad_row_scale;        // [rows]
};

// out[i] = max weight[e] x[j], feature by feature: NaN if any is, and 0 for an empty row.
// ties[i] counts the edges that reach out[i], and is at least 1.
// Weights need features of the accumulator type, so that out[i] is exactly one of the products.
struct RowMaxArgs {
  Dtype dtype;
  Csr csr;
  int64_t width, heads;
  const void* weight;  // ? [capacity, heads]
  bool smallest;       // take the minimum instead
  const void* x;       // [cols, width]
  void* out;           // [rows, width]
  void* ties;          // ? [rows, width] accumulator
};

// On the transposed CSR, whose rows are the j:
//   grad[j] = Σ weight[e] share[i] where weight[e] x[j] == out[i]
struct RowMaxBackwardArgs {
  Dtype dtype;
  Csr csr;
  int64_t width, heads;
  const void* weight;  // ? [capacity, heads]
  const void* x;       // [rows, width]
  const void* out;     // [cols, width]
  const void* share;   // [cols, width] accumulator: the gradient of out, divided by ties
  void* grad;          // [rows, width]
};

// out[e] = own[i] + other[j] + per_edge[e], and 0 in dead slots.
//
// With `best`, out[e] = own[i] where per_edge[e] equals best[i], and 0 elsewhere. That is the
// gradient of a maximum over values per edge.
struct EdgeAddArgs {
  Dtype dtype;
  Csr csr;
  int64_t width;
  bool padded;           // whether there may be dead slots
  const void* own;       // [rows, width]
  const void* other;     // ? [cols, width]
  const void* per_edge;  // ? [capacity, width]
  const void* best;      // ? [rows, width]
  void* out;             // [capacity, width]
};

// In the order of ACTIVATIONS in fastgraph/ops/aggregate/activation_reference.py.
enum class Activation { Relu, LeakyRelu, Sigmoid, Tanh, Silu, Gelu, Softplus };

// With z = own[i] + other[j] + per_edge[e], and f = col_scale[j] col_factor[j]:
//   sums[i]        = row_scale[i] Σ act(z) f
//   derivatives[i] = row_scale[i] row_factor[i] Σ act'(z) f
//   terms[e]       = row_factor[i] act'(z) f, for the live edges only
// A null factor is one, and a null term is left out. The forward pass needs the first two. On the
// transposed CSR, with the gradient as `col_factor`, the three are the gradients of the forward's
// `col_factor`, `other` and `per_edge`.
struct ActivationArgs {
  Dtype dtype;
  Csr csr;
  int64_t width;
  Activation activation;
  double negative_slope;
  const void *own, *row_factor;    // ? [rows, width]
  const void *other, *col_factor;  // ? [cols, width]
  const void* per_edge;            // ? [capacity, width]
  const void* row_scale;           // ? [rows] accumulator
  const void* col_scale;           // ? [cols] accumulator, only with `col_factor`
  void *sums, *derivatives;        // ? [rows, width]
  void* terms;                     // ? [capacity, width]
};

}  // namespace fg

// The scales that normalise a weighted graph, and the gradients of weights and scales. Each edge
// has one number, so the loops are scalar and bound by their scattered loads. A row is summed in
// double, which keeps the rounding error of a row with many edges small.
#include "cpu_rows.h"

namespace fg::FG_ISA {
namespace {

constexpr int64_t kSlotsAhead = 32;  // how far ahead the values of the edges are prefetched

template <class T>
FG_INLINE T magnitude(T x) {
  return sizeof(T) == 4 ? __builtin_fabsf(x) : __builtin_fabs(x);
}

template <class T>
void degree_scale(const DegreeScaleArgs a, int64_t first, int64_t last) {
  const T* weight = as<T>(a.weight);
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, kSlotsAhead);
    const int64_t skipped = a.skip_loops ? i : -1;
    double sum = a.added ? as<T>(a.added)[i] : 0;
    for (int64_t p = 0; p < row.count; ++p) {
      __builtin_prefetch(weight + row.edge_ahead[p]);
      const T w = weight[row.edge[p]];
      if (__builtin_expect(row.col[p] != skipped, 1)) sum += a.absolute ? magnitude(w) : w;
    }
    const T degree = as<T>(a.degree)[i] = sum;
    const T scale = degree == 0 ? 0 : 1 / __builtin_sqrt(magnitude(degree));
    as<T>(a.scale)[i] = scale, as<T>(a.negated)[i] = -scale;
  }
}

template <class T>
void degree_scale_backward(const DegreeScaleBackwardArgs a, int64_t first, int64_t last) {
  const T* weight = as<T>(a.weight);
  T* out = as<T>(a.grad_weight);
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, kSlotsAhead);
    const int64_t skipped = a.skip_loops ? i : -1;
    const T degree = as<T>(a.degree)[i], scale = as<T>(a.scale)[i];
    const T half = degree < 0 ? 0.5 : -0.5;
    const T grad_scale = as<T>(a.grad)[i] - as<T>(a.grad_negated)[i];
    const T grad = degree == 0 ? 0 : half * grad_scale * scale * scale * scale;
    const T by_sign[] = {grad, -grad};  // a branch on each weight's sign would be mispredicted
    for (int64_t p = 0; p < row.count; ++p) {
      __builtin_prefetch(out + row.edge_ahead[p]);
      const bool negative = a.absolute && weight[row.edge[p]] < 0;
      out[row.edge[p]] = row.col[p] == skipped ? 0 : by_sign[negative];
    }
  }
}

template <class T, bool kOneHead>
void factor_gradients(const FactorGradientsArgs a, int64_t first, int64_t last) {
  const T *once = as<T>(a.once), *twice = as<T>(a.twice), *weight = as<T>(a.weight);
  T *grad_weight = as<T>(a.grad_weight), *weighted = as<T>(a.weighted);
  const int64_t heads = kOneHead ? 1 : a.heads;
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, kSlotsAhead);
    const int64_t skipped = a.skip_loops ? i : -1;
    const T row_scale = a.row_scale ? as<T>(a.row_scale)[i] : 1;
    double sum = 0;
    for (int64_t p = 0; p < row.count; ++p) {
      const int64_t edge = row.edge[p];
      T over_heads = 0;
      if (__builtin_expect(row.col[p] == skipped, 0)) {
        for (int64_t h = 0; grad_weight && h < heads; ++h) grad_weight[edge * heads + h] = 0;
      } else {
        const T col_scale = a.col_scale ? as<T>(a.col_scale)[row.col[p]] : 1;
        for (int64_t at = edge * heads; at < (edge + 1) * heads; ++at) {
          const T grad = twice ? once[at] + 2 * twice[at] : once[at];
          if (grad_weight) grad_weight[at] = grad * (row_scale * col_scale);
          over_heads += weight ? grad * weight[at] : grad;
        }
        sum += over_heads * col_scale;
      }
      if (weighted) weighted[edge] = over_heads;
    }
    as<T>(a.grad_row_scale)[i] = sum;
  }
}

// Calls body(T(), first, last) for each block of rows, after zeroing the dead slots of `per_edge`.
template <class Args, class F>
void for_blocks(const Args& a, void* per_edge, int64_t heads, F body) {
  const auto with = [&](auto zero) {
    if (per_edge) zero_dead_slots(a.csr, as<decltype(zero)>(per_edge), heads);
    for_row_blocks(a.csr, heads, [&](int64_t first, int64_t last) { body(zero, first, last); });
  };
  a.dtype == Dtype::F64 ? with(0.0) : with(0.0f);
}

}  // namespace

void run(const DegreeScaleArgs& a) {
  for_blocks(a, nullptr, 1, [&](auto zero, int64_t first, int64_t last) {
    degree_scale<decltype(zero)>(a, first, last);
  });
}

void run(const DegreeScaleBackwardArgs& a) {
  for_blocks(a, a.grad_weight, 1, [&](auto zero, int64_t first, int64_t last) {
    degree_scale_backward<decltype(zero)>(a, first, last);
  });
}

void run(const FactorGradientsArgs& a) {
  for_blocks(a, a.grad_weight, a.heads, [&](auto zero, int64_t first, int64_t last) {
    if (a.heads == 1) return factor_gradients<decltype(zero), true>(a, first, last);
    factor_gradients<decltype(zero), false>(a, first, last);
  });
}

}  // namespace fg::FG_ISA

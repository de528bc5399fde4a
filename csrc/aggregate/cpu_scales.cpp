// The scales that normalise a weighted graph, and the gradients of weights and scales. Each edge
// has one number, so the loops are scalar and bound by their scattered loads. A row is summed in
// double, which keeps the rounding error of a row with many edges small.
#include "cpu_rows.h"

namespace fg::FG_ISA {
namespace {

constexpr int64_t kSlotsAhead = 32;  // how far ahead the values of the edges are prefetched

template <class T>
FG_INLINE T magnitude(T x) {
  if constexpr (sizeof(T) == 4)
    return __builtin_fabsf(x);
  else
    return __builtin_fabs(x);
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

// The part of factor_gradients that needs no scales, for the edges [first, last). It runs in the
// order of the edges' numbers, so that the pass over the rows scatters over only two arrays.
template <class T, bool kOneHead>
void add_terms(const FactorGradientsArgs a, int64_t first, int64_t last) {
  const T *once = as<T>(a.once), *twice = as<T>(a.twice), *weight = as<T>(a.weight);
  const int64_t heads = kOneHead ? 1 : a.heads;
  for (int64_t edge = first; edge < last; ++edge) {
    T over_heads = 0;
    for (int64_t at = edge * heads; at < (edge + 1) * heads; ++at) {
      const T grad = twice ? once[at] + 2 * twice[at] : once[at];
      if (a.grad_weight) as<T>(a.grad_weight)[at] = grad;
      over_heads += weight ? grad * weight[at] : grad;
    }
    as<T>(a.weighted)[edge] = over_heads;
  }
}

template <class T, bool kOneHead>
void apply_scales(const FactorGradientsArgs a, int64_t first, int64_t last) {
  T *grad_weight = as<T>(a.grad_weight), *weighted = as<T>(a.weighted);
  const int64_t heads = !grad_weight ? 0 : kOneHead ? 1 : a.heads;
  for (int64_t i = first; i < last; ++i) {
    const RowSlots row(a.csr, i, kSlotsAhead);
    const int64_t skipped = a.skip_loops ? i : -1;
    const T row_scale = a.row_scale ? as<T>(a.row_scale)[i] : 1;
    double sum = 0;
    for (int64_t p = 0; p < row.count; ++p) {
      const int64_t edge = row.edge[p], later = row.edge_ahead[p];
      __builtin_prefetch(weighted + later), __builtin_prefetch(grad_weight + later * heads);
      if (__builtin_expect(row.col[p] == skipped, 0)) {
        for (int64_t h = 0; h < heads; ++h) grad_weight[edge * heads + h] = 0;
        weighted[edge] = 0;
        continue;
      }
      const T col_scale = a.col_scale ? as<T>(a.col_scale)[row.col[p]] : 1;
      for (int64_t h = 0; h < heads; ++h) grad_weight[edge * heads + h] *= row_scale * col_scale;
      sum += weighted[edge] * col_scale;
    }
    as<T>(a.grad_row_scale)[i] = sum;
  }
}

template <class T, bool kOneHead>
void factor_gradients(const FactorGradientsArgs& a) {
  constexpr int64_t kEdges = 1 << 15;  // of one task
  parallel_for(ceil_div(a.csr.capacity, kEdges), [&](int64_t task) {
    add_terms<T, kOneHead>(a, task * kEdges, min(a.csr.capacity, (task + 1) * kEdges));
  });
  if (a.grad_weight) zero_dead_slots(a.csr, as<T>(a.grad_weight), a.heads);
  for_row_blocks(a.csr, a.heads,
                 [&](int64_t first, int64_t last) { apply_scales<T, kOneHead>(a, first, last); });
}

// Calls body(T()) for the type of the arrays.
template <class F>
void with_floats(Dtype dtype, F body) {
  dtype == Dtype::F64 ? body(0.0) : body(0.0f);
}

}  // namespace

void run(const DegreeScaleArgs& a) {
  with_floats(a.dtype, [&](auto zero) {
    for_row_blocks(a.csr, 1, [&](int64_t first, int64_t last) {
      degree_scale<decltype(zero)>(a, first, last);
    });
  });
}

void run(const DegreeScaleBackwardArgs& a) {
  with_floats(a.dtype, [&](auto zero) {
    using T = decltype(zero);
    zero_dead_slots(a.csr, as<T>(a.grad_weight), 1);
    for_row_blocks(a.csr, 1,
                   [&](int64_t first, int64_t last) { degree_scale_backward<T>(a, first, last); });
  });
}

void run(const FactorGradientsArgs& a) {
  with_floats(a.dtype, [&](auto zero) {
    using T = decltype(zero);
    a.heads == 1 ? factor_gradients<T, true>(a) : factor_gradients<T, false>(a);
  });
}

}  // namespace fg::FG_ISA

// The Python bindings of the sums and maxima over edges. See common/bind.h.
#pragma once
#include <pybind11/stl.h>

#include <vector>

#include "../common/array.h"
#include "aggregate.h"

namespace fg {

// The checks that these bindings share. `features` is [nodes, width], and sets the type.
struct EdgeChecker : Checker {
  Dtype type, sums;
  int64_t width;

  template <class Backend>
  EdgeChecker(const Backend& backend, const char* op, A features)
      : Checker(Backend::kIsCpu && features.dtype == Dtype::BF16 ? Checker{op, -1}
                                                                 : backend.checker(op, features)),
        type(features.dtype),
        sums(accumulator(type)),
        width(features.shape[1]) {}

  const void* rows(A a, const char* name, int64_t count) const {
    return dense(a, name, type, {count, width});
  }
  const void* optional_rows(A a, const char* name, int64_t count) const {
    return optional(a, name, type, {count, width});
  }
  void* optional_output(A a, const char* name, int64_t count) const {
    return a.present ? output(a, name, type, {count, width}) : nullptr;
  }

  // For an array with a number per edge, [capacity], or per edge and head, [capacity, heads].
  int64_t heads(A a) const {
    const int64_t count = a.dims == 2 ? a.shape[1] : 1;
    require(count ? width % count == 0 : width == 0, "the heads must divide the width");
    return count;
  }
  void* per_head(A a, const char* name, const Csr& csr) const {
    return a.dims == 2 ? optional(a, name, sums, {csr.capacity, heads(a)})
                       : optional(a, name, sums, {csr.capacity});
  }
  const void* weights_of_maximum(A weight, const Csr& csr) const {
    require(!weight.present || type == sums, "weights need float32 or float64 features");
    return per_head(weight, "weight", csr);
  }

  // The part of a step that all the hops of a recurrence share.
  StepArgs matrix(A ptr, A col, A edge, A weight, A row_scale, A col_scale, A diagonal,
                  bool skip_loops, A x) const {
    const Csr csr = this->csr(ptr, col, edge, x.shape[0]);
    const bool shared = diagonal.shape[0] == 1;
    require(!diagonal.present || csr.rows == csr.cols, "a diagonal needs a square matrix");
    return {type,
            csr,
            width,
            heads(weight),
            per_head(weight, "weight", csr),
            optional(row_scale, "row_scale", sums, {csr.rows}),
            optional(col_scale, "col_scale", sums, {csr.cols}),
            optional(diagonal, "diagonal", sums, {shared ? 1 : csr.rows}),
            !shared,
            skip_loops,
            rows(x, "x", csr.cols)};
  }
};

inline Activation activation_at(const Checker& c, int index) {
  c.require(index >= 0 && index <= int(Activation::Softplus), "unknown activation");
  return Activation(index);
}

// The kernels on edge weights and node scales. All their arrays are float32, or float64 on a CPU.
template <class Backend>
void bind_scales(pybind11::class_<Backend>& kernels) {
  kernels.def("degree_scale", [](Backend& self, A ptr, A col, A edge, bool skip_loops,
                                 bool absolute, A weight, A added, A degree, A scale, A negated) {
    const EdgeChecker c(self, "degree_scale", weight);
    const Csr csr = c.csr(ptr, col, edge, 0);
    const Dtype t = c.sums;
    self.run(
        DegreeScaleArgs{
            t, csr, skip_loops, absolute, c.dense(weight, "weight", t, {csr.capacity}),
            c.optional(added, "added", t, {csr.rows}), c.output(degree, "degree", t, {csr.rows}),
            c.output(scale, "scale", t, {csr.rows}), c.output(negated, "negated", t, {csr.rows})},
        c.device);
  });

  kernels.def("degree_scale_backward", [](Backend& self, A ptr, A col, A edge, bool skip_loops,
                                          bool absolute, A weight, A degree, A scale, A grad,
                                          A grad_negated, A grad_weight) {
    const EdgeChecker c(self, "degree_scale_backward", weight);
    const Csr csr = c.csr(ptr, col, edge, 0);
    const Dtype t = c.sums;
    self.run(DegreeScaleBackwardArgs{t, csr, skip_loops, absolute,
                                     c.dense(weight, "weight", t, {csr.capacity}),
                                     c.dense(degree, "degree", t, {csr.rows}),
                                     c.dense(scale, "scale", t, {csr.rows}),
                                     c.dense(grad, "grad", t, {csr.rows}),
                                     c.dense(grad_negated, "grad_negated", t, {csr.rows}),
                                     c.output(grad_weight, "grad_weight", t, {csr.capacity})},
             c.device);
  });

  // Arrays with a value for each edge and head are [capacity, heads], even for one head.
  kernels.def("factor_gradients", [](Backend& self, A ptr, A col, A edge, bool skip_loops, A once,
                                     A twice, A weight, A row_scale, A col_scale, A grad_weight,
                                     A weighted, A grad_row_scale) {
    const EdgeChecker c(self, "factor_gradients", once);
    const Csr csr = c.csr(ptr, col, edge, col_scale.shape[0]);
    const Dtype t = c.sums;
    const int64_t edges = csr.capacity, heads = c.width;
    ask_for_huge_pages(grad_weight);
    self.run(
        FactorGradientsArgs{t, csr, heads, skip_loops, c.dense(once, "once", t, {edges, heads}),
                            c.optional(twice, "twice", t, {edges, heads}),
                            c.optional(weight, "weight", t, {edges, heads}),
                            c.optional(row_scale, "row_scale", t, {csr.rows}),
                            c.optional(col_scale, "col_scale", t, {csr.cols}),
                            c.optional(grad_weight, "grad_weight", t, {edges, heads}),
                            c.output(weighted, "weighted", t, {edges}),
                            c.output(grad_row_scale, "grad_row_scale", t, {csr.rows})},
        c.device);
  });
}

template <class Backend>
void bind_aggregate(pybind11::class_<Backend>& kernels) {
  bind_scales(kernels);
  kernels.def("step", [](Backend& self, A ptr, A col, A edge, A weight, A row_scale, A col_scale,
                         A diagonal, bool skip_loops, A x, double alpha, A plus, A minus, A center,
                         A out) {
    const EdgeChecker c(self, "step", x);
    StepArgs a = c.matrix(ptr, col, edge, weight, row_scale, col_scale, diagonal, skip_loops, x);
    c.require(!center.present || (a.heads == 1 && (!Backend::kIsCpu || c.type == c.sums)),
              "center needs one head, and on a CPU float32 or float64");
    a.alpha = alpha;
    a.plus = c.optional_rows(plus, "plus", a.csr.rows);
    a.minus = c.optional_rows(minus, "minus", a.csr.rows);
    a.center = c.optional_rows(center, "center", a.csr.rows);
    a.out = c.output(out, "out", c.type, {a.csr.rows, c.width});
    self.run(a, c.device);
  });

  kernels.def("recurrence", [](Backend& self, A ptr, A col, A edge, A weight, A row_scale,
                               A col_scale, A diagonal, bool skip_loops, A x,
                               const std::vector<double>& alpha, const std::vector<Array>& plus,
                               const std::vector<Array>& out) {
    const EdgeChecker c(self, "recurrence", x);
    const StepArgs a =
        c.matrix(ptr, col, edge, weight, row_scale, col_scale, diagonal, skip_loops, x);
    const size_t hops = alpha.size();
    c.require(a.csr.rows == a.csr.cols && a.heads == 1, "it needs a square matrix and one head");
    c.require(plus.size() == hops && out.size() == hops, "each hop needs alpha, plus and out");
    std::vector<const void*> addends;
    std::vector<void*> terms;
    for (size_t k = 0; k < hops; ++k) {
      addends.push_back(c.optional_rows(plus[k], "plus", a.csr.rows));
      terms.push_back(c.output(out[k], "out", c.type, {a.csr.rows, c.width}));
    }
    self.run(RecurrenceArgs{a, int64_t(hops), alpha.data(), addends.data(), terms.data()},
             c.device);
  });

  kernels.def("edge_dot", [](Backend& self, A ptr, A col, A edge, bool skip_loops, A a, A b,
                             A weight, A best, A out) {
    const EdgeChecker c(self, "edge_dot", a);
    const Csr csr = c.csr(ptr, col, edge, b.shape[0]);
    c.require(out.present, "out is missing");
    c.require(weight.present == best.present, "weight and best come together");
    c.require(!weight.present || c.heads(weight) == c.heads(out), "weight must have out's shape");
    ask_for_huge_pages(out);
    self.run(EdgeDotArgs{c.type, csr, c.width, c.heads(out), skip_loops, c.rows(a, "a", csr.rows),
                         c.rows(b, "b", csr.cols), c.weights_of_maximum(weight, csr),
                         c.optional_rows(best, "best", csr.rows), c.per_head(out, "out", csr)},
             c.device);
  });

  kernels.def("row_max", [](Backend& self, A ptr, A col, A edge, A weight, bool smallest, A x,
                            A out, A ties) {
    const EdgeChecker c(self, "row_max", x);
    const Csr csr = c.csr(ptr, col, edge, x.shape[0]);
    const int64_t rows = csr.rows;
    self.run(RowMaxArgs{c.type, csr, c.width, c.heads(weight), c.weights_of_maximum(weight, csr),
                        smallest, c.rows(x, "x", csr.cols),
                        c.output(out, "out", c.type, {rows, c.width}),
                        ties.present ? c.output(ties, "ties", c.sums, {rows, c.width}) : nullptr},
             c.device);
  });

  kernels.def("row_max_backward",
              [](Backend& self, A ptr, A col, A edge, A weight, A x, A out, A share, A grad) {
                const EdgeChecker c(self, "row_max_backward", x);
                const Csr csr = c.csr(ptr, col, edge, out.shape[0]);
                self.run(RowMaxBackwardArgs{c.type, csr, c.width, c.heads(weight),
                                            c.weights_of_maximum(weight, csr),
                                            c.rows(x, "x", csr.rows), c.rows(out, "out", csr.cols),
                                            c.dense(share, "share", c.sums, {csr.cols, c.width}),
                                            c.output(grad, "grad", c.type, {csr.rows, c.width})},
                         c.device);
              });

  kernels.def("edge_add", [](Backend& self, A ptr, A col, A edge, bool padded, A own, A other,
                             A per_edge, A best, A out) {
    const EdgeChecker c(self, "edge_add", own);
    const Csr csr = c.csr(ptr, col, edge, other.shape[0]);
    c.require(!best.present || (per_edge.present && !other.present), "best needs only per_edge");
    self.run(EdgeAddArgs{c.type, csr, c.width, padded, c.rows(own, "own", csr.rows),
                         c.optional_rows(other, "other", csr.cols),
                         c.optional_rows(per_edge, "per_edge", csr.capacity),
                         c.optional_rows(best, "best", csr.rows),
                         c.output(out, "out", c.type, {csr.capacity, c.width})},
             c.device);
  });

  kernels.def("activation_sum", [](Backend& self, A ptr, A col, A edge, int activation,
                                   double negative_slope, A source, A target, A per_edge, A value,
                                   A scale, A out, A derivatives) {
    const EdgeChecker c(self, "activation_sum", source);
    const Csr csr = c.csr(ptr, col, edge, source.shape[0]);
    self.run(ActivationArgs{c.type, csr, c.width, activation_at(c, activation), negative_slope,
                            c.optional_rows(target, "target", csr.rows), nullptr,
                            c.rows(source, "source", csr.cols),
                            c.optional_rows(value, "value", csr.cols),
                            c.optional_rows(per_edge, "per_edge", csr.capacity),
                            c.optional(scale, "scale", c.sums, {csr.rows}), nullptr,
                            c.output(out, "out", c.type, {csr.rows, c.width}),
                            c.optional_output(derivatives, "derivatives", csr.rows), nullptr},
             c.device);
  });

  // On the transposed CSR, whose rows are the sources.
  kernels.def(
      "activation_sum_backward", [](Backend& self, A ptr, A col, A edge, int activation,
                                    double negative_slope, A source, A target, A per_edge, A value,
                                    A scale, A grad, A grad_source, A grad_per_edge, A grad_value) {
        const EdgeChecker c(self, "activation_sum_backward", source);
        const Csr csr = c.csr(ptr, col, edge, grad.shape[0]);
        self.run(ActivationArgs{c.type, csr, c.width, activation_at(c, activation), negative_slope,
                                c.rows(source, "source", csr.rows),
                                c.optional_rows(value, "value", csr.rows),
                                c.optional_rows(target, "target", csr.cols),
                                c.rows(grad, "grad", csr.cols),
                                c.optional_rows(per_edge, "per_edge", csr.capacity), nullptr,
                                c.optional(scale, "scale", c.sums, {csr.cols}),
                                c.optional_output(grad_value, "grad_value", csr.rows),
                                c.optional_output(grad_source, "grad_source", csr.rows),
                                c.optional_output(grad_per_edge, "grad_per_edge", csr.capacity)},
                 c.device);
      });
}

}  // namespace fg

// The Python face of the primitives, the same for every back end. Triton's launchers take these
// arguments too, in this order.
//
// A Backend has   Checker checker(const char* op, const Array& features)   which refuses a type or
// device that it cannot serve, and   void run(const Args&, int device)   for each contract.
#pragma once
#include <algorithm>

#include "../gat/gat.h"
#include "../sparse/sparse.h"
#include "../topk/topk.h"
#include "array.h"

namespace fg {

using A = const Array&;

template <class Backend>
void bind_topk(pybind11::class_<Backend>& kernels) {
  kernels.def("topk", [](Backend& self, A query, A base, A begin, A end, int metric, bool skip_self,
                         A index, A score) {
    const Checker c = self.checker("topk", query);
    const Dtype t = query.dtype;
    const int64_t q = query.shape[0], n = base.shape[0], w = query.shape[1], k = index.shape[1];
    c.require(q > 0 && w > 0 && k > 0, "there must be queries, features and neighbours");
    c.require(metric >= 0 && metric <= int(Metric::Cosine), "unknown metric");
    self.run(TopkArgs{t, q, n, w, k, c.dense(query, "query", t, {q, w}),
                      c.dense(base, "base", t, {n, w}),
                      c.dense<int32_t>(begin, "begin", Dtype::I32, {q}),
                      c.dense<int32_t>(end, "end", Dtype::I32, {q}), Metric(metric), skip_self,
                      c.dense<int64_t>(index, "index", Dtype::I64, {q, k}),
                      c.dense(score, "score", accumulator(t), {q, k})},
             c.device);
  });
}

template <class Backend>
void bind_sparse(pybind11::class_<Backend>& kernels) {
  kernels.def("step", [](Backend& self, A ptr, A col, A edge, A weight, A row_scale, A col_scale,
                         A diagonal, bool skip_loops, A x, double alpha, A plus, A minus, A center,
                         A out) {
    const Checker c = self.checker("step", x);
    const Dtype t = x.dtype, acc = accumulator(t);
    const Csr csr = c.csr(ptr, col, edge, x.shape[0]);
    const int64_t rows = csr.rows, w = x.shape[1];
    c.require(edge.present, "edge is missing");
    c.require(!diagonal.present || rows == csr.cols, "a diagonal needs a square matrix");
    self.run(
        StepArgs{t, csr, w, c.optional(weight, "weight", acc, {csr.capacity}),
                 c.optional(row_scale, "row_scale", acc, {rows}),
                 c.optional(col_scale, "col_scale", acc, {csr.cols}),
                 c.optional(diagonal, "diagonal", acc, {rows}), skip_loops,
                 c.dense(x, "x", t, {csr.cols, w}), alpha, c.optional(plus, "plus", t, {rows, w}),
                 c.optional(minus, "minus", t, {rows, w}),
                 c.optional(center, "center", t, {rows, w}), c.dense(out, "out", t, {rows, w})},
        c.device);
  });

  kernels.def("edge_dot",
              [](Backend& self, A ptr, A col, A edge, bool skip_loops, A a, A b, A out) {
                const Checker c = self.checker("edge_dot", a);
                const Dtype t = a.dtype;
                const Csr csr = c.csr(ptr, col, edge, b.shape[0]);
                const int64_t w = a.shape[1];
                c.require(edge.present, "edge is missing");
                self.run(EdgeDotArgs{t, csr, w, skip_loops, c.dense(a, "a", t, {csr.rows, w}),
                                     c.dense(b, "b", t, {csr.cols, w}),
                                     c.dense(out, "out", accumulator(t), {csr.capacity})},
                         c.device);
              });

  kernels.def("row_max", [](Backend& self, A ptr, A col, A x, A out, A ties) {
    const Checker c = self.checker("row_max", x);
    const Dtype t = x.dtype;
    const Csr csr = c.csr(ptr, col, {}, x.shape[0]);
    const int64_t w = x.shape[1];
    self.run(RowMaxArgs{t, csr, w, c.dense(x, "x", t, {csr.cols, w}),
                        c.dense(out, "out", t, {csr.rows, w}),
                        c.dense(ties, "ties", accumulator(t), {csr.rows, w})},
             c.device);
  });

  kernels.def("row_max_backward", [](Backend& self, A ptr, A col, A x, A out, A share, A grad) {
    const Checker c = self.checker("row_max_backward", x);
    const Dtype t = x.dtype;
    const Csr csr = c.csr(ptr, col, {}, out.shape[0]);
    const int64_t w = x.shape[1];
    self.run(RowMaxBackwardArgs{t, csr, w, c.dense(x, "x", t, {csr.rows, w}),
                                c.dense(out, "out", t, {csr.cols, w}),
                                c.dense(share, "share", accumulator(t), {csr.cols, w}),
                                c.dense(grad, "grad", t, {csr.rows, w})},
             c.device);
  });
}

// The checks that attention's forward and backward share.
struct AttentionChecker : Checker {
  AttentionInputs in{};
  int64_t slots;

  AttentionChecker(Checker c, A ptr, A col, A edge_id, A value, bool self_loops) : Checker(c) {
    require(edge_id.present, "edge is missing");
    in.dtype = value.dtype;
    in.incoming = csr(ptr, col, edge_id, value.shape[0]);
    in.heads = value.shape[1];
    in.width = value.shape[2];
    in.self_loops = self_loops;
    slots = in.incoming.capacity + (self_loops ? std::min(in.incoming.rows, in.incoming.cols) : 0);
  }

  void* features(A a, const char* name, int64_t nodes) const {
    return dense(a, name, in.dtype, {nodes, in.heads, in.width});
  }
  void* per_slot(A a, const char* name) const {
    return optional(a, name, accumulator(in.dtype), {slots, in.heads});
  }
  void* statistics(A a) const {
    return dense(a, "stats", accumulator(in.dtype), {in.incoming.rows, 2, in.heads});
  }

  // The six inputs, or their gradients.
  struct Six {
    void *value, *source, *target, *edge, *query, *att;
  };
  Six six(bool v2, A value, A source, A target, A edge, A query, A att) const {
    const int64_t sources = in.incoming.cols, targets = in.incoming.rows;
    const Dtype acc = accumulator(in.dtype);
    void* values = features(value, "value", sources);
    if (v2)
      return {values,
              nullptr,
              nullptr,
              nullptr,
              features(query, "query", targets),
              dense(att, "att", acc, {in.heads, in.width})};
    return {values,
            dense(source, "source", acc, {sources, in.heads}),
            dense(target, "target", acc, {targets, in.heads}),
            per_slot(edge, "edge scores"),
            nullptr,
            nullptr};
  }

  void read(A value, A source, A target, A edge, A query, A att, A seed, double slope, double p) {
    require(p >= 0 && p <= 1, "dropout must be between 0 and 1");
    const Six s = six(att.present, value, source, target, edge, query, att);
    in.value = s.value, in.source = s.source, in.target = s.target;
    in.edge = s.edge, in.query = s.query, in.att = s.att;
    in.slope = slope;
    in.seed = optional<int32_t>(seed, "seed", Dtype::I32, {2});
    in.threshold = uint32_t(p * (1 << 24));
    in.boost = p < 1 ? 1 / (1 - p) : 0;
  }
};

template <class Backend>
void bind_attention(pybind11::class_<Backend>& kernels) {
  kernels.def("attention", [](Backend& self, A ptr, A col, A edge_id, A value, A source, A target,
                              A edge, A query, A att, A seed, double slope, bool self_loops,
                              double dropout, A out, A stats, A weights) {
    AttentionChecker c(self.checker("attention", value), ptr, col, edge_id, value, self_loops);
    c.read(value, source, target, edge, query, att, seed, slope, dropout);
    self.run(AttentionArgs{c.in, c.features(out, "out", c.in.incoming.rows), c.statistics(stats),
                           c.per_slot(weights, "weights")},
             c.device);
  });

  kernels.def("attention_backward", [](Backend& self, A ptr, A col, A edge_id, A out_ptr, A out_col,
                                       A out_edge_id, A value, A source, A target, A edge, A query,
                                       A att, A seed, double slope, bool self_loops, double dropout,
                                       A stats, A grad_out, A grad_weights, A grad_value,
                                       A grad_source, A grad_target, A grad_edge, A grad_query,
                                       A grad_att) {
    AttentionChecker c(self.checker("attention", value), ptr, col, edge_id, value, self_loops);
    c.read(value, source, target, edge, query, att, seed, slope, dropout);
    const Csr &incoming = c.in.incoming,
              outgoing = c.csr(out_ptr, out_col, out_edge_id, incoming.rows);
    c.require(out_edge_id.present && outgoing.rows == incoming.cols &&
                  outgoing.capacity == incoming.capacity,
              "the outgoing CSR must be the incoming one's transpose");
    c.require(edge.present == grad_edge.present, "edge scores and their gradient come together");
    const auto g =
        c.six(att.present, grad_value, grad_source, grad_target, grad_edge, grad_query, grad_att);
    self.run(AttentionBackwardArgs{c.in, outgoing, c.statistics(stats),
                                   c.features(grad_out, "grad_out", incoming.rows),
                                   c.per_slot(grad_weights, "grad_weights"), g.value, g.source,
                                   g.target, g.edge, g.query, g.att},
             c.device);
  });
}

template <class Backend>
void bind_primitives(pybind11::module_& module, pybind11::class_<Backend>& kernels) {
  pybind11::detail::type_caster<Array>::torch();
  module.attr("fingerprint") = FG_FINGERPRINT;
  bind_topk(kernels);
  bind_sparse(kernels);
  bind_attention(kernels);
}

}  // namespace fg

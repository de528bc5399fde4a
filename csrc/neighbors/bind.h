// The Python bindings of the neighbour search. See common/bind.h.
#pragma once
#include "../common/array.h"
#include "batch.h"
#include "topk.h"

namespace fg {

template <class Backend>
void bind_neighbors(pybind11::class_<Backend>& kernels) {
  // Returns whether it wrote its outputs. A GPU always does, because it cannot report that the
  // batch vector was sorted already without making the host wait.
  kernels.def("sort_batch", [](Backend& self, A batch, A sorted, A order) {
    const Checker c = self.index_checker("sort_batch", batch);
    const int64_t n = batch.shape[0];
    const SortBatchArgs args{n, c.dense<int64_t>(batch, "batch", Dtype::I64, {n}),
                             c.dense<int64_t>(sorted, "sorted", Dtype::I64, {n}),
                             c.dense<int64_t>(order, "order", Dtype::I64, {n + 1})};
    if constexpr (Backend::kIsCpu) {
      return sort_batch_on_cpu(args);
    } else {
      self.run(args, c.device);
      return n > 0;
    }
  });

  kernels.def("graph_ranges", [](Backend& self, A query_batch, A base_batch, A begin, A end) {
    const Checker c = self.index_checker("graph_ranges", query_batch);
    const int64_t q = query_batch.shape[0], n = base_batch.shape[0];
    const GraphRangesArgs args{q,
                               n,
                               c.dense<int64_t>(query_batch, "query_batch", Dtype::I64, {q}),
                               c.dense<int64_t>(base_batch, "base_batch", Dtype::I64, {n}),
                               c.dense<int32_t>(begin, "begin", Dtype::I32, {q}),
                               c.dense<int32_t>(end, "end", Dtype::I32, {q})};
    if constexpr (Backend::kIsCpu) {
      graph_ranges_on_cpu(args);
    } else {
      self.run(args, c.device);
    }
  });

  kernels.def("topk", [](Backend& self, A query, A base, A begin, A end, int metric, bool skip_self,
                         double limit, int64_t longest, A index, A score, A rescored) {
    const Checker c = self.checker("topk", query);
    const Dtype t = query.dtype;
    const int64_t q = query.shape[0], n = base.shape[0], w = query.shape[1], k = index.shape[1];
    c.require(q > 0 && w > 0 && k > 0, "there must be queries, features and neighbours");
    c.require(metric >= 0 && metric <= int(Metric::Cosine), "unknown metric");
    self.run(TopkArgs{t, q, n, w, k, c.dense(query, "query", t, {q, w}),
                      c.dense(base, "base", t, {n, w}),
                      c.dense<int32_t>(begin, "begin", Dtype::I32, {q}),
                      c.dense<int32_t>(end, "end", Dtype::I32, {q}), Metric(metric), skip_self,
                      limit, longest, c.output<int64_t>(index, "index", Dtype::I64, {q, k}),
                      c.dense(score, "score", accumulator(t), {q, k}),
                      c.optional<int32_t>(rescored, "rescored", Dtype::I32, {q})},
             c.device);
  });

  kernels.def("farthest", [](Backend& self, A x, A distance, A first_point, A first_sample,
                             A index) {
    const Checker c = self.checker("farthest", x);
    const int64_t n = x.shape[0], w = x.shape[1], clouds = first_point.shape[0] - 1,
                  m = index.shape[0];
    c.require(n > 0 && w > 0 && clouds > 0 && m > 0, "there must be points, features and samples");
    self.run(FarthestArgs{x.dtype, n, w, clouds, m, c.dense(x, "x", x.dtype, {n, w}),
                          c.dense(distance, "distance", accumulator(x.dtype), {n}),
                          c.dense<int32_t>(first_point, "first_point", Dtype::I32, {clouds + 1}),
                          c.dense<int32_t>(first_sample, "first_sample", Dtype::I32, {clouds + 1}),
                          c.dense<int64_t>(index, "index", Dtype::I64, {m})},
             c.device);
  });

  kernels.def("unit_rows", [](Backend& self, A x, A out, A length) {
    const Checker c = self.checker("unit_rows", x);
    const int64_t n = x.shape[0], w = x.shape[1];
    c.require(w > 0 && x.dtype == accumulator(x.dtype),
              "there must be features, not in half precision");
    self.run(UnitRowsArgs{x.dtype, n, w, c.dense(x, "x", x.dtype, {n, w}),
                          c.output(out, "out", x.dtype, {n, w}),
                          c.dense(length, "length", x.dtype, {n, 1})},
             c.device);
  });

  kernels.def("unit_rows_backward",
              [](Backend& self, A unit, A length, A grad, A grad_length, A out) {
                const Checker c = self.checker("unit_rows_backward", unit);
                const Dtype t = accumulator(unit.dtype);
                const int64_t n = unit.shape[0], w = unit.shape[1];
                c.require(w > 0, "there must be features");
                self.run(UnitRowsBackwardArgs{t, n, w, c.dense(unit, "unit", t, {n, w}),
                                              c.dense(grad, "grad", t, {n, w}),
                                              c.dense(length, "length", t, {n, 1}),
                                              c.dense(grad_length, "grad_length", t, {n, 1}),
                                              c.output(out, "out", t, {n, w})},
                         c.device);
              });

  if constexpr (Backend::kIsCpu) {
    kernels.def("edge_list", [](Backend& self, A index, A query, A neighbor) {
      const Checker c{"edge_list", -1};
      const int64_t q = index.shape[0], k = index.shape[1], e = query.shape[0];
      int64_t edges = 0;
      ask_for_huge_pages(query), ask_for_huge_pages(neighbor);
      c.require(query.present == neighbor.present, "give both outputs, or neither");
      self.run(EdgeListArgs{q, k, e, c.dense<int64_t>(index, "index", Dtype::I64, {q, k}),
                            c.optional<int64_t>(query, "query", Dtype::I64, {e}),
                            c.optional<int64_t>(neighbor, "neighbor", Dtype::I64, {e}), &edges},
               c.device);
      return edges;
    });
  }
}

}  // namespace fg

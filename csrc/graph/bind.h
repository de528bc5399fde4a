// The Python bindings of the CSR's builders. See common/bind.h.
#pragma once
#include "../common/array.h"
#include "graph.h"

namespace fg {

template <class Backend>
void bind_graph(pybind11::class_<Backend>& kernels) {
  kernels.def("build_csr", [](Backend& self, A row, A col, int64_t cols, A ptr, A out_col,
                              A out_edge, A counts) {
    const Checker c = self.index_checker("build_csr", row);
    const int64_t rows = ptr.shape[0] - 1, capacity = row.shape[0];
    c.require(rows >= 0 && cols >= 0, "the sizes must not be negative");
    self.run(
        BuildCsrArgs{rows, cols, capacity, c.dense<int64_t>(row, "row", Dtype::I64, {capacity}),
                     c.dense<int64_t>(col, "col", Dtype::I64, {capacity}),
                     c.output<int32_t>(ptr, "ptr", Dtype::I32, {rows + 1}),
                     c.output<int32_t>(out_col, "out_col", Dtype::I32, {capacity}),
                     c.output<int32_t>(out_edge, "out_edge", Dtype::I32, {capacity}),
                     c.optional<int32_t>(counts, "counts", Dtype::I32, {3 + rows + cols})},
        c.device);
  });

  kernels.def(
      "transpose_csr", [](Backend& self, A ptr, A col, A edge, A out_ptr, A out_col, A out_edge) {
        const Checker c = self.index_checker("transpose_csr", ptr);
        const Csr csr = c.csr(ptr, col, edge, out_ptr.shape[0] - 1);
        c.require(edge.present && csr.cols >= 0, "edge is missing, or out_ptr is empty");
        self.run(
            TransposeCsrArgs{csr, c.output<int32_t>(out_ptr, "out_ptr", Dtype::I32, {csr.cols + 1}),
                             c.output<int32_t>(out_col, "out_col", Dtype::I32, {csr.capacity}),
                             c.output<int32_t>(out_edge, "out_edge", Dtype::I32, {csr.capacity})},
            c.device);
      });

  kernels.def("neighbor_graph", [](Backend& self, A index, A score, bool symmetric, A ptr, A col,
                                   A edge, A t_ptr, A t_col, A t_edge, A slot_score, A share) {
    const Checker c = self.index_checker("neighbor_graph", index);
    const Dtype t = score.dtype;
    const int64_t rows = index.shape[0], k = index.shape[1], cols = t_ptr.shape[0] - 1;
    const int64_t capacity = (1 + symmetric) * rows * k;
    c.require(t == Dtype::F32 || t == Dtype::F64, "scores must be float32 or float64");
    c.require(symmetric ? cols == rows : cols >= 0, "t_ptr has the wrong length");
    const auto indices = [&](A array, const char* name, int64_t length) {
      return c.output<int32_t>(array, name, Dtype::I32, {length});
    };
    const auto values = [&](A array, const char* name) {
      return score.present ? c.output(array, name, t, {capacity}) : nullptr;
    };
    self.run(
        NeighborGraphArgs{t, rows, cols, k, symmetric,
                          c.dense<int64_t>(index, "index", Dtype::I64, {rows, k}),
                          c.optional(score, "score", t, {rows, k}), indices(ptr, "ptr", rows + 1),
                          indices(col, "col", capacity), indices(edge, "edge", capacity),
                          indices(t_ptr, "t_ptr", cols + 1), indices(t_col, "t_col", capacity),
                          indices(t_edge, "t_edge", capacity), values(slot_score, "slot_score"),
                          values(share, "share")},
        c.device);
  });

  if constexpr (!Backend::kIsCpu) kernels.attr("splits_long_rows") = true;
}

}  // namespace fg

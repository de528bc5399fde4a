// The Python bindings of attention. See common/bind.h.
#pragma once
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "../common/array.h"
#include "attention.h"

namespace fg {

using CsrArrays = std::array<Array, 3>;   // ptr, col and edge
using TermArrays = std::array<Array, 9>;  // in the order of AttentionTerms
using AttentionOptions = std::tuple<double, double, bool, double>;  // slope, scale, loops, dropout

// The checks that attention's forward and backward share.
struct AttentionChecker : Checker {
  AttentionInputs in{};

  AttentionChecker(Checker c, const CsrArrays& incoming, const TermArrays& inputs, A seed,
                   const AttentionOptions& options)
      : Checker(c) {
    const auto& [value, source, target, edge, query, key, att, edge_key, edge_value] = inputs;
    double dropout;
    std::tie(in.slope, in.dot_scale, in.self_loops, dropout) = options;
    require(dropout >= 0 && dropout <= 1, "dropout must be between 0 and 1");
    in.form = att.present ? Form::V2 : key.present ? Form::Dot : Form::Gat;
    in.dtype = value.dtype, in.heads = value.shape[1], in.width = value.shape[2];
    in.incoming = pattern(incoming, value.shape[0]);
    const int64_t loops = in.self_loops ? std::min(in.incoming.rows, in.incoming.cols) : 0;
    in.slots = in.incoming.capacity + loops;
    static_cast<AttentionTerms&>(in) = terms(inputs);
    in.seed = optional<int32_t>(seed, "seed", Dtype::I32, {2});
    in.threshold = uint32_t(dropout * (1 << 24));
    in.boost = dropout < 1 ? 1 / (1 - dropout) : 0;
  }

  Csr pattern(const CsrArrays& arrays, int64_t cols) const {
    return csr(arrays[0], arrays[1], arrays[2], cols);
  }
  void* features(A a, const char* name, int64_t rows, bool needed = true) const {
    return needed || a.present ? dense(a, name, in.dtype, {rows, in.heads, in.width}) : nullptr;
  }
  void* sums(A a) const {
    return dense(a, "sum", accumulator(in.dtype), {in.incoming.rows, in.heads, in.width});
  }
  void* scores(A a, const char* name, int64_t rows) const {
    return optional(a, name, accumulator(in.dtype), {rows, in.heads});
  }
  void* statistics(A a) const {
    return dense(a, "stats", accumulator(in.dtype), {in.incoming.rows, 2, in.heads});
  }

  AttentionTerms terms(const TermArrays& arrays) const {
    const auto& [value, source, target, edge, query, key, att, edge_key, edge_value] = arrays;
    const int64_t sources = in.incoming.cols, targets = in.incoming.rows;
    AttentionTerms t{features(value, "value", sources)};
    if (in.form == Form::Gat) {
      require(source.present == target.present, "source and target scores must both be given");
      t.source = scores(source, "source", sources);
      t.target = scores(target, "target", targets);
      t.edge = scores(edge, "edge scores", in.slots);
      return t;
    }
    t.query = features(query, "query", targets);
    t.edge_key = features(edge_key, "edge_key", in.slots, false);
    if (in.form == Form::V2) {
      t.att = dense(att, "att", accumulator(in.dtype), {in.heads, in.width});
    } else {
      t.key = features(key, "key", sources);
      t.edge_value = features(edge_value, "edge_value", in.slots, false);
    }
    return t;
  }
};

template <class Backend>
void bind_attention(pybind11::class_<Backend>& kernels) {
  kernels.def("attention", [](Backend& self, const CsrArrays& incoming, const TermArrays& inputs,
                              A seed, const AttentionOptions& options, A plus, A out, A sum,
                              A stats, A weights) {
    const AttentionChecker c(self.checker("attention", inputs[0]), incoming, inputs, seed, options);
    const int64_t targets = c.in.incoming.rows;
    const bool per_node = plus.shape[0] != 1;
    ask_for_huge_pages(out), ask_for_huge_pages(sum);
    self.run(AttentionArgs{c.in, c.features(plus, "plus", per_node ? targets : 1, false), per_node,
                           c.features(out, "out", targets), sum.present ? c.sums(sum) : nullptr,
                           c.statistics(stats), c.scores(weights, "weights", c.in.slots)},
             c.device);
  });

  kernels.def("attention_backward", [](Backend& self, const CsrArrays& incoming,
                                       const CsrArrays& transposed, const TermArrays& inputs,
                                       A seed, const AttentionOptions& options, A sum, A stats,
                                       A grad_out, A grad_weights, A weights_delta,
                                       const TermArrays& grads) {
    const AttentionChecker c(self.checker("attention", inputs[0]), incoming, inputs, seed, options);
    const int64_t targets = c.in.incoming.rows;
    const Csr outgoing = c.pattern(transposed, targets);
    c.require(outgoing.rows == c.in.incoming.cols && outgoing.capacity == c.in.incoming.capacity,
              "the outgoing CSR must be the incoming one's transpose");
    c.require(c.in.form != Form::Gat || inputs[1].present, "the nodes' scores are missing");
    for (size_t i = 0; i < grads.size(); ++i) {
      c.require(inputs[i].present == grads[i].present, "each input needs exactly one gradient");
      ask_for_huge_pages(grads[i]);
    }
    self.run(
        AttentionBackwardArgs{c.in, outgoing, c.sums(sum), c.statistics(stats),
                              c.features(grad_out, "grad_out", targets),
                              c.scores(grad_weights, "grad_weights", c.in.slots),
                              c.scores(weights_delta, "weights_delta", targets), c.terms(grads)},
        c.device);
  });

  kernels.def("softmax_backward",
              [](Backend& self, const CsrArrays& rows, A weights, A grad, A out) {
                const Checker c = self.checker("edge_softmax", weights);
                const Csr csr = c.csr(rows[0], rows[1], rows[2], 0);
                const Dtype dtype = accumulator(weights.dtype);
                const int64_t heads = weights.shape[1];
                const auto per_edge = [&](A a, const char* name) {
                  return c.dense(a, name, dtype, {csr.capacity, heads});
                };
                self.run(SoftmaxBackwardArgs{dtype, csr, heads, per_edge(weights, "weights"),
                                             per_edge(grad, "grad"), per_edge(out, "out")},
                         c.device);
              });
}

}  // namespace fg

// Softmax attention over the edges e = j -> i of each target i, for each head:
//
//   logit  = leaky(source[j] + target[i] + edge[e])               GAT
//          = <att, leaky(query[i] + (value[j] + edge_key[e]))>    GATv2
//          = dot_scale <query[i], key[j] + edge_key[e]>           dot product
//   weight = exp(logit - peak[i]) scale[i] dropout(e)
//   sum[i] = Σ weight (value[j] + edge_value[e])
//   out[i] = sum[i] + plus[i]
//
// leaky(z) is z if z > 0, and otherwise slope z. peak is the row's largest logit, and at least the
// lowest finite number. scale is 1 / Σ exp(logit - peak), or 0 where that sum is 0.
//
// With self_loops, edges with j == i are left out, and each i < min(sources, targets) gets a new
// self loop with e = capacity + i. "slots" is the CSR's capacity plus these loops. Arrays are
// contiguous. A pointer marked "?" may be null, which for an input means zeros. Results are the
// same on every run and with any number of threads.
#pragma once
#include "../common/types.h"

namespace fg {

// dropout(e) is `boost` if the edge is kept, and otherwise 0. In 32-bit unsigned arithmetic, it is
// kept if   mix(mix(e ^ seed[0]) + seed[1] + head * kHeadStride) >> 8 >= threshold,   where mix is
//   x ^= x >> 16;  x *= kMixA;  x ^= x >> 15;  x *= kMixB;  x ^= x >> 16.
constexpr uint32_t kMixA = 0x7feb352d, kMixB = 0x846ca68b, kHeadStride = 0x9e3779b9;

enum class Form { Gat, V2, Dot };

// The differentiable inputs, or their gradients. Those that a form does not use are null.
struct AttentionTerms {
  void* value;       // [sources, heads, width]
  void* source;      // GAT: [sources, heads] accumulator; ? in the forward, together with `target`
  void* target;      // GAT: [targets, heads] accumulator
  void* edge;        // GAT: ? [slots, heads] accumulator
  void* query;       // GATv2, dot: [targets, heads, width]
  void* key;         // dot: [sources, heads, width]
  void* att;         // GATv2: [heads, width] accumulator
  void* edge_key;    // GATv2, dot: ? [slots, heads, width]
  void* edge_value;  // dot: ? [slots, heads, width]
};

struct AttentionInputs : AttentionTerms {
  Form form;
  Dtype dtype;
  Csr incoming;  // a row per target
  int64_t heads, width;
  double slope, dot_scale;
  bool self_loops;
  int64_t slots;
  const int32_t* seed;  // ? [2]; null for no dropout
  uint32_t threshold;   // floor(p 2^24)
  double boost;         // 1 / (1 - p), or 0 where p is 1
};

struct AttentionArgs {
  AttentionInputs in;
  const void* plus;    // ? [targets, heads, width], or [1, heads, width] for a bias
  bool plus_per_node;  // false for a bias
  void* out;           // [targets, heads, width]
  // ? [targets, heads, width] accumulator, saved for the backward. `out` cannot be used for that:
  // the caller may modify it, and d - delta below would magnify its rounding to half precision.
  void* sum;
  void* stats;  // [targets, 2, heads] accumulator: peak, then scale
  // ? [slots, heads] accumulator, zeroed by the caller. For the dot product, before dropout.
  void* weights;
};

// With p the softmax, the logit's gradient is p (d - delta[i]), where
//   d        = dropout(e) <grad_out[i], value[j] + edge_value[e]> + the gradient of p as returned
//   delta[i] = Σ p d = <grad_out[i], sum[i]> + weights_delta[i].
// So delta needs no loop over edges. There are three steps, and none of them uses atomics:
//   1. Each target's score, peak, scale and delta are packed together into a summary.
//   2. A pass over each source's edges recomputes p, and finds the gradients of the source and
//      edge inputs. It stores the logits' gradients in scratch memory, one per edge and head.
//   3. A pass over each target's edges sums those into the gradient of `target` or `query`.
// Where scale is 1, one edge has all the weight, and the logits' gradients are set to exactly 0.
struct AttentionBackwardArgs {
  AttentionInputs in;
  Csr outgoing;  // a row per source
  const void *sum, *stats;
  const void* grad_out;       // [targets, heads, width]
  const void* grad_weights;   // ? [slots, heads] accumulator
  const void* weights_delta;  // ? [targets, heads] accumulator: Σ weights grad_weights
  AttentionTerms grad;        // one for each input that is present; the caller zeroes per-slot ones
};

// The gradient of a softmax over each row: weights[e] (grad[e] - Σ weights grad). Its forward is
// GAT with `edge` alone, a slope of 1 and a width of 0.
struct SoftmaxBackwardArgs {
  Dtype dtype;  // an accumulator type
  Csr csr;
  int64_t heads;
  const void *weights, *grad;  // [capacity, heads]
  void* out;                   // [capacity, heads], zeroed by the caller
};

}  // namespace fg

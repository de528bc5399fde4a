// The contracts of the neighbour searches, for every back end.
//
// Top-k finds each query's k best candidates, best first. Ties go to the lower index.
//
// The score is the direct formula in the accumulator type: Σ (q - c)², lowest first, or Σ q c,
// highest first. Whatever shortcut finds the candidates, the result is that of scoring them all.
// A pair's score has the same bits whichever of the two is the query. Building a symmetric graph
// relies on that.
//
// A pair whose score is not finite is never chosen. A short row is padded with index -1, and with
// the worst infinity as its score, or NaN if the query itself is not finite.
#pragma once
#include "../common/types.h"

namespace fg {

// Cosine is scored as Dot is. The caller guarantees that every finite row has length one or zero.
enum class Metric { Euclidean, Dot, Cosine };

struct TopkArgs {
  Dtype dtype;
  int64_t queries, candidates, width, k;  // all but `candidates` are positive
  const void* query;                      // [queries, width]
  const void* base;                       // [candidates, width]; may be `query` itself
  // [queries]: query i searches base rows begin[i] <= j < end[i]. Neither array decreases, and
  // two ranges are the same or disjoint.
  const int32_t *begin, *end;
  Metric metric;
  bool skip_self;   // leave out j == i
  double limit;     // leave out squared distances that are not under it; infinite for other metrics
  int64_t longest;  // no range is longer
  int64_t* index;   // [queries, k], rows of `base`
  void* score;      // [queries, k] accumulator
  // [queries] zeros, or null. For tests: counts the pairs that pass a filter and are then scored by
  // the direct formula.
  int32_t* rescored;
};

// Farthest point sampling. Each step takes the point of a cloud with the greatest `distance`, with
// ties to the lower index. That point's distance becomes kTaken, and every other one falls to its
// squared distance from that point if this is less.
constexpr float kTaken = -2;
struct FarthestArgs {
  Dtype dtype;
  int64_t points, width, clouds, samples;  // all positive
  const void* x;                           // [points, width]
  void* distance;  // [points] accumulator: above kTaken, and negative if the point is not finite.
                   // It may be overwritten.
  // [clouds + 1]: where each cloud starts in `x` and in `index`. It has at least one sample, and no
  // more samples than points.
  const int32_t *first_point, *first_sample;
  int64_t* index;  // [samples], rows of `x`
};

// Counts the pairs of a search's result, without its padding, in `edges`. If there are at most
// `room`, it also lists them, query by query.
struct EdgeListArgs {
  int64_t queries, k, room;
  const int64_t* index;       // [queries, k]
  int64_t *query, *neighbor;  // [room]
  int64_t* edges;             // one number
};

// out = x / length, row by row. A zero row has an infinite length, and one that is not finite NaN.
struct UnitRowsArgs {
  Dtype dtype;
  int64_t rows, width;
  const void* x;  // [rows, width]
  void* out;      // [rows, width]
  void* length;   // [rows]
};

// The gradient of x, from those of `unit` = x / length and of `length`.
struct UnitRowsBackwardArgs {
  Dtype dtype;
  int64_t rows, width;
  const void *unit, *grad;           // [rows, width]
  const void *length, *grad_length;  // [rows]
  void* out;                         // [rows, width]
};

}  // namespace fg

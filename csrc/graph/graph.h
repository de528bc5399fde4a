// Work on edges that are not sorted yet. CPU only.
#pragma once
#include "../common/types.h"

namespace fg {

// Sorts edges into a CSR, keeping their order within each row.
// An edge with an end out of range is dead: it goes after ptr[rows], with column 0.
struct BuildCsrArgs {
  int64_t rows, cols, capacity;
  const int64_t *row, *col;  // [capacity], not checked
  int32_t *ptr, *out_col, *out_edge;
};

// With A[i, j] the number of edges j -> i, and D its row sums, M is
//   Sum: A + own I;   Mean: max(D, 1)⁻¹ A + own I;   Gcn: D^-½ A D^-½, with one loop at each node.
enum class Scaling { Sum, Mean, Gcn };

// out = M x, or Mᵀ x, on one thread and in the order of the edges. If an index is out of range,
// nothing is computed and the kernel returns false.
struct EdgeSumArgs {
  Dtype dtype;
  int64_t nodes, edges, width;
  const int64_t *source, *target;  // [edges]
  Scaling scaling;
  double own;
  bool transposed;
  const void* x;  // [nodes, width]
  void* out;      // [nodes, width]
};

// The edges of (A + Aᵀ)/2, where A is the result of a top-k search of points among themselves.
// Slot s < nodes k is the edge index[s] -> s / k, and slot nodes k + s is its reverse. If the
// choice is mutual, the reverse is there already: its source is then -1, and share[s] is 1, not ½.
struct SymmetrizeArgs {
  Dtype dtype;
  int64_t nodes, k;
  const int64_t* index;      // [nodes, k], padded with -1
  const void* score;         // [nodes, k]
  bool lowest_first;         // the order of the scores
  int64_t *source, *target;  // [2 nodes k]
  void* share;               // [nodes, k]
};

}  // namespace fg

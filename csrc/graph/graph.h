// Sorting edges into rows.
#pragma once
#include "../common/types.h"

namespace fg {

// Sorts edges into a CSR, keeping their order within each row.
// An edge with an end out of range is dead: it goes after ptr[rows], with column 0.
struct BuildCsrArgs {
  int64_t rows, cols, capacity;
  const int64_t *row, *col;  // [capacity], not checked
  int32_t *ptr, *out_col, *out_edge;
  // [3 + rows + cols] zeros, or null; only a GPU fills it. It gets the number of dead edges, the
  // most live edges in a row and in a column, and then the live edges of each row and each column.
  // The two maxima are rounded down to a multiple of kCountStep, which spares most atomic updates.
  int32_t* counts;
};
constexpr int kCountStep = 32;

// The same edges with a row per column, in their order in `csr`. Dead slots stay where they are.
struct TransposeCsrArgs {
  Csr csr;
  int32_t *ptr, *out_col, *out_edge;  // [cols + 1], [capacity], [capacity]
};

// The graph of a search's result, and that graph's transpose. Row i has an edge from each column
// that it chose, that is, from each neighbour that the search found for it.
//
// A row has its own choices in their order. If the graph is `symmetric`, they are followed by the
// rows that chose it and that it did not choose, in ascending order. The transpose then has the
// same ptr and col, and its `edge` is the slot of each edge's reverse.
//
// Edges are numbered by their slots. A dead slot has column 0, score 0 and share 0.
struct NeighborGraphArgs {
  Dtype dtype;  // of the scores: F32 or F64
  int64_t rows, cols, k;
  bool symmetric;             // rows == cols, and the capacity is 2 rows k. Otherwise it is rows k.
  const int64_t* index;       // [rows, k]: each row has distinct columns, then only -1
  const void* score;          // [rows, k], or null along with slot_score and share
  int32_t *ptr, *col, *edge;  // [rows + 1], [capacity], [capacity]
  int32_t *t_ptr, *t_col, *t_edge;  // [cols + 1], [capacity], [capacity]
  void* slot_score;                 // [capacity]: the score of the choice that made each edge
  void* share;  // [capacity]: ½ if only one end of a symmetric edge chose the other, or else 1
};

}  // namespace fg

// Sorts edges into a CSR, keeping their order within each row. CPU only.
#pragma once
#include "../common/types.h"

namespace fg {

// An edge with an end out of range is dead: it goes after ptr[rows], with column 0.
struct BuildCsrArgs {
  int64_t rows, cols, capacity;
  const int64_t *row, *col;  // [capacity], not checked
  int32_t *ptr, *out_col, *out_edge;
};

}  // namespace fg

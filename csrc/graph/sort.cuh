// A stable sort of edges into rows, which every kernel that builds a CSR uses.
#pragma once
#include "../common/pack.cuh"

namespace fg::cuda {

// The first place in [low, high) whose value is at least `wanted`, or else `high`.
FG_DEVICE int first_at_least(const int32_t* sorted, int low, int high, int wanted) {
  while (low < high) {
    const int middle = low + (high - low) / 2;
    sorted[middle] < wanted ? low = middle + 1 : high = middle;
  }
  return low;
}

// The edges to sort. Edge e goes to row `row(e)`, which is `rows` if the edge is dead.
struct UnsortedEdges {
  enum Kind {
    kList,     // the pairs (index[e], other[e])
    kSlots,    // the slots of `csr`, reversed
    kChoices,  // the pairs (index[e], e / k)
  } kind;
  int rows, cols, capacity, k;
  const int64_t *index, *other;
  Csr csr;
  int32_t* counts;  // as in BuildCsrArgs

  FG_DEVICE int row(int e) const {
    if (kind == kSlots) return e < csr.ptr[cols] ? csr.col[e] : rows;
    const bool live = uint64_t(index[e]) < uint64_t(rows) &&
                      (kind == kChoices || uint64_t(other[e]) < uint64_t(cols));
    return live ? int(index[e]) : rows;
  }

  // Of a live edge.
  FG_DEVICE int column(int e) const {
    if (kind == kSlots) return first_at_least(csr.ptr, 0, cols, e + 1) - 1;
    return kind == kList ? int(other[e]) : e / k;
  }

  FG_DEVICE int number(int e) const { return kind == kSlots ? csr.edge[e] : e; }

  // Adds one edge to `counts`. Integer sums and maxima do not depend on the order of the threads.
  FG_DEVICE void count(int row, int column) const {
    if (!counts) return;
    if (row == rows) {
      atomicAdd(counts, 1);
      return;
    }
    const int in_row = atomicAdd(counts + 3 + row, 1) + 1;
    const int in_column = atomicAdd(counts + 3 + rows + column, 1) + 1;
    if (in_row % kCountStep == 0) atomicMax(counts + 1, in_row);
    if (in_column % kCountStep == 0) atomicMax(counts + 2, in_column);
  }
};

struct Rows {
  int32_t *ptr, *col, *edge;  // [rows + 1], [capacity], [capacity]
};

// Dead edges come last, in their order, with column 0.
void sort_into_rows(const UnsortedEdges& edges, const Rows& out, const Context& context);

}  // namespace fg::cuda

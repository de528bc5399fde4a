// Builds a graph from the result of a search. The rows are in order already, so the only sort is
// the one that finds each column's choosers: the rows that chose it as a neighbour. One running sum
// then gives every edge its slot.
#include "sort.cuh"

namespace fg::cuda {
namespace {

struct Args {
  NeighborGraphArgs graph;
  Rows choosers;  // for each column, the rows that chose it, and each choice's place in `index`
  // [rows k], if symmetric: for each chooser, the place in `index` where it is chosen back, or -1.
  int32_t* answer;
  // A zero, the number of each row's choices and, if symmetric, a 1 for each chooser that is not
  // chosen back. Then their running sum.
  int32_t* sums;
  int64_t counts;

  // How many of the first p choosers are not chosen back, and so add an edge.
  FG_DEVICE int added_before(int p) const { return sums[graph.rows + p] - sums[graph.rows]; }

  FG_DEVICE int row_start(int64_t i) const {
    return sums[i] + (graph.symmetric ? added_before(choosers.ptr[i]) : 0);
  }
};

// A thread for each count.
__global__ void __launch_bounds__(kThreads) count_choices_kernel(const Args a) {
  const NeighborGraphArgs& g = a.graph;
  const int64_t thread = thread_index();
  if (thread >= a.counts) return;
  int count = 0;
  if (thread > g.rows) {
    const int p = int(thread - g.rows - 1);
    if (p < a.choosers.ptr[g.cols]) {  // i chose j, and j chose i if it is among i's choosers
      const int i = a.choosers.col[p], j = int(g.index[a.choosers.edge[p]]);
      const int end = a.choosers.ptr[i + 1];
      const int q = first_at_least(a.choosers.col, a.choosers.ptr[i], end, j);
      count = q == end || a.choosers.col[q] != j;
      a.answer[p] = count ? -1 : a.choosers.edge[q];
    }
  } else if (thread > 0) {  // a binary search for the start of the row's padding
    for (int high = int(g.k); count < high;) {
      const int middle = count + (high - count) / 2;
      g.index[(thread - 1) * g.k + middle] >= 0 ? count = middle + 1 : high = middle;
    }
  }
  a.sums[thread] = count;
}

// Thread p writes the start of row p, slot p if that is dead, and the edges of the p-th chooser.
template <class T>
__global__ void __launch_bounds__(kThreads) write_edges_kernel(const Args a) {
  const NeighborGraphArgs& g = a.graph;
  const auto write = [&](int slot, int col, T score, T share) {
    g.col[slot] = col;
    if (g.symmetric) g.t_col[slot] = col;
    if (!g.score) return;
    static_cast<T*>(g.slot_score)[slot] = score;
    static_cast<T*>(g.share)[slot] = share;
  };

  const int p = int(thread_index()), k = int(g.k);
  if (p <= g.rows) {
    const int start = g.ptr[p] = a.row_start(p);
    if (g.symmetric) g.t_ptr[p] = start;
  }
  if (p >= (1 + g.symmetric) * g.rows * k) return;
  g.edge[p] = p;
  if (p >= a.sums[a.counts - 1]) {
    write(p, 0, 0, 0);
    g.t_edge[p] = p;
  }
  if (p >= a.choosers.ptr[g.cols]) return;

  const int i = a.choosers.col[p], choice = a.choosers.edge[p], j = int(g.index[choice]);
  const int slot = a.row_start(i) + (choice - i * k);
  const T score = g.score ? static_cast<const T*>(g.score)[choice] : T(0);
  if (!g.symmetric) {
    write(slot, j, score, 1);
    g.t_edge[p] = slot;
  } else if (const int answer = a.answer[p]; answer >= 0) {
    write(slot, j, score, 1);
    g.t_edge[slot] = a.row_start(j) + (answer - j * k);
  } else {
    const int reverse = a.sums[j + 1] + a.added_before(p);
    write(slot, j, score, 0.5), write(reverse, i, score, 0.5);
    g.t_edge[slot] = reverse, g.t_edge[reverse] = slot;
  }
}

}  // namespace

void run(const NeighborGraphArgs& g, const Context& context) {
  const int64_t choices = g.rows * g.k, capacity = narrow((1 + g.symmetric) * choices, "edges");
  // The choosers are a directed graph's transpose, except for the numbers of the edges.
  Args a{g, {g.t_ptr, g.t_col, g.t_edge}};
  if (g.symmetric) {
    int32_t* memory = context.scratch<int32_t>(3 * choices + g.cols + 1);
    a.answer = memory, a.choosers = {memory + 3 * choices, memory + choices, memory + 2 * choices};
  }
  a.counts = 1 + g.rows + g.symmetric * choices;
  a.sums = context.scratch<int32_t>(a.counts);

  UnsortedEdges edges{UnsortedEdges::kChoices,   narrow(g.cols, "nodes"),
                      narrow(g.rows, "nodes"),   int(choices),
                      narrow(g.k, "neighbours"), g.index};
  sort_into_rows(edges, a.choosers, context);
  context.launch(count_choices_kernel, ceil_div(a.counts, kThreads), a);
  context.running_sum(a.sums);
  context.launch(g.dtype == Dtype::F64 ? write_edges_kernel<double> : write_edges_kernel<float>,
                 ceil_div(std::max(capacity, g.rows + 1), kThreads), a);
}

}  // namespace fg::cuda

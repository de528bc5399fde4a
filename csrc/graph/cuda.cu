// Builds and transposes a CSR.
//
// A small graph takes one launch, in which each edge counts the edges that go before it. A large
// one takes torch's radix sort, between a kernel that checks the indices and narrows them to 32
// bits, and one that gathers the columns and finds where each row starts.
#include "sort.cuh"

namespace fg::cuda {
namespace {

// Counting is quadratic. At these sizes it is a few thousand instructions for a thread, in blocks
// that all fit on the card at once, which should take about as long as one more launch.
constexpr int kFewEdges = 2048, kFewRows = 16384;

struct CountArgs {
  UnsortedEdges edges;
  Rows out;
};

// A thread for each edge, and then one for the start of each row.
__global__ void __launch_bounds__(kThreads) count_before_kernel(const CountArgs a) {
  const UnsortedEdges& edges = a.edges;
  int* rows = &shared_memory<int>();
  for (int e = threadIdx.x; e < edges.capacity; e += kThreads) rows[e] = edges.row(e);
  __syncthreads();
  const int64_t thread = thread_index();
  if (thread > int64_t(edges.capacity) + edges.rows) return;
  const bool is_edge = thread < edges.capacity;
  const int e = is_edge ? int(thread) : 0, row = is_edge ? rows[e] : int(thread - edges.capacity);
  int before = 0;
#pragma unroll 8
  for (int other = 0; other < edges.capacity; ++other) before += rows[other] < row + (other < e);
  if (is_edge) {
    const int column = row < edges.rows ? edges.column(e) : 0;
    edges.count(row, column);
    a.out.col[before] = column;
    a.out.edge[before] = edges.number(e);
  } else {
    a.out.ptr[row] = before;
  }
}

struct KeyArgs {
  UnsortedEdges edges;
  int32_t *row, *col;  // [capacity]
};

__global__ void __launch_bounds__(kThreads) sort_keys_kernel(const KeyArgs a) {
  if (thread_index() >= a.edges.capacity) return;
  const int e = int(thread_index()), row = a.edges.row(e);
  const int column = row < a.edges.rows ? a.edges.column(e) : 0;
  a.edges.count(row, column);
  a.row[e] = row, a.col[e] = column;
}

struct PlaceArgs {
  UnsortedEdges edges;
  const int32_t *sorted_row, *col;
  const int64_t* order;
  Rows out;
};

__global__ void __launch_bounds__(kThreads) place_kernel(const PlaceArgs a) {
  const int p = int(thread_index());
  if (p <= a.edges.rows) a.out.ptr[p] = first_at_least(a.sorted_row, 0, a.edges.capacity, p);
  if (p >= a.edges.capacity) return;
  const int e = int(a.order[p]);
  a.out.col[p] = a.col[e];
  a.out.edge[p] = a.edges.number(e);
}

}  // namespace

void sort_into_rows(const UnsortedEdges& edges, const Rows& out, const Context& context) {
  const int64_t capacity = edges.capacity, starts = edges.rows + 1;
  if (capacity == 0 || (capacity <= kFewEdges && edges.rows <= kFewRows))
    return context.launch(count_before_kernel, ceil_div(capacity + starts, kThreads),
                          CountArgs{edges, out}, (capacity + 1) * sizeof(int));
  const KeyArgs keys{edges, context.scratch<int32_t>(capacity), context.scratch<int32_t>(capacity)};
  context.launch(sort_keys_kernel, ceil_div(capacity, kThreads), keys);
  const auto [sorted_row, order] = context.sort(keys.row);
  context.launch(place_kernel, ceil_div(std::max(capacity, starts), kThreads),
                 PlaceArgs{edges, sorted_row, keys.col, order, out});
}

void run(const BuildCsrArgs& a, const Context& context) {
  UnsortedEdges edges{UnsortedEdges::kList, narrow(a.rows, "nodes"), narrow(a.cols, "nodes"),
                      narrow(a.capacity, "edges")};
  edges.index = a.row, edges.other = a.col, edges.counts = a.counts;
  sort_into_rows(edges, {a.ptr, a.out_col, a.out_edge}, context);
}

void run(const TransposeCsrArgs& a, const Context& context) {
  UnsortedEdges edges{UnsortedEdges::kSlots, narrow(a.csr.cols, "nodes"),
                      narrow(a.csr.rows, "nodes"), narrow(a.csr.capacity, "edges")};
  edges.csr = a.csr;
  sort_into_rows(edges, {a.ptr, a.out_col, a.out_edge}, context);
}

}  // namespace fg::cuda

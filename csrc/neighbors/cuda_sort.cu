// Sorts batch vectors and Morton codes, and finds each query's range of candidates.
//
// Torch's radix sort takes a launch for every byte of a key, which costs more than a small search
// does. So up to kMostKeys are sorted here in two launches. In the first, each key counts the lower
// keys in its chunk, which sorts the chunks. In the second, it counts those in the other chunks by
// binary search, which gives its final position.
#include "sort.cuh"

namespace fg::cuda {
namespace {

constexpr int kChunk = 1024, kMostKeys = 64 * kChunk;

struct SortArgs {
  int size;
  const int64_t* keys;      // [size]
  const int64_t* rows;      // [size]: where each key came from. The first launch has none.
  int64_t *sorted, *order;  // [size] and [size + 1], as in SortBatchArgs

  FG_DEVICE void write(int position, int64_t key, int64_t row) const {
    sorted[position] = key, order[position] = row;
    if (position == 0) order[size] = -1;
  }
};

__global__ void __launch_bounds__(kThreads) sort_chunks_kernel(const SortArgs a) {
  const int row = int(thread_index()), first = row / kChunk * kChunk;
  if (row >= a.size) return;
  const int64_t key = __ldg(a.keys + row);
  int position = first;
#pragma unroll 8
  for (int other = first; other < min(first + kChunk, a.size); ++other) {
    const int64_t other_key = __ldg(a.keys + other);
    position += (other_key < key) | ((other_key == key) & (other < row));
  }
  a.write(position, key, row);
}

__global__ void __launch_bounds__(kThreads) merge_chunks_kernel(const SortArgs a) {
  const int at = int(thread_index()), own_chunk = at / kChunk * kChunk;
  if (at >= a.size) return;
  const int64_t key = __ldg(a.keys + at);
  int position = at - own_chunk;
  for (int chunk = 0; chunk < a.size; chunk += kChunk) {
    const int size = min(kChunk, a.size - chunk);
    // Most chunks hold other graphs, and then lie wholly before or after the key.
    if (chunk == own_chunk || __ldg(a.keys + chunk) > key) continue;
    const bool all_below = __ldg(a.keys + chunk + size - 1) < key;
    position += all_below ? size : count_below(a.keys + chunk, size, key, chunk < own_chunk);
  }
  a.write(position, key, __ldg(a.rows + at));
}

// Writes the keys in the order of `rows`, or in their own order if it is null.
__global__ void __launch_bounds__(kThreads) copy_keys_kernel(const SortArgs a) {
  const int64_t at = thread_index();
  if (at >= a.size) return;
  const int64_t row = a.rows ? __ldg(a.rows + at) : at;
  a.write(int(at), __ldg(a.keys + row), row);
}

__global__ void __launch_bounds__(kThreads) ranges_kernel(const GraphRangesArgs a) {
  const int64_t query = thread_index();
  if (query >= a.queries) return;
  const int64_t graph = __ldg(a.query_batch + query);
  a.begin[query] = count_below(a.base_batch, int(a.candidates), graph, false);
  a.end[query] = count_below(a.base_batch, int(a.candidates), graph, true);
}

SortArgs with_scratch_outputs(const int64_t* keys, int size, const Context& context) {
  return {size, keys, nullptr, context.scratch<int64_t>(size), context.scratch<int64_t>(size + 1)};
}

void sort_few_keys(const SortArgs& a, const Context& context) {
  const int64_t blocks = ceil_div(a.size, kThreads);
  if (a.size <= kChunk) return context.launch(sort_chunks_kernel, blocks, a);
  const SortArgs chunks = with_scratch_outputs(a.keys, a.size, context);
  context.launch(sort_chunks_kernel, blocks, chunks);
  context.launch(merge_chunks_kernel, blocks,
                 SortArgs{a.size, chunks.sorted, chunks.order, a.sorted, a.order});
}

}  // namespace

const int64_t* stable_order(const int64_t* keys, int size, const Context& context) {
  if (size > kMostKeys) return context.argsort(keys);
  const SortArgs args = with_scratch_outputs(keys, size, context);
  sort_few_keys(args, context);
  return args.order;
}

void run(const SortBatchArgs& a, const Context& context) {
  SortArgs args{narrow(a.rows, "points"), a.batch, nullptr, a.sorted, a.order};
  if (args.size <= kMostKeys) return sort_few_keys(args, context);
  // `context.argsort` takes only keys in scratch memory, so they are copied there first.
  const SortArgs copy = with_scratch_outputs(a.batch, args.size, context);
  context.launch(copy_keys_kernel, ceil_div(a.rows, kThreads), copy);
  args.rows = context.argsort(copy.sorted);
  context.launch(copy_keys_kernel, ceil_div(a.rows, kThreads), args);
}

void run(const GraphRangesArgs& a, const Context& context) {
  narrow(a.candidates, "candidates");
  context.launch(ranges_kernel, ceil_div(a.queries, kThreads), a);
}

}  // namespace fg::cuda

// Converts a search's result to a list of edges. Padding comes only at the end of a row.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

void run(const EdgeListArgs& a) {
  *a.edges = 0;
  if (a.k == 0) return;
  const int64_t k = a.k, block = ceil_div(1 << 15, k), blocks = ceil_div(a.queries, block);
  const auto end = [&](int64_t b) { return min(a.queries, (b + 1) * block); };
  const Buffer<int64_t> first(blocks + 1);
  const Buffer<int32_t> degree(a.queries);
  parallel_for(blocks, [&](int64_t b) {
    int64_t total = 0;
    for (int64_t i = b * block; i < end(b); ++i) {
      const int64_t* row = a.index + i * k;
      int64_t found = row[k - 1] >= 0 ? k : 0;
      // Finds where the padding starts, by a binary search without branches.
      for (int64_t left = k - found; left > 1; left -= left / 2)
        found += row[found + left / 2 - 1] >= 0 ? left / 2 : 0;
      total += degree[i] = found;
    }
    first[b + 1] = total;
  });
  first[0] = 0;
  for (int64_t b = 0; b < blocks; ++b) first[b + 1] += first[b];
  *a.edges = first[blocks];
  if (first[blocks] > a.room) return;

  parallel_for(blocks, [&](int64_t b) {
    constexpr int W = kLanes<int64_t>;
    const int64_t stop = first[b + 1];
    for (int64_t i = b * block, at = first[b]; i < end(b); at += degree[i++]) {
      const int64_t *row = a.index + i * k, n = degree[i];
      int64_t r = 0;
      // Stores whole vectors for as long as any excess past the row's end lands in this thread's
      // own block, where the next rows overwrite it.
      for (; r < n && at + r + W <= stop; r += W)
        store(a.neighbor + at + r, load(row + r)), store(a.query + at + r, splat(i));
      for (; r < n; ++r) a.neighbor[at + r] = row[r], a.query[at + r] = i;
    }
  });
}

}  // namespace fg::FG_ISA

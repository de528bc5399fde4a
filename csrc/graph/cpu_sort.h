// A stable counting sort. Each thread has a range of the edges and a histogram of the rows.
#pragma once
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

// Sorts `edges` edges into `bins` rows, and writes where each row starts.
// for_edges(begin, end, visit) calls visit(row, column, edge) for the edges of that range.
template <class F>
void counting_sort(int64_t edges, int64_t bins, int32_t* ptr, int32_t* out_col, int32_t* out_edge,
                   F for_edges) {
  // More ranges than this would spend longer on their histograms than on their edges.
  const int64_t worthwhile = min(edges >> 14, edges / bins);
  const int64_t parts = max<int64_t>(1, min<int64_t>(thread_count(), worthwhile));
  const int64_t size = ceil_div(edges, parts);
  const Buffer<int32_t> counts(parts * bins);

  parallel_for(parts, [&](int64_t part) {
    int32_t* count = counts + part * bins;
    __builtin_memset(count, 0, bins * sizeof(int32_t));
    for_edges(part * size, min(edges, (part + 1) * size),
              [=](int64_t row, int32_t, int32_t) FG_LAMBDA { ++count[row]; });
  });

  int32_t total = 0;
  for (int64_t i = 0; i < bins; ++i) {
    ptr[i] = total;
    for (int64_t part = 0; part < parts; ++part) {
      const int32_t count = counts[part * bins + i];
      counts[part * bins + i] = total;
      total += count;
    }
  }

  parallel_for(parts, [&](int64_t part) {
    int32_t* next = counts + part * bins;
    for_edges(part * size, min(edges, (part + 1) * size),
              [=](int64_t row, int32_t col, int32_t edge) FG_LAMBDA {
                const int32_t slot = next[row]++;
                out_col[slot] = col, out_edge[slot] = edge;
              });
  });
}

}  // namespace fg::FG_ISA

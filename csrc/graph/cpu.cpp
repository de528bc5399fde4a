// A stable counting sort. Each thread owns a stretch of the edges and a histogram of the rows.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {

bool run(const BuildCsrArgs& a) {
  const int64_t rows = a.rows, cols = a.cols, bins = rows + 1;  // the last bin takes dead edges
  // More stretches than this would spend longer on their histograms than on their edges.
  const int64_t worthwhile = min(a.capacity >> 14, a.capacity / bins);
  const int64_t parts = max<int64_t>(1, min<int64_t>(thread_count(), worthwhile));
  const int64_t size = ceil_div(a.capacity, parts);
  const Buffer<int32_t> counts(parts * bins);
  const auto for_edges = [&](int64_t part, auto visit) FG_LAMBDA {
    const int64_t *row = a.row, *col = a.col, end = min(a.capacity, (part + 1) * size);
    int32_t* count = counts + part * bins;
    for (int64_t e = part * size; e < end; ++e) {
      const int64_t live =
          -int64_t((uint64_t(row[e]) < uint64_t(rows)) & (uint64_t(col[e]) < uint64_t(cols)));
      visit(e, count[(row[e] & live) | (rows & ~live)]++, col[e] & live);
    }
  };

  parallel_for(parts, [&](int64_t part) {
    __builtin_memset(counts + part * bins, 0, bins * sizeof(int32_t));
    for_edges(part, [](int64_t, int32_t, int64_t) FG_LAMBDA {});
  });

  int32_t total = 0;
  for (int64_t i = 0; i < bins; ++i) {
    a.ptr[i] = total;
    for (int64_t part = 0; part < parts; ++part) {
      const int32_t count = counts[part * bins + i];
      counts[part * bins + i] = total;
      total += count;
    }
  }

  parallel_for(parts, [&](int64_t part) {
    int32_t *out_col = a.out_col, *out_edge = a.out_edge;
    for_edges(part, [=](int64_t e, int32_t slot, int64_t col) FG_LAMBDA {
      out_col[slot] = col;
      out_edge[slot] = e;
    });
  });
  return a.ptr[rows] != a.capacity;
}

}  // namespace fg::FG_ISA

// Prepares a batch vector, which gives each row's graph, for a search.
#pragma once
#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace fg {

// Sorts the rows by graph, and keeps the order of the rows within each graph.
struct SortBatchArgs {
  int64_t rows;
  const int64_t* batch;  // [rows]
  int64_t* sorted;       // [rows]: batch[order]
  int64_t* order;        // [rows + 1]. The last is -1, so that the padding index -1 maps to itself.
};

// Finds the rows begin[i] <= j < end[i] of the candidates that are in query i's graph.
struct GraphRangesArgs {
  int64_t queries, candidates;
  const int64_t *query_batch, *base_batch;  // [queries] and [candidates], both sorted
  int32_t *begin, *end;                     // [queries]
};

// The CPU's versions need no vector instructions, so all instruction sets share them.

// Returns false, and writes nothing, if the batch vector is sorted already.
inline bool sort_batch_on_cpu(const SortBatchArgs& a) {
  if (std::is_sorted(a.batch, a.batch + a.rows)) return false;
  std::vector<std::pair<int64_t, int64_t>> pairs(a.rows);
  for (int64_t row = 0; row < a.rows; ++row) pairs[row] = {a.batch[row], row};
  std::sort(pairs.begin(), pairs.end());
  for (int64_t at = 0; at < a.rows; ++at)
    a.sorted[at] = pairs[at].first, a.order[at] = pairs[at].second;
  a.order[a.rows] = -1;
  return true;
}

inline void graph_ranges_on_cpu(const GraphRangesArgs& a) {
  int32_t begin = 0, end = 0;
  for (int64_t i = 0; i < a.queries; ++i) {
    while (begin < a.candidates && a.base_batch[begin] < a.query_batch[i]) ++begin;
    while (end < a.candidates && a.base_batch[end] <= a.query_batch[i]) ++end;
    a.begin[i] = begin, a.end[i] = end;
  }
}

}  // namespace fg

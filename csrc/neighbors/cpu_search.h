// What the CPU's three searches share. They all minimise a cost, which is the squared distance or
// the negated dot product.
//
// Each search holds a group of queries, one in each lane of a vector. All add a pair's terms in the
// same order: feature by feature within a run of kRunFeatures, and then run by run. So a pair's
// score has the same bits whichever search computes it.
#pragma once
#include "../common/cpu_parallel.h"
#include "cpu_columns.h"

namespace fg::FG_ISA {

constexpr int64_t kRunFeatures = 64;

// The register tile of a matrix product is kRows broadcast values by kVectors vectors.
constexpr int kRows = kBytes == 64 ? 6 : kRegisters == 32 ? 4 : 5;
constexpr int kVectors = kRegisters / 8;

// One graph of the batch: its queries, and the candidates that they search.
struct Segment {
  int64_t first_query, queries, first, candidates;
  const int32_t* listed = nullptr;  // the queries' rows, if they are not consecutive

  int64_t query(int64_t n) const { return listed ? listed[n] : first_query + n; }
};

// Adds one feature's term to a cost. For a dot product, the query has been negated.
template <bool kEuclidean, class V>
FG_INLINE V add_term(V query, V candidate, V cost) {
  if constexpr (kEuclidean) return fma(query - candidate, query - candidate, cost);
  return fma(query, candidate, cost);
}

// The typed arguments of a search.
template <class T>
struct Problem : TopkArgs {
  using V = Vec<T>;
  Interrupt& interrupt;
  const bool euclidean = metric == Metric::Euclidean;
  const Span<T> span{width};

  const T* query_row(int64_t i) const { return as<T>(query) + i * width; }
  const T* base_row(int64_t j) const { return as<T>(base) + j * width; }
  int64_t wanted(const Segment& s) const { return max<int64_t>(1, min(k, s.candidates)); }
  bool searches_itself(const Segment& s) const {
    return query == base && !s.listed && s.first_query == s.first && s.queries == s.candidates;
  }
  bool finite(const T* row) const {
    return !bits(span.fold([](V x, V sum) FG_LAMBDA { return sum + (x - x); }, row) != 0);
  }
};

// Cuts each of n segments into pieces(s) tasks, and runs body(state, s, piece) for them in
// parallel. Each thread has a State of its own.
template <class State, class Count, class F>
void for_pieces(int64_t n, Count pieces, F body) {
  const Buffer<int64_t> starts(n + 1);
  starts[0] = 0;
  for (int64_t s = 0; s < n; ++s) starts[s + 1] = starts[s] + pieces(s);
  parallel(starts[n], [&](Tasks& tasks) {
    State state;
    for (int64_t task, s = 0; tasks.next(task);) {
      if (task < starts[s]) s = 0;
      while (starts[s + 1] <= task) ++s;
      body(state, s, task - starts[s]);
    }
  });
}

// Runs body(state, a, b) once for each unordered pair of different blocks. Pairs are scheduled as
// in a round-robin tournament, so that no two threads work on the same block at once.
template <class State, class F>
void for_pairs_of_blocks(int64_t blocks, F body) {
  const int64_t ring = round_up(blocks, 2) - 1;
  for (int64_t round = 0; round < ring; ++round)
    for_pieces<State>(
        1, [=](int64_t) { return ceil_div(blocks, 2); },
        [&](State& state, int64_t, int64_t match) {
          const int64_t a = (round + match) % ring,
                        b = match ? (round + ring - match) % ring : ring;
          if (b < blocks) body(state, a, b);
        });
}

// A graph that searches itself can use a symmetric search, which computes each pair's product once
// and gives it to both points. That needs all queries' lists at once, and is used only if they fit
// in this many bytes.
constexpr int64_t kMostListBytes = 256 << 20;

// With `force_symmetric`, every graph that searches itself uses the symmetric search.
template <class T>
void search_by_product(const Problem<T>&, const Segment*, int64_t count, bool force_symmetric);
// Sets unsettled[i] for each query i whose candidates the filter cannot tell apart, and writes no
// result for it.
template <class T>
void search_by_filter(const Problem<T>&, const Segment*, int64_t count, bool force_symmetric,
                      bool* unsettled);
// For rows of at most kRunFeatures.
template <class T>
void search_by_tree(const Problem<T>&, const Segment*, int64_t count);

}  // namespace fg::FG_ISA

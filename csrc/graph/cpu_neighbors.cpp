// Builds a graph from the result of a search. The rows are in order already, so the only sort is
// the one that finds each column's choosers: the rows that chose it as a neighbour.
#include "cpu_sort.h"

namespace fg::FG_ISA {
namespace {

// body(i) for each row, in blocks of a few thousand choices.
template <class F>
void for_rows(const NeighborGraphArgs& a, F body) {
  const int64_t block = ceil_div(1 << 13, a.k + 1), rows = a.rows;
  parallel_for(ceil_div(rows, block), [&](int64_t task) {
    for (int64_t i = task * block; i < min(rows, (task + 1) * block); ++i) body(i);
  });
}

// `condition ? yes : no`, for a condition of 0 or 1 that a branch would often mispredict.
FG_INLINE int32_t choose(int32_t condition, int32_t yes, int32_t no) {
  return no ^ ((yes ^ no) & -condition);
}

// The number of row i's choices, without the padding.
FG_INLINE int32_t choices(const NeighborGraphArgs& a, int64_t i) {
  int64_t count = a.k;
  while (count > 0 && a.index[i * a.k + count - 1] < 0) --count;
  return count;
}

// Turns the length of row i, in ptr[i + 1], into where it ends.
void add_up(int32_t* ptr, int64_t rows) {
  int32_t total = ptr[0] = 0;
  for (int64_t i = 1; i <= rows; ++i) ptr[i] = total += ptr[i];
}

// For each column, the rows that chose it, ascending, and label(row, rank) of each such choice.
template <class F>
void sort_choosers(const NeighborGraphArgs& a, int32_t* ptr, int32_t* row, int32_t* labels,
                   F label) {
  const int64_t k = a.k;
  const int64_t* index = a.index;
  counting_sort(a.rows * k, a.cols + 1, ptr, row, labels,
                [=](int64_t begin, int64_t end, auto visit) FG_LAMBDA {
                  for (int64_t s = begin, i = k ? begin / k : 0; s < end; ++i)
                    for (const int64_t stop = min(end, (i + 1) * k); s < stop; ++s)
                      if (index[s] >= 0) visit(index[s], i, label(i, s - i * k));
                });
}

// Row i's own choices, which come first in it.
template <class T>
FG_INLINE int32_t write_choices(const NeighborGraphArgs& a, int64_t i, T share) {
  const int32_t count = choices(a, i), first = a.ptr[i];
  for (int32_t c = 0; c < count; ++c) a.col[first + c] = a.index[i * a.k + c];
  for (int32_t c = 0; a.score && c < count; ++c) {
    as<T>(a.slot_score)[first + c] = as<T>(a.score)[i * a.k + c];
    as<T>(a.share)[first + c] = share;
  }
  return count;
}

template <class T>
void directed(const NeighborGraphArgs& a) {
  for_rows(a, [&](int64_t i) FG_LAMBDA { a.ptr[i + 1] = choices(a, i); });
  add_up(a.ptr, a.rows);
  for_rows(a, [&](int64_t i) FG_LAMBDA { write_choices<T>(a, i, 1); });
  sort_choosers(a, a.t_ptr, a.t_col, a.t_edge,
                [ptr = a.ptr](int64_t i, int64_t rank) FG_LAMBDA { return ptr[i] + rank; });
}

template <class T>
void symmetric(const NeighborGraphArgs& a) {
  // For each chooser of a row: its choice's rank, and the rank that the row gave it in turn, or -1.
  const Buffer<int32_t> starts(a.cols + 1), choosers(a.rows * a.k), ranks(a.rows * a.k);
  const Buffer<int32_t> answers(a.rows * a.k);
  sort_choosers(a, starts, choosers, ranks, [](int64_t, int64_t rank) FG_LAMBDA { return rank; });

  for_rows(a, [&](int64_t i) FG_LAMBDA {
    const int32_t begin = starts[i], chosen_by = starts[i + 1] - begin, count = choices(a, i);
    int32_t mutual = 0;
    for (int32_t p = begin; p < begin + chosen_by; ++p) answers[p] = -1;
    for (int32_t c = 0; chosen_by && c < count; ++c) {
      const int32_t j = a.index[i * a.k + c];
      int32_t p = begin;  // a binary search without branches, for the last chooser up to j
      for (int32_t left = chosen_by; left > 1; left -= left / 2)
        p += choose(choosers[p + left / 2] <= j, left / 2, 0);
      const int32_t found = choosers[p] == j;
      answers[p] = choose(found, c, answers[p]);
      mutual += found;
    }
    a.ptr[i + 1] = count + chosen_by - mutual;
  });
  add_up(a.ptr, a.rows);

  // Each row writes only its own slots, except for the reverse of an edge that only the other end
  // chose.
  for_rows(a, [&](int64_t i) FG_LAMBDA {
    const int32_t first = a.ptr[i];
    int32_t next = first + write_choices<T>(a, i, 0.5);
    for (int32_t p = starts[i]; p < starts[i + 1]; ++p) {
      const int32_t j = choosers[p], mutual = answers[p] >= 0;
      const int32_t slot = choose(mutual, first + answers[p], next), reverse = a.ptr[j] + ranks[p];
      next += !mutual;
      a.col[slot] = j;
      a.t_edge[slot] = reverse;
      a.t_edge[choose(mutual, slot, reverse)] = choose(mutual, reverse, slot);
      if (!a.score) continue;
      as<T>(a.slot_score)[slot] =
          as<T>(a.score)[choose(mutual, i * a.k + answers[p], j * a.k + ranks[p])];
      as<T>(a.share)[slot] = T(1 + mutual) / 2;
    }
  });
  __builtin_memcpy(a.t_ptr, a.ptr, (a.rows + 1) * sizeof(int32_t));
}

template <class T>
void build(const NeighborGraphArgs& args) {
  args.symmetric ? symmetric<T>(args) : directed<T>(args);
  const int64_t capacity = (1 + args.symmetric) * args.rows * args.k, block = 1 << 16;
  parallel_for(ceil_div(capacity, block), [&](int64_t task) {
    const NeighborGraphArgs a = args;
    const int64_t begin = task * block, end = min(capacity, begin + block);
    const int64_t dead = min(max<int64_t>(a.ptr[a.rows], begin), end);
    const auto clear = [&](auto* array) {
      __builtin_memset(array + dead, 0, (end - dead) * sizeof(*array));
    };
    for (int64_t p = begin; p < end; ++p) a.edge[p] = p;
    for (int64_t p = dead; p < end; ++p) a.t_edge[p] = p;
    if (a.symmetric)
      __builtin_memcpy(a.t_col + begin, a.col + begin, (dead - begin) * sizeof(int32_t));
    clear(a.col), clear(a.t_col);
    if (a.score) clear(as<T>(a.slot_score)), clear(as<T>(a.share));
  });
}

}  // namespace

void run(const NeighborGraphArgs& a) { a.dtype == Dtype::F64 ? build<double>(a) : build<float>(a); }

}  // namespace fg::FG_ISA

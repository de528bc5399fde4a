// The k best candidates so far of a group of queries, one query in each lane of a vector.
//
// A candidate that may win in any lane goes into a buffer. When the buffer is as long as the list,
// a sorting network sorts it and merges it into the list. That works on all lanes at once, and has
// no branch that depends on the data.
#pragma once
#include "cpu_keys.h"
#include "cpu_search.h"

namespace fg::FG_ISA {

template <class T>
class Best {
 public:
  using V = Vec<T>;
  using Id = Int<T>;
  using Ids = Vec<Id>;
  static constexpr int W = kLanes<T>, kParts = Keys<T>::kParts;

  static constexpr int kMostAtOnce = 32;

  // How many vectors of memory a group needs.
  static int64_t room(int64_t k) {
    const int64_t staged = length(k) + kMostAtOnce;
    return 2 * kParts * length(k) * sizeof(Keys<T>) / sizeof(V) + staged + ceil_div(staged, W);
  }

  // Starts the lists of the queries row(0), ..., row(n - 1), for 0 < n <= W.
  template <class F>
  void start(const Problem<T>& p, int64_t k, V* memory, int n, F row) {
    k_ = k, length_ = length(k), queries_ = n;
    staged_costs_ = memory, keys_ = reinterpret_cast<Keys<T>*>(memory + length_ + kMostAtOnce);
    staged_ids_ = reinterpret_cast<Id*>(keys_ + 2 * kParts * length_);
    for (int l = 0; l < W; ++l) rows_[l] = row(min(l, n - 1));
    skipped_ = p.skip_self ? rows_ : splat<Id>(-1);
    bound_ = iota<Id>() < n ? just_under(splat(T(p.limit))) : splat(kNaN<T>);
    bound_id_ = splat<Id>(INT32_MAX), strict_bound_ = bound_;
    staged_ = waiting_ = sorted_ = 0;
  }

  // Transposes the queries' features [begin, end) into `columns`, one vector for each feature, and
  // negates them for a dot product. The lane of a query with a feature that is not finite is
  // closed, which means that it takes no candidate.
  void gather(const Problem<T>& p, int64_t begin, int64_t end, V* columns) {
    const T* rows[W];
    for (int l = 0; l < W; ++l) rows[l] = p.query_row(rows_[l]);
    for (int l = 0; l < W; ++l)  // the next run's features
      for (int64_t f = end; f < min(p.width, end + kRunFeatures); f += 64 / sizeof(T))
        __builtin_prefetch(rows[l] + f, 0, 2);
    for_columns(rows, begin, end, [&](int64_t f, V x) FG_LAMBDA { columns[f - begin] = x; });
    adopt(p, columns, end - begin);
  }

  // The same for features that are transposed already.
  void adopt(const Problem<T>& p, V* columns, int64_t features) {
    const T sign = p.euclidean ? 1 : -1;
    unsigned finite = ~0u;
    for (int64_t f = 0; f < features; ++f)
      finite &= at_most(columns[f] - columns[f], V{}), columns[f] *= sign;
    const V zero = (splat<Id>(finite) >> iota<Id>() & 1) != 0 ? V{} : splat(kNaN<T>);
    bound_ += zero, strict_bound_ += zero;
  }

  // NaN in the lanes that are closed or have no query, and 0 in the others.
  FG_INLINE V closed() const { return bound_ - bound_; }

  // The highest cost at which a candidate can still win if its index is at least `lowest_id`.
  FG_INLINE V bound(Id lowest_id) const { return lowest_id < bound_id_ ? bound_ : strict_bound_; }

  // Offers each lane a candidate. One whose cost is not finite is refused.
  FG_INLINE void offer(V cost, Ids id) {
    const auto finite = cost >= -kLargest<T>;  // the bound rules out +inf
    const auto wanted = (cost <= bound_) & finite & (id != skipped_);
    cost = wanted ? cost + 0 : splat(kInfinity<T>);
    Keys<T> keys[kParts];
    Keys<T>::pack(cost, id, keys);
    FG_UNROLL
    for (int part = 0; part < kParts; ++part) list(part)[length_ + waiting_] = keys[part];
    if (++waiting_ == length_) merge();
  }

  // Offers every lane the n <= kMostAtOnce candidates id(0), id(1), ..., whose costs are `stride`
  // apart. Those that may win are staged without a branch. They are packed into keys only once
  // there are enough for a merge.
  template <class F>
  FG_INLINE void offer_all(const V* costs, int64_t stride, int n, Id lowest_id, F id) {
    const V highest = bound(lowest_id);
    V* const staged_costs = staged_costs_;
    Id* const staged_ids = staged_ids_;
    int64_t count = staged_;
    _Pragma("GCC unroll 8") for (int j = 0; j < n; ++j) {
      const V cost = costs[j * stride];
      staged_costs[count] = cost, staged_ids[count] = id(j);
      count += at_most(cost, highest) != 0;
    }
    staged_ = count;
    if (count >= length_) offer_staged(count & (length_ - 1));
  }

  // Brings the bounds up to date, if at least k candidates have been offered.
  void tighten() {
    if (sorted_ + waiting_ + staged_ >= k_) finish();
  }

  // Merges in the lists that the same queries have for other candidates.
  void absorb(Best& other) {
    V cost;
    Ids id;
    for (int64_t r = 0, n = other.finish(); r < n; ++r) other.read(r, cost, id), offer(cost, id);
  }

  // Writes the queries' rows of the result.
  void write(const Problem<T>& p) {
    const int64_t found = finish(), k = p.k;
    const T sign = p.euclidean ? 1 : -1;
    const V padding = closed() + sign * kInfinity<T>;
    int64_t* const index = p.index;
    T* const score = as<T>(p.score);
    for (int64_t first = 0; first < k; first += W) {
      const Part<T> part{int(min<int64_t>(W, k - first))};
      V costs[W];
      Ids ids[W];
      for (int r = 0; r < W; ++r) {
        costs[r] = splat(kInfinity<T>), ids[r] = Ids{};
        if (first + r < found) read(first + r, costs[r], ids[r]);
        const auto chosen = costs[r] + closed() <= kLargest<T>;
        costs[r] = chosen ? sign * costs[r] + 0 : padding, ids[r] = chosen ? ids[r] : -1;
      }
      transpose(costs), transpose(ids);
      for (int l = 0; l < queries_; ++l) {
        const int64_t at = rows_[l] * k + first;
        part.store(score + at, costs[l]);
        store_indices(index + at, ids[l], part.n);
      }
    }
  }

  void prefetch_results(const Problem<T>& p) const {
    for (int l = 0; l < queries_; ++l)
      for (int64_t r = 0; r < min<int64_t>(p.k, 64) + 7; r += 8) {
        const int64_t at = rows_[l] * p.k + min(r, p.k - 1);
        __builtin_prefetch(p.index + at, 1, 2), __builtin_prefetch(as<T>(p.score) + at, 1, 2);
      }
  }

 private:
  // A list's length: k rounded up to a power of two.
  static int64_t length(int64_t k) {
    return k <= kFewestKeys ? kFewestKeys : int64_t(2) << (63 - __builtin_clzll(k - 1));
  }

  // The greatest float below x.
  static FG_INLINE V just_under(V x) {
    return x > 0 ? V(Ids(x) - 1) : V((Ids(x) | std::numeric_limits<Id>::min()) + 1);
  }

  static FG_INLINE void store_indices(int64_t* out, Ids ids, int n) {
    constexpr int kStep = kLanes<double>;
    const auto wide = __builtin_convertvector(ids, Vec<int64_t, W>);
    FG_UNROLL
    for (int at = 0; at < W; at += kStep) {
      Vec<double> words;
      __builtin_memcpy(&words, reinterpret_cast<const int64_t*>(&wide) + at, sizeof words);
      if (at < n)
        Part<double>{min(n - at, kStep)}.store(reinterpret_cast<double*>(out + at), words);
    }
  }

  static FG_INLINE Keys<T> no_key() {
    Keys<T> parts[kParts];
    Keys<T>::pack(splat(kInfinity<T>), Ids{}, parts);
    return *parts;
  }

  // One part's sorted list, followed by its buffer of keys that wait to be merged.
  FG_INLINE Keys<T>* list(int part) const { return keys_ + 2 * part * length_; }

  FG_INLINE void read(int64_t rank, V& cost, Ids& id) const {
    Keys<T> parts[kParts];
    FG_UNROLL
    for (int part = 0; part < kParts; ++part) parts[part] = list(part)[rank];
    Keys<T>::unpack(parts, cost, id);
  }

  // Offers all staged candidates but the first `kept`.
  __attribute__((noinline)) void offer_staged(int64_t kept) {
    for (int64_t j = kept, end = staged_; j < end; ++j)
      offer(staged_costs_[j], splat(staged_ids_[j]));
    staged_ = kept;
  }

  // Merges all candidates so far, and returns a length that no list exceeds.
  int64_t finish() {
    offer_staged(0);
    if (waiting_) merge();
    return min(k_, sorted_);
  }

  // Only the last merge may leave the lists shorter than their full length.
  __attribute__((noinline)) void merge() {
    const int64_t n = length(waiting_), full = length_;
    for (int part = 0; part < kParts; ++part) {
      Keys<T>*const sorted = list(part), *const waiting = sorted + full;
      for (int64_t j = waiting_; j < n; ++j) waiting[j] = no_key();
      sort_keys<false>(waiting, n);
      for (int64_t j = 0; j < n && !sorted_; ++j) sorted[j] = waiting[j];
      if (!sorted_) continue;
      // The elementwise minimum of an ascending and a descending list holds the lower half of their
      // keys.
      for (int64_t j = 0; j < n; ++j) {
        Keys<T> dropped = waiting[j];
        Keys<T>::order(sorted[full - 1 - j], dropped);
      }
      sort_keys<true>(sorted, full);
    }
    sorted_ = max(sorted_, n), waiting_ = 0;
    if (sorted_ < k_) return;

    V kth;
    Ids kth_id;
    read(k_ - 1, kth, kth_id);
    const auto tighter = kth <= bound_;
    bound_ = tighter ? kth : bound_, bound_id_ = tighter ? kth_id : bound_id_;
    strict_bound_ = tighter ? just_under(kth) : strict_bound_;
  }

  V bound_, strict_bound_;  // for candidates before the index bound_id_, and for the others
  Ids bound_id_, rows_, skipped_;
  V* staged_costs_;
  Id* staged_ids_;
  Keys<T>* keys_;
  int64_t k_, length_, staged_, waiting_, sorted_;
  int queries_;
};

// The lists of a block of queries: one Best for each group of W.
template <class T>
class BestLists {
 public:
  static constexpr int W = kLanes<T>;

  static int64_t bytes_each(int64_t k) { return Best<T>::room(k) * sizeof(T); }

  // For the segment's queries from `first` on.
  void start(const Problem<T>& p, const Segment& s, int64_t first, int64_t queries) {
    const int64_t k = p.wanted(s), room = Best<T>::room(k), groups = ceil_div(queries, W);
    groups_.reserve(groups), memory_.reserve(groups * room);
    for (int64_t g = 0; g < groups; ++g)
      groups_[g].start(p, k, memory_ + g * room, min<int64_t>(W, queries - g * W),
                       [&](int l) { return s.query(first + g * W + l); });
  }
  operator Best<T>*() const { return groups_; }

 private:
  Buffer<Best<T>> groups_;
  Buffer<Vec<T>> memory_;
};

}  // namespace fg::FG_ISA

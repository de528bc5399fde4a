// The tree search, for many points in few dimensions. A group of queries that lie close together
// walks the tree of cpu_tree.h together, and opens a box if it may hold a winner for any of them.
//
// A query's home leaf is the one that it reaches by always taking the best box. Queries are sorted
// by their home leaves to form the groups. Those leaves are scanned first, so that every query has
// a good bound when the walk begins.
#include "cpu_best.h"
#include "cpu_tree.h"

namespace fg::FG_ISA {
namespace {

// out[n] is at most the cost of any point in box n, for N vectors of pairs of a query and a box.
// query(d) is negated for a dot product, and side(n, d, 0 or kFan) is a box's low or high.
template <Metric kMetric, int N, class T, class Query, class Side>
FG_INLINE void box_costs(int64_t width, Query query, Side side, Vec<T>* out) {
  using V = Vec<T>;
  constexpr bool kEuclidean = kMetric == Metric::Euclidean;
  V gap[N], corner[N];
  FG_UNROLL
  for (int n = 0; n < N; ++n) gap[n] = corner[n] = V{};
  for (int64_t d = 0; d < width; ++d) {
    const V q = query(d);
    FG_UNROLL
    for (int n = 0; n < N; ++n) {
      const V low = side(n, d, 0), high = side(n, d, kFan);
      if (kMetric != Metric::Dot) gap[n] = add_gap(kEuclidean ? q : -q, low, high, gap[n]);
      if (!kEuclidean) corner[n] = add_term<false>(q, q > 0 ? low : high, corner[n]);
    }
  }
  FG_UNROLL
  for (int n = 0; n < N; ++n) {
    if constexpr (kEuclidean) {
      out[n] = gap[n];
    } else {
      V cost = corner[n] - corner[n] == 0 ? corner[n] : splat(-kInfinity<T>);  // if it overflowed
      // For lengths up to one, -q·c >= |q - c|² / 2 - 1.
      constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
      if (kMetric == Metric::Cosine)
        cost = max(gap[n] / 2 - (1 + (16 + 4 * width) * kEpsilon), cost);
      out[n] = side(n, 0, 0) > side(n, 0, kFan) ? splat(kInfinity<T>) : cost;
    }
  }
}

template <Metric kMetric, class T>
int64_t home_of(const Tree<T>& tree, const T* query) {
  constexpr int W = kLanes<T>, N = kFan / W;
  int64_t index = 0;
  for (int level = tree.levels - 1; level >= 0; --level) {
    const int64_t node = tree.level_start[level] + index;
    Vec<T> costs[N], lowest = splat(kLargest<T>);
    box_costs<kMetric, N, T>(
        tree.width,
        [=](int64_t d)
            FG_LAMBDA { return splat(kMetric == Metric::Euclidean ? query[d] : -query[d]); },
        [&](int n, int64_t d, int side)
            FG_LAMBDA { return load(tree.box(node, d) + side + n * W); },
        costs);
    for (int n = 0; n < N; ++n) lowest = min(costs[n], lowest);
    lowest = min_across(lowest);
    unsigned best = 0;
    for (int n = 0; n < N; ++n) best |= at_most(costs[n], lowest) << n * W;
    index = index * kFan + (best ? __builtin_ctz(best) : 0);
  }
  return index;
}

// Takes as many vectors as there are lanes, and returns the minimum of v[l] in lane l. Overwrites
// `v`.
template <class V, int D = kLanes<Lane<V>> / 2>
FG_INLINE V lowest_of_each(V* v) {
  FG_UNROLL
  for (int i = 0; i < D; ++i) exchange<D>(v[i], v[i + D]), v[i] = min(v[i], v[i + D]);
  if constexpr (D > 1) return lowest_of_each<V, D / 2>(v);
  return *v;
}

template <Metric kMetric, class T>
struct Walk {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, kAtOnce = kRegisters / 4;
  const Tree<T>& tree;
  Best<T>& best;
  const V* queries;  // [dimension]
  Vec<Int<T>> homes;

  void scan(int64_t leaf) const {
    V costs[kLeaf];
    FG_UNROLL
    for (int first = 0; first < kLeaf; first += kAtOnce) {
      V sum[kAtOnce];
      FG_UNROLL
      for (int j = 0; j < kAtOnce; ++j) sum[j] = V{};
      for (int64_t d = 0; d < tree.width; ++d) {
        const T* x = tree.leaf(leaf, d) + first;
        FG_UNROLL
        for (int j = 0; j < kAtOnce; ++j)
          sum[j] = add_term<kMetric == Metric::Euclidean>(queries[d], splat(x[j]), sum[j]);
      }
      FG_UNROLL
      for (int j = 0; j < kAtOnce; ++j) costs[first + j] = sum[j];
    }
    const Int<T>* ids = tree.ids + leaf * kLeaf;
    best.offer_all(costs, 1, kLeaf, tree.lowest_ids[leaf], [=](int j) FG_LAMBDA { return ids[j]; });
  }

  // Opens the node's boxes, best first.
  void visit(int level, int64_t index) const {
    const int64_t node = tree.level_start[level] + index;
    const Int<T>* lowest_ids = tree.lowest_ids + node * kFan;
    V costs[kFan];
    for (int first = 0; first < kFan; first += kAtOnce)
      box_costs<kMetric, kAtOnce, T>(
          tree.width, [&](int64_t d) FG_LAMBDA { return queries[d]; },
          [&](int n, int64_t d, int side)
              FG_LAMBDA { return splat(tree.box(node, d)[side + first + n]); },
          costs + first);
    // Finds each box's lowest cost among the queries for which it may hold a winner, and then ranks
    // the boxes by that.
    T lowest[kFan];
    int count = 0;
    for (int first = 0; first < kFan; first += W) {
      V square[W];
      FG_UNROLL
      for (int n = 0; n < W; ++n) {
        const V cost = costs[first + n];
        square[n] = cost <= best.bound(lowest_ids[first + n]) ? cost : splat(kInfinity<T>);
      }
      const V least = lowest_of_each(square);
      store(lowest + first, least);
      count += count_lanes(at_most(least, splat(kLargest<T>)));
    }
    int slots[kFan];
    for (int first = 0; first < kFan; first += W) {
      const V own = load(lowest + first);
      Vec<Int<T>> rank{};
      FG_UNROLL
      for (int other = 0; other < kFan; ++other) {
        const auto before = iota<Int<T>>() + first > other;
        rank -= (lowest[other] < own) | (before & (lowest[other] == own));
      }
      FG_UNROLL
      for (int n = 0; n < W; ++n) slots[rank[n]] = first + n;
    }
    for (int n = 0; n < count; ++n) {
      const int slot = slots[n];
      const int64_t child = index * kFan + slot;
      const bool scanned = level == 0 && bits(homes == Int<T>(child));
      if (scanned || !at_most(costs[slot], best.bound(lowest_ids[slot]))) continue;
      level ? visit(level - 1, child) : scan(child);
    }
  }

  void run() const {
    for (int l = 0; l < W; ++l)
      if (l == 0 || homes[l] != homes[l - 1]) scan(homes[l]);
    best.tighten();
    visit(tree.levels - 1, 0);
  }
};

// Lists the rows of a segment's queries in the order of their home leaves, by a counting sort.
template <class T>
void sort_by_home(const Segment& s, const Tree<T>& tree, const int32_t* home, int32_t* order) {
  const Buffer<int32_t> next(tree.leaves + 1);
  __builtin_memset(next, 0, (tree.leaves + 1) * sizeof(int32_t));
  for (int64_t j = 0; j < s.queries; ++j) ++next[home[s.query(j)] + 1];
  for (int64_t leaf = 0; leaf < tree.leaves; ++leaf) next[leaf + 1] += next[leaf];
  for (int64_t j = 0; j < s.queries; ++j) order[next[home[s.query(j)]]++] = s.query(j);
}

template <Metric kMetric, class T>
void search(const Problem<T>& p, const Segment* segments, int64_t count) {
  constexpr int64_t W = kLanes<T>, kBlock = 256;
  const Forest<T> trees(as<T>(p.base), p.width, segments, count, p.interrupt);
  const auto blocks = [&](int64_t n) { return ceil_div(segments[n].queries, kBlock); };

  // In a set that searches itself, each query's home leaf is the one that holds it, so the tree's
  // order serves as it is.
  const Buffer<int32_t> home(p.queries), order(p.queries);
  for_pieces<Tasks>(
      count, [&](int64_t n) { return p.searches_itself(segments[n]) ? 0 : blocks(n); },
      [&](Tasks&, int64_t n, int64_t piece) {
        const Segment& s = segments[n];
        p.interrupt.check();
        for (int64_t j = piece * kBlock; j < min(s.queries, (piece + 1) * kBlock); ++j)
          home[s.query(j)] = home_of<kMetric>(trees[n], p.query_row(s.query(j)));
      });
  parallel_for(count, [&](int64_t n) {
    const Segment& s = segments[n];
    if (!p.searches_itself(s)) sort_by_home(s, trees[n], home, order + s.first_query);
  });

  for_pieces<Buffer<Vec<T>>>(count, blocks, [&](Buffer<Vec<T>>& memory, int64_t n, int64_t piece) {
    const Segment& s = segments[n];
    const bool same = p.searches_itself(s);
    const auto row = [&](int64_t j) -> int64_t {
      return same ? trees[n].ids[j] : order[s.first_query + j];
    };
    for (int64_t j = piece * kBlock; j < min(s.queries, (piece + 1) * kBlock); j += W) {
      p.interrupt.check();
      const int64_t size = min(W, s.queries - j), k = p.wanted(s);
      for (int64_t next = j + W; !same && next < min(s.queries, j + 2 * W); ++next)
        __builtin_prefetch(p.query_row(row(next)));
      Vec<T> queries[kRunFeatures];
      Best<T> best;
      best.start(p, k, memory.reserve(Best<T>::room(k)), size, [&](int l) { return row(j + l); });
      for (int64_t d = 0; same && d < p.width; ++d)
        queries[d] = load(trees[n].leaf(j / kLeaf, d) + j % kLeaf);
      same ? best.adopt(p, queries, p.width) : best.gather(p, 0, p.width, queries);
      best.prefetch_results(p);
      Walk<kMetric, T> walk{trees[n], best, queries, splat<Int<T>>(j / kLeaf)};
      for (int64_t l = 0; l < W && !same; ++l) walk.homes[l] = home[row(j + min(l, size - 1))];
      walk.run();
      best.write(p);
    }
  });
}

}  // namespace

template <class T>
void search_by_tree(const Problem<T>& p, const Segment* segments, int64_t count) {
  if (p.metric == Metric::Euclidean) return search<Metric::Euclidean>(p, segments, count);
  if (p.metric == Metric::Cosine) return search<Metric::Cosine>(p, segments, count);
  search<Metric::Dot>(p, segments, count);
}

template void search_by_tree(const Problem<float>&, const Segment*, int64_t);
template void search_by_tree(const Problem<double>&, const Segment*, int64_t);

}  // namespace fg::FG_ISA

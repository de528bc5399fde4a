// The product search scores every pair by the direct formula, as a blocked matrix product. Its
// speed does not depend on ties, so it also takes the queries that the filter cannot settle.
//
// A thread owns a block of queries, one in each vector lane, and broadcasts the candidates'
// features to them. A dot product skips the zeros of sparse candidates, which does not change its
// result.
#include "cpu_best.h"

namespace fg::FG_ISA {
namespace {

// The side of a square tile of costs, which stays in the L2 cache.
template <class T>
constexpr int64_t kSide = 1024 / sizeof(T);

// One thread's scan, with its scratch memory.
template <class T>
class Product {
 public:
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, kAtOnce = Best<T>::kMostAtOnce;
  BestLists<T> lists;

  // Offers the candidates [begin, end) to `count` groups of queries. If those candidates are
  // queries too, `mirrored` holds their groups, and each cost is offered to both of its points.
  void scan(const Problem<T>& p, Best<T>* groups, int64_t count, int64_t begin, int64_t end,
            Best<T>* mirrored = nullptr, int64_t first_query = 0) {
    const bool one_run = p.width <= kRunFeatures;
    const int64_t step = one_run ? 96 : kSide<T>;
    groups_ = count, row_stride_ = count | 1, column_stride_ = min(p.width, kRunFeatures) | 1;
    columns_.reserve(count * column_stride_), costs_.reserve((step + kRows) * row_stride_);
    // The loop runs once even without candidates, because it also finds the queries that are not
    // finite.
    for (int64_t first = begin; first < end || first == begin; first += step) {
      const int64_t n = min(step, end - first);
      for (int64_t f = 0; f < p.width; f += kRunFeatures) {
        if (++steps_ % 16 == 0) p.interrupt.check();
        const int64_t features = min(kRunFeatures, p.width - f);
        for (int64_t g = 0; g < count && (first == begin || !one_run); ++g)
          groups[g].gather(p, f, f + features, columns_ + g * column_stride_);
        add_run(p, first, n, f, features);
      }
      for (int64_t g = 0; g < count; ++g)
        for (int64_t j = 0; j < n; j += kAtOnce)
          offer(groups[g], costs_ + j * row_stride_ + g, row_stride_, n - j, first + j);
      for (int64_t j = 0; mirrored && j < n; j += W)
        for (int64_t g = 0; g < count; ++g)
          mirror(mirrored[(first - begin + j) / W], j, min<int64_t>(W, n - j), g,
                 groups[g].closed(), first_query + g * W);
    }
  }

 private:
  static void offer(Best<T>& best, const V* costs, int64_t stride, int64_t n, int64_t first) {
    const auto id = [=](int j) FG_LAMBDA { return first + j; };
    if (n < kAtOnce) return best.offer_all(costs, stride, n, first, id);
    V lowest[4];  // late in a search, one test of their minimum usually rules them all out
    FG_UNROLL
    for (int j = 0; j < kAtOnce; ++j)
      lowest[j % 4] = min(costs[j * stride], j < 4 ? splat(kInfinity<T>) : lowest[j % 4]);
    if (at_most(min(min(lowest[0], lowest[1]), min(lowest[2], lowest[3])), best.bound(first)))
      best.offer_all(costs, stride, kAtOnce, first, id);
  }

  // Swaps the roles: offers group g's queries, as candidates, to the n points whose costs start at
  // `row`.
  void mirror(Best<T>& best, int64_t row, int n, int64_t g, V closed, int64_t first) const {
    V square[W];
    FG_UNROLL
    for (int l = 0; l < W; ++l)
      square[l] = costs_[(row + min(l, n - 1)) * row_stride_ + g] + closed;
    transpose(square);
    best.offer_all(square, 1, W, first, [=](int j) FG_LAMBDA { return first + j; });
  }

  // Adds the terms of one run of features, from f on, for n candidates.
  void add_run(const Problem<T>& p, int64_t first, int64_t n, int64_t f, int features) {
    for (int64_t j = 0; j < n; j += kRows) {
      const T* rows[kRows];
      for (int r = 0; r < kRows; ++r) {
        rows[r] = p.base_row(first + min(j + r, n - 1)) + f;
        const T* ahead = p.base_row(min(first + j + r + 3 * kRows, p.candidates - 1)) + f;
        for (int at = 0; at < features; at += 64 / sizeof(T)) __builtin_prefetch(ahead + at);
      }
      V* out = costs_ + j * row_stride_;
      if (p.euclidean)
        multiply_all<true>(rows, features, f == 0, out);
      else if (groups_ < kVectors || p.width < 32 || !multiply_sparse(rows, features, f == 0, out))
        multiply_all<false>(rows, features, f == 0, out);
    }
  }

  template <bool kEuclidean>
  void multiply_all(const T* const* rows, int features, bool first_run, V* out) const {
    int64_t g = 0;
    for (; g + kVectors <= groups_; g += kVectors)
      multiply<kEuclidean, kVectors>(rows, features, first_run, g, out + g);
    for (; g < groups_; ++g) multiply<kEuclidean, 1>(rows, features, first_run, g, out + g);
  }

  // The register tile: kRows candidates, and N groups from group g on.
  template <bool kEuclidean, int N>
  void multiply(const T* const* rows, int features, bool first_run, int64_t g, V* out) const {
    const int64_t row_stride = row_stride_, column_stride = column_stride_;
    const V* columns = columns_ + g * column_stride;
    V sum[kRows][N];
    FG_UNROLL
    for (int i = 0; i < kRows * N; ++i) sum[i / N][i % N] = V{};
    int64_t f = 0;
    do {
      V queries[N];
      FG_UNROLL
      for (int v = 0; v < N; ++v) queries[v] = columns[v * column_stride + f];
      FG_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const V x = splat(rows[r][f]);
        FG_UNROLL
        for (int v = 0; v < N; ++v) sum[r][v] = add_term<kEuclidean>(queries[v], x, sum[r][v]);
      }
    } while (++f < features);
    FG_UNROLL
    for (int r = 0; r < kRows; ++r) accumulate<N>(sum[r], first_run, out + r * row_stride);
  }

  template <int N>
  static FG_INLINE void accumulate(const V* sum, bool first_run, V* out) {
    FG_UNROLL
    for (int v = 0; v < N; ++v) out[v] = first_run ? sum[v] : out[v] + sum[v];
  }

  // multiply_all for a dot product, over only the features that are not zero. Does nothing and
  // returns false if more than a quarter are not.
  bool multiply_sparse(const T* const* rows, int features, bool first_run, V* out) const {
    uint64_t used[kRows] = {};
    int total = 0;
    for (int r = 0; r < kRows; ++r) {
      for (int f = 0; f < features; f += W)
        used[r] |= uint64_t(bits(Part<T>{min(W, features - f)}.load(rows[r] + f) != 0)) << f;
      total += __builtin_popcountll(used[r]);
      if (4 * total > kRows * features) return false;
    }
    for (int r = 0; r < kRows; ++r, out += row_stride_) {
      if (!used[r] && !first_run) continue;
      constexpr int kWide = kRegisters / 2;
      int64_t g = 0;
      for (; g + kWide <= groups_; g += kWide) add_row<kWide>(rows[r], used[r], first_run, g, out);
      for (; g + 2 <= groups_; g += 2) add_row<2>(rows[r], used[r], first_run, g, out);
      if (g < groups_) add_row<1>(rows[r], used[r], first_run, g, out);
    }
    return true;
  }

  template <int N>
  FG_INLINE void add_row(const T* row, uint64_t used, bool first_run, int64_t g, V* out) const {
    V sum[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) sum[v] = V{};
    for (; used; used &= used - 1) {
      const int f = __builtin_ctzll(used);
      FG_UNROLL
      for (int v = 0; v < N; ++v)
        sum[v] = add_term<false>(columns_[(g + v) * column_stride_ + f], splat(row[f]), sum[v]);
    }
    accumulate<N>(sum, first_run, out + g);
  }

  Buffer<V> columns_, costs_;                    // [group][feature] and [candidate][group]
  int64_t groups_, column_stride_, row_stride_;  // odd, which avoids cache set conflicts
  int64_t steps_ = 0;
};

// With few queries and many candidates, the threads divide the candidates among them.
template <class T>
void search_split(const Problem<T>& p, const Segment& s) {
  const int64_t parts = thread_count(), groups = ceil_div(s.queries, kLanes<T>);
  const int64_t k = p.wanted(s), room = Best<T>::room(k);
  const Buffer<Best<T>> lists(parts * groups);
  const Buffer<Vec<T>> memory(parts * groups * room);
  for (int64_t n = 0; n < parts * groups; ++n) {
    const int64_t first = n % groups * kLanes<T>;
    lists[n].start(p, k, memory + n * room, min<int64_t>(kLanes<T>, s.queries - first),
                   [&](int l) { return s.query(first + l); });
  }
  parallel_for(parts, [&](int64_t part) {
    Product<T>().scan(p, lists + part * groups, groups, s.first + s.candidates * part / parts,
                      s.first + s.candidates * (part + 1) / parts);
  });
  for (int64_t n = groups; n < parts * groups; ++n) lists[n % groups].absorb(lists[n]);
  for (int64_t g = 0; g < groups; ++g) lists[g].write(p);
}

// The symmetric search, for a graph that searches itself. It computes only half of the products.
template <class T>
void search_symmetric(const Problem<T>& p, const Segment& s) {
  constexpr int W = kLanes<T>;
  // Every pair of blocks reads both blocks from memory, so very wide rows are cut into fewer
  // blocks.
  const int64_t fewest = (p.width > 1024 ? 2 : 4) * max(thread_count(), 2);
  const int64_t size = min(kSide<T>, round_up(ceil_div(s.queries, fewest), kVectors * W));
  const int64_t blocks = ceil_div(s.queries, size);
  BestLists<T> lists;
  lists.start(p, s, 0, s.queries);
  const auto end = [&](int64_t block) { return min(s.queries, (block + 1) * size); };
  const auto scan = [&](Product<T>& product, int64_t a, int64_t b) {
    product.scan(p, lists + a * size / W, ceil_div(end(a) - a * size, W), s.first + b * size,
                 s.first + end(b), a == b ? nullptr : lists + b * size / W, s.first + a * size);
  };
  for_pieces<Product<T>>(
      1, [=](int64_t) { return blocks; },
      [&](Product<T>& product, int64_t, int64_t block) { scan(product, block, block); });
  for_pairs_of_blocks<Product<T>>(blocks, scan);
  parallel_for(ceil_div(s.queries, W), [&](int64_t g) { lists[g].write(p); });
}

}  // namespace

template <class T>
void search_by_product(const Problem<T>& p, const Segment* segments, int64_t count,
                       bool force_symmetric) {
  constexpr int64_t kPanel = kVectors * kLanes<T>;
  const auto splits = [&](const Segment& s) {
    return s.queries <= kPanel && s.candidates > 4096 + 64 * p.k;
  };
  const auto is_symmetric = [&](const Segment& s) {
    const bool fits = s.queries * BestLists<T>::bytes_each(p.wanted(s)) <= kMostListBytes;
    const bool is_faster =
        p.width >= 24 && s.queries >= 256 && s.queries * s.queries >= (1 << 26) / p.width;
    return p.searches_itself(s) && (force_symmetric || (fits && is_faster));
  };
  int64_t queries = 0;
  for (const Segment* s = segments; s < segments + count; ++s) {
    if (is_symmetric(*s))
      search_symmetric(p, *s);
    else if (splits(*s))
      search_split(p, *s);
    else
      queries += s->queries;
  }
  // Wide rows get larger blocks of queries, so that each candidate is fetched less often. With a
  // large k, the lists of such a block would not stay in cache.
  const int64_t most = p.width > kRunFeatures && p.k <= 256 ? kSide<T> : kPanel;
  const int64_t block = min(most, round_up(queries / thread_count() + 1, kPanel));
  for_pieces<Product<T>>(
      count,
      [&](int64_t n) {
        const Segment& s = segments[n];
        return is_symmetric(s) || splits(s) ? 0 : ceil_div(s.queries, block);
      },
      [&](Product<T>& product, int64_t n, int64_t piece) {
        const Segment& s = segments[n];
        const int64_t first = piece * block, size = min(block, s.queries - first);
        const int64_t groups = ceil_div(size, kLanes<T>), end = s.first + s.candidates;
        product.lists.start(p, s, first, size);
        // In ordered data a point's neighbours are in nearby rows, so start there.
        const int64_t own = s.first + (p.searches_itself(s) && s.queries > 256 ? first : 0);
        product.scan(p, product.lists, groups, own, end);
        if (own > s.first) product.scan(p, product.lists, groups, s.first, own);
        for (int64_t g = 0; g < groups; ++g) product.lists[g].write(p);
      });
}

template void search_by_product(const Problem<float>&, const Segment*, int64_t, bool);
template void search_by_product(const Problem<double>&, const Segment*, int64_t, bool);

}  // namespace fg::FG_ISA

// Top-k's entry point on the CPU. It picks one of three searches for each graph of the batch. All
// three give the same result, bit for bit.
#include "cpu_search.h"

namespace fg::FG_ISA {
namespace {

// Whether a sample of the candidates has so many zeros that the product search, which skips them,
// is faster than the filter.
template <class T>
bool is_sparse(const Problem<T>& p, const Segment& s) {
  constexpr int64_t kSample = 16;
  int64_t used = 0;
  for (int64_t n = 0; n < kSample; ++n)
    for (int64_t f = 0; f < p.width; ++f)
      used += p.base_row(s.first + n * s.candidates / kSample)[f] != 0;
  return 12 * used < kSample * p.width;
}

template <class T>
Search choose(const Problem<T>& p, const Segment& s) {
  // The number of leaves that a tree search visits about doubles with each dimension. For a plain
  // dot product it grows fourfold, because a box bounds that loosely. Building the tree takes as
  // long as the product search needs for a few hundred queries.
  const int64_t width = max<int64_t>(p.width, 2),
                power = p.metric == Metric::Dot ? 2 * width - 1 : width;
  if (width <= 10 && s.candidates >= 32 << power && s.queries >= 256) return Search::Tree;
  // The filter's integer product takes half the time of the float product, and it selects in fewer
  // steps. That saving must cover preparing the candidates, and scoring about 1.4 k of them again.
  // In very wide rows its error is as large as the gaps between scores.
  const bool is_faster = s.queries >= 128 && s.candidates >= 512 + 16 * p.k && p.width <= 3072;
  return is_faster && (p.euclidean || !is_sparse(p, s)) ? Search::Filter : Search::Product;
}

// The queries that the filter could not settle. If those are most of a graph that searches itself,
// the whole graph is searched again, because the symmetric search needs only half of the products.
template <class T>
Segment remainder(const Problem<T>& p, Segment s, const bool* unsettled, int32_t* listed) {
  int64_t count = 0;
  for (int64_t i = s.first_query; i < s.first_query + s.queries; ++i)
    if (unsettled[i]) listed[count++] = i;
  if (!p.searches_itself(s) || 3 * count < 2 * s.queries) s.queries = count, s.listed = listed;
  return s;
}

template <class T>
void topk(const TopkArgs& a, Search forced, Interrupt& interrupt) {
  const Problem<T> p{a, interrupt};
  const bool force_symmetric = forced > Search::Tree;
  if (force_symmetric)
    forced = forced == Search::SymmetricFilter ? Search::Filter : Search::Product;
  if (forced == Search::Tree && a.width > kRunFeatures) forced = Search::Product;

  const auto starts_graph = [&](int64_t i) {
    return i == a.queries || a.begin[i] != a.begin[i - 1] || a.end[i] != a.end[i - 1];
  };
  int64_t graphs = 0;
  for (int64_t i = 1; i <= a.queries; ++i) graphs += starts_graph(i);
  const Buffer<Segment> for_product(graphs), for_filter(graphs), for_tree(graphs);
  int64_t products = 0, filters = 0, trees = 0;
  for (int64_t i = 1, first = 0; i <= a.queries; ++i) {
    if (!starts_graph(i)) continue;
    const Segment s{first, i - first, a.begin[first], a.end[first] - a.begin[first]};
    const Search search = forced != Search::ByShape && s.candidates > 0 ? forced : choose(p, s);
    if (search == Search::Product) for_product[products++] = s;
    if (search == Search::Filter) for_filter[filters++] = s;
    if (search == Search::Tree) for_tree[trees++] = s;
    first = i;
  }

  if (trees) search_by_tree(p, for_tree, trees);
  Buffer<int32_t> listed;
  if (filters) {
    const Buffer<bool> unsettled(a.queries);
    __builtin_memset(unsettled, false, a.queries);
    search_by_filter(p, for_filter, filters, force_symmetric, unsettled);
    listed.reserve(a.queries);
    for (int64_t n = 0; n < filters; ++n) {
      const Segment s = remainder(p, for_filter[n], unsettled, listed + for_filter[n].first_query);
      if (s.queries) for_product[products++] = s;
    }
  }
  if (products) search_by_product(p, for_product, products, force_symmetric);
}

}  // namespace

void run(const TopkArgs& a, Search search, Interrupt& interrupt) {
  a.dtype == Dtype::F64 ? topk<double>(a, search, interrupt) : topk<float>(a, search, interrupt);
}

}  // namespace fg::FG_ISA

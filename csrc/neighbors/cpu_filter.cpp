// The general search: an integer matrix product bounds every pair's cost from both sides, and only
// the candidates whose lower bound beats the k-th best upper bound are scored directly.
//
// A thread owns a block of queries. Candidates come in chunks that stay in its L2 cache. The bounds
// of a few queries for one chunk stay in L1, and are read again once their threshold is known. So
// only a few more than k candidates per query are ever handled one by one. A query whose list fills
// with ties or near ties is marked as unsettled, and the product search takes it.
#include "cpu_shortlist.h"

namespace fg::FG_ISA {
namespace {

int64_t chunk_size(const Packed& c) {
  return min(kChunk, round_up(kChunkBytes / (4 * c.pairs) + 1, 64));
}

// One thread's scan, with its scratch memory.
template <class T>
class Scanner {
 public:
  // Filters the graph's candidates [at, at + size) for the queries [begin, end). With `mirror`,
  // those candidates are queries too, and each product is used for both of its points.
  void scan(const Problem<T>& p, const Graph<T>& g, Queries<T>& queries, int64_t begin, int64_t end,
            int64_t at, int64_t size, bool mirror) {
    p.interrupt.check();
    const Packed& c = *g.packed;
    const float *bias = c.low + g.offset, *gap = c.gap + g.offset;
    for (int64_t j = 0; mirror && j < size; ++j)
      limits_[j] =
          at + j < g.queries ? queries.lists[at + j].threshold + bias[at + j] : kNaN<float>;
    for (int64_t j = at; mirror && j < min(at + size, g.queries); ++j) queries.lists[j].prefetch();
    for (int64_t row = begin; row < end; row += kRows) {
      bool wanted = mirror;
      for (int64_t q = row; q < min(end, row + kRows); ++q) {
        if (mirror) queries.lists[q].prefetch();
        wanted |= !queries.lists[q].closed();
      }
      if (!wanted) continue;
      find_bounds(c, g.offset + at, size / kPanel, queries.integers + row * queries.stride,
                  queries.stride, queries.scale + row, bounds_);
      for (int64_t q = row; q < min(end, row + kRows); ++q) {
        float* low = bounds_ + (q - row) * kStride;
        const int64_t self = queries.first + q - g.first - at;
        if (p.skip_self && self >= 0 && self < size) low[self] = kInfinity<float>;
        collect(queries, q, low, gap + at, size, g.first + at);
        if (!mirror) continue;
        // A bound is the product plus the candidate's bias. With the roles swapped, it needs this
        // row's bias instead.
        const float own = bias[q];
        const int64_t hits = find_hits(size, size, [&](int64_t j) FG_LAMBDA {
          return at_most(load(low + j) + own, load(limits_ + j));
        });
        for (int64_t h = 0; h < hits; ++h) {
          const int64_t j = hits_[h];
          queries.add(at + j, low[j] - bias[at + j] + own, gap[q], g.first + q);
          limits_[j] = queries.lists[at + j].threshold + bias[at + j];
        }
      }
    }
    for (int64_t j = at; mirror && j < min(at + size, g.queries); ++j) queries.refresh(j);
  }

 private:
  // Splits the candidates into at least 2 k groups, and returns the k-th lowest of the groups'
  // lowest upper bounds. This takes one pass, and gives a threshold that about 1.4 k candidates
  // pass.
  float first_threshold(const float* low, const float* gap, int64_t size, int64_t k) {
    const int64_t groups = min(size, round_up(2 * k, L));
    float* lowest = groups_.reserve(groups + L);
    for (int64_t g = 0; g < groups; g += L) {
      Floats even = splat(kInfinity<float>), odd = even;
      int64_t at = g;
      for (; at + groups < size; at += 2 * groups) {
        even = min(load(low + at) + load(gap + at), even);
        odd = min(load(low + at + groups) + load(gap + at + groups), odd);
      }
      if (at < size) even = min(load(low + at) + load(gap + at), even);
      store(lowest + g, min(even, odd));
    }
    return kth_bound(lowest, groups, k);
  }

  // test(at) returns a bit for each of a vector of positions. This lists the positions of the set
  // bits in `hits_` and returns their number, but stops soon after `most`. Few branches depend on
  // the data.
  template <class F>
  FG_INLINE int64_t find_hits(int64_t size, int64_t most, F test) {
    uint64_t masks[kChunk / 64 + 1];
    int32_t starts[kChunk / 64 + 1];
    int64_t words = 0, hits = 0;
    for (int64_t at = 0; at < size; at += 64) {
      uint64_t mask = 0;
      FG_UNROLL
      for (int v = 0; v < 64; v += L) mask |= uint64_t(test(at + v)) << v;
      masks[words] = mask, starts[words] = at;
      words += mask != 0;
    }
    for (int64_t n = 0; n < words && hits <= most; ++n) {
      uint64_t mask = masks[n];
      do {
        FG_UNROLL
        for (int round = 0; round < 3; ++round, mask &= mask - 1) {
          hits_[hits] = starts[n] + __builtin_ctzll(mask | 1ull << 63);
          hits += mask != 0;
        }
      } while (mask);
    }
    return hits;
  }

  // Adds the chunk's candidates that pass query q's threshold to its shortlist.
  FG_INLINE void collect(Queries<T>& queries, int64_t q, const float* low, const float* gap,
                         int64_t size, int64_t first_id) {
    Shortlist& list = queries.lists[q];
    if (list.closed()) return;
    const int64_t most = 2 * queries.k + 16;
    const auto hits_under = [&](float threshold, int64_t most) FG_LAMBDA {
      return find_hits(size, most, [=](int64_t j) FG_LAMBDA {
        return at_most(load(low + j), splat(threshold));
      });
    };
    int64_t hits = list.threshold == kLargest<float> ? most + 1 : hits_under(list.threshold, most);
    // A chunk gets a threshold of its own if there is none yet, or if too many of its candidates
    // pass the current one.
    const bool own_threshold = hits > most;
    if (own_threshold) {
      list.tighten(first_threshold(low, gap, size, queries.k));
      hits = hits_under(list.threshold, size);
    }
    for (int64_t h = 0; h < hits && !list.closed(); ++h)
      queries.add(q, low[hits_[h]], gap[hits_[h]], first_id + hits_[h]);
    if (!own_threshold) queries.refresh(q);
  }

  alignas(64) float bounds_[kRows * kStride], limits_[kChunk];
  int32_t hits_[kChunk + 1];
  Buffer<float> groups_;
};

template <class T>
struct Worker : Scanner<T> {
  Queries<T> queries;
};

// Searches the whole graph for the queries [first, first + count).
template <class T>
void search_block(const Problem<T>& p, const Graph<T>& g, Worker<T>& w, int64_t first,
                  int64_t count) {
  w.queries.allocate(p, g, first, count);
  w.queries.prepare(0, count);
  // In ordered data a point's neighbours are in nearby rows, so start there.
  const int64_t chunk = chunk_size(*g.packed), chunks = ceil_div(g.padded, chunk);
  const int64_t own = p.searches_itself(g) ? (first - g.first) / chunk : 0;
  for (int64_t n = 0; n < chunks; ++n) {
    const int64_t at = (own + n) % chunks * chunk;
    w.scan(p, g, w.queries, 0, count, at, min(chunk, g.padded - at), false);
  }
  w.queries.finish(0, count);
}

// Whether to use the symmetric search, which computes only half of the products. It gains a fifth
// or more where the products take longer than its scattered writes to all the queries' lists.
template <class T>
bool is_symmetric(const Problem<T>& p, const Graph<T>& g, bool forced) {
  const bool fits = g.queries * Queries<T>::bytes_each(p.k) <= kMostListBytes;
  constexpr int64_t kLarge = kBytes == 64 ? 200000 : 40000;  // AVX-512 multiplies far faster
  const bool is_faster =
      g.queries >= 1024 && (p.width >= 24 * p.k || p.width * g.queries >= kLarge * p.k);
  return p.searches_itself(g) && !g.packed->has_unbounded && (forced || (fits && is_faster));
}

template <class T>
void search_symmetric(const Problem<T>& p, const Graph<T>& g) {
  const int64_t size =
      min(chunk_size(*g.packed), round_up(ceil_div(g.queries, 4 * thread_count()), 64));
  const int64_t blocks = ceil_div(g.queries, size);
  Queries<T> queries;
  queries.allocate(p, g, g.first_query, g.queries);
  const auto end = [&](int64_t block) { return min(g.queries, (block + 1) * size); };
  const auto scan = [&](Scanner<T>& scanner, int64_t a, int64_t b) {
    scanner.scan(p, g, queries, a * size, end(a), b * size, min(size, g.padded - b * size), a != b);
  };
  // All blocks are prepared before any is scanned, because a block's last register tile reads into
  // the next block.
  parallel_for(blocks, [&](int64_t block) { queries.prepare(block * size, end(block)); });
  for_pieces<Scanner<T>>(
      1, [=](int64_t) { return blocks; },
      [&](Scanner<T>& scanner, int64_t, int64_t block) { scan(scanner, block, block); });
  // If many queries are unsettled after their own block alone, most will be in the end.
  bool* unsettled = g.unsettled + g.first_query;
  int64_t given_up = 0;
  for (int64_t q = 0; q < g.queries; ++q) given_up += unsettled[q];
  if (3 * given_up > g.queries) return void(__builtin_memset(unsettled, true, g.queries));
  for_pairs_of_blocks<Scanner<T>>(blocks, scan);
  parallel_for(blocks, [&](int64_t block) {
    p.interrupt.check();
    queries.finish(block * size, end(block));
  });
}

}  // namespace

template <class T>
void search_by_filter(const Problem<T>& p, const Segment* segments, int64_t count,
                      bool force_symmetric, bool* unsettled) {
  Packed c{ceil_div(p.width, 2)};
  const int64_t stride = round_up(p.width, kLanes<T>);
  const Buffer<T> centers(count * stride);
  const Buffer<Graph<T>> graphs(count);
  int64_t total = 0, queries = 0;
  for (int64_t n = 0; n < count; ++n) {
    graphs[n] = {segments[n],          &c,       total, round_up(segments[n].candidates, 64),
                 centers + n * stride, unsettled};
    total += graphs[n].padded, queries += graphs[n].queries;
  }
  c.panels.reserve(total * c.pairs), c.scale.reserve(total), c.low.reserve(total),
      c.gap.reserve(total);
  parallel_for(count,
               [&](int64_t n) { Quantizer<T>::find_center(p, graphs[n], centers + n * stride); });
  constexpr int64_t kPiece = 512;
  for_pieces<Buffer<int32_t>>(
      count, [&](int64_t n) { return ceil_div(graphs[n].padded, kPiece); },
      [&](Buffer<int32_t>& scratch, int64_t n, int64_t piece) {
        const Graph<T>& g = graphs[n];
        p.interrupt.check();
        pack(p, g, g.center, piece * kPiece, min(g.padded, (piece + 1) * kPiece), g.offset, c,
             scratch);
      });

  for (int64_t n = 0; n < count; ++n)
    if (is_symmetric(p, graphs[n], force_symmetric)) search_symmetric(p, graphs[n]);
  // A block has enough queries to make fetching each chunk worthwhile, and few enough that their
  // lists stay in cache.
  const int64_t most =
      min<int64_t>(min<int64_t>(96, 4096 / p.k + 1), ceil_div(queries, thread_count()));
  const int64_t block = round_up(max<int64_t>(most, kLanes<T>), kRows);
  for_pieces<Worker<T>>(
      count,
      [&](int64_t n) {
        return is_symmetric(p, graphs[n], force_symmetric) ? 0 : ceil_div(graphs[n].queries, block);
      },
      [&](Worker<T>& worker, int64_t n, int64_t piece) {
        const Graph<T>& g = graphs[n];
        search_block(p, g, worker, g.first_query + piece * block,
                     min(block, g.queries - piece * block));
      });
}

template void search_by_filter(const Problem<float>&, const Segment*, int64_t, bool, bool*);
template void search_by_filter(const Problem<double>&, const Segment*, int64_t, bool, bool*);

}  // namespace fg::FG_ISA

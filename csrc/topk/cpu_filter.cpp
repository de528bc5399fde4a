// The general search: an integer matrix product bounds every pair's cost from both sides, and only
// the candidates whose lower bound beats the k-th best upper bound are scored directly.
//
// A thread owns a block of queries. Candidates come in chunks that stay in its second-level cache.
// Six queries' bounds for a chunk stay in the first level, and are read again once their threshold
// is known. So few more than k candidates per query are ever touched one by one.
#include "cpu_quantize.h"

namespace fg::FG_ISA {
namespace {

using Floats = Vec<float>;
constexpr int L = kLanes<float>;
constexpr int kRows = kBytes == 64       ? 6
                      : kRegisters == 32 ? 4
                                         : 5,
              kVectors = kRegisters / 8;  // the register tile
constexpr int kPanel = kVectors * L;
constexpr int64_t kChunk = 1024, kChunkBytes = 256 << 10;
constexpr int64_t kStride = kChunk + L;  // between the rows of bounds

// The candidates of all graphs, each graph padded to whole panels.
struct Packed {
  int64_t pairs;           // of 16-bit features
  Buffer<int32_t> panels;  // [panel][pair][kPanel]
  Buffer<float> scale;     // negated
  Buffer<float> low, gap;  // bias - slack, and 2 slack
};

// Lower bounds for kRows queries and `panels` panels, starting at candidate `first`.
void find_bounds(const Packed& c, int64_t first, int64_t panels, const int32_t* queries,
                 int64_t stride, const float* query_scale, float* out) {
  const int64_t pairs = c.pairs;
  const int32_t* panel = c.panels + first * pairs;
  const float *scale = c.scale + first, *low = c.low + first;
  for (int64_t at = 0; at < panels * kPanel; at += kPanel) {
    Vec<int32_t> sum[kRows][kVectors];
    FG_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FG_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r][v] = Vec<int32_t>{};
    }
    int64_t d = 0;
    do {
      Vec<int32_t> right[kVectors];
      FG_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * L);
      FG_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<int32_t> left = splat(queries[r * stride + d]);
        FG_UNROLL
        for (int v = 0; v < kVectors; ++v) sum[r][v] = dot_pairs(left, right[v], sum[r][v]);
      }
      panel += kPanel;
    } while (++d < pairs);
    FG_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats scales = load(scale + at + v * L), lows = load(low + at + v * L);
      FG_UNROLL
      for (int r = 0; r < kRows; ++r)
        store(
            out + r * kStride + at + v * L,
            fma(__builtin_convertvector(sum[r][v], Floats) * scales, splat(query_scale[r]), lows));
    }
  }
}

// The candidates that one query cannot rule out yet.
struct Shortlist {
  float threshold;  // on a lower bound
  float margin;     // twice the query's slack
  int64_t count, thinned;
  float *low, *high;
  int32_t* id;

  void tighten(float kth_high) { threshold = min(kth_high + margin, threshold); }

  void thin(int64_t k) {
    store(low + count, splat(kInfinity<float>));
    tighten(kth_bound(high, count, k));
    int64_t kept = 0;
    for (int64_t at = 0; at < count; at += L) {
      const Floats lows = load(low + at), highs = load(high + at);
      const Vec<int32_t> ids = load(id + at);
      const unsigned mask = at_most(lows, splat(threshold));
      compress(low + kept, lows, mask), compress(high + kept, highs, mask),
          compress(id + kept, ids, mask);
      kept += count_lanes(mask);
    }
    thinned = count = kept;
  }
};

template <class T>
class Searcher {
 public:
  // Queries [first, first + count) of the graph `s`, whose candidates are packed from `offset` on.
  void search(const Problem<T>& p, const Packed& c, const Segment& s, int64_t offset,
              const T* center, int64_t first, int64_t count) {
    k_ = p.wanted(s), full_ = 4 * k_ + 64;
    const int64_t rows = round_up(count, kRows), stride = round_up(p.width, 2 * L) / 2;
    const int64_t room = round_up(full_ + kPanel + L, L);
    prepare(p, center, first, count, rows, stride, room);

    const int64_t padded = round_up(s.candidates, kPanel);
    const int64_t chunk = min(kChunk, round_up(kChunkBytes / (4 * c.pairs) + 1, kPanel));
    float* bounds = bounds_.reserve(kRows * kStride);
    for (int64_t at = 0; at < padded; at += chunk) {
      const int64_t size = min(chunk, padded - at);
      for (int64_t row = 0; row < count; row += kRows) {
        find_bounds(c, offset + at, size / kPanel, queries_ + row * stride, stride, scale_ + row,
                    bounds);
        for (int64_t q = row; q < min(count, row + kRows); ++q) {
          float* low = bounds + (q - row) * kStride;
          const int64_t self = first + q - s.first - at;
          if (p.skip_self && self >= 0 && self < size) low[self] = kInfinity<float>;
          collect(p, q, first + q, low, c.gap + offset + at, size, s.first + at, at == 0);
        }
      }
    }
    for (int64_t q = 0; q < count; ++q) {
      if (lists_[q].count > k_ + k_ / 4 + 3) lists_[q].thin(k_);
      rescore(p, q, first + q);
      p.write(best_[q], first + q);
    }
  }

 private:
  void prepare(const Problem<T>& p, const T* center, int64_t first, int64_t count, int64_t rows,
               int64_t stride, int64_t room) {
    __builtin_memset(queries_.reserve(rows * stride), 0, rows * stride * sizeof(int32_t));
    __builtin_memset(scale_.reserve(rows), 0, rows * sizeof(float));
    lists_.reserve(count), low_.reserve(count * room), high_.reserve(count * room),
        id_.reserve(count * room);
    best_.reset(count, k_);
    const Quantizer<T> quantize(p, center);
    for (int64_t q = 0; q < count; ++q) {
      const Quantized x =
          quantize(p.query_row(first + q), reinterpret_cast<int16_t*>(queries_ + q * stride));
      scale_[q] = x.scale;
      lists_[q] = {x.finite ? kLargest<float> : kNaN<float>,
                   2 * x.slack,
                   0,
                   k_,
                   low_ + q * room,
                   high_ + q * room,
                   id_ + q * room};
    }
  }

  // The k-th lowest among the lowest upper bounds of 2k or more disjoint groups: a threshold that
  // lets about 1.4 k candidates through, for the price of one pass.
  float first_threshold(const float* low, const float* gap, int64_t size) {
    const int64_t groups = min(size, round_up(2 * k_, L));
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
    return kth_bound(lowest, groups, k_);
  }

  // Lists, without a branch, the stretches of 64 candidates that have any under the threshold.
  FG_INLINE int find_hits(const float* low, int64_t size, float threshold) {
    int hits = 0;
    for (int64_t at = 0; at < size; at += kPanel) {
      uint64_t mask = 0;
      FG_UNROLL
      for (int v = 0; v < kVectors; ++v)
        mask |= uint64_t(at_most(load(low + at + v * L), splat(threshold))) << v * L;
      hit_mask_[hits] = mask, hit_at_[hits] = at;
      hits += mask != 0;
    }
    return hits;
  }

  void collect(const Problem<T>& p, int64_t q, int64_t query, const float* low, const float* gap,
               int64_t size, int64_t first_id, bool first_chunk) {
    Shortlist& list = lists_[q];
    if (list.threshold != list.threshold) return;
    int hits = first_chunk ? 0 : find_hits(low, size, list.threshold);
    // In sorted points each chunk may beat all before it, and then needs a threshold of its own.
    int64_t passed = 0;
    for (int h = 0; h < hits; ++h) passed += __builtin_popcountll(hit_mask_[h]);
    if (first_chunk || passed > 3 * k_ + 16) {
      list.tighten(first_threshold(low, gap, size));
      hits = find_hits(low, size, list.threshold);
    }
    for (int h = 0; h < hits; ++h) {
      int64_t n = list.count;
      uint64_t mask = hit_mask_[h];
      do {
        const int64_t at = hit_at_[h] + __builtin_ctzll(mask);
        list.low[n] = low[at], list.high[n] = low[at] + gap[at], list.id[n++] = first_id + at;
      } while (mask &= mask - 1);
      list.count = n;
      if (n >= full_ && !make_room(p, q, query)) return;
    }
    if (!first_chunk && list.count >= list.thinned + k_ / 2 + 4) list.thin(k_);
  }

  // Returns whether the query has more to find.
  bool make_room(const Problem<T>& p, int64_t q, int64_t query) {
    Shortlist& list = lists_[q];
    list.thin(k_);
    if (list.count < full_ / 2) return true;
    rescore(p, q, query);  // the bounds cannot tell these apart
    // Later candidates have higher indices, so none of them beats k copies of the query.
    if (!p.euclidean || best_[q].bound > 0) return true;
    list.threshold = kNaN<float>;
    return false;
  }

  void rescore(const Problem<T>& p, int64_t q, int64_t query) {
    using Words = Vec<int32_t, kLanes<T>>;
    Shortlist& list = lists_[q];
    for (int64_t at = 0; at < list.count; at += kLanes<T>) {
      Words ids;
      __builtin_memcpy(&ids, list.id + at, sizeof ids);
      p.offer(best_[q], query, __builtin_convertvector(ids, Vec<Int<T>>),
              min<int64_t>(kLanes<T>, list.count - at));
    }
    list.count = 0, list.thinned = k_;
  }

  int64_t k_, full_;
  Buffer<int32_t> queries_, id_;
  Buffer<float> scale_, bounds_, low_, high_, groups_;
  Buffer<Shortlist> lists_;
  BestLists<T> best_;
  uint64_t hit_mask_[kChunk / kPanel + 1];
  int32_t hit_at_[kChunk / kPanel + 1];
};

// Packs the graph's candidates [begin, end), counted from its first, to `offset` on.
template <class T>
void pack(const Problem<T>& p, const Segment& s, const T* center, int64_t begin, int64_t end,
          int64_t offset, Packed& c, Buffer<int32_t>& scratch) {
  const Quantizer<T> quantize(p, center);
  const int64_t stride = round_up(c.pairs, L);
  int32_t* rows = scratch.reserve(L * stride);
  for (int64_t first = begin; first < end; first += L) {
    __builtin_memset(rows, 0, L * stride * sizeof(int32_t));
    for (int64_t j = first; j < first + L; ++j) {
      Quantized x{};
      if (j < s.candidates)
        x = quantize(p.base_row(s.first + j),
                     reinterpret_cast<int16_t*>(rows + (j - first) * stride));
      const bool bounded = x.slack < kInfinity<float>;
      c.scale[offset + j] = -x.scale;
      c.low[offset + j] = !x.finite ? kInfinity<float>
                          : bounded ? x.bias - x.slack
                                    : -kLargest<float>;
      c.gap[offset + j] = 2 * x.slack;
    }
    int32_t* out = c.panels + (offset + first) / kPanel * kPanel * c.pairs + first % kPanel;
    for (int64_t d = 0; d < c.pairs; d += L) {
      Vec<int32_t> square[L];
      FG_UNROLL
      for (int l = 0; l < L; ++l) square[l] = load(rows + l * stride + d);
      transpose(square);
      for (int l = 0; l < min<int64_t>(L, c.pairs - d); ++l)
        store(out + (d + l) * kPanel, square[l]);
    }
  }
}

}  // namespace

template <class T>
void search_by_filter(const Problem<T>& p, const Segment* segments, int64_t count) {
  const Buffer<int64_t> offsets(count + 1);
  offsets[0] = 0;
  int64_t queries = 0;
  for (int64_t n = 0; n < count; ++n) {
    offsets[n + 1] = offsets[n] + round_up(segments[n].candidates, kPanel);
    queries += segments[n].queries;
  }
  const int64_t total = offsets[count], stride = round_up(p.width, kLanes<T>);
  Packed c{ceil_div(p.width, 2)};
  c.panels.reserve(total * c.pairs), c.scale.reserve(total), c.low.reserve(total),
      c.gap.reserve(total);
  const Buffer<T> centers(count * stride);
  parallel_for(count,
               [&](int64_t n) { Quantizer<T>::find_center(p, segments[n], centers + n * stride); });

  constexpr int64_t kPiece = 512;
  const auto padded = [&](int64_t n) { return offsets[n + 1] - offsets[n]; };
  for_pieces<Buffer<int32_t>>(
      count, [&](int64_t n) { return ceil_div(padded(n), kPiece); },
      [&](Buffer<int32_t>& scratch, int64_t n, int64_t piece) {
        pack<T>(p, segments[n], centers + n * stride, piece * kPiece,
                min(padded(n), (piece + 1) * kPiece), offsets[n], c, scratch);
      });

  // Enough queries to pay for fetching each chunk, and few enough that their lists stay in cache.
  const int64_t most =
      min<int64_t>(min<int64_t>(96, 4096 / p.k + 1), ceil_div(queries, thread_count()));
  const int64_t block = round_up(most, kRows);
  for_pieces<Searcher<T>>(
      count, [&](int64_t n) { return ceil_div(segments[n].queries, block); },
      [&](Searcher<T>& searcher, int64_t n, int64_t piece) {
        const Segment& s = segments[n];
        searcher.search(p, c, s, offsets[n], centers + n * stride, s.first_query + piece * block,
                        min(block, s.queries - piece * block));
      });
}

template void search_by_filter(const Problem<float>&, const Segment*, int64_t);
template void search_by_filter(const Problem<double>&, const Segment*, int64_t);

}  // namespace fg::FG_ISA

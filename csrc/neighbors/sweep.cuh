// The tiled search's inner loop: the gains of a warp's queries with one tile after another.
#pragma once
#include "queries.cuh"

namespace fg::cuda {

constexpr int kColumns = kTile / 8;  // mma instructions side by side

// A lane's part of a tile: first the accumulators, and then the gains that are made of them.
struct TileValues {
  float mma_sums[kLaneQueries / 2][kColumns][4];

  // For the lane's r-th query and its i-th candidate.
  FG_DEVICE float& operator()(int r, int i) { return mma_sums[r / 2][i / 2][r % 2 * 2 + i % 2]; }

  // The same for an `i` that is not a constant, which cannot index registers.
  FG_DEVICE float select(int r, int i) {
    float value = (*this)(r, 0);
#pragma unroll
    for (int n = 1; n < kLaneCandidates; ++n) value = n == i ? (*this)(r, n) : value;
    return value;
  }

  // The greatest gain of the r-th query. NaN is ignored.
  FG_DEVICE float greatest(int r) {
    float even = (*this)(r, 0), odd = (*this)(r, 1);
#pragma unroll
    for (int i = 2; i < kLaneCandidates; i += 2)
      even = fmaxf(even, (*this)(r, i)), odd = fmaxf(odd, (*this)(r, i + 1));
    return fmaxf(even, odd);
  }
};

// Adds one slab's products. The order of features and of candidates within an mma is free. So a
// lane takes 16 adjacent bytes of a row for two instructions, and ends up with the sums of 16
// adjacent candidates. Each quarter of the warp reads 128 adjacent bytes, so no banks conflict.
FG_DEVICE void multiply(TileValues& values, const uint4 (&q)[kLaneQueries], const uint4* slab) {
  slab += lane_index() / 8 * kLaneCandidates * kSlabWords + lane_index() % 8;
#pragma unroll
  for (int n = 0; n < kColumns; ++n) {
    const uint4 c = slab[2 * n * kSlabWords];
#pragma unroll
    for (int m = 0; m < kLaneQueries / 2; ++m) {
      const uint4 first = q[2 * m], second = q[2 * m + 1];
      mma(values.mma_sums[m][n], {first.x, first.z}, {first.y, first.w}, {c.x, c.y});
      mma(values.mma_sums[m][n], {second.x, second.z}, {second.y, second.w}, {c.z, c.w});
    }
  }
}

// Sets the accumulators of pairs that cannot win to NaN, which passes no comparison. Those are a
// query with itself, with a candidate outside its range, and with a candidate from `zeros_end` on
// that has no feature in common with it.
FG_DEVICE void exclude(TileValues& values, const WarpQueries& queries, int tile, bool skip_self) {
  const int first = first_of_lane(tile);
  const auto bits_below = [&](int row) {
    return (1u << min(max(row - first, 0), kLaneCandidates)) - 1;
  };
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r) {
    const QueryState& q = queries.states[query_of_lane(r)];
    const int self = queries.first + query_of_lane(r);
    unsigned allowed = bits_below(q.end) & ~bits_below(q.begin);
    allowed &= ~(bits_below(self + skip_self) ^ bits_below(self));
    const float least_sum = first >= q.zeros_end ? kLeastOverlap : -kInfinity;
#pragma unroll
    for (int i = 0; i < kLaneCandidates; ++i)
      if (!(allowed >> i & 1) || values(r, i) < least_sum) values(r, i) = __builtin_nanf("");
  }
}

// Turns the accumulators into gains, by the formula in filter.cuh.
FG_DEVICE void to_gains(TileValues& values, const WarpQueries& queries, const float4* terms,
                        float margin) {
#pragma unroll
  for (int i = 0; i < kLaneCandidates; i += 2) {
    const float4 two = terms[2 * i + lane_index() % 4];
#pragma unroll
    for (int r = 0; r < kLaneQueries; ++r) {
      values(r, i) = gain(values(r, i), margin, queries.length[r], two.x, two.y);
      values(r, i + 1) = gain(values(r, i + 1), margin, queries.length[r], two.z, two.w);
    }
  }
}

enum class Bound { Lower, Upper };  // on the cost

// Calls visit(tile, gains) for every `stride`-th tile of the range that the warp needs. The whole
// block must call this.
template <class Depth, class Visit>
FG_DEVICE void sweep(const TileArgs& a, const TileRange& range, int stride, Bound bound,
                     const WarpQueries& queries, Stage<Depth>* stages, Visit visit) {
  const float margin = bound == Bound::Lower ? a.margin : -a.margin;
  Pipeline<Depth> pipeline{a.base, bound == Bound::Lower ? a.base.lower : a.base.upper, range,
                           stride, stages};
  pipeline.start();

  // The queries' directions stay in registers. Those of wide rows are loaded one stage ahead.
  uint4 directions[Depth::kSlabs][kLaneQueries];
  const int own_row = min(queries.first, a.search.queries / 2 * 2) + query_of_lane(0);
  const auto load_directions = [&](int into, int slab) {
    const uint4* from = a.query.as_queries + a.query.at(slab, own_row) + lane_index() % 4;
#pragma unroll
    for (int r = 0; r < kLaneQueries; ++r)
      directions[into][r] = __ldg(from + (r / 2 * 16 + r % 2) * kSlabWords);
  };
  const auto add_stage = [&](TileValues& values, const Stage<Depth>& stage, int next_slab) {
#pragma unroll
    for (int i = 0; i < Depth::kSlabs; ++i) {
      multiply(values, directions[i], stage.slabs[i]);
      if (Depth::kWide) load_directions(i, next_slab + i);
    }
  };
#pragma unroll
  for (int i = 0; i < Depth::kSlabs; ++i) load_directions(i, i);

  int tile = range.start;
#pragma unroll 1
  for (int left = range.count / stride; left > 0; --left, tile = range.after(tile, stride)) {
    const bool needed = queries.need(tile);
    TileValues values{};
    if constexpr (Depth::kWide) {
#pragma unroll 1
      for (int next = Depth::kSlabs; next < a.base.slab_count; next += Depth::kSlabs) {
        const Stage<Depth>& stage = pipeline.advance();
        if (needed) add_stage(values, stage, next);
      }
    }
    const Stage<Depth>& last = pipeline.advance();
    if (!needed) continue;
    add_stage(values, last, 0);
    if (queries.exclude_part_of(tile, a.search.skip_self))
      exclude(values, queries, tile, a.search.skip_self);
    to_gains(values, queries, last.terms, margin);
    visit(tile, values);
  }
  pipeline.stop();
}

}  // namespace fg::cuda

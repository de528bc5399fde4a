// What the tree search and the tiled search share. Both read points in fp32, padded with zeros to
// whole quads. A quad is four features, in a float4.
#pragma once
#include "select.cuh"

namespace fg::cuda {

struct Search {
  const float4 *query, *base;  // [queries, quads] and [candidates, quads]
  int queries, candidates, quads, k;
  const int32_t *begin, *end;
  bool euclidean, skip_self;
  float limit;
  int64_t* index;
  float* score;
  int32_t* rescored;

  __host__ __device__ bool among_itself() const { return query == base && queries == candidates; }

  // Adds four features' terms. Swapping a and b changes no bit.
  FG_DEVICE float add_terms(float sum, float4 a, float4 b) const {
    if (euclidean) a = b = {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
  }

  FG_DEVICE Key key(float score, unsigned candidate) const {
    return make_key(euclidean ? score : -score, candidate);
  }

  // The row's list among `lists` [queries, k].
  FG_DEVICE Best best(Key* lists, int64_t row) const {
    return {lists + row * k, k, make_key(limit, 0)};
  }

  FG_DEVICE void write_result(const Best& best, int64_t row, bool finite_query) const {
    best.write_result(index + row * k, score + row * k, euclidean, finite_query);
  }
};

FG_DEVICE bool is_finite(float4 p) {
  return is_finite(p.x) && is_finite(p.y) && is_finite(p.z) && is_finite(p.w);
}

FG_DEVICE float4 lower(float4 a, float4 b) {
  return {fminf(a.x, b.x), fminf(a.y, b.y), fminf(a.z, b.z), fminf(a.w, b.w)};
}
FG_DEVICE float4 higher(float4 a, float4 b) {
  return {fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z), fmaxf(a.w, b.w)};
}
FG_DEVICE float4 from_lane(float4 p, int apart) {
  return {__shfl_xor_sync(kAllLanes, p.x, apart), __shfl_xor_sync(kAllLanes, p.y, apart),
          __shfl_xor_sync(kAllLanes, p.z, apart), __shfl_xor_sync(kAllLanes, p.w, apart)};
}

// A bounding box, which starts out empty.
struct Box {
  float4 low{kInfinity, kInfinity, kInfinity, kInfinity};
  float4 high{-kInfinity, -kInfinity, -kInfinity, -kInfinity};

  // Grows to enclose the boxes of all lanes of the warp.
  FG_DEVICE void join_lanes() {
    for (int apart = kWarp / 2; apart > 0; apart /= 2) {
      low = lower(low, from_lane(low, apart));
      high = higher(high, from_lane(high, apart));
    }
  }
};

// The rows as aligned quads of floats. They are copied unless they have that form already.
const float4* widened(const void* points, Dtype, int64_t rows, int width, const Context& context);

// A feature's median and spread among 32 of the candidates. Both are finite, and a few outliers
// change neither. They affect the speed of a search, and never its result.
struct FeatureSample {
  float median, spread;
};

// The whole warp must call this. It sorts one value from each 32nd of the rows.
FG_DEVICE FeatureSample sample_feature(const Search& s, int feature) {
  // The offsets vary, so that a batch of equal graphs is not sampled only at their first points.
  const int64_t lane = lane_index(), rows = s.candidates;
  const int64_t row = (lane * rows + lane * 0x9e3779b9 % max(s.candidates, 1)) / kWarp;
  const float x = load_or(kInfinity, s.base, row * s.quads * 4 + feature, rows > 0);
  const Key key = sort_keys(is_finite(x) ? make_key(x, 0) : kNoKey);
  const int count = __popc(__ballot_sync(kAllLanes, key != kNoKey));
  const float value = key == kNoKey ? 0 : cost_of(key);
  const float low = __shfl_sync(kAllLanes, value, count / 16);
  const float high = __shfl_sync(kAllLanes, value, max(count - 1 - count / 16, 0));
  return {__shfl_sync(kAllLanes, value, count / 2), fminf(high - low, kLargest)};
}

// The order of the candidates along a Morton curve, within each graph. For rows of one quad.
const int64_t* curve_order(const Search& search, int width, const Context& context);

// For rows of one quad. No query has more than `longest` candidates.
void search_tree(const Search& search, Metric metric, int width, int64_t longest,
                 const Context& context);
// The same for rows of any width.
void search_tiles(const Search& search, Metric metric, int64_t longest, const Context& context);

}  // namespace fg::cuda

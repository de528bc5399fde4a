// Converts points to the form that filter.cuh describes. Eight lanes work on a row, and each takes
// one quad of every slab.
#include "filter.cuh"

namespace fg::cuda {
namespace {

struct CentreArgs {
  Search search;
  Centre out;
};

// A block takes one quad, and each of its four warps one feature.
__global__ void __launch_bounds__(kThreads) centre_kernel(const CentreArgs a) {
  static_assert(kWarps == 4);
  const float median = sample_feature(a.search, int(warp_index())).median;
  if (lane_index() == 0) a.out.median[warp_index()] = median;
  if (thread_index() == 0) *a.out.flags = {};
}

struct DirectionArgs {
  const float4* points;
  Centre centre;
  int rows, quads;
  bool euclidean;
  Directions out;
};

__global__ void __launch_bounds__(kThreads) direction_kernel(const DirectionArgs a) {
  const int64_t row = thread_index() / kSlabQuads;
  const int lane = threadIdx.x % kSlabQuads;
  const auto point = [&](int quad) {
    return load<float, 4>(a.points, (row * a.quads + quad) * 4, row < a.rows && quad < a.quads);
  };
  const auto median = [&](int quad) {
    return load<float, 4>(a.centre.median, quad * 4, a.centre.median && quad < a.quads);
  };

  // Two sums over the row, and three flags that are summed over its lanes in the same way.
  enum { kSquare, kAlongCentre, kNotFinite, kNotCentre, kNotZero, kSums };
  Floats<kSums> sums{};
  // Summed in float, this would double the slack of cosines between nearly parallel rows.
  double centre_square = 0;
  for (int quad = lane; quad < a.quads; quad += kSlabQuads) {
    const auto x = point(quad), centre = median(quad);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float y = x[i] - centre[i];
      sums[kSquare] = fmaf(y, y, sums[kSquare]);
      sums[kAlongCentre] = fmaf(y, centre[i], sums[kAlongCentre]);
      centre_square += double(centre[i]) * centre[i];
      if (!is_finite(x[i])) sums[kNotFinite] = 1;
      if (y != 0) sums[kNotCentre] = 1;
      if (x[i] != 0) sums[kNotZero] = 1;
    }
  }
  sum_lanes(sums, kSlabQuads);
  for (int apart = kSlabQuads / 2; apart > 0; apart /= 2)
    centre_square += __shfl_xor_sync(kAllLanes, centre_square, apart);
  if (row >= a.out.rows) return;

  const bool padding = row >= a.rows, unused = padding || sums[kNotFinite] > 0;
  const bool too_long = sums[kSquare] > kLongest || a.quads > kWidestQuads;
  const bool has_direction = !unused && !too_long && sums[kNotCentre] > 0;
  const float s = has_direction ? sqrtf(sums[kSquare] + kTiny) / kStretch : 0;
  float h = 0, slack = 0;
  if (a.euclidean) {
    h = sums[kSquare] / 2;
    slack = (4 * a.quads + 16) * 0x1p-21f * h;
  } else if (a.centre.median) {
    const float centre = sqrtf(float(centre_square)), own = sqrtf(sums[kSquare]);
    const int n = 4 * ((a.quads + kSlabQuads - 1) / kSlabQuads) + 3;
    h = -sums[kAlongCentre] - float(centre_square) / 2;
    // The 4 covers the rounding of h itself, and of the comparison that it goes into.
    slack = (n / 2.0f + 4) * (centre + own) * (centre + own) + (n + 1) * centre * own;
    slack *= 0x1.04p-24f;
  }
  if (lane == 0) {
    a.out.zero[row] = sums[kNotZero] == 0;
    a.out.lower[row] = {s, unused ? kInfinity : too_long ? -kInfinity : h - slack};
    // The extra half covers the rounding of an upper bound, on its way to become a threshold.
    a.out.upper[row] = {s, unused || too_long ? kInfinity : h + 1.5f * slack};
  }

  const float inverse = has_direction ? 1 / s : 0;
  bool hides_overlap = too_long;
  for (int slab = 0; slab < a.out.slab_count; ++slab) {
    const auto x = point(slab * kSlabQuads + lane), centre = median(slab * kSlabQuads + lane);
    Floats<4> z;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      z[i] = has_direction ? (x[i] - centre[i]) * inverse : 0;
      hides_overlap |= centre[i] != 0 || (x[i] != 0 && z[i] < kLeastEntry);
    }
    if (a.out.as_candidates)
      store<__half, 4>(a.out.as_candidates + a.out.at(slab, int(row)), 4 * lane, z);
    if (!a.out.as_queries) continue;
    // The even quads go to the slab's first mma, and the odd ones to its second.
    uint4* pair = a.out.as_queries + a.out.at(slab, int(row) / 2 * 2) + lane % 2 * 4 + lane / 2;
    store<__half, 2>(pair, row % 2 * 2, &z[0]);
    store<__half, 2>(pair, row % 2 * 2 + 4, &z[2]);
  }
  DataFlags* flags = a.centre.flags;
  if (!flags || padding) return;
  // Reading first spares dense data a store to the same address from every thread.
  if (unused && !flags->not_finite) flags->not_finite = 1;
  if (!unused && hides_overlap && !flags->hides_overlap) flags->hides_overlap = 1;
}

}  // namespace

Centre find_centre(const Search& s, const Context& context) {
  const Centre centre{context.scratch<float>(4 * int64_t(s.quads)), context.scratch<DataFlags>(1)};
  context.launch(centre_kernel, s.quads, CentreArgs{s, centre});
  return centre;
}

Directions directions(const Search& s, Role role, Centre centre, const Context& context) {
  const int rows = role == Role::Queries ? s.queries : s.candidates;
  Directions out{};
  out.rows = (rows + kTile + 1) / 2 * 2, out.slab_count = slab_count(s.quads);
  const int64_t words = int64_t(out.slab_count) * out.rows * kSlabWords;
  if (role != Role::Queries) out.as_candidates = context.scratch<uint4>(words);
  if (role != Role::Candidates) out.as_queries = context.scratch<uint4>(words);
  out.lower = context.scratch<float2>(2 * int64_t(out.rows)), out.upper = out.lower + out.rows;
  out.zero = context.scratch<bool>(out.rows);
  const float4* points = role == Role::Queries ? s.query : s.base;
  context.launch(direction_kernel, ceil_div(out.rows, kThreads / kSlabQuads),
                 DirectionArgs{points, centre, rows, s.quads, s.euclidean, out});
  return out;
}

}  // namespace fg::cuda

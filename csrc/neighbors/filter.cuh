// The tensor-core filter: bounds on each pair's cost, as the direct formula computes it.
// docs/neighbors.md derives the bounds, and defines the terms that are used here.
//
// The centre is the sample's median, or zero for a plain dot product. A centred point y is stored
// as a length s >= |y| and a direction z = y / s in fp16. With D <= 2^16 features, the relative
// error ρ of the tensor cores' <z, z'> is at most the sum of
//
//   2^-10 (1 + 2^-7)    from rounding both directions to 11 bits, and s itself;
//   2 u √D              from entries too small for fp16, even if those are flushed to zero;
//   8 u D               from the sum. Products are exact. An instruction adds 16 of them to the
//                       accumulator, all truncated at 24 bits of the largest, which loses 2.25 u
//                       each.
//
// `filter_margin` exceeds ρ + u (D + 8), so without a centre it covers the direct formula's error
// too. Every other slack is part of the point's term h. Sums over a row have
// n = m = 4 ceil(D / 32) + 3 roundings, and kTiny covers all underflow.
//
// The cost of a query q and a candidate c (half of it, for distances) is about h(q) - gain, with
//
//   gain = s(q) s(c) (<z(q), z(c)> ± margin) - h(c).
//
// This is a lower bound on the cost with +margin, and with each point's slack subtracted from its
// h. It is an upper bound with -margin, and with the slack added.
//
// A row too long for these sums in fp32 has infinite slack, so it always passes. A row that is not
// finite has h = +inf. Both have s = 0.
#pragma once
#include "search.cuh"

namespace fg::cuda {

constexpr int kTile = 64;                      // candidates that a warp filters at once
constexpr int kSlabQuads = 8, kSlabWords = 4;  // a slab is 32 features: four uint4 of fp16
constexpr float kStretch = 1024;               // z is stored times this, and s divided by it
constexpr float kTiny = 0x1p-110f, kLongest = 0x1p120f;  // bounds on |y|²
constexpr int kWidestQuads = 1 << 14;

// Rows of more than one slab are padded with zeros to whole pairs of slabs.
constexpr int slab_count(int quads) {
  return quads <= kSlabQuads ? 1 : 2 * int(ceil_div(quads, 2 * kSlabQuads));
}

// Points as the filter reads them. A tile may start at any even row, so kTile rows of padding
// follow the last point.
struct Directions {
  // [slab_count, rows, kSlabWords] each, or null if the points do not have that role. The mma
  // instruction wants two queries in alternating registers, so `as_queries` interleaves each even
  // row with the next, 32 bits at a time. Loading them then needs no moves between registers.
  uint4 *as_candidates, *as_queries;
  float2 *lower, *upper;  // [rows]: s and h, for the lower and for the upper bound on the cost
  bool* zero;             // [rows]: whether the point itself is zero
  int rows, slab_count;

  FG_DEVICE int64_t at(int slab, int row) const {
    return (int64_t(slab) * rows + row) * kSlabWords;
  }
};

inline float filter_margin(int quads) {
  return (0x1.04p-10f + (4 * quads + 16) * 0x1p-20f) * kStretch * kStretch;
}

FG_DEVICE float gain(float product, float margin, float query_s, float s, float h) {
  return fmaf(fmaf(product, s, margin * s), query_s, -h);
}

// A pair costs more than `cost` if the gain of its lower bound is under this threshold.
FG_DEVICE float least_gain(float query_h, float cost, bool euclidean) {
  return query_h - (euclidean ? 0.5f : 1.0f) * cost - fabsf(cost) * 0x1p-21f - kTiny;
}

// Sparse rows, such as bags of words, often tie at a cosine of exactly 0, which the bounds cannot
// tell from a small positive cosine. <z, z'> itself can, if the centre is zero and every entry of
// every direction is zero or at least kLeastEntry. It is then above kLeastOverlap for a pair with
// any feature in common.
constexpr float kLeastEntry = 0.25f, kLeastOverlap = kLeastEntry * kLeastEntry / 2;

// What the filter finds out about the points. Each flag starts as 0, and any thread may set it.
struct DataFlags {
  int not_finite;     // some row has a NaN or an infinity
  int hides_overlap;  // the condition above does not hold
};

// What all points of a search share. Both are null for plain dot products, which have no centre.
struct Centre {
  float* median;  // [quads, 4]
  DataFlags* flags;
};
Centre find_centre(const Search& search, const Context& context);

enum class Role { Queries, Candidates, Both };

// Also sets the centre's flags.
Directions directions(const Search& search, Role role, Centre centre, const Context& context);

}  // namespace fg::cuda

// The tiled search's arguments, and the pipeline that brings tiles of candidates to a block.
#pragma once
#include "filter.cuh"

namespace fg::cuda {

// A warp's queries fill the rows of two mma instructions. Both use the same candidates, which
// halves the reads from shared memory.
constexpr int kWarpQueries = 32, kBlockQueries = kWarps * kWarpQueries;
constexpr int kStages = 4;  // copies run three stages ahead, which covers about L2's latency

// An entry of a shortlist: a candidate that has passed the filter. Entries sort by their lower
// bound.
FG_DEVICE Key make_entry(float gain, int candidate) { return make_key(-gain, candidate); }

// A launch has `groups` x `splits` blocks. A block filters one group of kBlockQueries queries
// against one share of their candidates.
struct TileArgs {
  Search search;
  Directions query, base;
  const DataFlags* flags;  // null for plain dot products
  float margin;
  int first_query, groups;  // of this launch
  int splits, least_tiles;  // blocks that share a group's candidates, and the smallest share
  int sample_stride;        // the first pass reads at least one tile in this many
  int room;                 // the most entries that a shortlist can hold
  Key* best;                // [splits, all queries, k]: the best of the pairs scored so far
  Key* shortlists;          // [splits, groups, kBlockQueries, room]
  int* counts;              // [splits, groups, kBlockQueries]: each shortlist's length
  Key* promising;           // [groups, kBlockQueries, k]: scratch for the final kernel
};

// A block's tiles, in cyclic order. A set that searches itself starts at the block's own rows,
// because in ordered data, such as a signal's windows, those are the closest.
struct TileRange {
  int first, count, start;  // the first row, the number of tiles, and the row to start at

  FG_DEVICE TileRange(const TileArgs& a, int first_query, int split) {
    const Search& s = a.search;
    const int last_query = min(first_query + kBlockQueries, s.queries) - 1;
    // Tiles start at even rows, which aligns the 16-byte copies of their s and h.
    const int begin = __ldg(s.begin + first_query) & ~1;
    const int tiles = (__ldg(s.end + last_query) - begin + kTile - 1) / kTile;
    const int share = max((tiles + a.splits - 1) / a.splits, a.least_tiles);
    const int skipped = int(min(int64_t(split) * share, int64_t(tiles)));
    first = begin + skipped * kTile;
    count = min(share, tiles - skipped);
    const int own = (first_query - first) / kTile;
    start = first + (s.among_itself() && own > 0 && own < count ? own * kTile : 0);
  }

  // The first row of the tile that comes `stride` <= count tiles after the one at `row`.
  FG_DEVICE int after(int row, int stride) const {
    row += stride * kTile;
    return row - first < count * kTile ? row : row - count * kTile;
  }
};

// A stage of the pipeline holds kSlabs slabs of a tile. Rows of up to 64 features fit in one stage.
// Wider rows (kWide) take several stages for each tile.
template <int Slabs, bool Wide>
struct Depth {
  static constexpr int kSlabs = Slabs;
  static constexpr bool kWide = Wide;
};

template <class Depth>
struct Stage {
  uint4 slabs[Depth::kSlabs][kTile * kSlabWords];
  float4 terms[kTile / 2];  // s and h of two candidates each
};

// Copies every `stride`-th tile into shared memory, kStages - 1 stages before it is used. It needs
// no test for the end, because the range is cyclic: the last few copies are simply never read.
template <class Depth>
struct Pipeline {
  const Directions& base;
  const float2* terms;
  const TileRange& range;
  const int stride;
  Stage<Depth>* stages;
  int row = range.start, slab = 0;  // the next to copy
  unsigned current = kStages - 1;

  FG_DEVICE void start() {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) copy_next(stages[stage]);
  }

  // Waits for the next stage, and reuses the one that the block has just read.
  FG_DEVICE const Stage<Depth>& advance() {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    copy_next(stages[current]);
    current = (current + 1) % kStages;
    return stages[current];
  }

  FG_DEVICE void stop() const {
    wait_for_copies<0>();
    __syncthreads();
  }

  FG_DEVICE void copy_next(Stage<Depth>& into) {
    const unsigned thread = threadIdx.x;
#pragma unroll
    for (int i = 0; i < Depth::kSlabs; ++i) {
      const uint4* from = base.as_candidates + base.at(slab + i, row) + thread;
#pragma unroll
      for (int word = 0; word < kTile * kSlabWords; word += kThreads)
        copy_async(&into.slabs[i][word + thread], from + word);
    }
    // Interleaved, so that the four lanes of a query read neighbouring banks.
    if (thread < kTile / 2)
      copy_async(&into.terms[thread % 8 * 4 + thread / 8], terms + row + 2 * thread);
    commit_copies();
    if (Depth::kWide && (slab += Depth::kSlabs) < base.slab_count) return;
    slab = 0, row = range.after(row, stride);
  }
};

}  // namespace fg::cuda

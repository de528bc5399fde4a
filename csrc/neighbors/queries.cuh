// What a warp of the tiled search knows about its queries.
#pragma once
#include "tiles.cuh"

namespace fg::cuda {

// As the mma instruction lays out its results, four lanes share a query. Each lane holds the sums
// of kLaneQueries queries with kLaneCandidates adjacent candidates.
constexpr int kLaneQueries = kWarpQueries / 8, kLaneCandidates = kTile / 4;

// Which of the warp's queries is the lane's r-th.
FG_DEVICE int query_of_lane(int r) { return lane_index() / 4 * 2 + r / 2 * 16 + r % 2; }

// The first of the lane's candidates in a tile.
FG_DEVICE int first_of_lane(int tile) { return tile + lane_index() % 4 * kLaneCandidates; }

// One query's state, in shared memory.
struct QueryState {
  int begin = 0, end = 0;        // the candidates that can still win
  int zeros_end = INT32_MAX;     // from this candidate on, a product of exactly 0 cannot win
  int count = 0;                 // entries in its shortlist
  float threshold = -kInfinity;  // the least gain that passes

  FG_DEVICE QueryState(const TileArgs& a, int row) {
    const Search& s = a.search;
    if (row >= s.queries || __ldg(a.query.lower + row).y == kInfinity) return;
    begin = __ldg(s.begin + row), end = __ldg(s.end + row);
    limit_cost(a, row, s.limit);
    if (s.euclidean || !a.flags || a.flags->not_finite) return;
    // If no product is negative, as for a zero query or for bags of words, the first k candidates
    // beat all later ones that score 0.
    const int after_k = int(min(int64_t(begin) + s.k + s.skip_self, int64_t(end)));
    if (a.query.zero[row])
      end = after_k;
    else if (!a.flags->hides_overlap)
      zeros_end = after_k;
  }

  // Raises the threshold, given that no pair which costs more than `cost` can win.
  FG_DEVICE void limit_cost(const TileArgs& a, int row, float cost) {
    const float h = __ldg(a.query.lower + row).y;
    threshold = fmaxf(threshold, least_gain(h, cost, a.search.euclidean));
  }

  // Tightens the state, given the k-th best key among the pairs that have been scored.
  FG_DEVICE void limit_key(const TileArgs& a, int row, Key worst) {
    limit_cost(a, row, cost_of(worst));
    if (cost_of(worst) != 0) return;
    // Only a lower index beats a distance of 0, or the product of a zero query.
    if (a.search.euclidean || a.query.zero[row])
      end = min(end, int(unsigned(worst)));
    else if (a.flags && !a.flags->hides_overlap)
      zeros_end = min(zeros_end, int(unsigned(worst)));
  }
};

// A warp's queries, with copies in registers of what the inner loop needs from their states.
struct WarpQueries {
  const int first;                                      // the row of the first query
  QueryState* const states;                             // [kWarpQueries]
  Key* const shortlists;                                // [kWarpQueries, room]
  Key* const best;                                      // [all queries, k]
  float length[kLaneQueries], threshold[kLaneQueries];  // of the lane's own queries
  int any_begin, any_end;                               // the candidates that some query may choose
  int all_begin, all_end;      // those that every query may choose, whatever their score
  bool had_full_list = false;  // whether a shortlist of this warp has filled up yet

  // Call it after any change to `states`.
  FG_DEVICE void reload() {
    __syncwarp();
#pragma unroll
    for (int r = 0; r < kLaneQueries; ++r) {
      const QueryState& q = states[query_of_lane(r)];
      threshold[r] = q.begin < q.end ? q.threshold : __builtin_nanf("");  // nothing reaches NaN
    }
    const QueryState q = states[lane_index()];
    const auto least = [&](int value) {
      return int(__reduce_min_sync(kAllLanes, q.begin < q.end ? value : INT32_MAX));
    };
    const auto greatest = [&](int value) { return INT32_MAX - least(INT32_MAX - value); };
    any_begin = least(q.begin), any_end = greatest(q.end);
    all_begin = greatest(q.begin), all_end = least(min(q.end, q.zeros_end));
  }

  FG_DEVICE bool need(int tile) const { return tile < any_end && tile + kTile > any_begin; }

  // Whether the tile has pairs that must be left out, whatever their bounds say.
  FG_DEVICE bool exclude_part_of(int tile, bool skip_self) const {
    const bool has_self = skip_self & (tile < first + kWarpQueries) & (tile + kTile > first);
    return has_self | (tile < all_begin) | (tile + kTile > all_end);
  }
};

}  // namespace fg::cuda

// The direct formula for the pairs that pass the filter: from a shortlist, or for a whole tile.
// Eight lanes share eight candidates, so that they read whole cache lines of 128 bytes. Every pair
// is summed in the same order.
#pragma once
#include "queries.cuh"

namespace fg::cuda {

// Lane l < count gets in scores[r] the score of the query row(r) with candidate(l).
template <int R, class Row, class Candidate>
FG_DEVICE void direct_scores(const Search& s, Row row, Candidate candidate, int count,
                             float (&scores)[R]) {
  const int part = lane_index() % 8, first = lane_index() - part;
  constexpr int kAtOnce = R == 1 ? 8 : 1;  // candidates in registers
  float sums[R][8] = {};
#pragma unroll 1
  for (int quad = part; quad < s.quads && first < count; quad += 8) {
    float4 q[R];
#pragma unroll
    for (int r = 0; r < R; ++r) q[r] = __ldg(s.query + int64_t(row(r)) * s.quads + quad);
#pragma unroll
    for (int start = 0; start < 8; start += kAtOnce) {
      float4 c[kAtOnce];
#pragma unroll
      for (int m = 0; m < kAtOnce; ++m) {
        const int j = candidate(min(first + start + m, count - 1));
        c[m] = __ldg(s.base + int64_t(j) * s.quads + quad);
      }
      const auto add = [&] {
#pragma unroll
        for (int n = 0; n < R * kAtOnce; ++n) {
          float& sum = sums[n % R][start + n / R];
          sum = s.add_terms(sum, q[n % R], c[n / R]);
        }
      };
      // The branch makes the compiler emit one copy per metric, with no test inside the sums.
      if (s.euclidean) {
        add();
      } else {
        add();
      }
    }
  }
  // In each round, a lane passes half of its sums to its partner, and keeps the other half.
#pragma unroll
  for (int r = 0; r < R; ++r) {
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
#pragma unroll
      for (int m = 0; m < half; ++m) {
        const float low = sums[r][m], high = sums[r][m + half];
        sums[r][m] =
            (part & half ? high : low) + __shfl_xor_sync(kAllLanes, part & half ? low : high, half);
      }
    }
    scores[r] = sums[r][0];
  }
}

// How many of `lanes` come before this one.
FG_DEVICE int lanes_before(unsigned lanes) { return __popc(lanes & ((1u << lane_index()) - 1)); }

// Offers the query's list each lane's scored candidate. A lane without one passes -1.
FG_DEVICE void offer_scored(const Search& s, Best& best, int row, float score, int candidate) {
  if (s.rescored && candidate >= 0) atomicAdd(s.rescored + row, 1);
  best.offer(candidate >= 0 && is_finite(score) ? s.key(score, candidate) : kNoKey);
}

// Scores the entries of one query's shortlists, and offers them to its list.
struct Rescorer {
  const Search& s;
  Best& best;
  int row;
  float h;      // the query's, for the lower bound
  int* packed;  // [kWarp] in shared memory: the candidates that are being scored, without gaps

  FG_DEVICE bool can_win(Key entry) const {
    return entry != kNoKey && -cost_of(entry) >= least_gain(h, cost_of(best.worst), s.euclidean);
  }

  // Scores each lane's entry if it is `wanted` and can still win. Those entries are first moved to
  // the lowest lanes, so that the others load nothing.
  FG_DEVICE void score(Key entry, bool wanted) const {
    wanted = wanted && can_win(entry);
    const unsigned lanes = __ballot_sync(kAllLanes, wanted);
    if (!lanes) return;
    const int count = __popc(lanes), lane = lane_index();
    if (wanted) packed[lanes_before(lanes)] = int(unsigned(entry));
    __syncwarp();
    float score[1];
    direct_scores(s, [&](int) { return row; }, [&](int l) { return packed[l]; }, count, score);
    offer_scored(s, best, row, score[0], lane < count ? packed[lane] : -1);
    __syncwarp();
  }
};

// Calls visit(key) with one entry of a shortlist in each lane, or kNoKey, until all have been seen.
template <class Visit>
FG_DEVICE void for_entries(const Key* shortlist, int count, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < count; first += kWarp)
    visit(first + lane_index() < count ? shortlist[first + lane_index()] : kNoKey);
}

// Calls update(best) on the list of one query, and then tightens that query's state. `place` is the
// query's position among the warp's queries.
template <class Update>
FG_DEVICE void update_best(const TileArgs& a, const WarpQueries& queries, int place,
                           Update update) {
  Best best = a.search.best(queries.best, queries.first + place);
  best.resume();
  update(best);
  best.suspend();
  if (lane_index() == 0) queries.states[place].limit_key(a, queries.first + place, best.worst);
}

// Scores a shortlist's most promising entries, and drops those that can then no longer win. If more
// than `most` are left, it scores them too. Returns the new length.
FG_DEVICE int shorten(const Rescorer& rescorer, Key* shortlist, int count, int most) {
  Best promising{nullptr, min(rescorer.s.k, kWarp), kNoKey};  // in registers only
  for_entries(shortlist, count, [&](Key entry) { promising.offer(entry); });
  rescorer.score(promising.head, lane_index() < promising.k);
  int kept = 0;
  for_entries(shortlist, count, [&](Key entry) {
    const bool stays = entry > promising.worst && rescorer.can_win(entry);
    const unsigned lanes = __ballot_sync(kAllLanes, stays);
    __syncwarp();  // all lanes have read before any writes
    if (stays) shortlist[kept + lanes_before(lanes)] = entry;
    kept += __popc(lanes);
  });
  if (kept <= most) return kept;
  __syncwarp();
  for_entries(shortlist, kept, [&](Key entry) { rescorer.score(entry, true); });
  return 0;
}

// Shortens the warp's shortlists that have no room for another tile.
FG_DEVICE void shorten_full_lists(const TileArgs& a, const WarpQueries& queries, int* packed) {
  __syncwarp();
  const int own_count = queries.states[lane_index()].count, most = a.room - kTile;
  for (unsigned full = __ballot_sync(kAllLanes, own_count > most); full; full &= full - 1) {
    const int place = __ffs(full) - 1, row = queries.first + place;
    const int count = __shfl_sync(kAllLanes, own_count, place);
    update_best(a, queries, place, [&](Best& best) {
      const Rescorer rescorer{a.search, best, row, __ldg(a.query.lower + row).y, packed};
      const int kept = shorten(rescorer, queries.shortlists + place * a.room, count, most / 2);
      if (lane_index() == place) queries.states[place].count = kept;
    });
  }
}

// Scores a whole tile for all of the warp's queries. It takes them four at a time, so that each
// candidate is loaded once for four queries.
FG_DEVICE void rescore_tile(const TileArgs& a, const WarpQueries& queries, int tile) {
  constexpr int kShared = 4;
  const Search& s = a.search;
  const int places = min(kWarpQueries, s.queries - queries.first);
  __syncwarp();  // all lanes have read the queries' states before one lane updates them
#pragma unroll 1
  for (int first = tile; first < min(tile + kTile, s.candidates); first += kWarp) {
#pragma unroll 1
    for (int start = 0; start < places; start += kShared) {
      float scores[kShared];
      direct_scores(
          s, [&](int r) { return queries.first + min(start + r, places - 1); },
          [&](int l) { return first + l; }, min(kWarp, s.candidates - first), scores);
#pragma unroll 1
      for (int place = start; place < min(start + kShared, places); ++place) {
        const int row = queries.first + place, j = first + lane_index();
        const bool allowed =
            j >= __ldg(s.begin + row) && j < __ldg(s.end + row) && !(s.skip_self && j == row);
        update_best(a, queries, place,
                    [&](Best& best) { offer_scored(s, best, row, scores[0], allowed ? j : -1); });
#pragma unroll
        for (int r = 1; r < kShared; ++r) scores[r - 1] = scores[r];
      }
    }
  }
}

}  // namespace fg::cuda

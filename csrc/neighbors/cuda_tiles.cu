// Top-k above four dimensions. A warp owns 32 queries, and its block streams tiles of 64 candidates
// through shared memory. Tensor cores bound each pair's cost (filter.cuh). There are three steps:
//
// 1. A pass over a sample of the tiles finds an upper bound on each query's k-th best cost.
// 2. A pass over all tiles puts the candidates whose lower bound is not above that on a shortlist.
// 3. A second kernel scores the k most promising of those by the direct formula. That gives a tight
//    bound on the k-th cost, and it then scores the few others that can still win.
//
// Ties and near ties can let many pairs pass. Step 2 then scores pairs itself, from a full
// shortlist or a whole tile at once, and goes on with the tighter bound that this gives.
#include <cmath>

#include "rescore.cuh"
#include "sweep.cuh"

namespace fg::cuda {
namespace {

// A lane has 64 accumulators and 32 registers of queries, so a multiprocessor holds two blocks.
constexpr int kResidentBlocks = 2;

// 37 KiB at most.
template <class Depth>
struct BlockMemory {
  Stage<Depth> stages[kStages];
  QueryState states[kWarps][kWarpQueries];
  int packed[kWarps][kWarp];
};

// For each of the lane's queries, finds the k-th greatest of the values that the query's four lanes
// hold. The lane has `count` values for each query: values[n * kWarp] holds the n-th for all four
// of its queries. The result is built bit by bit, from the top, and is 0 if there are too few.
FG_DEVICE void kth_greatest(const uint4* values, int count, int k, unsigned (&kth)[kLaneQueries]) {
#pragma unroll 1
  for (unsigned bit = 1u << 31; bit; bit /= 2) {
    // Two counts share a word, which halves the shuffles.
    unsigned reached[2] = {};
#pragma unroll 2
    for (int n = 0; n < count; ++n) {
      const uint4 v = values[n * kWarp];
      reached[0] += (v.x >= (kth[0] | bit)) + ((v.y >= (kth[1] | bit)) << 16);
      reached[1] += (v.z >= (kth[2] | bit)) + ((v.w >= (kth[3] | bit)) << 16);
    }
#pragma unroll
    for (unsigned& sum : reached) {
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
    }
#pragma unroll
    for (int r = 0; r < kLaneQueries; ++r)
      if ((reached[r / 2] >> r % 2 * 16 & 0xffff) >= unsigned(k)) kth[r] |= bit;
  }
}

// Step 1. The sampled tiles are cut into at most k runs, and each lane keeps the best upper bound
// that it sees in each run. These belong to different candidates, so the k-th best of them bounds
// the k-th cost. They are kept in the memory of the shortlists, which are still empty.
template <class Depth>
FG_DEVICE void bound_kth_cost(const TileArgs& a, const TileRange& range, WarpQueries& queries,
                              Stage<Depth>* stages) {
  const int k = a.search.k, most_runs = min(min(k, a.room / 2), range.count);
  if (4 * most_runs < k) return;  // a query's four lanes would find fewer than k bounds
  const int stride = min(max(2 * range.count / k, 1), min(a.sample_stride, range.count));
  const int run_length = (range.count / stride + most_runs - 1) / most_runs;
  uint4* const maxima = reinterpret_cast<uint4*>(queries.shortlists) + lane_index();
  float greatest[kLaneQueries];
  int runs = 0, left_in_run = 0;
  sweep(a, range, stride, Bound::Upper, queries, stages, [&](int, TileValues& gains) {
    const bool starts_run = left_in_run == 0;
    runs += starts_run, left_in_run = (starts_run ? run_length : left_in_run) - 1;
#pragma unroll
    for (int r = 0; r < kLaneQueries; ++r)
      greatest[r] = fmaxf(starts_run ? -kInfinity : greatest[r], gains.greatest(r));
    maxima[(runs - 1) * kWarp] = {ordered_bits(greatest[0]), ordered_bits(greatest[1]),
                                  ordered_bits(greatest[2]), ordered_bits(greatest[3])};
  });

  unsigned kth[kLaneQueries] = {};
  kth_greatest(maxima, runs, k, kth);
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r) {
    const int row = queries.first + query_of_lane(r);
    if (lane_index() % 4 > 0 || row >= a.search.queries || kth[r] == 0) continue;
    const float cost = __ldg(a.query.upper + row).y - from_ordered_bits(kth[r]);
    queries.states[query_of_lane(r)].limit_cost(a, row, a.search.euclidean ? 2 * cost : cost);
  }
  queries.reload();
}

// Step 2, for one tile. Most tiles have no pair that passes, and need only the first few lines.
FG_DEVICE void shortlist_tile(const TileArgs& a, WarpQueries& queries, int tile, TileValues& gains,
                              int* packed) {
  float greatest[kLaneQueries];
  bool any = false;
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r)
    any |= (greatest[r] = gains.greatest(r)) >= queries.threshold[r];
  if (!__any_sync(kAllLanes, any)) return;

  unsigned passed[kLaneQueries] = {};  // a bit for each of the lane's candidates
  int total = 0;
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r) {
    if (!(greatest[r] >= queries.threshold[r])) continue;
#pragma unroll
    for (int i = 0; i < kLaneCandidates; ++i)
      if (gains(r, i) >= queries.threshold[r]) passed[r] |= 1 << i;
    total += __popc(passed[r]);
  }
  // Scoring a quarter of a tile pair by pair costs about as much as scoring all of it at once. But
  // until a shortlist has filled up, step 3 may still rule most of them out, as in a small graph.
  const bool many = total >= kLaneQueries * kLaneCandidates / 4;
  if (queries.had_full_list && __popc(__ballot_sync(kAllLanes, many)) >= kWarp / 2) {
    rescore_tile(a, queries, tile);
    return queries.reload();
  }

  bool full = false;
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r) {
    if (!passed[r]) continue;
    const int count = __popc(passed[r]);
    const int before = atomicAdd(&queries.states[query_of_lane(r)].count, count);
    Key* entry = queries.shortlists + (query_of_lane(r) * a.room + before);
    full |= before + count > a.room - kTile;
#pragma unroll 1
    for (unsigned bits = passed[r]; bits; bits &= bits - 1) {
      const int i = __ffs(bits) - 1;
      *entry++ = make_entry(count == 1 ? greatest[r] : gains.select(r, i), first_of_lane(tile) + i);
    }
  }
  if (!__any_sync(kAllLanes, full)) return;
  shorten_full_lists(a, queries, packed);
  queries.had_full_list = true;
  queries.reload();
}

template <class Depth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) filter_kernel(const TileArgs a) {
  const Search& s = a.search;
  auto& memory = shared_memory<BlockMemory<Depth>>();
  // The shuffle tells the compiler that all lanes have the same value, which saves registers.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int split = blockIdx.x / a.groups, lane = lane_index();
  const int block_query = a.first_query + blockIdx.x % a.groups * kBlockQueries;
  const int64_t first_shortlist = (int64_t(blockIdx.x) * kWarps + warp) * kWarpQueries;
  WarpQueries queries{block_query + warp * kWarpQueries, memory.states[warp],
                      a.shortlists + first_shortlist * a.room,
                      a.best + int64_t(split) * s.queries * s.k};
  for (int row = queries.first; row < min(queries.first + kWarpQueries, s.queries); ++row)
    s.best(queries.best, row).clear();
  queries.states[lane] = QueryState(a, queries.first + lane);
#pragma unroll
  for (int r = 0; r < kLaneQueries; ++r)
    queries.length[r] = __ldg(a.query.lower + min(queries.first + query_of_lane(r), s.queries)).x;
  queries.reload();

  const TileRange range(a, block_query, split);
  if (range.count > 0) {
    bound_kth_cost(a, range, queries, memory.stages);
    sweep(a, range, 1, Bound::Lower, queries, memory.stages, [&](int tile, TileValues& gains) {
      shortlist_tile(a, queries, tile, gains, memory.packed[warp]);
    });
  }
  a.counts[first_shortlist + lane] = queries.states[lane].count;
}

// Merges the other splits' lists into `best`. It reads the best key of every list, then the second
// best of every list, and so on. The lists are sorted, so it stops once the latest key from each
// list was too bad to be taken.
FG_DEVICE void merge_splits(const TileArgs& a, Best& best, int row) {
  const Search& s = a.search;
  const int64_t others = a.splits - 1;
  for (int64_t first = 0, refused = 0; first < others * s.k && refused < others; first += kWarp) {
    const int64_t at = first + lane_index(), rank = at / others, split = 1 + at % others;
    const Key key = rank < s.k ? a.best[(split * s.queries + row) * s.k + rank] : kNoKey;
    refused = best.offer(key) ? 0 : refused + kWarp;
  }
}

using PackedCandidates = int[kWarps][kWarp];

// Step 3. A warp owns one query, and writes its result.
__global__ void __launch_bounds__(kThreads) finish_kernel(const TileArgs a) {
  const Search& s = a.search;
  const int own = int(warp_index()), row = a.first_query + own;
  if (row >= s.queries) return;
  int* packed = shared_memory<PackedCandidates>()[threadIdx.x / kWarp];
  Best best = s.best(a.best, row);
  best.resume();
  merge_splits(a, best, row);

  const Rescorer rescorer{s, best, row, __ldg(a.query.lower + row).y, packed};
  const auto for_all_entries = [&](auto visit) {
    for (int64_t split = 0; split < a.splits; ++split) {
      const int64_t list = split * a.groups * kBlockQueries + own;
      for_entries(a.shortlists + list * a.room, a.counts[list], visit);
    }
  };

  Best promising{a.promising + int64_t(own) * s.k, s.k, kNoKey};
  if (s.k > kWarp) promising.clear();
  for_all_entries([&](Key entry) { promising.offer(entry); });
  for (int first = 0; first < s.k; first += kWarp)
    rescorer.score(first == 0 ? promising.head : promising.read(first), first + lane_index() < s.k);
  for_all_entries([&](Key entry) { rescorer.score(entry, entry > promising.worst); });
  s.write_result(best, row, rescorer.h != kInfinity);
}

// Sets the sizes that do not change from launch to launch. Few queries cannot fill the card, so
// their candidates are split among several blocks. One warp later reads all of a query's
// shortlists, and the square root balances that time with a block's.
void plan(TileArgs& a, int64_t longest, int multiprocessors) {
  const Search& s = a.search;
  const int64_t tiles = ceil_div(longest, kTile), k = s.k;
  a.least_tiles = int(std::max<int64_t>(k, 16) / 2);
  const int64_t to_fill = kResidentBlocks * multiprocessors / ceil_div(s.queries, kBlockQueries);
  const auto balanced = int64_t(std::sqrt(double(tiles) * a.base.slab_count));
  a.splits = int(std::max<int64_t>(std::min({to_fill, tiles / a.least_tiles, balanced}), 1));

  // If step 1 reads one tile in `stride`, about 1.2 k x stride candidates pass step 2. A shortlist
  // has room for (2 k + 16) x stride, and for one tile more. Wide rows get a larger stride, because
  // for them a tile costs much more than an entry does.
  constexpr int64_t kLongestShortlist = 512;
  const int64_t entries = 2 * k + 16, widest_stride = a.base.slab_count >= 8 ? 8 : 4;
  const int64_t stride = std::min({widest_stride, 2 * tiles / k, kLongestShortlist / entries});
  a.sample_stride = int(std::max<int64_t>(stride, 1));
  // A graph of fewer than 16 x k points is too small for step 1, so all of its points pass.
  const int64_t room = std::max(entries * a.sample_stride, std::min(longest, kLaneCandidates * k));
  a.room = int(std::min(room, kLongestShortlist)) + kTile;
}

template <class Depth>
void launch_filter(const TileArgs& a, const Context& context) {
  context.launch(filter_kernel<Depth>, int64_t(a.groups) * a.splits, a, sizeof(BlockMemory<Depth>));
}

}  // namespace

void search_tiles(const Search& s, Metric metric, int64_t longest, const Context& context) {
  const Centre centre = metric == Metric::Dot ? Centre{} : find_centre(s, context);
  TileArgs a{s, directions(s, s.among_itself() ? Role::Both : Role::Queries, centre, context)};
  a.base = s.among_itself() ? a.query : directions(s, Role::Candidates, centre, context);
  a.flags = centre.flags;
  a.margin = filter_margin(s.quads);
  plan(a, longest, context.multiprocessors);

  // Many queries take several launches, so that the shortlists stay within about 256 MiB on a large
  // card. Each launch but the last fills the card a whole number of times.
  const int64_t waves = std::max(960 / a.room, 1), groups = ceil_div(s.queries, kBlockQueries);
  const int64_t per_launch = std::min(groups, waves * kResidentBlocks * context.multiprocessors);
  const int64_t shortlists = a.splits * per_launch * kBlockQueries;
  a.shortlists = context.scratch<Key>(shortlists * a.room);
  a.counts = context.scratch<int>(shortlists);
  a.promising =
      context.scratch<Key>(std::min<int64_t>(per_launch * kBlockQueries, s.queries) * s.k);
  a.best = a.splits == 1 ? reinterpret_cast<Key*>(s.index)
                         : context.scratch<Key>(int64_t(a.splits) * s.queries * s.k);
  for (int64_t group = 0; group < groups; group += per_launch) {
    a.first_query = int(group * kBlockQueries);
    a.groups = int(std::min(per_launch, groups - group));
    if (a.base.slab_count == 1) launch_filter<Depth<1, false>>(a, context);
    if (a.base.slab_count == 2) launch_filter<Depth<2, false>>(a, context);
    if (a.base.slab_count > 2) launch_filter<Depth<2, true>>(a, context);
    const int queries = std::min(a.groups * kBlockQueries, s.queries - a.first_query);
    context.launch(finish_kernel, ceil_div(queries, kWarps), a, sizeof(PackedCandidates));
  }
}

}  // namespace fg::cuda

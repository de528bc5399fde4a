// Farthest point sampling. A block owns a cloud, which is cut into leaves of 32 points. Each leaf
// stores a bounding box over the first four features, its farthest point, and that point's distance
// from the samples so far. A new sample can change a leaf only if it is nearer to the box than that
// distance. Large clouds are first sorted along a Morton curve, which makes the boxes small.
//
// Each leaf and each point always belongs to the same lane. So a step needs only one barrier, where
// the warps compare their farthest points.
#include "search.cuh"

namespace fg::cuda {
namespace {

struct Leaf {
  float4 low, high;
  Key farthest;  // the lowest key: the greatest distance, and then the lowest row
};

struct SamplingArgs {
  FarthestArgs given;
  Search search;
  const int64_t* order;  // of the points, or null for the order given
  Leaf* leaves;          // cloud c's leaves start at first_point[c] / 32 + c
  float4* heads;         // [points], in that order: the first four features
  float* distance;       // [points], in that order
};

// Double-buffered, so that a warp may write the next step's key while another still reads this
// step's.
using WarpKeys = Key[2][kWarps];

__global__ void __launch_bounds__(kThreads) farthest_kernel(const SamplingArgs a) {
  const Search& s = a.search;
  const int cloud = blockIdx.x, lane = lane_index(), warp = threadIdx.x / kWarp;
  const int begin = a.given.first_point[cloud], end = a.given.first_point[cloud + 1];
  const int count = (end - begin + kWarp - 1) / kWarp;
  Leaf* leaves = a.leaves + begin / kWarp + cloud;
  const auto row_at = [&](int at) { return a.order ? int(__ldg(a.order + at)) : at; };

  // Leaf n belongs to warp n % kWarps, and there to lane n / kWarps % 32.
  Key best = kNoKey;
  for (int n = warp; n < count; n += kWarps) {
    const int at = begin + n * kWarp + lane;
    Box box;
    Key key = kNoKey;
    if (at < end) {
      const int row = row_at(at);
      const float4 head = a.heads[at] = __ldg(s.base + int64_t(row) * s.quads);
      const float distance = a.distance[at] = load_or(0, a.given.distance, row);
      if (distance >= 0) box = {head, head};
      key = make_key(-distance, row);
    }
    box.join_lanes();
    key = lowest_key(key);
    if (lane == n / kWarps % kWarp) leaves[n] = {box.low, box.high, key};
    best = min(best, key);
  }

  WarpKeys& shared = shared_memory<WarpKeys>();
  const int last = a.given.first_sample[cloud + 1] - 1;
  for (int out = a.given.first_sample[cloud];; ++out) {
    best = lowest_key(best);
    if (lane == 0) shared[out % 2][warp] = best;
    __syncthreads();
    Key winner = kNoKey;
    for (int other = 0; other < kWarps; ++other) winner = min(winner, shared[out % 2][other]);
    const int taken = int(unsigned(winner));
    if (threadIdx.x == 0) a.given.index[out] = taken;
    if (out == last) return;

    const float4* sample = s.base + int64_t(taken) * s.quads;
    const float4 head = __ldg(sample);
    best = kNoKey;
    for (int first = warp; first < count; first += kThreads) {
      const int own = first + lane * kWarps;
      Key known = kNoKey;
      bool changes = false;
      if (own < count) {
        const Leaf leaf = leaves[own];
        known = leaf.farthest;
        const float gap = s.add_terms(0, head, lower(higher(head, leaf.low), leaf.high));
        changes = gap < -cost_of(known) || known == winner;
      }
      for (unsigned todo = __ballot_sync(kAllLanes, changes); todo; todo &= todo - 1) {
        const int owner = __ffs(todo) - 1, at = begin + (first + owner * kWarps) * kWarp + lane;
        Key key = kNoKey;
        if (at < end) {
          const int row = row_at(at);
          float sum = s.add_terms(0, head, a.heads[at]);
          for (int quad = 1; quad < s.quads; ++quad)
            sum = s.add_terms(sum, __ldg(sample + quad),
                              __ldg(s.base + int64_t(row) * s.quads + quad));
          a.distance[at] = row == taken ? kTaken : fminf(sum, a.distance[at]);
          key = make_key(-a.distance[at], row);
        }
        key = lowest_key(key);
        if (lane == owner) leaves[own].farthest = known = key;
      }
      best = min(best, known);
    }
  }
}

}  // namespace

void run(const FarthestArgs& a, const Context& context) {
  const int width = row_width(a.width);
  Search s{};  // one query for each cloud, so that `curve_order` sorts within the clouds
  s.base = widened(a.x, a.dtype, a.points, width, context);
  s.queries = int(a.clouds), s.candidates = narrow(a.points, "points");
  s.quads = int(ceil_div(width, 4)), s.euclidean = true;
  s.begin = a.first_point, s.end = a.first_point + 1;
  const bool sorts = s.quads == 1 && a.points > 256 * a.clouds;
  context.launch(farthest_kernel, a.clouds,
                 SamplingArgs{a, s, sorts ? curve_order(s, width, context) : nullptr,
                              context.scratch<Leaf>(a.points / kWarp + a.clouds),
                              context.scratch<float4>(a.points), context.scratch<float>(a.points)},
                 sizeof(WarpKeys));
}

}  // namespace fg::cuda

// Top-k in up to four dimensions. Each graph's points are sorted along a Morton curve. Every 32 of
// them get a bounding box, every 32 boxes another, and so on. A warp owns one query: its lanes
// score a node's 32 children at once, and it descends into the best child first.
//
// A box is scored by the direct formula at its best point, with the lowest index inside it. Each
// rounded operation is monotonic, so no point in the box has a lower key. No margin is needed, and
// even a large group of equal points is ruled out.
//
// For a product, the best point is a corner. Corners lie off the unit sphere, which makes that a
// loose bound on a cosine. So a cosine is also bounded by the distance: q·c <= 1 - |q - c|² / 2.
#include "search.cuh"
#include "sort.cuh"

namespace fg::cuda {
namespace {

constexpr int kFanBits = 5, kMaxLevels = 6;  // 32^(6 + 1) > 2^31
// Graphs up to this size are not sorted. Opening all of their boxes costs about as much as the
// launches of a sort.
constexpr int kMostUnsorted = 2048;
constexpr unsigned kNoRow = ~0u;
// One, plus twice the rounding of the rows' lengths, their product and their distance.
constexpr float kGreatestCosine = 1 + 0x1p-18f;

struct Tree {
  int size;              // points
  const int64_t* order;  // [size], or null for the order given
  float4* points;        // [size], sorted
  unsigned* ids;         // [size]: each one's row, or kNoRow if it is not finite
  float4 *low, *high;    // boxes: all of level 0, then all of level 1, ...
  unsigned* least;       // each box's lowest id

  __host__ __device__ int boxes(int level) const {
    return ((size - 1) >> (kFanBits * (level + 1))) + 1;
  }
};

struct CurveArgs {
  Search search;
  int64_t* keys;
  int width, bits;  // per axis
};

using CurveSample = FeatureSample[4];
static_assert(kWarps == 4);

// A point's sort key is the number of ranges that begin or end at or before it, which identifies
// its graph, and then its cell's position on the curve. Cells are cubes, and together cover eight
// times the sample's spread. Points outside go to the nearest cell.
__global__ void __launch_bounds__(kThreads) curve_kernel(const CurveArgs a) {
  const Search& s = a.search;
  // Every block finds the same sample for itself, which saves a launch. A warp takes one feature.
  CurveSample& sample = shared_memory<CurveSample>();
  const FeatureSample own = sample_feature(s, threadIdx.x / kWarp);
  if (lane_index() == 0) sample[threadIdx.x / kWarp] = own;
  __syncthreads();
  const int64_t row = thread_index();
  if (row >= s.candidates) return;
  const auto point = load<float, 4>(s.base, 4 * row);
  const float side =
      fmaxf(fmaxf(sample[0].spread, sample[1].spread), fmaxf(sample[2].spread, sample[3].spread));
  const float cells = float(1 << a.bits);
  unsigned cell[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float place = ((point[i] - sample[i].median) / side * 0.125f + 0.5f) * cells;
    cell[i] = unsigned(fminf(fmaxf(place, 0), cells - 1));  // NaN gives 0
  }
  int64_t key = count_below(s.begin, s.queries, int(row), true);
  key += count_below(s.end, s.queries, int(row), true);
  for (int bit = a.bits - 1; bit >= 0; --bit) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < a.width) key = key << 1 | (cell[i] >> bit & 1);
  }
  a.keys[row] = key;
}

struct LevelArgs {
  Tree tree;
  const float4* base;
  int level, offset;  // of the level's first box
};

// A warp computes one box. At level 0 it also copies that box's points into sorted order.
__global__ void __launch_bounds__(kThreads) level_kernel(const LevelArgs a) {
  const Tree& tree = a.tree;
  const int64_t box = warp_index(), child = thread_index();
  if (box >= tree.boxes(a.level)) return;
  Box around;
  unsigned least = kNoRow;
  if (a.level == 0 && child < tree.size) {
    const int64_t row = tree.order ? tree.order[child] : child;
    const float4 point = __ldg(a.base + row);
    if (is_finite(point)) around = {point, point}, least = unsigned(row);
    tree.points[child] = point;
    tree.ids[child] = least;
  } else if (a.level > 0 && child < tree.boxes(a.level - 1)) {
    const int64_t at = a.offset - tree.boxes(a.level - 1) + child;
    around = {tree.low[at], tree.high[at]}, least = tree.least[at];
  }
  around.join_lanes();
  least = __reduce_min_sync(kAllLanes, least);
  if (lane_index() > 0) return;
  tree.low[a.offset + box] = around.low, tree.high[a.offset + box] = around.high;
  tree.least[a.offset + box] = least;
}

struct DescendArgs {
  Search search;
  Tree tree;
  int top, top_offset;
  bool cosine;
};

// For each level on the path, the keys of the children that are still to be visited.
using Pending = Key[kMaxLevels][kThreads];

// No point in the box has a lower key.
FG_DEVICE Key box_key(const DescendArgs& a, float4 q, int box) {
  const Search& s = a.search;
  const float4 low = __ldg(a.tree.low + box), high = __ldg(a.tree.high + box);
  const unsigned least = __ldg(a.tree.least + box);
  const float4 corner{q.x > 0 ? high.x : low.x, q.y > 0 ? high.y : low.y, q.z > 0 ? high.z : low.z,
                      q.w > 0 ? high.w : low.w};
  const float4 nearest = lower(higher(q, low), high);
  float score = s.add_terms(0, q, s.euclidean ? nearest : corner);
  if (a.cosine) {
    const float4 d{q.x - nearest.x, q.y - nearest.y, q.z - nearest.z, q.w - nearest.w};
    score = fminf(score, kGreatestCosine - s.add_terms(0, d, d) / 2);
  }
  return least == kNoRow ? kNoKey : s.key(score, least);
}

__global__ void __launch_bounds__(kThreads) descend_kernel(const DescendArgs a) {
  const Search& s = a.search;
  const Tree& tree = a.tree;
  if (warp_index() >= s.queries) return;
  // In the curve's order, neighbouring warps read the same boxes.
  const int row = int(tree.order && s.among_itself() ? tree.order[warp_index()] : warp_index());
  const float4 q = __ldg(s.query + row);
  const int begin = __ldg(s.begin + row), end = __ldg(s.end + row), lane = lane_index();
  Pending& pending = shared_memory<Pending>();
  Best best = s.best(reinterpret_cast<Key*>(s.index), row);
  if (s.k > kWarp) best.clear();

  int level = a.top, offset = a.top_offset, node = 0;  // the children of `node` are at `level`
  bool entered = true;
  while (level <= a.top && begin < end && is_finite(q)) {
    Key& mine = pending[level][threadIdx.x];
    if (entered) {
      const int child = node * kWarp + lane, shift = kFanBits * (level + 1);
      const bool in_range = child >= begin >> shift && child <= (end - 1) >> shift;
      mine = in_range ? box_key(a, q, offset + child) : kNoKey;
    }
    entered = false;
    const Key next = lowest_key(mine);
    if (next >= best.worst) {
      offset += tree.boxes(level++);
      node /= kWarp;
      continue;
    }
    const int child = node * kWarp + __ffs(__ballot_sync(kAllLanes, mine == next)) - 1;
    if (mine == next) mine = kNoKey;
    if (level > 0) {
      offset -= tree.boxes(--level);
      node = child;
      entered = true;
      continue;
    }
    const int at = child * kWarp + lane;
    Key key = kNoKey;
    if (at >= begin && at < end) {
      const unsigned id = __ldg(tree.ids + at);
      const float score = s.add_terms(0, q, __ldg(tree.points + at));
      if (is_finite(score) && !(s.skip_self && id == unsigned(row))) key = s.key(score, id);
    }
    best.offer(key);
  }
  s.write_result(best, row, is_finite(q));
}

}  // namespace

const int64_t* curve_order(const Search& s, int width, const Context& context) {
  const int free_bits = 63 - ceil_log2(2 * int64_t(s.queries) + 1);
  const CurveArgs args{s, context.scratch<int64_t>(s.candidates), width,
                       std::min(free_bits / width, 24)};
  context.launch(curve_kernel, ceil_div(s.candidates, kThreads), args, sizeof(CurveSample));
  return stable_order(args.keys, s.candidates, context);
}

void search_tree(const Search& s, Metric metric, int width, int64_t longest,
                 const Context& context) {
  Tree tree{s.candidates, longest <= kMostUnsorted ? nullptr : curve_order(s, width, context)};
  int top = 0, top_offset = 0;
  while (tree.boxes(top) > kWarp) top_offset += tree.boxes(top++);
  const int64_t boxes = top_offset + tree.boxes(top);
  tree.points = context.scratch<float4>(tree.size + 2 * boxes);
  tree.low = tree.points + tree.size, tree.high = tree.low + boxes;
  tree.ids = context.scratch<unsigned>(tree.size + boxes);
  tree.least = tree.ids + tree.size;
  for (int level = 0, offset = 0; level <= top; offset += tree.boxes(level++))
    context.launch(level_kernel, ceil_div(tree.boxes(level), kWarps),
                   LevelArgs{tree, s.base, level, offset});
  context.launch(descend_kernel, ceil_div(s.queries, kWarps),
                 DescendArgs{s, tree, top, top_offset, metric == Metric::Cosine}, sizeof(Pending));
}

}  // namespace fg::cuda

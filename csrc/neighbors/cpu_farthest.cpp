// Farthest point sampling on the tree of cpu_tree.h. Each box stores its farthest point, and that
// point's distance from the samples so far. A new sample can change a box only if it is nearer to
// the box than that distance. After the first few steps, that holds for only a few boxes.
#include "cpu_tree.h"

namespace fg::FG_ISA {
namespace {

template <class T>
struct Cloud {
  using V = Vec<T>;
  using Id = Int<T>;
  static constexpr int W = kLanes<T>, N = kFan / W;
  static_assert(kLeaf == kFan);

  // The sixteen points of a leaf, or the farthest points of a node's sixteen boxes.
  struct Children {
    T distance[kFan];
    Id id[kFan];
  };

  const Tree<T>* tree;
  Children *leaves, *nodes;
  Id farthest;
  int64_t *next, *end;  // the samples that are still to be taken
  int64_t work;         // vectors scored since the last check for Ctrl-C

  static FG_INLINE void find_farthest(const Children& of, T& distance, Id& id) {
    V most = load(of.distance);
    FG_UNROLL
    for (int v = 1; v < N; ++v) most = max(load(of.distance + v * W), most);
    most = max_across(most);
    Vec<Id> lowest = splat<Id>(INT32_MAX);
    FG_UNROLL
    for (int v = 0; v < N; ++v)
      lowest = load(of.distance + v * W) == most ? min(load(of.id + v * W), lowest) : lowest;
    distance = most[0], id = min_across(lowest)[0];
  }

  void start(const T* distance) {
    for (int64_t j = 0; j < tree->leaves * kLeaf; ++j) {
      const Id id = tree->ids[j];
      leaves[j / kLeaf].id[j % kLeaf] = id;
      leaves[j / kLeaf].distance[j % kLeaf] = id == INT32_MAX ? kTaken : distance[id];
    }
    const Children* below = leaves;
    for (int64_t level = 0, count = tree->leaves; level < tree->levels; ++level) {
      Children* own = nodes + tree->level_start[level];
      for (int64_t j = 0; j < round_up(count, kFan); ++j) {
        T& most = own[j / kFan].distance[j % kFan] = kTaken;
        Id& id = own[j / kFan].id[j % kFan] = INT32_MAX;
        if (j < count) find_farthest(below[j], most, id);
      }
      below = own, count = ceil_div(count, kFan);
    }
    T most;
    find_farthest(*below, most, farthest);
  }

  FG_INLINE const Children& update_leaf(int64_t leaf, const T* sample) {
    V sum[N] = {};
    for (int64_t d = 0; d < tree->width; ++d) {
      FG_UNROLL
      for (int v = 0; v < N; ++v)
        sum[v] = add_term<true>(splat(sample[d]), load(tree->leaf(leaf, d) + v * W), sum[v]);
    }
    Children& own = leaves[leaf];
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      const V nearer = min(sum[v], load(own.distance + v * W));
      store(own.distance + v * W, load(own.id + v * W) == farthest ? splat(T(kTaken)) : nearer);
    }
    return own;
  }

  const Children& update_node(int level, int64_t index, const T* sample) {
    const int64_t node = tree->level_start[level] + index;
    Children& own = nodes[node];
    unsigned changed = 0;
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      V gap{};
      for (int64_t d = 0; d < tree->width; ++d) {
        const T* box = tree->box(node, d) + v * W;
        gap = add_gap(splat(sample[d]), load(box), load(box + kFan), gap);
      }
      changed |= bits((gap < load(own.distance + v * W)) | (load(own.id + v * W) == farthest))
                 << v * W;
    }
    work += tree->width * __builtin_popcount(changed);
    for (; changed; changed &= changed - 1) {
      const int slot = __builtin_ctz(changed);
      const int64_t child = index * kFan + slot;
      find_farthest(level ? update_node(level - 1, child, sample) : update_leaf(child, sample),
                    own.distance[slot], own.id[slot]);
    }
    return own;
  }

  // Takes more samples, and returns after some tens of milliseconds at most.
  void advance(const T* x) {
    for (work = 0; next < end && work < 1 << 22;) {
      *next++ = farthest;
      T most;
      find_farthest(update_node(tree->levels - 1, 0, x + farthest * tree->width), most, farthest);
    }
  }
};

template <class T>
void sample(const FarthestArgs& a, Interrupt& interrupt) {
  const Buffer<Segment> segments(a.clouds);
  for (int64_t n = 0; n < a.clouds; ++n)
    segments[n] = {0, 0, a.first_point[n], a.first_point[n + 1] - a.first_point[n]};
  const Forest<T> trees(as<T>(a.x), a.width, segments, a.clouds, interrupt);
  int64_t total = 0;
  for (int64_t n = 0; n < a.clouds; ++n) total += trees[n].leaves + trees[n].nodes();
  const Buffer<typename Cloud<T>::Children> state(total);
  const Buffer<Cloud<T>> clouds(a.clouds);
  for (int64_t n = 0, at = 0; n < a.clouds; at += trees[n].leaves + trees[n].nodes(), ++n)
    clouds[n] = {&trees[n],
                 state + at,
                 state + at + trees[n].leaves,
                 0,
                 a.index + a.first_sample[n],
                 a.index + a.first_sample[n + 1]};

  // The work goes in short rounds. Only one thread sees Ctrl-C, and it must not wait long for a
  // cloud that another thread is sampling.
  for (int64_t active = a.clouds, round = 0; active; ++round) {
    parallel_for(active, [&](int64_t n) {
      interrupt.check();
      Cloud<T> cloud = clouds[n];  // a copy, which avoids false sharing between threads
      if (round == 0) cloud.start(as<T>(a.distance));
      cloud.advance(as<T>(a.x));
      clouds[n] = cloud;
    });
    for (int64_t n = active - 1; n >= 0; --n)
      if (clouds[n].next == clouds[n].end) clouds[n] = clouds[--active];
  }
}

}  // namespace

void run(const FarthestArgs& a, Interrupt& interrupt) {
  a.dtype == Dtype::F64 ? sample<double>(a, interrupt) : sample<float>(a, interrupt);
}

}  // namespace fg::FG_ISA

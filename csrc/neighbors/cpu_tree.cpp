// Builds the trees of cpu_tree.h.
#include "cpu_tree.h"

namespace fg::FG_ISA {
namespace {

template <class T>
struct Points {
  const T* rows;
  int64_t width;
  Interrupt& interrupt;

  const T* row(int64_t j) const { return rows + j * width; }
};

// The high half is a point's coordinate, as an integer that sorts like it. The low half is its row.
using Key = uint64_t;

// Quickselect: moves the `nth` lowest keys to the front. All keys must differ. The partition loop
// has no branch that depends on the data.
void select(Key* keys, int64_t n, int64_t nth) {
  for (uint64_t random = n; nth > 0 && nth < n;) {
    const auto pick = [&] {
      return keys + ((random = random * 6364136223846793005u + 1) >> 33) % n;
    };
    Key *a = pick(), *b = pick(), *c = pick();
    Key* median = (*a < *b) == (*b < *c) ? b : (*b < *a) == (*a < *c) ? a : c;
    const Key pivot = *median;
    *median = keys[n - 1];
    int64_t under = 0;
    for (int64_t j = 0; j < n - 1; ++j) {
      const Key key = keys[j];
      keys[j] = keys[under], keys[under] = key;
      under += key < pivot;
    }
    keys[n - 1] = keys[under], keys[under] = pivot;
    if (nth <= under)
      n = under;
    else
      keys += under + 1, n -= under + 1, nth -= under + 1;
  }
}

struct Range {
  Key* keys;
  int64_t size;
};

// Splits the range along the axis on which a sample of it is widest, and returns the size of the
// first part. That is a power of two of leaves, so that any sixteen aligned leaves or nodes form a
// subtree.
template <class T>
int64_t split(const Points<T>& p, Range r) {
  int64_t axis = 0;
  T widest = -1;
  for (int64_t d = 0; d < p.width; ++d) {
    T low = kInfinity<T>, high = -kInfinity<T>;
    for (int64_t j = 0; j < r.size; j += r.size / 16) {
      const T x = p.row(uint32_t(r.keys[j]))[d];
      low = min(x, low), high = max(x, high);
    }
    if (high - low > widest) widest = high - low, axis = d;
  }
  const T origin = p.row(uint32_t(*r.keys))[axis], shift = origin - origin == 0 ? origin : 0;
  for (int64_t j = 0; j < r.size; ++j) {
    const uint32_t row = r.keys[j];
    const float x = p.row(row)[axis] - shift;
    int32_t word;
    __builtin_memcpy(&word, &x, sizeof x);
    r.keys[j] = Key(uint32_t(word) ^ (uint32_t(word >> 31) | 1u << 31)) << 32 | row;
  }
  int64_t first = kLeaf;
  while (2 * first < r.size) first *= 2;
  select(r.keys, r.size, first);
  return first;
}

template <class T>
void order(const Points<T>& p, Range r) {
  if (r.size <= kLeaf) return;
  if (r.size > 4096) p.interrupt.check();
  const int64_t first = split(p, r);
  order(p, {r.keys, first});
  order(p, {r.keys + first, r.size - first});
}

// Splits ranges one level at a time, in parallel. A range of at most `whole` points is finished by
// one thread.
template <class T>
void order_all(const Points<T>& p, const Range* ranges, int64_t count, int64_t whole) {
  const Buffer<Range> next(2 * count);
  int64_t more = 0;
  parallel_for(count, [&](int64_t n) {
    const Range r = ranges[n];
    p.interrupt.check();
    if (r.size <= whole) return order(p, r);
    const int64_t first = split(p, r), at = __atomic_fetch_add(&more, 2, __ATOMIC_RELAXED);
    next[at] = {r.keys, first}, next[at + 1] = {r.keys + first, r.size - first};
  });
  if (more) order_all(p, next, more, whole);
}

template <class T>
void plan(Tree<T>& tree, int64_t points, int64_t width) {
  tree.width = width, tree.leaves = ceil_div(points, kLeaf);
  tree.levels = 0, tree.level_start[0] = 0;
  int64_t nodes = tree.leaves;
  do {
    nodes = ceil_div(nodes, kFan);
    tree.level_start[tree.levels + 1] = tree.level_start[tree.levels] + nodes;
  } while (++tree.levels, nodes > 1);
}

// Makes box `child` of a level enclose n points or boxes. Their lows and highs in consecutive
// dimensions are `stride` apart.
template <class T>
void enclose(const Tree<T>& tree, int level, int64_t child, int64_t n, const T* lows,
             const T* highs, int64_t stride, const Int<T>* ids) {
  const int64_t node = tree.level_start[level] + child / kFan, slot = child % kFan;
  for (int64_t d = 0; d < tree.width; ++d) {
    Vec<T> low = splat(kInfinity<T>), high = -low;
    for (int64_t j = 0; j < n; j += kLanes<T>)
      low = min(load(lows + d * stride + j), low), high = max(load(highs + d * stride + j), high);
    tree.box(node, d)[slot] = min_across(low)[0];
    tree.box(node, d)[kFan + slot] = max_across(high)[0];
  }
  Vec<Int<T>> lowest = splat<Int<T>>(INT32_MAX);
  for (int64_t j = 0; j < n; j += kLanes<T>) lowest = min(load(ids + j), lowest);
  tree.lowest_ids[node * kFan + slot] = min_across(lowest)[0];
}

// Fills the leaves under one node of level 0.
template <class T>
void fill(const Points<T>& p, const Tree<T>& tree, Range r, int64_t node) {
  for (int64_t leaf = node * kFan; leaf < (node + 1) * kFan; ++leaf) {
    const bool exists = leaf < tree.leaves;
    T* out = tree.leaf(exists ? leaf : 0, 0);
    Int<T>* ids = tree.ids + (exists ? leaf : 0) * kLeaf;
    for (int64_t l = 0, j = leaf * kLeaf; exists && l < kLeaf; ++l, ++j) {
      const T* row = p.row(uint32_t(r.keys[min(j, r.size - 1)]));
      T zero = j < r.size ? 0 : kNaN<T>;  // NaN too if the point is not finite
      for (int64_t d = 0; d < p.width; ++d) zero += row[d] - row[d];
      for (int64_t d = 0; d < p.width; ++d) out[d * kLeaf + l] = row[d] + zero;
      ids[l] = j < r.size ? uint32_t(r.keys[j]) : INT32_MAX;
    }
    enclose(tree, 0, leaf, exists ? kLeaf : 0, out, out, kLeaf, ids);
  }
}

template <class T>
void fill_upper_levels(const Tree<T>& tree) {
  const int64_t* start = tree.level_start;
  for (int level = 1; level < tree.levels; ++level)
    for (int64_t child = 0; child < (start[level + 1] - start[level]) * kFan; ++child) {
      const bool exists = start[level - 1] + child < start[level];
      const int64_t node = exists ? start[level - 1] + child : 0;
      enclose(tree, level, child, exists ? kFan : 0, tree.box(node, 0), tree.box(node, 0) + kFan,
              2 * kFan, tree.lowest_ids + node * kFan);
    }
}

}  // namespace

template <class T>
Forest<T>::Forest(const T* rows, int64_t width, const Segment* segments, int64_t count,
                  Interrupt& interrupt)
    : trees_(count) {
  const Points<T> p{rows, width, interrupt};
  int64_t slots = 0, nodes = 0;
  for (int64_t n = 0; n < count; ++n) {
    plan(trees_[n], segments[n].candidates, width);
    slots += trees_[n].leaves * kLeaf, nodes += trees_[n].nodes();
  }
  points_.reserve(slots * width), boxes_.reserve(nodes * width * 2 * kFan);
  ids_.reserve(slots), lowest_ids_.reserve(nodes * kFan);
  const Buffer<Key> keys(slots);
  const Buffer<Range> ranges(count);
  for (int64_t n = 0, slot = 0, node = 0; n < count; ++n) {
    Tree<T>& tree = trees_[n];
    tree.points = points_ + slot * width, tree.ids = ids_ + slot;
    tree.boxes = boxes_ + node * width * 2 * kFan, tree.lowest_ids = lowest_ids_ + node * kFan;
    ranges[n] = {keys + slot, segments[n].candidates};
    for (int64_t j = 0; j < ranges[n].size; ++j) keys[slot + j] = segments[n].first + j;
    slot += tree.leaves * kLeaf, node += tree.nodes();
  }
  order_all(p, ranges, count,
            min<int64_t>(max<int64_t>(1024, slots / (4 * thread_count())), 1 << 20));
  for_pieces<Tasks>(
      count, [&](int64_t n) { return trees_[n].level_start[1]; },
      [&](Tasks&, int64_t n, int64_t node) {
        interrupt.check();
        fill(p, trees_[n], ranges[n], node);
      });
  for (int64_t n = 0; n < count; ++n) fill_upper_levels(trees_[n]);
}

template class Forest<float>;
template class Forest<double>;

}  // namespace fg::FG_ISA

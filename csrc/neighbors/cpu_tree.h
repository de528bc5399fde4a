// Points in the order of a k-d tree, with a hierarchy of bounding boxes over them. A leaf has
// sixteen points, and a node has sixteen boxes.
//
// A box's distance is the direct formula applied to its nearest point. Rounding is monotone, so it
// never exceeds the computed distance of a point inside, and skipping the box is exact.
#pragma once
#include "cpu_search.h"

namespace fg::FG_ISA {

constexpr int64_t kLeaf = 16, kFan = 16;
constexpr int kMostLevels = 7;  // 16 x 16⁷ points are more than the size limit

// One graph's tree. Level 0 has a box for each leaf. An empty box has its low above its high.
template <class T>
struct Tree {
  int64_t width, leaves;
  int levels;
  int64_t level_start[kMostLevels + 1];  // in nodes
  T* points;    // [leaf][dimension][kLeaf]; NaN for padding, and for a point that is not finite
  Int<T>* ids;  // [leaf][kLeaf]
  T* boxes;     // [node][dimension][low, high][kFan]
  Int<T>* lowest_ids;  // [node][kFan]: the lowest index in each box, for deciding ties

  int64_t nodes() const { return level_start[levels]; }
  T* leaf(int64_t index, int64_t d) const { return points + (index * width + d) * kLeaf; }
  T* box(int64_t node, int64_t d) const { return boxes + (node * width + d) * 2 * kFan; }
};

// Adds one dimension's term to the squared distance between a point and a box.
template <class V>
FG_INLINE V add_gap(V point, V low, V high, V sum) {
  return add_term<true>(point, min(max(point, low), high), sum);
}

// A tree over the candidates of each segment. None may be empty.
template <class T>
class Forest {
 public:
  Forest(const T* rows, int64_t width, const Segment*, int64_t count, Interrupt&);
  const Tree<T>& operator[](int64_t n) const { return trees_[n]; }

 private:
  Buffer<Tree<T>> trees_;
  Buffer<T> points_, boxes_;
  Buffer<Int<T>> ids_, lowest_ids_;
};

}  // namespace fg::FG_ISA

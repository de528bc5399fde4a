// Sorting and binary search for the neighbour searches.
#pragma once
#include "../common/pack.cuh"

namespace fg::cuda {

// The number of elements of `sorted` [size] that are below `value`, or equal to it if `or_equal`.
template <class T>
FG_DEVICE int count_below(const T* sorted, int size, T value, bool or_equal) {
  int count = 0;
  while (size > 0) {
    const int half = size / 2;
    const T middle = __ldg(sorted + count + half);
    const bool below = middle < value || (or_equal && middle == value);
    count += below ? half + 1 : 0;
    size = below ? size - half - 1 : half;
  }
  return count;
}

// The stable ascending order of `keys` [size], which must fill one scratch allocation.
const int64_t* stable_order(const int64_t* keys, int size, const Context& context);

}  // namespace fg::cuda

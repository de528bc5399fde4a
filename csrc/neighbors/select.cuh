// A query's k best so far, kept sorted by one warp. The whole warp calls every function here.
//
// A (cost, index) pair is one 64-bit key, which sorts by cost and then by index. So the result is
// the same in whatever order candidates come, however they are split, and on any card.
#pragma once
#include "../common/pack.cuh"

namespace fg::cuda {

using Key = unsigned long long;
constexpr Key kNoKey = ~Key(0);

// Maps floats other than NaN to integers in the same order. -0 and 0 map to the same one.
FG_DEVICE unsigned ordered_bits(float x) {
  const unsigned bits = __float_as_uint(x + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
FG_DEVICE float from_ordered_bits(unsigned bits) {
  return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits);
}

// The cost is a squared distance or a negated dot product, and not NaN.
FG_DEVICE Key make_key(float cost, unsigned index) { return Key(ordered_bits(cost)) << 32 | index; }

FG_DEVICE float cost_of(Key key) {
  return key == kNoKey ? kInfinity : from_ordered_bits(unsigned(key >> 32));
}

// The lowest of the lanes' keys.
FG_DEVICE Key lowest_key(Key key) {
  const unsigned high = __reduce_min_sync(kAllLanes, unsigned(key >> 32));
  return Key(high) << 32 | __reduce_min_sync(kAllLanes, key >> 32 == high ? unsigned(key) : ~0u);
}

// One step of a sorting network: compares with the key of the lane `lane ^ apart`, and keeps one.
FG_DEVICE Key exchange(Key key, int apart, bool keep_lower) {
  const Key other = __shfl_xor_sync(kAllLanes, key, apart);
  return (other < key) == keep_lower ? other : key;
}

// Sorts one key per lane, by a bitonic network.
FG_DEVICE Key sort_keys(Key key) {
#pragma unroll
  for (int size = 2; size <= kWarp; size *= 2) {
#pragma unroll
    for (int apart = size / 2; apart > 0; apart /= 2)
      key = exchange(key, apart, !(lane_index() & apart) == !(lane_index() & size));
  }
  return key;
}

// Of two sorted runs, leaves the lower 32 keys in `low` and, if `both`, the others in `high`.
FG_DEVICE void merge_keys(Key& low, Key& high, bool both) {
  const Key mirrored = __shfl_xor_sync(kAllLanes, high, kWarp - 1);
  high = mirrored < low ? low : mirrored;
  low = mirrored < low ? mirrored : low;
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) {
    low = exchange(low, apart, !(lane_index() & apart));
    if (both) high = exchange(high, apart, !(lane_index() & apart));
  }
}

// The best 32 keys are in registers, one in each lane's `head`, and any others in `list` [k]. Only
// lane l touches the elements l, l + 32, ..., so the list needs no barrier. `suspend` saves the
// registers to the list, and `resume` loads them.
struct Best {
  Key* list;
  int k;
  Key limit;                         // only lower keys are taken
  Key head = kNoKey, worst = limit;  // `worst` is the k-th key or the limit, in every lane

  FG_DEVICE void clear() const {
#pragma unroll 1
    for (int at = lane_index(); at < k; at += kWarp) list[at] = kNoKey;
  }
  FG_DEVICE Key read(int first) const {
    return first + lane_index() < k ? list[first + lane_index()] : kNoKey;
  }
  FG_DEVICE void write(int first, Key key) const {
    if (first + lane_index() < k) list[first + lane_index()] = key;
  }
  FG_DEVICE void resume() {
    head = read(0);
    worst = min(limit, __shfl_sync(kAllLanes, read((k - 1) / kWarp * kWarp), (k - 1) % kWarp));
  }
  FG_DEVICE void suspend() const { write(0, head); }

  // Offers one key per lane, or kNoKey. Returns whether any was taken.
  FG_DEVICE bool offer(Key key) {
    constexpr int kFew = 8;  // one insertion costs about a twelfth of sorting and merging
    unsigned better = __ballot_sync(kAllLanes, key < worst);
    if (!better) return false;
    Key last = head;
    if (k <= kWarp && __popc(better) <= kFew) {
      for (; better; better &= better - 1) {
        const Key next = __shfl_sync(kAllLanes, key, __ffs(better) - 1);
        const Key before = __shfl_up_sync(kAllLanes, head, 1);
        if (next < head) head = lane_index() > 0 && next < before ? before : next;
      }
      last = head;
    } else {
      key = sort_keys(key < worst ? key : kNoKey);
#pragma unroll 1
      for (int first = 0; first < k; first += kWarp) {
        const Key following = read(first + kWarp);
        if (__shfl_sync(kAllLanes, key, 0) < __shfl_sync(kAllLanes, last, kWarp - 1)) {
          merge_keys(last, key, first + kWarp < k);
          if (first == 0) head = last;
          if (first > 0) write(first, last);
        }
        if (first + kWarp < k) last = following;
      }
    }
    worst = min(limit, __shfl_sync(kAllLanes, last, (k - 1) % kWarp));
    return true;
  }

  // Writes the query's rows of the result. `index` may be the list's own memory.
  FG_DEVICE void write_result(int64_t* index, float* score, bool euclidean,
                              bool finite_query) const {
    for (int at = lane_index(); at < k; at += kWarp) {
      const Key key = at < kWarp ? head : list[at];
      const float cost = finite_query ? cost_of(key) : __builtin_nanf("");
      reinterpret_cast<Key*>(index)[at] = key == kNoKey ? kNoKey : unsigned(key);  // -1 pads
      score[at] = euclidean ? cost : 0 - cost;
    }
  }
};

}  // namespace fg::cuda

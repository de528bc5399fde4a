// Values with one number per edge and head of a block, such as its logits. The layout is
// [head][edge], so each head fills 128 bits, within which shuffles are cheap. A vector then holds a
// "group" of one to four heads.
#pragma once
#include "cpu_blocks.h"

namespace fg::FG_ISA {

constexpr int kGroup = kBytes / 16;  // heads in a vector

// A constant shuffle: lane l of the result is lane Index::of(l) of a and b concatenated.
template <class Index, class V, size_t... I>
FG_INLINE auto pick(V a, V b, std::index_sequence<I...>) {
  return __builtin_shufflevector(a, b, Index::of(I)...);
}
template <class Index, int N, class V>
FG_INLINE auto pick(V a, V b) {
  return pick<Index>(a, b, std::make_index_sequence<N>());
}

// A group of heads. Its methods transfer data between its vector and arrays [rows, heads].
template <class T, bool kWhole>
struct Group {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, B = kBlock<T>;
  int64_t head;   // its first head
  int remainder;  // its number of heads, if not kWhole

  FG_INLINE int size() const { return kWhole ? kGroup : kGroup == 2 ? 1 : remainder; }
  FG_INLINE int64_t at() const { return head * B; }  // its offset in a block's values

  // Reads one row's value for each head, and repeats it for every edge.
  FG_INLINE V own(const T* row) const { return pick<Repeat, W>(read(row), V{}); }
  // The reverse: writes the first edge's value for each head to one row.
  FG_INLINE void set_own(T* row, V value) const { write<0>(row, pick<ByEdge, W>(value, value)); }

  FG_INLINE V gather(const Rows<T>& rows) const {
    const auto pair = [&](int u) FG_LAMBDA {
      return pick<Zip<1>, 2 * kGroup>(read(rows.row[u]), read(rows.row[u + 1]));
    };
    if constexpr (B == 2)
      return pair(0);
    else
      return pick<Zip<2, W / 2>, W>(pair(0), pair(2));
  }
  // Writes in reverse order, so that a real edge overwrites the padding lanes that repeat it.
  FG_INLINE void scatter(const Rows<T>& rows, V value) const {
    const V by_edge = pick<ByEdge, W>(value, value);
    if constexpr (B == 4) write<3>(rows.row[3], by_edge), write<2>(rows.row[2], by_edge);
    write<1>(rows.row[1], by_edge), write<0>(rows.row[0], by_edge);
  }

  // The dropout factor of each edge and head: 0 or `boost`.
  FG_INLINE V dropout(const AttentionInputs& in, const uint32_t* ids) const {
    using Words = Vec<uint32_t, W>;
    const auto mix = [](auto x) FG_LAMBDA {
      x = (x ^ x >> 16) * kMixA;
      x = (x ^ x >> 15) * kMixB;
      return x ^ x >> 16;
    };
    Vec<uint32_t, B> id;
    __builtin_memcpy(&id, ids, sizeof id);
    id = mix(id ^ uint32_t(in.seed[0]));
    const Words own_head = __builtin_convertvector(iota<Int<T>>() / B, Words) + uint32_t(head);
    const Words hash = mix(pick<Tile, W>(id, id) + uint32_t(in.seed[1]) + own_head * kHeadStride);
    const auto chance = __builtin_convertvector(hash >> 8, Vec<Int<T>>);
    return chance >= Int<T>(in.threshold) ? splat(T(in.boost)) : V{};
  }

 private:
  struct Repeat {
    static constexpr int of(int l) { return l / B; }
  };
  struct Tile {
    static constexpr int of(int l) { return l % B; }
  };
  struct ByEdge {
    static constexpr int of(int l) { return l % kGroup * B + l / kGroup; }
  };
  // R lanes from each of two vectors of N lanes in turn.
  template <int R, int N = W>
  struct Zip {
    static constexpr int of(int l) { return l / R % 2 * N + l / (2 * R) * R + l % R; }
  };

  template <int U>
  struct OfEdge {
    static constexpr int of(int l) { return U * kGroup + l; }
  };

  FG_INLINE V read(const T* row) const {
    if constexpr (kGroup == 4) {
      return Part<T>{size()}.load_few(row + head);
    } else if constexpr (kWhole && kGroup * sizeof(T) == 8) {
      int64_t bits;
      __builtin_memcpy(&bits, row + head, sizeof bits);
      return V(Vec<int64_t>{bits});
    } else {
      return size() == 1 ? V{row[head]} : V{row[head], row[head + 1]};
    }
  }
  template <int U>
  FG_INLINE void write(T* row, V by_edge) const {
    if constexpr (kWhole && kGroup > 1) {
      *reinterpret_cast<typename VectorOf<T, kGroup>::unaligned*>(row + head) =
          pick<OfEdge<U>, kGroup>(by_edge, by_edge);
    } else {
      FG_UNROLL
      for (int h = 0; h < kGroup; ++h)
        if (h == 0 || (h < kGroup - 1 && h < size())) row[head + h] = by_edge[U * kGroup + h];
    }
  }
};

template <class T, class F>
FG_INLINE void for_groups(int64_t heads, F body) {
  int64_t head = 0;
  for (; head + kGroup <= heads; head += kGroup) body(Group<T, true>{head, 0});
  if (kGroup > 1 && head < heads) body(Group<T, false>{head, int(heads - head)});
}

// The number of elements in one block's [head][edge] values.
template <class T>
constexpr int64_t block_size(int64_t heads) {
  return round_up(heads, kGroup) * kBlock<T>;
}

// Reduces over each head's edges, and broadcasts the result back to those edges.
template <int D = 1, class V, class F>
FG_INLINE V over_block(V v, F combine) {
  V other = v;
  exchange<D>(v, other);
  if constexpr (2 * D == kBlock<Lane<V>>)
    return combine(v, other);
  else
    return over_block<2 * D>(combine(v, other), combine);
}
template <class V>
FG_INLINE V block_sum(V v) {
  return over_block(v, [](V a, V b) FG_LAMBDA { return a + b; });
}

}  // namespace fg::FG_ISA

// Step 1 of attention's backward: packs the per-target values that step 2 reads for every edge.
#pragma once
#include "cpu_heads.h"

namespace fg::FG_ISA {

// [targets, heads, 4], so that a few shuffles turn a block's rows into a vector for each field.
// Double precision has two such arrays of two fields.
template <class T>
class Summary {
 public:
  enum { kTargetScore, kPeak, kScale, kDelta, kFields };
  using V = Vec<T>;
  static constexpr int B = kBlock<T>;

  explicit Summary(const AttentionInputs& in)
      : stride_(in.heads * B),
        size_(in.incoming.rows * stride_ + kLanes<T>),
        data_(size_ * kFields / B),
        prefetch_first_(data_, in.incoming.rows, stride_),
        prefetch_last_(data_ + size_, in.incoming.rows, stride_) {
    for (int f = 1; f <= kFields / B; ++f) store(data_ + f * size_ - kLanes<T>, V{});
  }

  // A block's rows in the first array.
  FG_INLINE Rows<T> rows(const uint32_t* nodes) const { return {data_, nodes, stride_}; }

  template <class G>
  FG_INLINE void write(G group, const Rows<T>& rows, V (&field)[kFields]) const {
    FG_UNROLL
    for (int f = 0; f < kFields; f += B) {
      transpose_heads(field + f);
      FG_UNROLL
      for (int u = 0; u < B; ++u)
        Part<T>{group.size() * B}.store(rows.row[u] + f / B * size_ + group.at(), field[f + u]);
    }
  }
  FG_INLINE void read(int64_t at, const Rows<T>& rows, V (&field)[kFields]) const {
    FG_UNROLL
    for (int f = 0; f < kFields; f += B) {
      FG_UNROLL
      for (int u = 0; u < B; ++u) field[f + u] = load(rows.row[u] + f / B * size_ + at);
      transpose_heads(field + f);
    }
  }
  FG_INLINE void prefetch(const uint32_t* nodes) const {
    prefetch_first_(nodes);
    if (B < kFields) prefetch_last_(nodes);
  }

 private:
  // Transposes each head's square of B vectors by B lanes.
  static FG_INLINE void transpose_heads(V* v) {
    if constexpr (B == 2) {
      exchange<1>(v[0], v[1]);
    } else {
      const V a = pick<Zip<1, 0>, W>(v[0], v[1]), b = pick<Zip<1, 2>, W>(v[0], v[1]);
      const V c = pick<Zip<1, 0>, W>(v[2], v[3]), d = pick<Zip<1, 2>, W>(v[2], v[3]);
      v[0] = pick<Zip<2, 0>, W>(a, c), v[1] = pick<Zip<2, 2>, W>(a, c);
      v[2] = pick<Zip<2, 0>, W>(b, d), v[3] = pick<Zip<2, 2>, W>(b, d);
    }
  }
  static constexpr int W = kLanes<T>;
  // In each head, R lanes from each of two vectors in turn, starting at lane S.
  template <int R, int S>
  struct Zip {
    static constexpr int of(int l) {
      return l / 4 * 4 + S + l / R % 2 * W + l % 4 / (2 * R) + l % R;
    }
  };

  const int64_t stride_, size_;
  Buffer<T> data_;
  const Prefetcher<T> prefetch_first_, prefetch_last_;
};

// Fills the summary, a block of nodes at a time.
template <class H, class T>
void summarize(const AttentionBackwardArgs& a, H heads, const Summary<T>& summary) {
  const int64_t targets = a.in.incoming.rows, count = heads.count;
  const int64_t size = round_up(RowBlocks::kWork / edge_cost(count, heads.width) + 1, kBlock<T>);
  parallel_for(ceil_div(targets, size), [&](int64_t task) {
    const Zeroed<T> dots(block_size<T>(count));
    for (int64_t i = task * size; i < min((task + 1) * size, targets); i += kBlock<T>) {
      uint32_t nodes[kBlock<T>];
      for (int u = 0; u < kBlock<T>; ++u) {
        nodes[u] = min(i + u, targets - 1);
        prefetch_own<T>(i + u + kBlock<T>, heads.features, a.grad_out, a.sum);
      }
      heads.dots(dots, heads.rows(a.grad_out, nodes), heads.rows(a.sum, nodes));
      for_groups<T>(count, [&](auto group) FG_LAMBDA {
        const auto gather = [&](const void* array, int64_t stride) FG_LAMBDA {
          return array ? group.gather({array, nodes, stride}) : Vec<T>{};
        };
        Vec<T> fields[] = {gather(a.in.target, count), gather(a.stats, 2 * count),
                           gather(as<T>(a.stats) + count, 2 * count),
                           load(dots + group.at()) + gather(a.weights_delta, count)};
        summary.write(group, summary.rows(nodes), fields);
      });
    }
  });
}

}  // namespace fg::FG_ISA

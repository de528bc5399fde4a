// The filter's matrix product: quantised candidates in panels, and a register tile that turns them
// into a lower bound on each pair's cost.
#pragma once
#include "cpu_quantize.h"

namespace fg::FG_ISA {

using Floats = Vec<float>;
constexpr int L = kLanes<float>;
constexpr int kPanel = kVectors * L;
constexpr int64_t kChunk = 1024, kChunkBytes = 256 << 10;
constexpr int64_t kStride = kChunk + L;  // between the rows of bounds

// The candidates of all graphs, each graph padded to a multiple of 64.
struct Packed {
  int64_t pairs;               // half the width: two 16-bit features share a word
  Buffer<int32_t> panels;      // [panel][pair][kPanel]
  Buffer<float> scale;         // negated
  Buffer<float> low, gap;      // bias - slack, and 2 slack
  bool has_unbounded = false;  // whether any point's slack is infinite
};

// Lower bounds for kRows queries and `panels` panels, starting at candidate `first`.
inline void find_bounds(const Packed& c, int64_t first, int64_t panels, const int32_t* queries,
                        int64_t stride, const float* query_scale, float* out) {
  const int64_t pairs = c.pairs;
  const int32_t* panel = c.panels + first * pairs;
  const float *scale = c.scale + first, *low = c.low + first;
  for (int64_t at = 0; at < panels * kPanel; at += kPanel) {
    Vec<int32_t> sum[kRows][kVectors];
    FG_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FG_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r][v] = Vec<int32_t>{};
    }
    int64_t d = 0;
    do {
      Vec<int32_t> right[kVectors];
      FG_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * L);
      FG_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<int32_t> left = splat(queries[r * stride + d]);
        FG_UNROLL
        for (int v = 0; v < kVectors; ++v) sum[r][v] = dot_pairs(left, right[v], sum[r][v]);
      }
      panel += kPanel;
    } while (++d < pairs);
    FG_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats scales = load(scale + at + v * L), lows = load(low + at + v * L);
      FG_UNROLL
      for (int r = 0; r < kRows; ++r)
        store(
            out + r * kStride + at + v * L,
            fma(__builtin_convertvector(sum[r][v], Floats) * scales, splat(query_scale[r]), lows));
    }
  }
}

// Quantises the graph's candidates [begin, end) into `c`, where the graph starts at `offset`.
template <class T>
void pack(const Problem<T>& p, const Segment& s, const T* center, int64_t begin, int64_t end,
          int64_t offset, Packed& c, Buffer<int32_t>& scratch) {
  const Quantizer<T> quantize(p, center);
  const int64_t stride = round_up(c.pairs, L);
  int32_t* rows = scratch.reserve(L * stride);
  for (int64_t first = begin; first < end; first += L) {
    __builtin_memset(rows, 0, L * stride * sizeof(int32_t));
    for (int64_t j = first; j < first + L; ++j) {
      Quantized x{};
      if (j < s.candidates)
        x = quantize(p.base_row(s.first + j),
                     reinterpret_cast<int16_t*>(rows + (j - first) * stride));
      const bool bounded = x.slack < kInfinity<float>;
      c.scale[offset + j] = -x.scale;
      c.low[offset + j] = !x.finite ? kInfinity<float>
                          : bounded ? x.bias - x.slack
                                    : -kLargest<float>;
      c.gap[offset + j] = 2 * x.slack;
      if (j < s.candidates && !bounded) __atomic_store_n(&c.has_unbounded, true, __ATOMIC_RELAXED);
    }
    int32_t* out = c.panels + (offset + first) / kPanel * kPanel * c.pairs + first % kPanel;
    for (int64_t d = 0; d < c.pairs; d += L) {
      Vec<int32_t> square[L];
      FG_UNROLL
      for (int l = 0; l < L; ++l) square[l] = load(rows + l * stride + d);
      transpose(square);
      for (int l = 0; l < min<int64_t>(L, c.pairs - d); ++l)
        store(out + (d + l) * kPanel, square[l]);
    }
  }
}

}  // namespace fg::FG_ISA

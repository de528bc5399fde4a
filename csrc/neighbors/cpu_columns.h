// Transposes rows while loading them, so that each vector holds one feature of many rows.
#pragma once
#include "../common/cpu_lanes.h"

namespace fg::FG_ISA {

#if defined(__AVX2__)
// Four features of as many rows as a vector has lanes. The loads do most of the transposing.
FG_INLINE void four_columns(const float* const* rows, int64_t f, Vec<float>* out) {
  const auto piece = [=](int l) FG_LAMBDA { return _mm_loadu_ps(rows[l] + f); };
#if defined(__AVX512F__)
#define FG_SHUFFLE(a, b, picks) _mm512_maskz_shuffle_ps(0xffff, a, b, picks)
  const auto pieces = [=](int l) FG_LAMBDA {
    __m512 v = _mm512_zextps128_ps512(piece(l));
    v = _mm512_mask_broadcast_f32x4(v, 0x00f0, piece(l + 4));
    v = _mm512_mask_broadcast_f32x4(v, 0x0f00, piece(l + 8));
    return _mm512_mask_broadcast_f32x4(v, 0xf000, piece(l + 12));
  };
#else
#define FG_SHUFFLE _mm256_shuffle_ps
  const auto pieces = [=](int l) FG_LAMBDA { return _mm256_set_m128(piece(l + 4), piece(l)); };
#endif
  const auto a = pieces(0), b = pieces(1), c = pieces(2), d = pieces(3);
  const auto ab01 = FG_SHUFFLE(a, b, 0x44), ab23 = FG_SHUFFLE(a, b, 0xee);
  const auto cd01 = FG_SHUFFLE(c, d, 0x44), cd23 = FG_SHUFFLE(c, d, 0xee);
  out[0] = FG_SHUFFLE(ab01, cd01, 0x88), out[1] = FG_SHUFFLE(ab01, cd01, 0xdd);
  out[2] = FG_SHUFFLE(ab23, cd23, 0x88), out[3] = FG_SHUFFLE(ab23, cd23, 0xdd);
#undef FG_SHUFFLE
}
#endif

// Calls use(f, vector) for each feature begin <= f < end in order, with one row in each lane.
template <class T, class F>
FG_INLINE void for_columns(const T* const* rows, int64_t begin, int64_t end, F use) {
  constexpr int W = kLanes<T>;
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    Vec<T> four[4];
    for (; begin + 4 <= end; begin += 4) {
      four_columns(rows, begin, four);
      FG_UNROLL
      for (int l = 0; l < 4; ++l) use(begin + l, four[l]);
    }
    if (begin < end && end >= 4) {  // loads the last four, and uses only the new ones
      four_columns(rows, end - 4, four);
      FG_UNROLL
      for (int l = 1; l < 4; ++l)
        if (end - 4 + l >= begin) use(end - 4 + l, four[l]);
      return;
    }
  }
#endif
  for (; begin < end; begin += W) {
    const Part<T> part{int(min<int64_t>(W, end - begin))};
    Vec<T> square[W];
    FG_UNROLL
    for (int l = 0; l < W; ++l) square[l] = part.load(rows[l] + begin);
    transpose(square);
    FG_UNROLL
    for (int l = 0; l < W; ++l)
      if (l < part.n) use(begin + l, square[l]);
  }
}

}  // namespace fg::FG_ISA

// Loads and stores for rows in bfloat16. All arithmetic on them is done in float.
#pragma once
#include "cpu_lanes.h"
#include "types.h"

namespace fg::FG_ISA {

struct BFloat16 {
  uint16_t bits;  // the upper 16 bits of a float
};

// The type in which features stored as S are summed.
template <class S>
using Accumulator = std::conditional_t<std::is_same_v<S, BFloat16>, float, S>;

// Calls body(S{}) for the type S of the features.
template <class F>
FG_INLINE void with_storage(Dtype dtype, F body) {
  dtype == Dtype::F64 ? body(double{}) : dtype == Dtype::F32 ? body(float{}) : body(BFloat16{});
}

FG_INLINE Vec<float> load(const BFloat16* p) {
  using Words = Vec<uint32_t>;
#if defined(__AVX512F__)
  return Vec<float>(Words(_mm512_maskz_cvtepu16_epi32(-1, _mm256_loadu_epi16(p))) << 16);
#elif defined(__AVX2__)
  const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(p));
  return Vec<float>(Words(_mm256_cvtepu16_epi32(halves)) << 16);
#else
  Vec<uint16_t, kLanes<float>> halves;
  __builtin_memcpy(&halves, p, sizeof halves);
  return Vec<float>(__builtin_convertvector(halves, Words) << 16);
#endif
}

// Rounds to nearest, ties to even. NaN is handled separately, since rounding could make it a
// number.
FG_INLINE Vec<uint16_t, kLanes<float>> to_bfloat16(Vec<float> v) {
  const Vec<uint32_t> word = Vec<uint32_t>(v), rounded = (word + 0x7fff + (word >> 16 & 1)) >> 16;
  return __builtin_convertvector(v == v ? rounded : 0x7fc0, Vec<uint16_t, kLanes<float>>);
}

FG_INLINE void store(BFloat16* p, Vec<float> v) {
  const auto halves = to_bfloat16(v);
  __builtin_memcpy(p, &halves, sizeof halves);
}

// Partial loads and stores, overloaded so that the same kernel works for every storage type.
template <class T>
FG_INLINE Vec<T> load(const Part<T>& part, const T* p) {
  return part.load(p);
}
template <class T>
FG_INLINE void store(const Part<T>& part, T* p, Vec<T> v) {
  part.store(p, v);
}

FG_INLINE Vec<float> load(const Part<float>& part, const BFloat16* p) {
#if defined(__AVX512F__)
  const __m256i halves = _mm256_maskz_loadu_epi16(part.mask, p);
  return Vec<float>(Vec<uint32_t>(_mm512_maskz_cvtepu16_epi32(-1, halves)) << 16);
#else
  if (part.n == kLanes<float>) return load(p);
  Vec<uint32_t> words{};
  for (int l = 0; l < part.n; ++l) words[l] = p[l].bits;
  return Vec<float>(words << 16);
#endif
}

FG_INLINE void store(const Part<float>& part, BFloat16* p, Vec<float> v) {
  const auto halves = to_bfloat16(v);
#if defined(__AVX512F__)
  _mm256_mask_storeu_epi16(p, part.mask, __m256i(halves));
#else
  if (part.n == kLanes<float>) return void(__builtin_memcpy(p, &halves, sizeof halves));
  for (int l = 0; l < part.n; ++l) p[l].bits = halves[l];
#endif
}

// A `Tile` that also reads and writes rows of bfloat16.
template <class T, int N>
struct AnyTile : Tile<T, N> {
  using Base = Tile<T, N>;
  using Base::load, Base::store, Base::prefetch, Base::offset, Base::tail, Base::before, Base::W;

  explicit AnyTile(const Base& tile) : Base(tile) {}

  FG_INLINE Vec<T> load(const BFloat16* row, int v) const {
    const BFloat16* p = row + offset + v * W;
    if (v == N - 1) return FG_ISA::load(tail, N > 4 ? row + offset + this->last : p);
    return N > 4 && v == N - 2 ? FG_ISA::load(before, p) : FG_ISA::load(p);
  }
  FG_INLINE void store(BFloat16* row, int v, Vec<T> value) const {
    BFloat16* p = row + offset + v * W;
    if (v == N - 1) return FG_ISA::store(tail, p, value);
    N > 4 && v == N - 2 ? FG_ISA::store(before, p, value) : FG_ISA::store(p, value);
  }
  FG_INLINE void prefetch(const BFloat16* row) const {
    FG_UNROLL
    for (int at = 0; at < N * W; at += 32) __builtin_prefetch(row + offset + at);
    if (N * W % 32 || tail.n < W) __builtin_prefetch(row + offset + N * W - 1);
  }
};

// As `for_tiles`, for rows that are stored as S.
template <class S, int kMost = 8, class F>
FG_INLINE void for_tiles_of(int64_t width, F body) {
  for_tiles<Accumulator<S>, kMost>(width, [&](auto tile) FG_LAMBDA { body(AnyTile(tile)); });
}

}  // namespace fg::FG_ISA

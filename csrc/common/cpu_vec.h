// The SIMD vector type of all CPU kernels. It uses the vector extensions of GCC and Clang, at the
// width of the instruction set being compiled, and intrinsics only where those are not enough.
#pragma once
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifdef __OPTIMIZE__
#define FG_LAMBDA __attribute__((always_inline))
#else  // forced inlining makes a sanitised build take ten times as long
#define FG_LAMBDA
#endif
#define FG_INLINE inline FG_LAMBDA
#define FG_UNROLL _Pragma("GCC unroll 32")

// Calls the float (_ps) or the double (_pd) version of an intrinsic, depending on T.
#define FG_BY_TYPE(name, ...)      \
  if constexpr (sizeof(T) == 4)    \
    return name##_ps(__VA_ARGS__); \
  else                             \
    return name##_pd(__VA_ARGS__)

namespace fg::FG_ISA {

#if defined(__AVX512F__)
constexpr int kBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kBytes = 16, kRegisters = 32;
#else
constexpr int kBytes = 16, kRegisters = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
};
template <class T, int N = kBytes / sizeof(T)>
using Vec = typename VectorOf<T, N>::type;
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;  // as wide as T
template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;

template <class T>
constexpr int kLanes = kBytes / sizeof(T);
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kLargest = std::numeric_limits<T>::max();
template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// These work on scalars and vectors. If either argument is NaN, both return b.
template <class V>
FG_INLINE V min(V a, V b) {
  return a < b ? a : b;
}
template <class V>
FG_INLINE V max(V a, V b) {
  return a > b ? a : b;
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <class T>
FG_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};
}

template <class T, size_t... I>
FG_INLINE Vec<T> iota(std::index_sequence<I...>) {
  return Vec<T>{T(I)...};
}
template <class T>
FG_INLINE Vec<T> iota() {
  return iota<T>(std::make_index_sequence<kLanes<T>>());
}

// Restricted to arithmetic types, or Clang would try to form a vector of BFloat16 for overloads.
template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
FG_INLINE Vec<T> load(const T* p) {
  Vec<T> v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}
template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
FG_INLINE void store(T* p, Vec<T> v) {
  *reinterpret_cast<typename VectorOf<T, kLanes<T>>::unaligned*>(p) = v;
}

// Loads and stores of the first n lanes, 0 <= n <= kLanes. A load sets the other lanes to zero,
// without reading their memory.
template <class T>
struct Part {
  int n;
  // A load for a few elements at a random address. A masked load waits for every cache line that
  // its vector spans, even masked ones, so this uses the narrowest vector that holds n elements.
  FG_INLINE Vec<T> load_few(const T* p) const {
    if (n == 1) return Vec<T>{*p};
#if defined(__AVX512F__)
    const __mmask8 words = (1u << n * sizeof(T) / 4) - 1;
    if (n * sizeof(T) <= 16) return Vec<T>(_mm512_zextsi128_si512(_mm_maskz_loadu_epi32(words, p)));
    if (n * sizeof(T) <= 32)
      return Vec<T>(_mm512_maskz_broadcast_i32x8(0xff, _mm256_maskz_loadu_epi32(words, p)));
#endif
    return load(p);
  }

#if defined(__AVX512F__)
  uint16_t mask = (1u << n) - 1;
  FG_INLINE Vec<T> load(const T* p) const { FG_BY_TYPE(_mm512_maskz_loadu, mask, p); }
  FG_INLINE void store(T* p, Vec<T> v) const { FG_BY_TYPE(_mm512_mask_storeu, p, mask, v); }
#else
#if defined(__AVX2__)
  __m256i mask = __m256i(iota<Int<T>>() < n);
  FG_INLINE Vec<T> load(const T* p) const { FG_BY_TYPE(_mm256_maskload, p, mask); }
#else
  FG_INLINE Vec<T> load(const T* p) const {
    if (n == kLanes<T>) return FG_ISA::load(p);
    if constexpr (kLanes<T> == 2)
      return Vec<T>{n ? p[0] : 0, 0};
    else
      return Vec<T>{n ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
  }
#endif
  FG_INLINE void store(T* p, Vec<T> v) const {
    if (n == kLanes<T>) return FG_ISA::store(p, v);
    FG_UNROLL
    for (int l = 0; l < kLanes<T> - 1; ++l)
      if (l < n) p[l] = v[l];
  }
#endif
};

// a b + c, fused where the processor can.
template <class V, class T = Lane<V>>
FG_INLINE V fma(V a, V b, V c) {
#if defined(__AVX512F__)
  FG_BY_TYPE(_mm512_fmadd, a, b, c);
#elif defined(__AVX2__)
  FG_BY_TYPE(_mm256_fmadd, a, b, c);
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 4)
    return vfmaq_f32(c, a, b);
  else
    return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

// Treats each 32-bit lane as two 16-bit integers, and returns sum + a₀ b₀ + a₁ b₁. This does twice
// as many multiplications per instruction as a float FMA.
FG_INLINE Vec<int32_t> dot_pairs(Vec<int32_t> a, Vec<int32_t> b, Vec<int32_t> sum) {
#if defined(__AVX512F__)
  // In assembly, because GCC 12 copies the accumulator around the intrinsic.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#elif defined(__AVX2__)
  return sum + Vec<int32_t>(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__aarch64__)
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
  return sum + Vec<int32_t>(_mm_madd_epi16(__m128i(a), __m128i(b)));
#endif
}

// Packs the result of a vector comparison into one bit per lane.
template <class M, class T = Lane<M>>
FG_INLINE unsigned bits(M mask) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4)
    return _mm512_movepi32_mask(__m512i(mask));
  else
    return _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return sizeof(T) == 4 ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(__x86_64__)
  return sizeof(T) == 4 ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
  unsigned found = 0;
  FG_UNROLL
  for (int l = 0; l < kLanes<T>; ++l) found |= mask[l] & (1 << l);
  return found;
#endif
}

// bits(a <= b), which AVX-512 gives in one instruction.
template <class V, class T = Lane<V>>
FG_INLINE unsigned at_most(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4)
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
  else
    return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ);
#else
  return bits(a <= b);
#endif
}

FG_INLINE int count_lanes(unsigned mask) {
#if defined(__POPCNT__)
  return __builtin_popcount(mask);
#else
  return (0x4332322132212110 >> 4 * mask) & 7;  // at most four lanes
#endif
}

// The shuffle table of `compress` on AVX2. For each mask of N lanes, it lists the indices of the
// selected 32-bit words, in four bits each.
template <int N>
struct Selections {
  uint32_t words[1 << N] = {};
  constexpr Selections() {
    for (int mask = 0; mask < 1 << N; ++mask)
      for (int word = 7; word >= 0; --word)
        if (mask >> word * N / 8 & 1) words[mask] = words[mask] << 4 | word;
  }
};

// Stores the lanes selected by `mask` consecutively. It may write up to a whole vector at p.
template <class T>
FG_INLINE void compress(T* p, Vec<T> v, unsigned mask) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4)
    store(p, Vec<T>(_mm512_maskz_compress_epi32(mask, __m512i(v))));
  else
    store(p, Vec<T>(_mm512_maskz_compress_epi64(mask, __m512i(v))));
#elif defined(__AVX2__)
  static constexpr Selections<kLanes<T>> kTable;
  const Vec<uint32_t> order = splat(kTable.words[mask]) >> 4 * iota<uint32_t>();
  store(p, Vec<T>(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(order))));
#else
  FG_UNROLL
  for (int l = 0; l < kLanes<T>; ++l) {
    *p = v[l];
    p += mask >> l & 1;
  }
#endif
}

// Returns v[index[l]] in each lane l. Unless kPermutes<T> is true, every index must be 0.
template <class T>
constexpr bool kPermutes = kBytes == 64 || (kBytes == 32 && sizeof(T) == 4);
template <class V, class T = Lane<V>>
FG_INLINE V permute(V v, [[maybe_unused]] Vec<Int<T>> index) {
#if defined(__AVX512F__)
  FG_BY_TYPE(_mm512_maskz_permutexvar, -1, __m512i(index), v);
#else
#if defined(__AVX2__)
  if constexpr (kPermutes<T>) return _mm256_permutevar8x32_ps(v, __m256i(index));
#endif
  return splat(v[0]);
#endif
}

}  // namespace fg::FG_ISA

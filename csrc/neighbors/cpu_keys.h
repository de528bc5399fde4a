// Vectors of (cost, index) keys, and sorting networks that sort all lanes at once. Keys are ordered
// by cost, and then by index. No cost is NaN or -0.
#pragma once
#include "../common/cpu_lanes.h"

namespace fg::FG_ISA {

// A vector of costs becomes kParts vectors of keys. The cost in lane l goes to lane l / kParts of
// part l % kParts. order(a, b) leaves the lower key of each lane in a, and the higher in b.
template <class T>
struct Keys;

template <>
struct Keys<double> {
  static constexpr int kParts = 1;
  Vec<double> costs;
  Vec<int64_t> ids;

  static FG_INLINE void pack(Vec<double> cost, Vec<int64_t> id, Keys* parts) {
    *parts = {cost, id};
  }
  static FG_INLINE void unpack(const Keys* parts, Vec<double>& cost, Vec<int64_t>& id) {
    cost = parts->costs, id = parts->ids;
  }
  static FG_INLINE void order(Keys& a, Keys& b) {
    const auto swap = (b.costs < a.costs) | ((b.costs == a.costs) & (b.ids < a.ids));
    const Keys low{min(a.costs, b.costs), swap ? b.ids : a.ids};
    b = {max(a.costs, b.costs), swap ? a.ids : b.ids};
    a = low;
  }
};

// A key is the cost, as an integer that sorts like it, followed by 31 bits of index. Read as a
// double, that is a positive number. Every instruction set has a minimum and a maximum of doubles,
// but not of 64-bit integers.
template <>
struct Keys<float> {
  static constexpr int kParts = 2;
  using Words = Vec<uint64_t>;
  static constexpr uint64_t kLowHalf = 0xffffffff, kIndex = INT32_MAX;
  Vec<double> packed;

  static FG_INLINE void pack(Vec<float> cost, Vec<int32_t> id, Keys* parts) {
    const Vec<int32_t> word = Vec<int32_t>(cost);
    const Words ordered = Words(word ^ ((word >> 31) | INT32_MIN));
    parts[0].packed = Vec<double>((ordered & kLowHalf) << 31 | (Words(id) & kIndex));
    parts[1].packed = Vec<double>(ordered >> 32 << 31 | Words(id) >> 32);
  }
  static FG_INLINE void unpack(const Keys* parts, Vec<float>& cost, Vec<int32_t>& id) {
    const Words even = Words(parts[0].packed), odd = Words(parts[1].packed);
    const Vec<int32_t> ordered = Vec<int32_t>(even >> 31 | odd >> 31 << 32);
    cost = Vec<float>(ordered ^ ((~ordered >> 31) | INT32_MIN));
    id = Vec<int32_t>((even & kIndex) | (odd & kIndex) << 32);
  }
  static FG_INLINE void order(Keys& a, Keys& b) {
    const Vec<double> x = a.packed, y = b.packed;
#if defined(__AVX512F__)  // some processors run these twice as fast on integers
    a.packed = Vec<double>(min(Words(x), Words(y))),
    b.packed = Vec<double>(max(Words(x), Words(y)));
#elif defined(__AVX2__)
    a.packed = _mm256_min_pd(x, y), b.packed = _mm256_max_pd(x, y);
#elif defined(__x86_64__)
    a.packed = _mm_min_pd(x, y), b.packed = _mm_max_pd(x, y);
#else
    a.packed = vminq_f64(x, y), b.packed = vmaxq_f64(x, y);
#endif
  }
};

constexpr int kFewestKeys = 8;

// The comparisons that sort N keys, by Batcher's odd-even merge sort. With kBitonic, the fewer
// comparisons that sort N keys which first rise and then fall.
template <int N, bool kBitonic>
struct Network {
  int count = 0, low[4 * N] = {}, high[4 * N] = {};

  constexpr Network() {
    for (int apart = N / 2; kBitonic && apart; apart /= 2)
      for (int i = 0; i < N; ++i)
        if (!(i & apart)) low[count] = i, high[count++] = i + apart;
    for (int run = 1; !kBitonic && run < N; run *= 2)
      for (int apart = run; apart; apart /= 2)
        for (int i = apart % run; i + apart < N; ++i)
          if ((i - apart % run) / apart % 2 == 0 && i / (2 * run) == (i + apart) / (2 * run))
            low[count] = i, high[count++] = i + apart;
  }
};

template <int N, bool kBitonic, class K, size_t... I>
void sort_in_registers(K* keys, std::index_sequence<I...>) {
  constexpr Network<N, kBitonic> kNetwork;
  K held[N];
  FG_UNROLL
  for (int i = 0; i < N; ++i) held[i] = keys[i];
  (K::order(held[kNetwork.low[I]], held[kNetwork.high[I]]), ...);
  FG_UNROLL
  for (int i = 0; i < N; ++i) keys[i] = held[i];
}

// Sorts n keys, a power of two from kFewestKeys on. With kBitonic, they first rise and then fall.
template <bool kBitonic, class K>
void sort_keys(K* keys, int64_t n) {
  if (n == 8)
    return sort_in_registers<8, kBitonic>(keys,
                                          std::make_index_sequence<Network<8, kBitonic>().count>());
  if (n == 16)
    return sort_in_registers<16, kBitonic>(
        keys, std::make_index_sequence<Network<16, kBitonic>().count>());
  const int64_t half = n / 2;
  if (!kBitonic) sort_keys<false>(keys, half), sort_keys<false>(keys + half, half);
  for (int64_t i = 0; i < half; ++i) K::order(keys[i], keys[kBitonic ? half + i : n - 1 - i]);
  sort_keys<true>(keys, half), sort_keys<true>(keys + half, half);
}

}  // namespace fg::FG_ISA

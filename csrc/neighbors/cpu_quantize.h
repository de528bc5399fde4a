// Converts points to 16-bit integers, and computes their terms of the error bound that
// docs/neighbors.md derives.
//
// Each centred point is scaled to a length just under 2^15 and rounded, which moves it by at most
// √D / 2. So ρ ≈ √D / 2^15, and by Cauchy-Schwarz the integer product cannot overflow. The whole
// error is split into a `slack` for each of the two points, and a candidate's `bias` is its h.
//
// Integers are used because they multiply as fast as bfloat16 does, every instruction set has them,
// and their error is a thirtieth of bfloat16's at D = 64.
#pragma once
#include "cpu_search.h"

namespace fg::FG_ISA {

struct Quantized {
  float scale;  // the centred point is about this times the integers
  float bias;
  float slack;  // infinite where the point is too large to bound: it is then always scored directly
  bool finite;
};

template <class T>
class Quantizer {
 public:
  using V = Vec<T>;
  static constexpr int W = kLanes<T>;

  // Approximates each feature's median, so that outliers do not move the centre. It takes medians
  // of three, three times over, from a sample of 27 rows. `center` must have room for whole
  // vectors.
  static void find_center(const Problem<T>& p, const Segment& s, T* center) {
    constexpr int64_t kSample = 27;
    const int64_t sample = min(kSample, s.candidates);
    const T* rows[kSample];
    int64_t used = 0;
    for (int64_t n = 0; n < sample; ++n) {
      rows[used] = p.base_row(s.first + n * s.candidates / sample);
      used += p.finite(rows[used]);
    }
    for (int64_t f = 0; f < p.width; f += W) {
      const Part<T> part{int(min<int64_t>(W, p.width - f))};
      V v[kSample] = {};
      for (int64_t n = 0; used && n < kSample; ++n)
        v[n] = part.load(rows[n < used ? n : n % used] + f);
      for (int64_t third = kSample / 3; third; third /= 3)
        for (int64_t n = 0; n < third; ++n) {
          const V a = v[n], b = v[n + third], c = v[n + 2 * third];
          v[n] = max(min(a, b), min(max(a, b), c));
        }
      store(center + f, v[0]);
    }
  }

  Quantizer(const Problem<T>& p, const T* center) : p_(p), center_(center) {
    constexpr float kRounding = 0x1p-24f;
    const float root = __builtin_sqrtf(p.width),
                sum_error = (min(p.width, kRunFeatures) + p.width / W + 12) * kRounding;
    length_ = (32767 - root) / (1 + sum_error);
    const float moved = root / (2 * length_);
    relative_ = 1.01f * (2 * moved + moved * moved) / 2 + 4 * sum_error;
    smallest_ = p.width * 1e-36f;
    absolute_ = p.width * 1e-37f;
    if (!p.euclidean) absolute_ += 2 * sum_error * float(sum_across(p.span.dot(center, center))[0]);
  }

  // Writes the row's integers to `out`, padded with zeros to whole vectors.
  FG_INLINE Quantized operator()(const T* row, int16_t* out) const {
    const Span<T>& span = p_.span;
    const auto square = [](V x, V mean, V sum) FG_LAMBDA { return fma(x - mean, x - mean, sum); };
    const T squared = sum_across(span.fold(square, row, center_))[0];
    if (!(squared < T(1e36) && absolute_ < 1e29f && length_ > 1024)) {
      __builtin_memset(out, 0, round_up(p_.width, W) * sizeof(int16_t));
      return {0, 0, kInfinity<float>, p_.finite(row)};
    }
    const float bounded = max(float(squared), smallest_),
                scale = __builtin_sqrtf(bounded) / length_;
    const T inverse = 1 / T(scale);
    const auto put = [&](int64_t f, V x) FG_LAMBDA {
      using Shorts = Vec<int16_t, W>;
      using Words = Vec<int32_t, W>;
      constexpr T shift = sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52;  // adding it rounds to an integer
      const V rounded = fma(x - load(center_ + f), splat(inverse), splat(shift)) - shift;
      const Shorts shorts =
          __builtin_convertvector(__builtin_convertvector(rounded, Words), Shorts);
      __builtin_memcpy(out + f, &shorts, sizeof shorts);
    };
    for (int64_t f = 0; f < span.last; f += W) put(f, load(row + f));
    put(span.last, span.tail.load(row + span.last));

    const auto along = [](V x, V mean, V sum) FG_LAMBDA { return fma(mean - x, mean, sum); };
    const T bias = p_.euclidean ? squared / 2 : sum_across(span.fold(along, row, center_))[0];
    return {scale, float(bias), relative_ * bounded + absolute_, true};
  }

 private:
  const Problem<T>& p_;
  const T* center_;
  float length_, relative_, absolute_;
  float smallest_;  // the least squared length assumed, because squares may underflow
};

}  // namespace fg::FG_ISA

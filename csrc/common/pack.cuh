// A pack is V consecutive features that one instruction loads or stores, in up to 16 bytes. All
// arithmetic on them is done in float.
#pragma once
#include <initializer_list>
#include <type_traits>

#include "launch.cuh"

#define FG_DEVICE __device__ __forceinline__

namespace fg::cuda {

FG_DEVICE int lane_index() { return threadIdx.x % kWarp; }
FG_DEVICE int64_t warp_index() { return int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp; }
FG_DEVICE int64_t thread_index() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }

constexpr float kInfinity = __builtin_huge_valf(), kLargest = 0x1.fffffep127f;

FG_DEVICE bool is_finite(float x) { return fabsf(x) <= kLargest; }

// Index it only by constants, or in unrolled loops, so that it stays in registers.
template <int N>
struct Floats {
  float item[N];
  FG_DEVICE float& operator[](int i) { return item[i]; }
  FG_DEVICE float operator[](int i) const { return item[i]; }
};

// The raw bits are converted only on use, so that several loads can be in flight at once.
template <class T, int V>
struct Pack {
  static constexpr int kBytes = V * sizeof(T);
  unsigned word[(kBytes + 3) / 4];

  FG_DEVICE float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(word[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      return __half2float(__ushort_as_half((unsigned short)(word[i / 2] >> (i % 2 * 16))));
    } else {
      return __uint_as_float(i % 2 ? word[i / 2] & 0xffff0000 : word[i / 2] << 16);
    }
  }

  // Sets element i, rounding to nearest. That element must be zero beforehand.
  FG_DEVICE void set(int i, float x) {
    if constexpr (std::is_same_v<T, float>) {
      word[i] = __float_as_uint(x);
    } else if constexpr (std::is_same_v<T, __half>) {
      word[i / 2] |= unsigned(__half_as_ushort(__float2half_rn(x))) << (i % 2 * 16);
    } else {
      word[i / 2] |= unsigned(__bfloat16_as_ushort(__float2bfloat16_rn(x))) << (i % 2 * 16);
    }
  }
};

// Loads elements [at, at + V) of an array that this kernel never writes. Zeros if not `wanted`.
template <class T, int V>
FG_DEVICE Pack<T, V> load(const void* array, int64_t at, bool wanted = true) {
  Pack<T, V> pack{};
  if (!wanted) return pack;
  const void* from = static_cast<const T*>(array) + at;
  constexpr int kBytes = Pack<T, V>::kBytes;
  if constexpr (kBytes == 2) {
    pack.word[0] = __ldg(static_cast<const unsigned short*>(from));
  } else if constexpr (kBytes == 4) {
    pack.word[0] = __ldg(static_cast<const unsigned*>(from));
  } else if constexpr (kBytes == 8) {
    const uint2 w = __ldg(static_cast<const uint2*>(from));
    pack.word[0] = w.x, pack.word[1] = w.y;
  } else {
#pragma unroll
    for (int i = 0; i < kBytes / 4; i += 4) {
      const uint4 w = __ldg(static_cast<const uint4*>(from) + i / 4);
      pack.word[i] = w.x, pack.word[i + 1] = w.y, pack.word[i + 2] = w.z, pack.word[i + 3] = w.w;
    }
  }
  return pack;
}

// One float, or `otherwise` if the array is null or the float not `wanted`.
FG_DEVICE float load_or(float otherwise, const void* array, int64_t at, bool wanted = true) {
  return array && wanted ? __ldg(static_cast<const float*>(array) + at) : otherwise;
}

static __device__ const uint4 kZeros[2] = {};

// Reads the same pack from any row of an array. It is made for inner loops: an address takes one
// instruction, and a load needs no bounds test. For a null array, or a lane that is not `inside`
// the row, it points at zeros with a stride of 0.
template <class T, int V>
struct Strided {
  const char* first;
  unsigned stride;

  FG_DEVICE Strided(const void* array, int width, int offset, bool inside) {
    inside &= array != nullptr;
    first = static_cast<const char*>(inside ? array : kZeros) + (inside ? offset * sizeof(T) : 0);
    stride = inside ? unsigned(width * sizeof(T)) : 0;
    pin(first), pin(stride);
  }
  FG_DEVICE Pack<T, V> operator[](unsigned row) const { return or_zeros(row, true); }
  FG_DEVICE Pack<T, V> or_zeros(unsigned row, bool wanted) const {
    Pack<T, V> pack = load<T, V>(first + uint64_t(row) * stride, 0, wanted);
#pragma unroll
    for (unsigned& word : pack.word) pin(word);
    return pack;
  }
};

// Writes values[0], ..., values[V - 1] from element `at` on.
template <class T, int V, class Values>
FG_DEVICE void store(void* array, int64_t at, const Values& values) {
  Pack<T, V> pack{};
#pragma unroll
  for (int i = 0; i < V; ++i) pack.set(i, values[i]);
  void* to = static_cast<T*>(array) + at;
  constexpr int kBytes = Pack<T, V>::kBytes;
  if constexpr (kBytes == 2) {
    *static_cast<unsigned short*>(to) = (unsigned short)pack.word[0];
  } else if constexpr (kBytes == 4) {
    *static_cast<unsigned*>(to) = pack.word[0];
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(to) = {pack.word[0], pack.word[1]};
  } else {
#pragma unroll
    for (int i = 0; i < kBytes / 4; i += 4)
      static_cast<uint4*>(to)[i / 4] = {pack.word[i], pack.word[i + 1], pack.word[i + 2],
                                        pack.word[i + 3]};
  }
}

// Sums each value over aligned groups of `lanes`, a power of two. The whole warp must call it.
template <int N>
FG_DEVICE void sum_lanes(Floats<N>& values, int lanes) {
  for (int apart = lanes / 2; apart > 0; apart /= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += __shfl_xor_sync(kAllLanes, values[i], apart);
  }
}

template <class T, int V>
struct Format {
  using Type = T;
  static constexpr int kPack = V;
};

// Calls `body(Format<T, 1>())` for the type of the features.
template <class Body>
void with_type(Dtype dtype, Body body) {
  if (dtype == Dtype::F32) return body(Format<float, 1>());
  if (dtype == Dtype::F16) return body(Format<__half, 1>());
  body(Format<__nv_bfloat16, 1>());
}

// Calls `body(Format<T, V>())` with the widest pack (16 bytes, two features or one) to which every
// row of these arrays is aligned. The pointers matter too, since a view may start at any offset.
template <class Body>
void with_format(Dtype dtype, int64_t width, std::initializer_list<const void*> features,
                 std::initializer_list<const void*> floats, Body body) {
  with_type(dtype, [&](auto format) {
    using T = typename decltype(format)::Type;
    constexpr int kWidest = 16 / sizeof(T);
    uintptr_t starts = width;
    for (const void* array : features) starts |= reinterpret_cast<uintptr_t>(array) / sizeof(T);
    for (const void* array : floats) starts |= reinterpret_cast<uintptr_t>(array) / sizeof(float);
    if (starts % kWidest == 0) return body(Format<T, kWidest>());
    if (starts % 2 == 0) return body(Format<T, 2>());
    body(format);
  });
}

}  // namespace fg::cuda

// The part of the DLPack 1.x binary interface through which the bindings read a tensor.
// torch.Tensor offers it in the capsule `__dlpack_c_exchange_api__`.
#pragma once
#include <cstdint>

namespace fg::dlpack {

constexpr int32_t kCpu = 1;
constexpr uint8_t kInt = 0, kFloat = 2, kBfloat = 4;

// A view of a tensor. Its shape and strides belong to that tensor.
struct Tensor {
  void* data;
  int32_t device_type, device;
  int32_t dims;
  uint8_t kind, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;  // strides count elements
  uint64_t byte_offset;
};

struct Exchange {
  uint32_t major, minor;
  const Exchange* older;
  void* unused[3];
  int (*view)(void* python_object, Tensor* out);  // returns non-zero after setting a Python error
};

}  // namespace fg::dlpack

// Converts a torch tensor to an `Array` for the bindings, and validates it. Tensors are read
// through DLPack, so the extensions do not link libtorch.
#pragma once
#include <pybind11/pybind11.h>
#include <sys/mman.h>

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "dlpack.h"
#include "types.h"

namespace fg {

constexpr uint8_t kDtypeBits[] = {32, 64, 16, 16, 32, 64};  // in the order of Dtype

inline Dtype accumulator(Dtype dtype) { return dtype == Dtype::F64 ? Dtype::F64 : Dtype::F32; }

struct Array {
  static constexpr int kMaxDims = 3;
  bool present = false;  // false for None
  void* data = nullptr;
  Dtype dtype = Dtype::F32;
  int device = -1;  // -1 for the CPU
  int dims = 0;
  PyObject* object = nullptr;  // borrowed for the call
  int64_t shape[kMaxDims] = {}, stride[kMaxDims] = {};

  bool contiguous() const {
    int64_t expected = 1;
    bool dense = true;
    for (int d = dims - 1; d >= 0; expected *= shape[d--])
      dense &= shape[d] == 1 || stride[d] == expected;
    return dense || expected == 0;
  }
};

using A = const Array&;

// The page faults of writing a new output in 4 kB pages can take longer than computing it.
inline void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = (uintptr_t(memory) + kHuge - 1) & -kHuge;
  const uintptr_t last = (uintptr_t(memory) + bytes) & -kHuge;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

inline void ask_for_huge_pages(A a) {
  if (!a.present || a.device >= 0) return;
  size_t bytes = kDtypeBits[int(a.dtype)] / 8;
  for (int d = 0; d < a.dims; ++d) bytes *= a.shape[d];
  ask_for_huge_pages(a.data, bytes);
}

// Returns an array's data pointer after checking its type, shape, layout and device.
struct Checker {
  const char* op;
  int device;

  void require(bool ok, const char* what) const {
    if (!ok) throw std::invalid_argument(std::string(op) + ": " + what);
  }

  void* strided(const Array& a, const char* name, Dtype dtype,
                std::initializer_list<int64_t> shape) const {
    bool ok = a.present && a.dtype == dtype && a.device == device && a.dims == int(shape.size());
    for (int d = 0; ok && d < a.dims; ++d) ok = a.shape[d] == shape.begin()[d];
    if (!ok) require(false, (std::string(name) + " has the wrong type, shape or device").c_str());
    return a.data;
  }

  template <class T = void>
  T* dense(const Array& a, const char* name, Dtype dtype,
           std::initializer_list<int64_t> shape) const {
    if (!a.contiguous()) require(false, (std::string(name) + " must be contiguous").c_str());
    return static_cast<T*>(strided(a, name, dtype, shape));
  }

  // As `dense`, for an array that was just allocated for the kernel to fill.
  template <class T = void>
  T* output(const Array& a, const char* name, Dtype dtype,
            std::initializer_list<int64_t> shape) const {
    T* data = dense<T>(a, name, dtype, shape);
    ask_for_huge_pages(a);
    return data;
  }

  template <class T = void>
  T* optional(const Array& a, const char* name, Dtype dtype,
              std::initializer_list<int64_t> shape) const {
    return a.present ? dense<T>(a, name, dtype, shape) : nullptr;
  }

  Csr csr(const Array& ptr, const Array& col, const Array& edge, int64_t cols) const {
    const int64_t rows = ptr.shape[0] - 1, capacity = col.shape[0];
    require(rows >= 0, "ptr must not be empty");
    require(edge.present, "edge is missing");
    return {dense<int32_t>(ptr, "ptr", Dtype::I32, {rows + 1}),
            dense<int32_t>(col, "col", Dtype::I32, {capacity}),
            dense<int32_t>(edge, "edge", Dtype::I32, {capacity}),
            rows,
            cols,
            capacity,
            longest_row(ptr)};
  }

  // The code that builds a CSR may store an upper bound on its row lengths in the Python attribute
  // `ptr.longest_row`. Only the CUDA module reads it. A bound that is too low makes kernels slower,
  // but changes results only by rounding.
  static int64_t longest_row([[maybe_unused]] const Array& ptr) {
#ifdef FG_ARCHITECTURES
    if (ptr.present)
      return pybind11::getattr(ptr.object, "longest_row", pybind11::int_(0)).cast<int64_t>();
#endif
    return 0;
  }
};

}  // namespace fg

template <>
struct pybind11::detail::type_caster<fg::Array> {
  PYBIND11_TYPE_CASTER(fg::Array, const_name("torch.Tensor | None"));

  struct Torch {
    object tensor;
    const fg::dlpack::Exchange* exchange;
  };

  // Looks up torch's DLPack interface once, when a module loads. The result is never freed, because
  // the interpreter may already have shut down when static destructors run.
  static const Torch& torch() {
    static const Torch* found = [] {
      const object tensor = module_::import("torch").attr("Tensor");
      const capsule table = tensor.attr("__dlpack_c_exchange_api__");
      const auto* exchange = table.get_pointer<const fg::dlpack::Exchange>();
      while (exchange && exchange->major != 1) exchange = exchange->older;
      if (!exchange || !exchange->view) throw import_error("this torch does not offer DLPack 1.x");
      return new Torch{tensor, exchange};
    }();
    return *found;
  }

  static bool read_type(const fg::dlpack::Tensor& view, fg::Dtype& dtype) {
    using namespace fg::dlpack;
    // In the order of fg::Dtype.
    constexpr uint8_t kKinds[] = {kFloat, kFloat, kFloat, kBfloat, kInt, kInt};
    int type = 0;
    while (type < 6 && (view.kind != kKinds[type] || view.bits != fg::kDtypeBits[type])) ++type;
    if (type < 6) dtype = fg::Dtype(type);
    return type < 6;
  }

  bool load(handle source, bool) {
    value = {};
    if (source.is_none()) return true;
    const Torch& t = torch();
    if (!PyObject_TypeCheck(source.ptr(), reinterpret_cast<PyTypeObject*>(t.tensor.ptr())))
      return false;
    fg::dlpack::Tensor view;
    if (t.exchange->view(source.ptr(), &view)) throw error_already_set();
    if (view.dims > fg::Array::kMaxDims || !read_type(view, value.dtype)) return false;
    value.present = true;
    value.object = source.ptr();
    value.dims = view.dims;
    bool empty = false;
    for (int d = 0; d < view.dims; ++d) {
      value.shape[d] = view.shape[d], value.stride[d] = view.strides[d];
      empty |= view.shape[d] == 0;
    }
    value.device = view.device_type == fg::dlpack::kCpu ? -1 : view.device;
    value.data = empty ? nullptr : static_cast<char*>(view.data) + view.byte_offset;
    return true;
  }
};

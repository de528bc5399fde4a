// The module _fastgraph_cuda. It has no kernels of its own, so the host compiler builds it.
#include <utility>
#include <vector>

#include "common/bind.h"
#include "common/launch.cuh"

namespace py = pybind11;

namespace fg::cuda {
namespace {

// Makes a device current, and restores the caller's afterwards. Both go through torch, because
// since CUDA 12 cudaSetDevice creates a context, and going back to GPU 0 would create one that
// nobody uses.
class DeviceGuard {
 public:
  DeviceGuard(const py::object& enter, const py::object& leave, int device)
      : leave_(leave), previous_(enter(device)) {}
  ~DeviceGuard() {
    try {
      leave_(previous_);
    } catch (py::error_already_set& error) {
      error.discard_as_unraisable("restoring the current CUDA device");
    }
  }

 private:
  const py::object &leave_, previous_;
};

// The scratch tensors of one call. Torch gives their memory only to later work on the same
// stream, so they may be freed as soon as the call has queued its kernels.
class Scratch {
 public:
  template <class T = void>
  T* hold(py::object tensor) {
    void* data = reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>());
    held_.emplace_back(data, std::move(tensor));
    return static_cast<T*>(data);
  }

  py::object tensor_at(const void* data) const {
    for (const auto& [start, tensor] : held_)
      if (start == data) return tensor;
    throw std::logic_error("fastgraph: expected the start of a scratch allocation");
  }

 private:
  std::vector<std::pair<void*, py::object>> held_;
};

// `runtime` provides the device, stream, memory and sorts through torch: see `Runtime` in
// fastgraph/dispatch/cuda.py. A call holds the GIL throughout, because it asks Python for scratch
// and only queues work.
class Kernels {
 public:
  static constexpr bool kIsCpu = false;

  explicit Kernels(const py::object& runtime)
      : enter_(runtime.attr("enter_device")),
        leave_(runtime.attr("leave_device")),
        stream_(runtime.attr("stream")),
        allocate_(runtime.attr("allocate")),
        argsort_(runtime.attr("argsort")),
        sort_(runtime.attr("sort")),
        running_sum_(runtime.attr("running_sum")),
        host_memory_(runtime.attr("host_memory").cast<bool>()) {}

  Checker index_checker(const char* op, const Array& indices) const {
    const Checker c{op, indices.device};
    c.require((indices.device < 0) == host_memory_, "the CUDA kernels take tensors on a GPU");
    return c;
  }

  Checker checker(const char* op, const Array& features) const {
    const Dtype t = features.dtype;
    Checker{op}.require(t == Dtype::F32 || t == Dtype::F16 || t == Dtype::BF16,
                        "the CUDA kernels take float32, float16 and bfloat16");
    return index_checker(op, features);
  }

  template <class Args>
  void run(const Args& args, int device) const {
    const DeviceGuard guard(enter_, leave_, device);
    Scratch scratch;
    Context context{reinterpret_cast<cudaStream_t>(stream_(device).template cast<uintptr_t>())};
    check(cudaDeviceGetAttribute(&context.multiprocessors, cudaDevAttrMultiProcessorCount, device));
    context.allocate = [&](int64_t bytes) { return scratch.hold(allocate_(bytes, device)); };
    context.argsort = [&](const int64_t* keys) {
      return scratch.hold<const int64_t>(argsort_(scratch.tensor_at(keys)));
    };
    context.sort = [&](const int32_t* keys) {
      const py::tuple sorted = sort_(scratch.tensor_at(keys));
      return std::pair{scratch.hold<const int32_t>(sorted[0]),
                       scratch.hold<const int64_t>(sorted[1])};
    };
    context.running_sum = [&](int32_t* counts) { running_sum_(scratch.tensor_at(counts)); };
    cuda::run(args, context);
  }

 private:
  py::object enter_, leave_, stream_, allocate_, argsort_, sort_, running_sum_;
  bool host_memory_;  // true only under emulation
};

}  // namespace
}  // namespace fg::cuda

PYBIND11_MODULE(_fastgraph_cuda, module) {
  using fg::cuda::Kernels;
  py::class_<Kernels> kernels(module, "Kernels");
  kernels.def(py::init<const py::object&>());
  fg::bind_primitives(module, kernels);

  // Cards as 10 major + minor, and CUDA versions as 1000 major + 10 minor.
  module.attr("architectures") = py::make_tuple(FG_ARCHITECTURES);
  module.attr("has_ptx") = bool(FG_PTX);
  module.attr("toolkit_version") = CUDART_VERSION;
  module.def("driver_version", [] {
    int version = 0;
    fg::cuda::check(cudaDriverGetVersion(&version));
    return version;
  });
}

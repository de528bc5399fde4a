// The Python bindings of the primitives, shared by the CPU and CUDA modules. Each op's folder has
// its own bind.h. The Triton launchers take the same arguments in the same order.
//
// A Backend must provide:
//   Checker checker(const char* op, const Array& features)
//       Rejects a dtype or device that the back end does not support.
//   Checker index_checker(const char* op, const Array& indices)
//       The same for integer arrays: it checks only the device.
//   void run(const Args&, int device)
//       One overload for each argument struct that it has a kernel for.
//   kIsCpu
//       Whether to bind the primitives that have only CPU kernels.
#pragma once
#include "../aggregate/bind.h"
#include "../attention/bind.h"
#include "../dense/bind.h"
#include "../graph/bind.h"
#include "../neighbors/bind.h"

namespace fg {

template <class Backend>
void bind_primitives(pybind11::module_& module, pybind11::class_<Backend>& kernels) {
  pybind11::detail::type_caster<Array>::torch();
  module.attr("fingerprint") = FG_FINGERPRINT;
  bind_graph(kernels);
  bind_neighbors(kernels);
  bind_aggregate(kernels);
  bind_attention(kernels);
  if constexpr (Backend::kIsCpu) bind_dense(kernels);
}

}  // namespace fg

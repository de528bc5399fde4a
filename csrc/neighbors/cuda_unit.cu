// Scales rows to length one, and computes the gradient of that. Eight lanes work on a row.
#include "../common/pack.cuh"

namespace fg::cuda {
namespace {

constexpr int kRowLanes = 8;

// Calls body(place) for each element of the lane's share of its row, if that row exists.
template <class Args, class Body>
FG_DEVICE void for_own_elements(const Args& a, Body body) {
  const int64_t row = thread_index() / kRowLanes, width = row < a.rows ? a.width : 0;
  for (int64_t f = threadIdx.x % kRowLanes; f < width; f += kRowLanes) body(row * width + f);
}

// Dividing by the largest entry first keeps the squares from overflowing or underflowing.
__global__ void __launch_bounds__(kThreads) unit_kernel(const UnitRowsArgs a) {
  const float* x = static_cast<const float*>(a.x);
  float largest = 0;
  for_own_elements(a, [&](int64_t at) { largest = fmaxf(largest, fabsf(x[at])); });
  for (int apart = kRowLanes / 2; apart > 0; apart /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, apart));
  if (largest == 0) largest = 1;
  Floats<1> sum{};
  for_own_elements(a, [&](int64_t at) {
    const float scaled = x[at] / largest;
    sum[0] = fmaf(scaled, scaled, sum[0]);
  });
  sum_lanes(sum, kRowLanes);
  const float root = sum[0] == 0 ? kInfinity : sqrtf(sum[0]), factor = 1 / root;
  for_own_elements(a,
                   [&](int64_t at) { static_cast<float*>(a.out)[at] = x[at] / largest * factor; });
  const int64_t row = thread_index() / kRowLanes;
  if (row < a.rows && threadIdx.x % kRowLanes == 0)
    static_cast<float*>(a.length)[row] = largest * root;
}

__global__ void __launch_bounds__(kThreads) unit_backward_kernel(const UnitRowsBackwardArgs a) {
  const float *unit = static_cast<const float*>(a.unit), *grad = static_cast<const float*>(a.grad);
  const int64_t row = thread_index() / kRowLanes;
  const float length = load_or(1, a.length, row, row < a.rows);
  Floats<1> sum{};
  for_own_elements(a, [&](int64_t at) { sum[0] = fmaf(unit[at], grad[at] / length, sum[0]); });
  sum_lanes(sum, kRowLanes);
  const float along = load_or(0, a.grad_length, row, row < a.rows) - sum[0];
  for_own_elements(a, [&](int64_t at) {
    static_cast<float*>(a.out)[at] = fmaf(unit[at], along, grad[at] / length);
  });
}

}  // namespace

void run(const UnitRowsArgs& a, const Context& context) {
  context.launch(unit_kernel, ceil_div(a.rows * kRowLanes, kThreads), a);
}

void run(const UnitRowsBackwardArgs& a, const Context& context) {
  context.launch(unit_backward_kernel, ceil_div(a.rows * kRowLanes, kThreads), a);
}

}  // namespace fg::cuda

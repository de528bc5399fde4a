// Batch normalisation of columns, followed by ReLU and max pooling over steps. CPU only.
// Arrays are contiguous, widths are positive, and results do not depend on the number of threads.
#pragma once
#include "../common/types.h"

namespace fg {

// Each column's mean and biased variance.
struct MomentsArgs {
  Dtype dtype;
  int64_t rows, width;
  const void* x;  // [rows, width]
  void* moments;  // [2, width]
};

// y = relu((x - mean) / sqrt(variance + eps) weight + bias). Each sequence is cut into pooling
// windows, or "runs", of `pool` steps. The last may be shorter. The output is the largest y of each
// run, or NaN if any y in it is NaN.
struct NormInputs {
  Dtype dtype;
  int64_t sequences, steps, width, pool;
  int64_t runs;               // per sequence
  const void* x;              // [sequences, steps, width]
  const void* moments;        // [2, width]
  const void *weight, *bias;  // [width]
  double eps;
};

struct NormArgs {
  NormInputs in;
  void* out;  // [sequences, runs, width]
};

// If several steps of a run tie for the maximum, the first gets the gradient.
struct NormBackwardArgs {
  NormInputs in;
  bool own_moments;      // the moments were computed from x, so the gradient flows through them
  const void* grad_out;  // [sequences, runs, width]
  void* grad_x;          // [sequences, steps, width]
  void* grad_affine;     // [2, width]: the gradients of the weight and of the bias
};

}  // namespace fg

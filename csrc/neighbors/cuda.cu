// Top-k's entry point on CUDA. In up to four dimensions, bounding boxes rule out nearly all pairs
// (cuda_tree.cu). Above that, tensor cores do (cuda_tiles.cu). Either way, every pair that is left
// is scored by the direct formula.
#include "search.cuh"

namespace fg::cuda {
namespace {

struct WidenArgs {
  const void* in;  // [rows, width]
  float* out;      // [rows, quads, 4]
  int64_t rows;
  int width, quads;
};

template <class T>
__global__ void __launch_bounds__(kThreads) widen_kernel(const WidenArgs a) {
  const int64_t quad = thread_index(), row = quad / a.quads;
  if (row >= a.rows) return;
  const int first = int(quad - row * a.quads) * 4;
  Floats<4> x;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    x[i] = load<T, 1>(a.in, row * a.width + first + i, first + i < a.width)[0];
  store<float, 4>(a.out, quad * 4, x);
}

}  // namespace

const float4* widened(const void* points, Dtype dtype, int64_t rows, int width,
                      const Context& context) {
  if (dtype == Dtype::F32 && width % 4 == 0 && reinterpret_cast<uintptr_t>(points) % 16 == 0)
    return static_cast<const float4*>(points);
  const int quads = int(ceil_div(width, 4));
  const WidenArgs args{points, context.scratch<float>(rows * quads * 4), rows, width, quads};
  with_type(dtype, [&](auto format) {
    context.launch(widen_kernel<typename decltype(format)::Type>, ceil_div(rows * quads, kThreads),
                   args);
  });
  return reinterpret_cast<const float4*>(args.out);
}

void run(const TopkArgs& a, const Context& context) {
  const int width = row_width(a.width);
  const float4* query = widened(a.query, a.dtype, a.queries, width, context);
  const bool same = a.base == a.query && a.candidates == a.queries;
  const Search search{query,
                      same ? query : widened(a.base, a.dtype, a.candidates, width, context),
                      narrow(a.queries, "queries"),
                      narrow(a.candidates, "candidates"),
                      int(ceil_div(width, 4)),
                      narrow(a.k, "neighbours"),
                      a.begin,
                      a.end,
                      a.metric == Metric::Euclidean,
                      a.skip_self,
                      float(a.limit),
                      a.index,
                      static_cast<float*>(a.score),
                      a.rescored};
  if (search.quads == 1) return search_tree(search, a.metric, width, a.longest, context);
  search_tiles(search, a.metric, a.longest, context);
}

}  // namespace fg::cuda

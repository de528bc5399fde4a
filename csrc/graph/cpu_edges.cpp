// Kernels that walk an edge list as it is given.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {
namespace {

template <class T>
bool edge_sum(const EdgeSumArgs a) {
  const int64_t width = a.width;
  const bool gcn = a.scaling == Scaling::Gcn;
  const Buffer<T> scale(a.nodes);
  for (int64_t i = 0; i < a.nodes; ++i) scale[i] = gcn;
  for (int64_t e = 0; e < a.edges; ++e) {
    const uint64_t j = a.source[e], i = a.target[e];
    if (max(i, j) >= uint64_t(a.nodes)) return false;
    if (a.scaling != Scaling::Sum) scale[i] += !gcn || i != j;
  }
  const T* x = as<T>(a.x);
  T* out = as<T>(a.out);
  constexpr int W = kLanes<T>;
  // Not a masked store for the last few: the next load of that row would have to wait for it.
  const auto add = [=](int64_t to, int64_t from, T factor) FG_LAMBDA {
    T* sum = out + to * width;
    const T* term = x + from * width;
    int64_t f = 0;
    for (; f + W <= width; f += W)
      store(sum + f, fma(splat(factor), load(term + f), load(sum + f)));
    for (; f < width; ++f) sum[f] += factor * term[f];
  };
  for (int64_t i = 0; i < a.nodes; ++i) {
    const T inverse = 1 / max<T>(scale[i], 1), own = gcn ? inverse : T(a.own);
    scale[i] = gcn ? T(__builtin_sqrt(inverse)) : inverse;
    __builtin_memset(out + i * width, 0, width * sizeof(T));
    if (own != 0) add(i, i, own);
  }
  for (int64_t e = 0; e < a.edges; ++e) {
    const int64_t j = a.source[e], i = a.target[e];
    if (gcn && i == j) continue;
    add(a.transposed ? j : i, a.transposed ? i : j, gcn ? scale[i] * scale[j] : scale[i]);
  }
  return true;
}

// A pair has the same score from either end, so j chose i if i ranks no worse than j's last choice.
template <class T>
void symmetrize(const SymmetrizeArgs& args) {
  const int64_t block = ceil_div(1 << 13, args.k);
  parallel_for(ceil_div(args.nodes, block), [&](int64_t task) {
    const SymmetrizeArgs a = args;
    const T *score = as<T>(a.score), sign = a.lowest_first ? 1 : -1;
    const int64_t half = a.nodes * a.k;
    for (int64_t i = task * block; i < min(a.nodes, (task + 1) * block); ++i)
      for (int64_t s = i * a.k; s < (i + 1) * a.k; ++s) {
        const int64_t j = a.index[s],
                      last = (uint64_t(j) < uint64_t(a.nodes) ? j : 0) * a.k + a.k - 1;
        const T cost = sign * score[s], last_cost = sign * score[last];
        const int64_t mutual =
            (a.index[last] == i) | (cost < last_cost) | ((cost == last_cost) & (i < a.index[last]));
        a.source[s] = a.target[half + s] = j;
        a.target[s] = i, a.source[half + s] = i | -mutual;
        as<T>(a.share)[s] = T(1 + mutual) / 2;
      }
  });
}

}  // namespace

bool run(const EdgeSumArgs& a) {
  return a.dtype == Dtype::F64 ? edge_sum<double>(a) : edge_sum<float>(a);
}
void run(const SymmetrizeArgs& a) {
  a.dtype == Dtype::F64 ? symmetrize<double>(a) : symmetrize<float>(a);
}

}  // namespace fg::FG_ISA

// Per-edge dot products as a walk. Up to 32 lanes stride over one head's packs, and then add up by
// shuffles. The row's own pack comes from L1, once for each batch of edges.
#include "dots.cuh"

namespace fg::cuda {
namespace {

// What a dot product reads in addition to the rows of its two nodes: edge features, or the weights
// and maxima that identify the edges which reached a maximum. Each costs registers.
enum class Extra { None, Edge, Winners };

template <class T, int V, Extra kExtra>
struct Dots : Stateless {
  static constexpr int kResident = (V == 8 ? 6 : 8) - (kExtra == Extra::None ? 0 : 2);
  static constexpr bool kZeroesDeadSlots = true;
  struct Args : DotArgs {
    int lane_bits;  // log2 of the lanes of a head
  };
  const Args& a;
  const int row, head, lane;

  FG_DEVICE Dots(const Args& a, int row, int column)
      : a(a), row(row), head(column >> a.lane_bits), lane(column & ((1 << a.lane_bits) - 1)) {}

  FG_DEVICE void visit(const Batch& edges) {
    const int stride = a.heads * a.width, end = head < a.heads ? (head + 1) * a.width : 0;
    Floats<kBatch> sum{};
#pragma unroll 1
    for (int at = head < a.heads ? head * a.width + lane * V : 0; at < end;
         at += V << a.lane_bits) {
      const auto own = load<T, V>(a.own, int64_t(row) * stride + at);
      const auto att = load<float, V>(a.att, at, a.att != nullptr);
      const Strided<T, V> others(a.other, stride, at, true);
      Pack<T, V> other[kBatch];
#pragma unroll
      for (int u = 0; u < kBatch; ++u) other[u] = others[edges[u].other];
      Pack<T, V> edge[kBatch];
#pragma unroll
      for (int u = 0; u < kBatch; ++u)
        edge[u] = load<T, V>(a.edge, int64_t(edges[u].id) * stride + at, kExtra == Extra::Edge);
      const auto sent = [&](int n) {
        return kExtra == Extra::Edge ? other[n / V][n % V] + edge[n / V][n % V]
                                     : other[n / V][n % V];
      };
      if constexpr (kExtra == Extra::Winners) {
        const auto best = load<T, V>(a.best, int64_t(row) * stride + at);
#pragma unroll
        for (int u = 0; u < kBatch; ++u) {
          const float weight = load_or(1, a.weight, int64_t(edges[u].id) * a.heads + head);
#pragma unroll
          for (int i = 0; i < V; ++i)
            if (weight * other[u][i] == best[i]) sum[u] = fmaf(own[i], other[u][i], sum[u]);
        }
      } else if (a.att) {
#pragma unroll
        for (int n = 0; n < kBatch * V; ++n)
          sum[n / V] = fmaf(att[n % V], leaky(own[n % V] + sent(n), a.slope), sum[n / V]);
      } else {
#pragma unroll
        for (int n = 0; n < kBatch * V; ++n) sum[n / V] = fmaf(own[n % V], sent(n), sum[n / V]);
      }
    }
    sum_lanes(sum, 1 << a.lane_bits);
#pragma unroll
    for (int u = 0; u < kBatch; ++u)
      if (edges[u].live && lane == 0 && head < a.heads)
        a.out[int64_t(edges[u].id) * a.heads + head] =
            a.zero_loops && edges[u].other == unsigned(row) ? 0 : sum[u];
  }
};

}  // namespace

void edge_dots(const Edges& edges, const DotArgs& a, const Context& context) {
  with_format(a.dtype, a.width, {a.own, a.other, a.edge, a.best}, {a.att}, [&](auto format) {
    using F = decltype(format);
    const int lane_bits = std::min(ceil_log2(a.width / F::kPack), 5);
    Walk walk(edges, int64_t(a.heads) << lane_bits);
    if (a.zero_dead_slots) walk.dead_slots = {a.out, Dtype::F32, a.heads};
    if constexpr (std::is_same_v<typename F::Type, float>)
      if (a.best)
        return run_walk<Dots<float, F::kPack, Extra::Winners>>(walk, {a, lane_bits}, context);
    if (a.edge)
      return run_walk<Dots<typename F::Type, F::kPack, Extra::Edge>>(walk, {a, lane_bits}, context);
    run_walk<Dots<typename F::Type, F::kPack, Extra::None>>(walk, {a, lane_bits}, context);
  });
}

void run(const EdgeDotArgs& a, const Context& context) {
  if (a.width == 0) return context.zero(a.out, a.csr.capacity * a.heads);
  const int heads = row_width(a.heads), width = row_width(a.width) / heads;
  DotArgs args{a.dtype, heads, width, a.a, a.b, static_cast<float*>(a.out)};
  args.weight = a.weight, args.best = a.best;
  args.zero_dead_slots = true, args.zero_loops = a.skip_loops;
  edge_dots({a.csr}, args, context);
}

}  // namespace fg::cuda

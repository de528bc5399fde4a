// Attention's backward on the CPU, in the three steps of attention.h. Each thread handles whole
// nodes.
//
// In GATv2, leaky(z) = leaky'(z) z, where z is the sum of a source, a target and an edge row. So
// each pass sums grad_logit leaky'(z) over a node's edges, and multiplying that by the node's own
// row gives its contribution to the gradient of att.
#include "cpu_summary.h"

namespace fg::FG_ISA {
namespace {

// With kSources, step 2. Without it, step 3 for GATv2 and the dot product.
template <class H, bool kSources, class T = typename H::Type>
class Walk {
 public:
  // `grad_logits` is [slots, heads]. For GAT it is the gradient of the leaky ReLU's input, and for
  // the dot product that of the product before scaling.
  Walk(const AttentionBackwardArgs& a, H heads, const Summary<T>& summary, T* grad_logits)
      : a_(a), heads_(heads), summary_(summary), grad_logits_(grad_logits) {}

  // These rows' contribution to the gradient of att is added to `att_share`, a row of sums.
  void rows(int64_t first, int64_t last, T* att_share) {
    att_share_ = att_share;
    blocks_.list(first, last, [&](int64_t node) { finish(node, false); });
    for (int64_t begin = 0; begin < blocks_.count; begin += kStageBlocks) {
      const int64_t end = min(begin + kStageBlocks, blocks_.count);
      if constexpr (kSources) {
        multiply(begin, end);
        if (in_.form == Form::Gat) {
          find_gradients<true>(begin, end);
          add_up<Form::Gat>(begin, end);
          continue;
        }
        find_gradients<false>(begin, end);
      } else {
        gather_gradients(begin, end);
      }
      in_.form == Form::V2 ? add_up<Form::V2>(begin, end) : add_up<Form::Dot>(begin, end);
    }
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kStageBlocks = 4, kScoresAhead = 64;

  // Stores <grad_out[i], value[j] + edge_value[e]> in `grads_`, and non-GAT logits in `weights_`.
  __attribute__((noinline)) void multiply(int64_t begin, int64_t end) {
    const H heads = heads_;
    for (int64_t b = begin, done = 0; b < end; ++b, done += size_) {
      const uint32_t *others = blocks_.others(b), *ids = blocks_.ids(b);
      const int64_t node = blocks_.node(b);
      prefetch_grad_out_(others + ahead_);
      if (H::kHasEdges) prefetch_edge_keys_(ids + ahead_), prefetch_edge_values_(ids + ahead_);
      heads.dots(grads_ + done, heads.rows(a_.grad_out, others),
                 heads.with_edges(heads.own(in_.value, node), in_.edge_value, ids));
      if (in_.form != Form::Gat)
        heads.logits(weights_ + done, in_, heads.rows(in_.query, others),
                     heads.with_edges(heads.own(keys_, node), in_.edge_key, ids));
    }
  }

  // Stores the weights in `weights_`, and the logits' gradients in `grads_` and `grad_logits_`.
  template <bool kGat>
  __attribute__((noinline)) void find_gradients(int64_t begin, int64_t end) {
    using S = Summary<T>;
    const T slope = in_.slope, factor = in_.form == Form::Dot ? in_.dot_scale : 1;
    const int64_t heads = heads_.count, size = size_;
    const bool has_options = in_.edge || in_.seed || a_.grad_weights;
    T *weights = weights_, *grads = grads_;
    for (int64_t b = begin; b < end; ++b, weights += size, grads += size) {
      const uint32_t* ids = blocks_.ids(b);
      const Rows<T> targets = summary_.rows(blocks_.others(b)), out(grad_logits_, ids, heads);
      const T* source = kGat ? as<T>(in_.source) + blocks_.node(b) * heads : nullptr;
      const auto live = blocks_.live(b);
      for_groups<T>(heads, [&](auto group) FG_LAMBDA {
        const int64_t at = group.at();
        V target[S::kFields], d = load(grads + at), dropout = splat<T>(1);
        summary_.read(at, targets, target);
        V input = kGat ? group.own(source) + target[S::kTargetScore] : load(weights + at);
        if (__builtin_expect(has_options, 0)) {
          if (in_.edge) input += group.gather({in_.edge, ids, heads});
          if (in_.seed) dropout = group.dropout(in_, ids), d *= dropout;
          if (a_.grad_weights) {
            const V direct = group.gather({a_.grad_weights, ids, heads});
            d += in_.form == Form::Dot ? direct : direct * dropout;
          }
        }
        const V derivative = !kGat ? splat(factor) : input > 0 ? splat<T>(1) : splat(slope);
        const V scale = target[S::kScale], unweighted = (d - target[S::kDelta]) * derivative;
        const V softmax = exp(input * derivative - target[S::kPeak]) * (live ? scale : V{});
        const V grad = softmax * (scale == 1 ? V{} : unweighted);
        store(weights + at, softmax * dropout), store(grads + at, grad);
        group.scatter(out, grad);
      });
    }
  }

  __attribute__((noinline)) void gather_gradients(int64_t begin, int64_t end) {
    T* grads = grads_;
    for (int64_t b = begin; b < end; ++b, grads += size_) {
      const Rows<T> given(grad_logits_, blocks_.ids(b), heads_.count);
      const auto live = blocks_.live(b);
      for_groups<T>(heads_.count, [&](auto group) FG_LAMBDA {
        store(grads + group.at(), live ? group.gather(given) : V{});
      });
    }
  }

  template <Form kForm>
  __attribute__((noinline)) void add_up(int64_t begin, int64_t end) {
    const H heads = heads_;
    const int64_t size = size_;
    const T *weights = weights_, *grads = grads_;
    for (int64_t b = begin; b < end; ++b, weights += size, grads += size) {
      const uint32_t *others = blocks_.others(b), *ids = blocks_.ids(b);
      const int64_t node = blocks_.node(b);
      blocks_.prefetch_slots(b), prefetch_grad_logits_(ids + kScoresAhead);
      if constexpr (kSources) {
        summary_.prefetch(others + kScoresAhead);
        const Rows<T> grad_out = heads.rows(a_.grad_out, others);
        heads.add_weighted(value_sums_, weights, grad_out);
        if (H::kHasEdges && in_.edge_value)
          heads.set_weighted(heads.rows(a_.grad.edge_value, ids), weights, grad_out);
      }
      if constexpr (kForm == Form::Gat) {
        prefetch_edges_(ids + kScoresAhead);
        for (int64_t at = 0; at < size; at += kLanes<T>)
          store(score_sums_ + at, load(score_sums_ + at) + load(grads + at));
      } else if constexpr (kSources) {
        prefetch_scored_(others + ahead_);
        add_scored<kForm>(heads, grads, ids, heads.rows(in_.query, others), heads.own(keys_, node));
      } else {
        prefetch_scored_(others + ahead_);
        if (H::kHasEdges) prefetch_edge_keys_(ids + ahead_);
        add_scored<kForm>(heads, grads, ids, heads.own(in_.query, node), heads.rows(keys_, others));
      }
      if (sums_.complete(blocks_.ends_row(b))) finish(node, true);
    }
  }

  // Backpropagates a block's gradients through the logits of GATv2 or of the dot product.
  template <Form kForm, class Query, class Key>
  FG_INLINE void add_scored(const H& heads, const T* grads, const uint32_t* ids, Query query,
                            Key node_key) {
    const auto key = heads.with_edges(node_key, in_.edge_key, ids);
    const bool writes_edges = kSources && H::kHasEdges && in_.edge_key;
    if constexpr (kForm == Form::Dot) {
      if (writes_edges) heads.set_weighted(heads.rows(a_.grad.edge_key, ids), grads, query);
      return kSources ? heads.add_weighted(score_sums_, grads, query)
                      : heads.add_weighted(score_sums_, grads, key);
    }
    const auto leaky_slope = [&, below = splat(T(in_.slope))](const auto& at, int u) FG_LAMBDA {
      return query(at, u) + key(at, u) > 0 ? splat<T>(1) : below;
    };
    heads.add_weighted(score_sums_, grads, leaky_slope);
    if (!writes_edges) return;
    const Rows<T> edge = heads.rows(in_.edge_key, ids);
    heads.add_weighted(edge_sums_, grads, [&](const auto& at, int u) FG_LAMBDA {
      return leaky_slope(at, u) * edge(at, u);
    });
    heads.set_weighted(heads.rows(a_.grad.edge_key, ids), grads,
                       [&](const auto& at, int u)
                           FG_LAMBDA { return leaky_slope(at, u) * at(as<T>(in_.att)); });
  }

  __attribute__((noinline)) void finish(int64_t node, bool has_edges) {
    const H heads = heads_;
    const int64_t row = node * heads.features;
    const AttentionTerms& grad = a_.grad;
    T *score_sums = score_sums_, *value_sums = value_sums_, *share = att_share_;
    const auto write = [&](void* array, T* sums) FG_LAMBDA {
      T* out = as<T>(array) + row;
      heads.for_vectors([&](const auto& at) FG_LAMBDA { at.set(out, take(sums + at.sum)); });
    };
    if (kSources) prefetch_own<T>(node, heads.features, in_.value, grad.value, in_.key, grad.key);
    if (!kSources) prefetch_own<T>(node, heads.features, grad.query, in_.att ? in_.query : nullptr);
    if (in_.form == Form::V2) {
      const T *own = as<T>(kSources ? in_.value : in_.query) + row, *att = as<T>(in_.att);
      T* out = as<T>(kSources ? grad.value : grad.query) + row;
      return heads.for_vectors([&](const auto& at) FG_LAMBDA {
        const V sum = take(score_sums + at.sum);
        at.set(out, fma(sum, at(att), kSources ? take(value_sums + at.sum) : V{}));
        if (!has_edges) return;  // an isolated node's features are unused, and may be NaN
        V added = sum * at(own);
        if (kSources && H::kHasEdges) added += take(edge_sums_ + at.sum);
        store(share + at.sum, load(share + at.sum) + added);
      });
    }
    if (kSources) write(grad.value, value_sums);
    if (in_.form == Form::Dot) return write(kSources ? grad.key : grad.query, score_sums);
    for_groups<T>(heads.count, [&](auto group) FG_LAMBDA {
      group.set_own(as<T>(grad.source) + node * heads.count,
                    block_sum(take(score_sums + group.at())));
    });
  }

  const AttentionBackwardArgs a_;
  const AttentionInputs in_ = a_.in;
  const H heads_;
  const Summary<T>& summary_;
  T *const grad_logits_, *att_share_ = nullptr;
  const Csr csr_ = kSources ? a_.outgoing : in_.incoming;
  const void* const keys_ = in_.form == Form::Dot ? in_.key : in_.value;
  const int64_t size_ = block_size<T>(in_.heads), section_ = max(sums_size<T>(in_), size_);
  const int64_t ahead_ = edges_ahead<T>(in_);
  const Prefetcher<T> prefetch_grad_out_{a_.grad_out, csr_.cols, heads_.features},
      prefetch_scored_{kSources ? in_.query : keys_, csr_.cols, heads_.features},
      prefetch_grad_logits_{grad_logits_, in_.slots, in_.heads},
      prefetch_edges_{in_.edge, in_.slots, in_.heads},
      prefetch_edge_keys_{in_.edge_key, in_.slots, heads_.features},
      prefetch_edge_values_{in_.edge_value, in_.slots, heads_.features};
  Blocks<T> blocks_{csr_, in_.self_loops};
  Zeroed<T> weights_{kStageBlocks * size_}, grads_{kStageBlocks * size_};
  // Three sums for the current row: the gradient through the logits, the gradient of the values,
  // and the contribution of `edge_key` to the gradient of GATv2's att.
  RowSums<T> sums_{3 * section_};
  T *const score_sums_ = sums_, *const value_sums_ = sums_ + section_,
           *const edge_sums_ = sums_ + 2 * section_;
};

// Step 3 for GAT, vectorised over the heads.
template <class T>
void sum_by_target(const AttentionInputs& in, const T* grad_logits, T* out) {
  const Csr csr = in.incoming;
  const int64_t heads = in.heads;
  for_row_blocks(csr, heads, [=](int64_t first, int64_t last) {
    for (int64_t head = 0; head < heads; head += kLanes<T>) {
      const Part<T> part{int(min<int64_t>(heads - head, kLanes<T>))};
      const T* given = grad_logits + head;
      for (int64_t i = first; i < last; ++i) {
        const int64_t begin = csr.ptr[i], end = csr.ptr[i + 1], skipped = in.self_loops ? i : -1;
        const int32_t* ahead = csr.edge + (end + 96 <= csr.capacity ? 96 : 0);
        Vec<T> sum[1];
        sum_edges(sum, begin, end, [&](int64_t p, Vec<T>* partial) FG_LAMBDA {
          __builtin_prefetch(given + ahead[p] * heads);
          if (csr.col[p] != skipped) *partial += part.load_few(given + csr.edge[p] * heads);
        });
        if (in.self_loops && i < csr.cols)
          *sum += part.load_few(given + (csr.capacity + i) * heads);
        part.store(out + i * heads + head, *sum);
      }
    }
  });
}

template <class H, class T = typename H::Type>
void attention_backward(const AttentionBackwardArgs& a, H heads) {
  const AttentionInputs& in = a.in;
  const Summary<T> summary(in);
  summarize(a, heads, summary);

  // In GATv2 each task has a private buffer for att's gradient, so the task count is limited.
  const int64_t cost = edge_cost(in.heads, in.width), most = in.att ? 256 : 1 << 20;
  const RowBlocks sources(a.outgoing, cost, most), targets(in.incoming, cost, most);
  const int64_t stride = in.att ? round_up(sums_size<T>(in), 32) : 0;
  const Zeroed<T> shares((sources.count + targets.count) * stride);
  const Buffer<T> scratch(a.grad.edge ? 0 : in.slots * in.heads);
  T* grad_logits = a.grad.edge ? as<T>(a.grad.edge) : scratch;
  const auto walk = [&](auto over_sources, const RowBlocks& tasks, T* own_shares) {
    parallel(tasks.count, [&](Tasks& mine) {
      Walk<H, over_sources> walker(a, heads, summary, grad_logits);
      for (int64_t t; mine.next(t);)
        walker.rows(tasks.first_row(t), tasks.first_row(t + 1), own_shares + t * stride);
    });
  };
  walk(std::true_type(), sources, shares);
  if (in.form == Form::Gat) return sum_by_target(in, grad_logits, as<T>(a.grad.target));
  walk(std::false_type(), targets, shares + sources.count * stride);
  if (!in.att) return;
  heads.for_vectors([&](const auto& at) {
    Vec<T> sum{};
    for (int64_t t = 0; t < sources.count + targets.count; ++t)
      sum += load(shares + t * stride + at.sum);
    at.set(as<T>(a.grad.att), sum);
  });
}

}  // namespace

void run(const AttentionBackwardArgs& a) {
  const auto backward = [&](auto heads) { attention_backward(a, heads); };
  a.in.dtype == Dtype::F64 ? with_heads<double>(a.in, backward) : with_heads<float>(a.in, backward);
}

}  // namespace fg::FG_ISA

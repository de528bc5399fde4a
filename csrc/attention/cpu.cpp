// Attention's forward on the CPU. Each thread handles whole targets. It takes a few at a time
// through three stages (logits, exponentials, weighted sums), so their per-edge values stay in
// cache.
#include "cpu_heads.h"

namespace fg::FG_ISA {
namespace {

template <class H, class T = typename H::Type>
class Forward {
 public:
  Forward(const AttentionArgs& a, H heads) : a_(a), heads_(heads) {}

  void rows(int64_t first, int64_t last) {
    blocks_.list(first, last, [&](int64_t node) { finish(node, nullptr); });
    for (int64_t begin = 0, end; begin < blocks_.count; begin = end) {
      end = blocks_.whole_rows(begin, kStageBlocks);
      const int64_t size = (end - begin) * size_;
      weights_.reserve(size), peaks_.reserve(size + size_), dropped_.reserve(in_.seed ? size : 0);
      if (in_.form == Form::Gat) {
        find_peaks<true>(begin, end);
      } else {
        multiply(begin, end);
        find_peaks<false>(begin, end);
      }
      exponentiate(begin, end);
      add_up(begin, end);
    }
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kStageBlocks = 6, kScoresAhead = 88;

  // Computes the logits of GATv2 or of the dot product into `weights_`.
  __attribute__((noinline)) void multiply(int64_t begin, int64_t end) {
    const H heads = heads_;
    T* logits = weights_;
    for (int64_t b = begin; b < end; ++b, logits += size_) {
      const uint32_t *others = blocks_.others(b), *ids = blocks_.ids(b);
      prefetch_keys_(others + ahead_);
      if (H::kHasEdges) prefetch_edge_keys_(ids + ahead_);
      heads.logits(logits, in_, heads.own(in_.query, blocks_.node(b)),
                   heads.with_edges(heads.rows(keys_, others), in_.edge_key, ids));
    }
  }

  // Stores the final logits in `weights_`, and the running maximum of each row in `peaks_`. That
  // array is offset by one block, so that each block can read the maximum of the one before it.
  template <bool kGat>
  __attribute__((noinline)) void find_peaks(int64_t begin, int64_t end) {
    const T *source = as<T>(in_.source), *target = as<T>(in_.target), *edge = as<T>(in_.edge);
    const T slope = in_.slope, factor = in_.form == Form::Dot ? in_.dot_scale : 1;
    const int64_t heads = heads_.count, size = size_;
    // A min with this resets the running maximum at a new row. A branch would be mispredicted.
    static constexpr T kCeiling[] = {kInfinity<T>, -kLargest<T>};
    V ceiling = splat(-kLargest<T>);
    T *logits = weights_, *peaks = peaks_;
    for (int64_t b = begin; b < end; ++b, logits += size, peaks += size) {
      const auto each = [&](auto logit_of) FG_LAMBDA {
        for_groups<T>(heads, [&](auto group) FG_LAMBDA {
          const V logit = logit_of(group);
          store(logits + group.at(), logit);
          store(peaks + size + group.at(), max(logit, min(load(peaks + group.at()), ceiling)));
        });
      };
      const auto leaky = [&](V z) FG_LAMBDA { return z > 0 ? z : z * slope; };
      if (!kGat) {
        each([&](auto group) FG_LAMBDA { return load(logits + group.at()) * factor; });
      } else if (!source) {
        const Rows<T> scores(edge, blocks_.ids(b), heads);
        each([&](auto group) FG_LAMBDA { return leaky(group.gather(scores)); });
      } else {
        const Rows<T> sources(source, blocks_.others(b), heads);
        const T* own = target + blocks_.node(b) * heads;
        each([&](auto group) FG_LAMBDA {
          const V z = group.gather(sources) + group.own(own);
          return leaky(edge ? z + group.gather({edge, blocks_.ids(b), heads}) : z);
        });
      }
      ceiling = splat(kCeiling[blocks_.ends_row(b)]);
    }
  }

  static FG_INLINE V peak_at(const T* peaks) {
    return over_block(load(peaks), [](V x, V y) FG_LAMBDA { return max(x, y); });
  }

  // Turns the logits into exp(logit - peak).
  __attribute__((noinline)) void exponentiate(int64_t begin, int64_t end) {
    const int64_t size = size_;
    T* weights = weights_;
    for (int64_t b = begin; b < end; ++b, weights += size) {
      const T* peaks = peaks_ + (blocks_.last_of_row(b) + 1 - begin) * size;
      const auto live = blocks_.live(b);
      for (int64_t at = 0; at < size; at += kLanes<T>)
        store(weights + at, live ? exp(load(weights + at) - peak_at(peaks + at)) : V{});
    }
    for (int64_t b = begin; in_.seed && b < end; ++b)
      for_groups<T>(heads_.count, [&](auto group) FG_LAMBDA {
        const int64_t at = (b - begin) * size + group.at();
        store(dropped_ + at, load(weights_ + at) * group.dropout(in_, blocks_.ids(b)));
      });
  }

  __attribute__((noinline)) void add_up(int64_t begin, int64_t end) {
    const H heads = heads_;
    const int64_t size = size_;
    T *totals = sums_, *sums = totals + size;
    const T *weights = weights_, *kept = in_.seed ? dropped_ : weights_;
    for (int64_t b = begin, first = b, done = 0; b < end; ++b, done += size) {
      const uint32_t *others = blocks_.others(b), *ids = blocks_.ids(b);
      blocks_.prefetch_slots(b);
      prefetch_values_(others + ahead_), prefetch_sources_(others + kScoresAhead);
      if (H::kHasEdges) prefetch_edge_values_(ids + ahead_);
      if (with_ids_) prefetch_edges_(ids + kScoresAhead), prefetch_weights_(ids + kScoresAhead);
      for (int64_t at = 0; at < size; at += kLanes<T>)
        store(totals + at, load(totals + at) + load(weights + done + at));
      if (heads.width)
        heads.add_weighted(sums, kept + done,
                           heads.with_edges(heads.rows(in_.value, others), in_.edge_value, ids));
      if (!sums_.complete(blocks_.ends_row(b))) continue;
      finish(blocks_.node(b), peaks_ + done + size);
      if (a_.weights)
        write_weights((in_.form == Form::Dot ? weights : kept) + (first - begin) * size, first, b);
      first = b + 1;
    }
  }

  // Divides a row's sums by its total weight and writes the output. Keeps 1 / total in `scales_`.
  __attribute__((noinline)) void finish(int64_t node, const T* peaks) {
    const H heads = heads_;
    T *totals = sums_, *sums = totals + size_, *scales = scales_;
    T* stats = as<T>(a_.stats) + 2 * node * heads.count;
    for_groups<T>(heads.count, [&](auto group) FG_LAMBDA {
      const V total = block_sum(take(totals + group.at())), scale = total == 0 ? V{} : 1 / total;
      store(scales + group.at(), scale);
      group.set_own(stats, peaks ? peak_at(peaks + group.at()) : splat(-kLargest<T>));
      group.set_own(stats + heads.count, scale);
    });
    const void* own_plus = a_.plus_per_node ? a_.plus : nullptr;
    prefetch_own<T>(node, heads.features, a_.out, a_.sum, own_plus, in_.query);
    const int64_t row = node * heads.features;
    const T* plus = own_plus ? as<T>(own_plus) + row : as<T>(a_.plus);
    T *out = as<T>(a_.out) + row, *copy = a_.sum ? as<T>(a_.sum) + row : nullptr;
    heads.for_slices([&](int64_t head, auto vectors) FG_LAMBDA {
      V scale[kBlock<T>];
      heads.spread(scales, head, scale);
      vectors([&](const auto& at) FG_LAMBDA {
        const V sum = take(sums + at.sum) * scale[0];
        if (copy) at.set(copy, sum);
        at.set(out, plus ? sum + at(plus) : sum);
      });
    });
  }

  // Writes the softmax weights of the row just finished, which has the blocks `first` to `last`.
  __attribute__((noinline)) void write_weights(const T* weights, int64_t first, int64_t last) {
    for (int64_t b = first; b <= last; ++b, weights += size_) {
      const Rows<T> out(a_.weights, blocks_.ids(b), heads_.count);
      for_groups<T>(heads_.count, [&](auto group) FG_LAMBDA {
        group.scatter(out, load(weights + group.at()) * load(scales_ + group.at()));
      });
    }
  }

  const AttentionArgs a_;
  const AttentionInputs in_ = a_.in;
  const H heads_;
  const int64_t size_ = block_size<T>(in_.heads), sources_ = in_.incoming.cols;
  const int64_t ahead_ = edges_ahead<T>(in_);
  const void* const keys_ = in_.form == Form::Dot ? in_.key : in_.value;
  const bool with_ids_ = H::kHasEdges || in_.edge || in_.seed || a_.weights;
  const Prefetcher<T> prefetch_keys_{keys_, sources_, heads_.features},
      prefetch_values_{in_.form == Form::V2 ? nullptr : in_.value, sources_, heads_.features},
      prefetch_sources_{in_.source, sources_, in_.heads},
      prefetch_edges_{in_.edge, in_.slots, in_.heads},
      prefetch_weights_{a_.weights, in_.slots, in_.heads},
      prefetch_edge_keys_{in_.edge_key, in_.slots, heads_.features},
      prefetch_edge_values_{in_.edge_value, in_.slots, heads_.features};
  Blocks<T> blocks_{in_.incoming, in_.self_loops, with_ids_};
  Zeroed<T> weights_, dropped_, peaks_, scales_{size_};
  RowSums<T> sums_{size_ + sums_size<T>(in_)};  // the total weights, then the weighted values
};

template <class T>
void attention(const AttentionArgs& a) {
  const RowBlocks tasks(a.in.incoming, edge_cost(a.in.heads, a.in.width));
  with_heads<T>(a.in, [&](auto heads) {
    parallel(tasks.count, [&](Tasks& mine) {
      Forward<decltype(heads)> forward(a, heads);
      for (int64_t t; mine.next(t);) forward.rows(tasks.first_row(t), tasks.first_row(t + 1));
    });
  });
}

// Two passes over each row. The second finds its inputs still in cache.
template <class T>
void softmax_backward(const SoftmaxBackwardArgs& a) {
  const RowBlocks tasks(a.csr, edge_cost(a.heads, 0));
  const int64_t heads = a.heads, slots = a.csr.capacity;
  const Prefetcher<T> prefetchers[] = {
      {a.weights, slots, heads}, {a.grad, slots, heads}, {a.out, slots, heads}};
  parallel(tasks.count, [&](Tasks& mine) {
    Blocks<T> blocks(a.csr, false);
    RowSums<T> deltas(block_size<T>(heads));
    // Calls body(group, weights, grad) for each group of heads in block b.
    const auto visit = [&](int64_t b, auto body) FG_LAMBDA {
      const Rows<T> weights(a.weights, blocks.ids(b), heads), grad(a.grad, blocks.ids(b), heads);
      for_groups<T>(heads, [&](auto group) FG_LAMBDA {
        body(group, group.gather(weights), group.gather(grad));
      });
    };
    for (int64_t t; mine.next(t);) {
      blocks.list(tasks.first_row(t), tasks.first_row(t + 1), [](int64_t) {});
      for (int64_t b = 0, first = 0; b < blocks.count; ++b) {
        for (const Prefetcher<T>& prefetch : prefetchers) prefetch(blocks.ids(b) + 32);
        visit(b, [&](auto group, Vec<T> weight, Vec<T> grad) FG_LAMBDA {
          T* delta = deltas + group.at();
          store(delta, load(delta) + (blocks.live(b) ? weight * grad : Vec<T>{}));
        });
        if (!deltas.complete(blocks.ends_row(b))) continue;
        for (; first <= b; ++first) {
          const Rows<T> out(a.out, blocks.ids(first), heads);
          visit(first, [&](auto group, Vec<T> weight, Vec<T> grad) FG_LAMBDA {
            T* delta = deltas + group.at();
            group.scatter(out, weight * (grad - block_sum(first < b ? load(delta) : take(delta))));
          });
        }
      }
    }
  });
}

}  // namespace

void run(const AttentionArgs& a) {
  a.in.dtype == Dtype::F64 ? attention<double>(a) : attention<float>(a);
}
void run(const SoftmaxBackwardArgs& a) {
  a.dtype == Dtype::F64 ? softmax_backward<double>(a) : softmax_backward<float>(a);
}

}  // namespace fg::FG_ISA

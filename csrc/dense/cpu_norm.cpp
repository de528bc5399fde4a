// Fused batch norm, ReLU and max pooling on the CPU. See norm.h.
//
// Each thread takes blocks of rows, whose size depends only on the shape, and reads them in memory
// order. A block's column sums are short enough to accumulate in the input's type. The blocks' sums
// are then added in a fixed order, in double.
//
// Only x and its moments are saved for the backward pass: recomputing y is faster than reading it.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {
namespace {

// Splits the rows into blocks that fit in the L2 cache.
struct Blocks {
  int64_t rows, size, count;
  Blocks(int64_t rows, int64_t width)
      : rows(rows),
        size(min(max<int64_t>(16384 / width, 16), 4 * kRun)),
        count(ceil_div(rows, size)) {}
  int64_t end(int64_t block) const { return min(rows, (block + 1) * size); }
};

template <class T>
struct Whole {
  FG_INLINE Vec<T> load(const T* p) const { return FG_ISA::load(p); }
  FG_INLINE void store(T* p, Vec<T> v) const { FG_ISA::store(p, v); }
};

// Calls body(row, n, column, lanes) for each vector of columns, in groups of n <= kGroup rows. The
// rows of a group share one load of the per-column constants and sums.
template <class T, int kGroup = 4, class F>
FG_INLINE void for_vectors(int64_t first, int64_t last, int64_t width, F body) {
  const int64_t whole = width / kLanes<T> * kLanes<T>;
  const Part<T> rest{int(width - whole)};
  const auto group = [&](int64_t row, int n) FG_LAMBDA {
    for (int64_t c = 0; c < whole; c += kLanes<T>) body(row, n, c, Whole<T>{});
    if (rest.n) body(row, n, whole, rest);
  };
  for (; first + kGroup <= last; first += kGroup) group(first, kGroup);
  for (; kGroup > 1 && first < last; ++first) group(first, 1);
}

// Arrays with one value per column. They are padded to whole vectors, so loads need no masks.
template <class T>
struct Columns {
  int64_t stride;
  Buffer<T> values;
  Columns(int64_t count, int64_t width) : stride(round_up(width, 16)), values(count * stride) {}
  T* operator[](int64_t array) const { return values + array * stride; }
  T* zeroed(int64_t first, int64_t count) const {
    return static_cast<T*>(__builtin_memset((*this)[first], 0, count * stride * sizeof(T)));
  }
};

// Each block is centred on its own mean before squaring, which stays accurate far from zero.
template <class T>
void moments(const MomentsArgs& a) {
  const Blocks blocks(a.rows, a.width);
  const Columns<T> partial(3 * blocks.count, a.width);  // centre, Σ d and Σ d²; d = x - centre
  const int64_t width = a.width, stride = partial.stride;
  parallel_for(blocks.count, [&](int64_t block) {
    const T* x = as<T>(a.x);
    const int64_t first = block * blocks.size, last = blocks.end(block), w = width;
    T *center = partial.zeroed(3 * block, 3), *sums = center + stride, *squares = sums + stride;
    for_vectors<T>(first, last, w, [=](int64_t row, int n, int64_t c, auto lanes) FG_LAMBDA {
      Vec<T> sum{};
      FG_UNROLL
      for (int r = 0; r < n; ++r) sum += lanes.load(x + (row + r) * w + c);
      store(center + c, load(center + c) + sum);
    });
    for (int64_t c = 0; c < w; c += kLanes<T>)
      store(center + c, load(center + c) / T(last - first));
    for_vectors<T>(first, last, w, [=](int64_t row, int n, int64_t c, auto lanes) FG_LAMBDA {
      Vec<T> sum{}, square{};
      FG_UNROLL
      for (int r = 0; r < n; ++r) {
        const Vec<T> d = lanes.load(x + (row + r) * w + c) - load(center + c);
        sum += d, square = fma(d, d, square);
      }
      store(sums + c, load(sums + c) + sum), store(squares + c, load(squares + c) + square);
    });
  });

  const Buffer<double> mean(2 * width);
  double* squares = mean + width;
  __builtin_memset(mean, 0, 2 * width * sizeof(double));
  for (int64_t block = 0; block < blocks.count; ++block) {
    const T* p = partial[3 * block];
    const double share = double(blocks.end(block) - block * blocks.size) / a.rows;
    for (int64_t c = 0; c < width; ++c) mean[c] += share * p[c] + p[stride + c] * (1.0 / a.rows);
  }
  for (int64_t block = 0; block < blocks.count; ++block) {
    const T* p = partial[3 * block];
    const double n = blocks.end(block) - block * blocks.size;
    for (int64_t c = 0; c < width; ++c) {
      const double shift = p[c] - mean[c];
      squares[c] += p[2 * stride + c] + shift * (2 * p[stride + c] + n * shift);
    }
  }
  for (int64_t c = 0; c < width; ++c)
    as<T>(a.moments)[c] = mean[c], as<T>(a.moments)[width + c] = max(0.0, squares[c] / a.rows);
}

template <class T>
double inverse_deviation(const NormInputs& in, int64_t c) {
  return 1 / __builtin_sqrt(as<T>(in.moments)[in.width + c] + in.eps);
}

// The maximum of one pooling window before the ReLU, and its position, for a vector of columns.
template <class T>
struct Winner {
  using V = Vec<T>;
  V y, centered;  // x - mean
  Vec<Int<T>> step;
  int64_t run, at, steps;  // `at` is the offset of the first step in x
  FG_INLINE V passed(V value) const { return y <= 0 ? V{} : value; }
};

// The loop over pooling windows ("runs") that the forward and both backward passes share. Without
// kPooled, every window has one step.
template <class T, bool kPooled>
struct Runs : NormInputs {
  using V = Vec<T>;
  static constexpr int kGroup = kPooled ? 1 : 4;
  const Blocks blocks{sequences * runs, width * pool};
  const Columns<T> constants{3, width};  // the mean, the scale and the bias

  explicit Runs(const NormInputs& in) : NormInputs(in) {
    constants.zeroed(0, 3);
    for (int64_t c = 0; c < width; ++c) {
      constants[0][c] = as<T>(moments)[c], constants[2][c] = as<T>(bias)[c];
      constants[1][c] = as<T>(weight)[c] * inverse_deviation<T>(in, c);
    }
  }

  // Calls visit(winners, n, column, lanes) for each group of n windows and vector of columns.
  template <class F>
  FG_INLINE void walk(int64_t block, F visit) const {
    const T *in = as<T>(x), *means = constants[0], *scales = constants[1], *shifts = constants[2];
    const int64_t w = width, first = block * blocks.size, length = steps, most = pool;
    int64_t step = first % runs * most, row = first / runs * length + step, size = 0;
    for_vectors<T, kGroup>(
        first, blocks.end(block), w, [&](int64_t run, int n, int64_t c, auto lanes) FG_LAMBDA {
          if (kPooled && c == 0) {  // on to the next run
            row += size, step = step + size == length ? 0 : step + size;
            size = min(most, length - step);
          }
          const V mean = load(means + c), scale = load(scales + c), shift = load(shifts + c);
          Winner<T> best[kGroup];
          FG_UNROLL
          for (int r = 0; r < n; ++r) {
            const int64_t at = (kPooled ? row : run + r) * w + c;
            const V start = lanes.load(in + at) - mean;
            Winner<T>& b = best[r] = {fma(start, scale, shift), start, Vec<Int<T>>{}, run + r, at,
                                      kPooled ? size : 1};
            for (int64_t s = 1; s < b.steps; ++s) {
              const V centered = lanes.load(in + at + s * w) - mean,
                      y = fma(centered, scale, shift);
              const auto wins = (y > b.y) | (y != y);
              b.y = wins ? y : b.y, b.centered = wins ? centered : b.centered;
              b.step = wins ? splat(Int<T>(s)) : b.step;
            }
          }
          visit(best, n, c, lanes);
        });
  }
};

template <class T, bool kPooled>
void compute(const NormArgs& a) {
  const Runs<T, kPooled> runs(a.in);
  parallel_for(runs.blocks.count, [&](int64_t block) {
    T* out = as<T>(a.out);
    const int64_t w = runs.width;
    runs.walk(block, [=](const Winner<T>* best, int n, int64_t c, auto lanes) FG_LAMBDA {
      FG_UNROLL
      for (int r = 0; r < n; ++r) lanes.store(out + best[r].run * w + c, best[r].passed(best[r].y));
    });
  });
}

// With g the gradient before the ReLU and d = x - mean:
//   grad_x = scale (g - mean(g) - d mean(g d) / (variance + eps)).
template <class T, bool kPooled>
void compute(const NormBackwardArgs& a) {
  using V = Vec<T>;
  const Runs<T, kPooled> runs(a.in);
  const int64_t w = runs.width, count = runs.blocks.count;
  const Columns<T> partial(2 * count, w), terms(2, w);
  parallel_for(count, [&](int64_t block) {
    T *products = partial.zeroed(2 * block, 2), *sums = partial[2 * block + 1];  // Σ g d and Σ g
    const T* grad_out = as<T>(a.grad_out);
    runs.walk(block, [=](const Winner<T>* best, int n, int64_t c, auto lanes) FG_LAMBDA {
      V product{}, sum{};
      FG_UNROLL
      for (int r = 0; r < n; ++r) {
        const V g = best[r].passed(lanes.load(grad_out + best[r].run * w + c));
        product = fma(g, best[r].centered, product), sum += g;
      }
      store(products + c, load(products + c) + product), store(sums + c, load(sums + c) + sum);
    });
  });

  const Columns<double> total(2, w);
  double *product = total.zeroed(0, 2), *sum = total[1];
  for (int64_t block = 0; block < count; ++block)
    for (int64_t c = 0; c < w; ++c)
      product[c] += partial[2 * block][c], sum[c] += partial[2 * block + 1][c];
  T *slopes = terms.zeroed(0, 2), *offsets = terms[1];
  for (int64_t c = 0; c < w; ++c) {
    const double inverse = inverse_deviation<T>(runs, c), rows = runs.sequences * runs.steps;
    as<T>(a.grad_affine)[c] = product[c] * inverse, as<T>(a.grad_affine)[w + c] = sum[c];
    slopes[c] = product[c] * inverse * inverse / rows, offsets[c] = sum[c] / rows;
  }

  parallel_for(count, [&](int64_t block) {
    const T *x = as<T>(runs.x), *grad_out = as<T>(a.grad_out);
    const T *means = runs.constants[0], *scales = runs.constants[1];
    T* grad_x = as<T>(a.grad_x);
    const bool own = a.own_moments;
    runs.walk(block, [=](const Winner<T>* best, int n, int64_t c, auto lanes) FG_LAMBDA {
      const V mean = load(means + c), scale = load(scales + c);
      const V slope = load(slopes + c), offset = load(offsets + c);
      FG_UNROLL
      for (int r = 0; r < n; ++r) {
        const Winner<T>& b = best[r];
        const V won = b.passed(lanes.load(grad_out + b.run * w + c));
        for (int64_t s = 0, at = b.at; s < b.steps; ++s, at += w) {
          V g = b.step == Int<T>(s) ? won : V{};
          if (own) g -= fma(kPooled ? lanes.load(x + at) - mean : b.centered, slope, offset);
          lanes.store(grad_x + at, g * scale);
        }
      }
    });
  });
}

template <class Args>
void dispatch(const Args& a) {
  if (a.in.dtype == Dtype::F64)
    a.in.pool > 1 ? compute<double, true>(a) : compute<double, false>(a);
  else
    a.in.pool > 1 ? compute<float, true>(a) : compute<float, false>(a);
}

}  // namespace

void run(const MomentsArgs& a) { a.dtype == Dtype::F64 ? moments<double>(a) : moments<float>(a); }
void run(const NormArgs& a) { dispatch(a); }
void run(const NormBackwardArgs& a) { dispatch(a); }

}  // namespace fg::FG_ISA

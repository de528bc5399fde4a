// Threads own blocks of rows, fixed by the shape alone, and walk them a tile of columns at a time.
// A block's column sums are short enough for floats, and are added up in order, as doubles.
//
// Nothing is kept for the backward but x and its moments: recomputing y costs less than reading it.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {
namespace {

// A block stays in the first-level cache, unless that would leave it few rows for its sums.
struct Blocks {
  int64_t rows, size, count;
  Blocks(int64_t rows, int64_t width)
      : rows(rows), size(min(max<int64_t>(4096 / width, 16), kRun)), count(ceil_div(rows, size)) {}
  int64_t end(int64_t block) const { return min(rows, (block + 1) * size); }

  // body(tile, block, first row, last row). Two vectors leave registers for their constants.
  template <class T, class F>
  void each(int64_t width, F body) const {
    constexpr int64_t kTask = 8, W = kLanes<T>;
    parallel_for(ceil_div(count, kTask), [&](int64_t task) {
      for (int64_t block = task * kTask; block < min(count, (task + 1) * kTask); ++block)
        for (int64_t at = 0; at < width; at += 2 * W)
          if (width - at > W)
            body(Tile<T, 2>(at, min(width - at, 2 * W)), block, block * size, end(block));
          else
            body(Tile<T, 1>(at, width - at), block, block * size, end(block));
    });
  }
};

// Squares are taken around each block's own mean, so data far from zero loses no digits.
template <class T>
void moments(const MomentsArgs& a) {
  const int64_t width = a.width;
  const Blocks blocks(a.rows, width);
  const Buffer<T> partial(blocks.count * 3 * width);  // a centre, Σ d and Σ d² around it
  const T* x = as<T>(a.x);
  blocks.each<T>(width, [&](auto tile, int64_t block, int64_t first, int64_t last) {
    constexpr int N = tile.kVectors;
    Vec<T> center[N] = {}, sum[N] = {}, squares[N] = {};
    for (int64_t i = first; i < last; ++i) {
      FG_UNROLL
      for (int v = 0; v < N; ++v) center[v] += tile.load(x + i * width, v);
    }
    FG_UNROLL
    for (int v = 0; v < N; ++v) center[v] /= T(last - first);
    for (int64_t i = first; i < last; ++i) {
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        const Vec<T> d = tile.load(x + i * width, v) - center[v];
        sum[v] += d, squares[v] = fma(d, d, squares[v]);
      }
    }
    T* out = partial + block * 3 * width;
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      tile.store(out, v, center[v]), tile.store(out + width, v, sum[v]);
      tile.store(out + 2 * width, v, squares[v]);
    }
  });

  const Buffer<double> mean(2 * width);
  double* squares = mean + width;
  __builtin_memset(mean, 0, 2 * width * sizeof(double));
  for (int64_t block = 0; block < blocks.count; ++block) {
    const T* p = partial + block * 3 * width;
    const double share = double(blocks.end(block) - block * blocks.size) / a.rows;
    for (int64_t c = 0; c < width; ++c) mean[c] += share * p[c] + p[width + c] * (1.0 / a.rows);
  }
  for (int64_t block = 0; block < blocks.count; ++block) {
    const T* p = partial + block * 3 * width;
    const double n = blocks.end(block) - block * blocks.size;
    for (int64_t c = 0; c < width; ++c) {
      const double shift = p[c] - mean[c];
      squares[c] += p[2 * width + c] + shift * (2 * p[width + c] + n * shift);
    }
  }
  for (int64_t c = 0; c < width; ++c)
    as<T>(a.moments)[c] = mean[c], as<T>(a.moments)[width + c] = max(0.0, squares[c] / a.rows);
}

// The inputs with their types, and the walk over runs that all three passes share.
template <class T>
struct Runs : NormInputs {
  using V = Vec<T>;
  const Blocks blocks{sequences * runs, width * pool};
  const Buffer<T> scale{width};

  explicit Runs(const NormInputs& in) : NormInputs(in) {
    for (int64_t c = 0; c < width; ++c) scale[c] = as<T>(weight)[c] * inverse_deviation(c);
  }
  double inverse_deviation(int64_t c) const {
    return 1 / __builtin_sqrt(as<T>(moments)[width + c] + eps);
  }

  struct Winner {
    V y, centered;  // before the ReLU; x - mean
    Vec<Int<T>> step;
    FG_INLINE V passed(V value) const { return y <= 0 ? V{} : value; }
  };

  // visit(run, its first row of x, its steps, v, winner) for the runs [first, last).
  template <class Tile, class F>
  FG_INLINE void walk(const Tile tile, int64_t first, int64_t last, F visit) const {
    constexpr int N = Tile::kVectors;
    V mean[N], factor[N], shift[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      mean[v] = tile.load(as<T>(moments), v), factor[v] = tile.load(scale + 0, v);
      shift[v] = tile.load(as<T>(bias), v);
    }
    const T* in = as<T>(x);
    const int64_t w = width, length = steps, most = pool;
    const auto one_run = [&](int64_t run, int64_t row, int64_t n) FG_LAMBDA {
      FG_UNROLL
      for (int v = 0; v < N; ++v) {
        const V start = tile.load(in + row * w, v) - mean[v];
        Winner best{fma(start, factor[v], shift[v]), start, {}};
        for (int64_t s = 1; s < n; ++s) {
          const V centered = tile.load(in + (row + s) * w, v) - mean[v];
          const V y = fma(centered, factor[v], shift[v]);
          const auto wins = (y > best.y) | (y != y);
          best = {wins ? y : best.y, wins ? centered : best.centered,
                  wins ? splat(Int<T>(s)) : best.step};
        }
        visit(run, row, n, v, best);
      }
    };
    if (most == 1) {
      for (int64_t run = first; run < last; ++run) one_run(run, run, 1);
      return;
    }
    int64_t step = first % runs * most, row = first / runs * length + step;
    for (int64_t run = first; run < last; ++run) {
      const int64_t n = min(most, length - step);
      one_run(run, row, n);
      row += n, step = step + n == length ? 0 : step + n;
    }
  }
};

template <class T>
void forward(const NormArgs& a) {
  const Runs<T> r(a.in);
  r.blocks.template each<T>(r.width, [&](auto tile, int64_t, int64_t first, int64_t last) {
    r.walk(
        tile, first, last,
        [tile, out = as<T>(a.out), width = r.width](int64_t run, int64_t, int64_t, int v, auto best)
            FG_LAMBDA { tile.store(out + run * width, v, best.passed(best.y)); });
  });
}

// With g the gradient before the ReLU and d = x - mean:
//   grad_x = scale (g - mean(g) - d mean(g d) / (variance + eps)).
template <class T>
void backward(const NormBackwardArgs& a) {
  using V = Vec<T>;
  const Runs<T> r(a.in);
  const int64_t width = r.width;
  const T *x = as<T>(r.x), *grad_out = as<T>(a.grad_out);
  const Buffer<T> partial(r.blocks.count * 2 * width);  // Σ g d and Σ g
  r.blocks.template each<T>(width, [&](auto tile, int64_t block, int64_t first, int64_t last) {
    constexpr int N = tile.kVectors;
    V along[N] = {}, sum[N] = {};
    r.walk(tile, first, last, [&](int64_t run, int64_t, int64_t, int v, auto best) FG_LAMBDA {
      const V g = best.passed(tile.load(grad_out + run * width, v));
      along[v] = fma(g, best.centered, along[v]), sum[v] += g;
    });
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      tile.store(partial + block * 2 * width, v, along[v]);
      tile.store(partial + (block * 2 + 1) * width, v, sum[v]);
    }
  });

  const Buffer<double> total(2 * width);
  __builtin_memset(total, 0, 2 * width * sizeof(double));
  for (int64_t block = 0; block < r.blocks.count; ++block)
    for (int64_t c = 0; c < 2 * width; ++c) total[c] += partial[block * 2 * width + c];
  const Buffer<T> slopes(width), offsets(width);
  for (int64_t c = 0; c < width; ++c) {
    const double inverse = r.inverse_deviation(c), rows = r.sequences * r.steps;
    as<T>(a.grad_affine)[c] = total[c] * inverse;
    as<T>(a.grad_affine)[width + c] = total[width + c];
    slopes[c] = total[c] * inverse * inverse / rows, offsets[c] = total[width + c] / rows;
  }

  r.blocks.template each<T>(width, [&](auto tile, int64_t, int64_t first, int64_t last) {
    constexpr int N = tile.kVectors;
    V mean[N], scale[N], slope[N], offset[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      mean[v] = tile.load(as<T>(r.moments), v), scale[v] = tile.load(r.scale + 0, v);
      slope[v] = tile.load(slopes + 0, v), offset[v] = tile.load(offsets + 0, v);
    }
    r.walk(tile, first, last,
           [&, x, grad_out, width, own = a.own_moments, grad_x = as<T>(a.grad_x)](
               int64_t run, int64_t row, int64_t n, int v, auto best) FG_LAMBDA {
             const V won = best.passed(tile.load(grad_out + run * width, v));
             for (int64_t s = 0, at = row * width; s < n; ++s, at += width) {
               V g = best.step == Int<T>(s) ? won : V{};
               if (own) g -= fma(tile.load(x + at, v) - mean[v], slope[v], offset[v]);
               tile.store(grad_x + at, v, g * scale[v]);
             }
           });
  });
}

}  // namespace

void run(const MomentsArgs& a) { a.dtype == Dtype::F64 ? moments<double>(a) : moments<float>(a); }
void run(const NormArgs& a) { a.in.dtype == Dtype::F64 ? forward<double>(a) : forward<float>(a); }
void run(const NormBackwardArgs& a) {
  a.in.dtype == Dtype::F64 ? backward<double>(a) : backward<float>(a);
}

}  // namespace fg::FG_ISA

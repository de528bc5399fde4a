// A matrix product for the tall, thin shapes of graph layers.
//
// The inner kernel computes a register tile of kRows x kVectors. It broadcasts elements of the left
// matrix without packing it, and reads the right matrix from packed panels. Threads compute
// separate blocks of the output. A weight gradient has a small output and a long inner dimension,
// so there the inner dimension is split between threads instead, at points that depend only on the
// shapes.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {
namespace {

// The tile, the right panel's vectors and one broadcast value together fill the registers.
constexpr int kRows = 6, kVectors = kRegisters / 8;
// With AVX-512, a packed block of the right matrix takes at most a third of a 1 MB L2 cache. With
// narrower vectors the L3 cache is fast enough, so larger blocks win: they reread the left less.
constexpr int64_t kDepth = 256, kBlockBytes = kBytes == 64 ? 1024 : 4096;

template <class T>
struct View {
  const T* data;
  int64_t row_stride, col_stride;
  View from(int64_t row, int64_t col) const {
    return {data + row * row_stride + col * col_stride, row_stride, col_stride};
  }
};

template <class T>
View<T> view(const Strided& m) {
  return {as<T>(m.data), m.row_stride, m.col_stride};
}

// Copies depth x cols of `m` into rows that are `stride` apart, zero-padded to whole vectors.
template <class T>
void pack(View<T> m, int64_t depth, int64_t cols, T* out, int64_t stride) {
  constexpr int W = kLanes<T>;
  if (m.col_stride == 1) {
    const Span<T> span(cols);
    for (int64_t k = 0; k < depth; ++k) {
      const T* row = m.from(k, 0).data;
      for (int64_t c = 0; c < span.last; c += W) store(out + k * stride + c, load(row + c));
      store(out + k * stride + span.last, span.tail.load(row + span.last));
    }
  } else if (m.row_stride == 1) {
    for (int64_t c = 0; c < cols; c += W)
      for (int64_t k = 0; k < depth; k += W) {
        const Part<T> part{int(min<int64_t>(W, depth - k))};
        Vec<T> square[W];
        FG_UNROLL
        for (int l = 0; l < W; ++l)
          square[l] = c + l < cols ? part.load(m.from(k, c + l).data) : Vec<T>{};
        transpose(square);
        FG_UNROLL
        for (int l = 0; l < W; ++l)
          if (l < part.n) store(out + (k + l) * stride + c, square[l]);
      }
  } else {
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t c = 0; c < round_up(cols, W); ++c)
        out[k * stride + c] = c < cols ? *m.from(k, c).data : 0;
  }
}

// Prefetches a row-major or column-major block of a matrix, spread evenly over `calls` calls.
template <class T>
class Prefetcher {
 public:
  Prefetcher(View<T> m, int64_t rows, int64_t cols, int64_t calls) : data_(m.data) {
    const bool by_row = m.col_stride == 1;
    stride_ = by_row ? m.row_stride : m.col_stride, length_ = by_row ? cols : rows;
    left_ = cols > 0 && (by_row || m.row_stride == 1) && stride_ ? (by_row ? rows : cols) : 0;
    share_ = ceil_div(left_, calls);
  }
  FG_INLINE void operator()() {
    for (const int64_t stop = max<int64_t>(left_ - share_, 0); left_ > stop;
         --left_, data_ += stride_)
      for (int64_t at = 0; at < length_; at += 64 / sizeof(T)) __builtin_prefetch(data_ + at, 0, 2);
  }

 private:
  const T* data_;
  int64_t stride_, length_, left_, share_;
};

// The destination of a tile: out = product + start, where `start` is the bias or the output itself.
template <class T>
struct Target {
  T* out;
  int64_t stride;
  const T* start;  // may be null
  int64_t start_stride;
};

// Computes `rows` <= R rows of the output, for one panel of N vectors.
template <class T, int R, int N>
void multiply_tile(View<T> left, int rows, const T* panel, int64_t depth, Tile<T, N> tile,
                   Target<T> to) {
  const T* row[R];
  Vec<T> sum[R][N];
  FG_UNROLL
  for (int r = 0; r < R; ++r) {
    row[r] = left.from(min(r, rows - 1), 0).data;
    FG_UNROLL
    for (int v = 0; v < N; ++v) sum[r][v] = Vec<T>{};
  }
  for (int64_t k = 0, at = 0; k < depth; ++k, at += left.col_stride, panel += N * kLanes<T>) {
    Vec<T> right[N];
    FG_UNROLL
    for (int v = 0; v < N; ++v) right[v] = load(panel + v * kLanes<T>);
    FG_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec<T> factor = splat(row[r][at]);
      FG_UNROLL
      for (int v = 0; v < N; ++v) sum[r][v] = fma(factor, right[v], sum[r][v]);
    }
  }
  FG_UNROLL
  for (int r = 0; r < R; ++r) {
    if (r >= rows) break;
    FG_UNROLL
    for (int v = 0; v < N; ++v) {
      if (to.start) sum[r][v] += tile.load(to.start + r * to.start_stride, v);
      tile.store(to.out + r * to.stride, v, sum[r][v]);
    }
  }
}

template <class T, int N = kVectors>
FG_INLINE void multiply_panel(View<T> left, int rows, const T* panel, int64_t depth, int64_t offset,
                              int64_t cols, Target<T> to) {
  if constexpr (N > 1)
    if (cols <= (N - 1) * kLanes<T>)
      return multiply_panel<T, N - 1>(left, rows, panel, depth, offset, cols, to);
  const Tile<T, N> tile(offset, cols);
  if (rows <= 2)
    multiply_tile<T, 2>(left, rows, panel, depth, tile, to);
  else if (rows <= 4)
    multiply_tile<T, 4>(left, rows, panel, depth, tile, to);
  else
    multiply_tile<T, kRows>(left, rows, panel, depth, tile, to);
}

template <class T>
class Worker {
 public:
  // to = left right + to.start, for rows x cols with `depth` > 0.
  void multiply(View<T> left, View<T> right, int64_t rows, int64_t cols, int64_t depth,
                Target<T> to) {
    constexpr int64_t W = kLanes<T>, kPanel = kVectors * W;
    // The columns of a transposed left matrix are far apart, and would conflict in the cache, so it
    // is copied in strips of rows. A narrow tile rereads a strip often, so then it must fit in L1.
    const bool copies = left.row_stride == 1 && left.col_stride > kStrip;
    const int64_t most = copies && kVectors == 2 ? kDepth / 2 : kDepth;
    const int64_t stretch = ceil_div(depth, ceil_div(depth, most));
    T* packed = right_.reserve(stretch * round_up(cols, W));
    for (int64_t k = 0; k < depth; k += stretch) {
      const int64_t n = min(stretch, depth - k);
      for (int64_t c = 0; c < cols; c += kPanel) {
        const int64_t width = min(kPanel, cols - c);
        pack(right.from(k, c), n, width, packed + c * n, round_up(width, W));
      }
      // Prefetch the next part of the inner dimension and the next strip while the tiles compute.
      const int64_t next = min(stretch, depth - k - n), tiles = ceil_div(rows, kRows);
      Prefetcher<T> next_right(right.from(k + n, 0), next, next ? cols : 0, tiles);
      for (int64_t first = 0; first < rows; first += kStrip) {
        const bool last = first + kStrip >= rows;
        const int64_t later = last ? 0 : first + kStrip, later_rows = min(kStrip, rows - later);
        const int64_t calls = ceil_div(min(kStrip, rows - first), kRows);
        Prefetcher<T> next_left(left.from(later, last ? k + n : k), later_rows, last ? next : n,
                                calls);
        Prefetcher<T> next_out({to.out + later * to.stride, to.stride, 1}, later_rows,
                               last || k ? 0 : cols, calls);
        const int64_t height = min(kStrip, rows - first);
        View<T> strip = left.from(first, k);
        if (copies) {
          T* copy = left_.reserve(n * kStrip);
          pack(View<T>{strip.data, strip.col_stride, 1}, n, height, copy, kStrip);
          strip = {copy, 1, kStrip};
        }
        for (int64_t r = 0; r < height; r += kRows) {
          next_left(), next_right(), next_out();
          const int64_t i = first + r;
          const Target<T> at{to.out + i * to.stride, to.stride,
                             to.start ? to.start + i * to.start_stride : nullptr, to.start_stride};
          for (int64_t c = 0; c < cols; c += kPanel)
            multiply_panel(strip.from(r, 0), min<int64_t>(kRows, height - r), packed + c * n, n, c,
                           min(kPanel, cols - c), at);
        }
      }
      to.start = to.out, to.start_stride = to.stride;
    }
  }

 private:
  static constexpr int64_t kStrip = 48;  // rows: a multiple of kRows and of every vector width
  Buffer<T> left_, right_;
};

template <class T>
void matmul(const MatmulArgs& a) {
  const int64_t rows = a.rows, cols = a.cols, size = rows * cols;
  if (size == 0) return;
  int64_t depth = 0;
  for (int64_t p = 0; p < a.count; ++p) depth += a.products[p].depth;
  const T* bias = as<T>(a.bias);
  T* out = as<T>(a.out);

  // Split the inner dimension only while the partial results are small compared with the inputs.
  const int64_t splits =
      max<int64_t>(1, min<int64_t>(64, depth * (rows + cols) / max<int64_t>(16 * size, 1 << 16)));
  const Buffer<T> partial(splits > 1 ? splits * size : 0);
  // Output blocks do not affect the order of any sum, so their size may depend on the thread count.
  const double work = double(rows + 16) * round_up(cols, kLanes<T>) * depth;
  const int64_t wanted = work < (1 << 20) ? 1 : ceil_div(2 * thread_count(), splits);
  const int64_t block_cols =
      round_up(ceil_div(cols, ceil_div(cols, kBlockBytes / sizeof(T))), kVectors * kLanes<T>);
  const int64_t across = ceil_div(cols, block_cols);
  const int64_t cached_rows = max<int64_t>(768, (256 << 10) / sizeof(T) / block_cols);
  const int64_t block_rows =
      round_up(ceil_div(rows, max(ceil_div(wanted, across), ceil_div(rows, cached_rows))), kRows);
  const int64_t blocks = across * ceil_div(rows, block_rows);

  parallel(blocks * splits, [&](Tasks& tasks) {
    Worker<T> worker;
    for (int64_t task; tasks.next(task);) {
      const int64_t split = task / blocks, i = task % blocks / across * block_rows,
                    j = task % across * block_cols;
      const int64_t height = min(block_rows, rows - i), width = min(block_cols, cols - j);
      T* block = (splits > 1 ? partial + split * size : out) + i * cols + j;
      Target<T> to{block, cols, bias && split == 0 ? bias + j : nullptr, 0};
      for (int64_t p = 0; p < a.count; ++p) {
        const Product& m = a.products[p];
        const int64_t begin = m.depth * split / splits, end = m.depth * (split + 1) / splits;
        if (begin == end) continue;
        worker.multiply(view<T>(m.left).from(i, begin), view<T>(m.right).from(begin, j), height,
                        width, end - begin, to);
        to.start = block, to.start_stride = cols;
      }
      if (to.start != block)  // the inner dimension is empty, so write the bias or zeros
        for (int64_t r = 0; r < height; ++r)
          for (int64_t c = 0; c < width; ++c) block[r * cols + c] = to.start ? to.start[c] : 0;
    }
  });

  constexpr int64_t kChunk = 4096;
  if (splits > 1)
    parallel_for(ceil_div(size, kChunk), [&](int64_t chunk) {
      for (int64_t at = chunk * kChunk; at < min(size, (chunk + 1) * kChunk); at += kLanes<T>) {
        const Part<T> part{int(min<int64_t>(kLanes<T>, size - at))};
        Vec<T> sum{};
        for (int64_t split = 0; split < splits; ++split)
          sum += part.load(partial + split * size + at);
        part.store(out + at, sum);
      }
    });
}

}  // namespace

void run(const MatmulArgs& a) { a.dtype == Dtype::F64 ? matmul<double>(a) : matmul<float>(a); }

}  // namespace fg::FG_ISA

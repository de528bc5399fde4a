// Scales rows to length one. Dividing by the largest entry first keeps the squares from overflowing
// or underflowing.
#include "../common/cpu_parallel.h"

namespace fg::FG_ISA {
namespace {

template <class T>
void unit_rows(const UnitRowsArgs& a) {
  using V = Vec<T>;
  // Each step runs on this many rows before the next, because one row's steps cannot overlap.
  constexpr int64_t kGroup = 16;
  const int64_t block = round_up(ceil_div(1 << 14, a.width), kGroup);
  parallel_for(ceil_div(a.rows, block), [&](int64_t task) {
    const int64_t width = a.width, end = min(a.rows, (task + 1) * block);
    const Span<T> span(width);
    for (int64_t first = task * block; first < end; first += kGroup) {
      const int64_t n = min(kGroup, end - first);
      const T* x = as<T>(a.x) + first * width;
      T *out = as<T>(a.out) + first * width, *length = as<T>(a.length) + first;
      T largest[kGroup], root[kGroup];
      for (int64_t r = 0; r < n; ++r) {
        const auto larger = [](V v, V most) FG_LAMBDA { return max(max(v, -v), most); };
        const T most = max_across(span.fold(larger, x + r * width))[0];
        largest[r] = most == 0 ? 1 : most;
      }
      for (int64_t r = 0; r < n; ++r) {
        const auto square = [by = largest[r]](V v, V sum)
                                FG_LAMBDA { return fma(v / by, v / by, sum); };
        const T sum = sum_across(span.fold(square, x + r * width))[0];
        root[r] = sum == 0 ? kInfinity<T> : T(__builtin_sqrt(sum));
      }
      for (int64_t r = 0; r < n; ++r, x += width, out += width) {
        const T by = largest[r], factor = 1 / root[r];
        for (int64_t f = 0; f < span.last; f += kLanes<T>)
          store(out + f, load(x + f) / by * factor);
        span.tail.store(out + span.last, span.tail.load(x + span.last) / by * factor);
        length[r] = by * root[r];
      }
    }
  });
}

template <class T>
void unit_rows_backward(const UnitRowsBackwardArgs& a) {
  using V = Vec<T>;
  const int64_t block = ceil_div(1 << 14, a.width);
  parallel_for(ceil_div(a.rows, block), [&](int64_t task) {
    const Span<T> span(a.width);
    for (int64_t i = task * block; i < min(a.rows, (task + 1) * block); ++i) {
      const T *unit = as<T>(a.unit) + i * a.width, *grad = as<T>(a.grad) + i * a.width;
      const T length = as<T>(a.length)[i];
      const V along = as<T>(a.grad_length)[i] - sum_across(span.dot(unit, grad)) / length;
      const auto result = [&](V u, V g) FG_LAMBDA { return fma(u, along, g / length); };
      T* out = as<T>(a.out) + i * a.width;
      for (int64_t f = 0; f < span.last; f += kLanes<T>)
        store(out + f, result(load(unit + f), load(grad + f)));
      span.tail.store(out + span.last,
                      result(span.tail.load(unit + span.last), span.tail.load(grad + span.last)));
    }
  });
}

}  // namespace

void run(const UnitRowsBackwardArgs& a) {
  a.dtype == Dtype::F64 ? unit_rows_backward<double>(a) : unit_rows_backward<float>(a);
}

void run(const UnitRowsArgs& a) {
  a.dtype == Dtype::F64 ? unit_rows<double>(a) : unit_rows<float>(a);
}

}  // namespace fg::FG_ISA

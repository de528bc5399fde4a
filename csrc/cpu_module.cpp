// The module _fastgraph_cpu: picks an instruction set, and lends the kernels torch's threads.
#include <pybind11/stl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <vector>

#include "common/bind.h"
#include "common/cpu.h"

namespace py = pybind11;

namespace fg {
namespace {

// Two functions of torch's stable C interface. Python finds their addresses.
int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
int32_t (*torch_get_num_threads)(uint32_t*);

// Faulting in a fresh output 4 kB at a time can cost more than computing it.
void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = (uintptr_t(memory) + kHuge - 1) & -kHuge;
  const uintptr_t last = (uintptr_t(memory) + bytes) & -kHuge;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

void fresh(void* memory, int64_t count, Dtype dtype) {
  const bool wide = dtype == Dtype::F64 || dtype == Dtype::I64;
  if (memory) ask_for_huge_pages(memory, count * (wide ? 8 : 4));
}

template <class Args>
void prepare(const Args& a) {
  fresh(a.out, a.csr.rows * a.width, a.dtype);
}
void prepare(const EdgeDotArgs& a) { fresh(a.out, a.csr.capacity, a.dtype); }
void prepare(const RowMaxBackwardArgs& a) { fresh(a.grad, a.csr.rows * a.width, a.dtype); }
void prepare(const MatmulArgs& a) { fresh(a.out, a.rows * a.cols, a.dtype); }
void prepare(const TopkArgs& a) {
  fresh(a.index, a.queries * a.k, Dtype::I64);
  fresh(a.score, a.queries * a.k, a.dtype);
}
void prepare(const AttentionArgs& a) {
  fresh(a.out, a.in.incoming.rows * a.in.heads * a.in.width, a.in.dtype);
}
void prepare(const AttentionBackwardArgs& a) {
  fresh(a.grad_value, a.in.incoming.cols * a.in.heads * a.in.width, a.in.dtype);
  fresh(a.grad_query, a.in.incoming.rows * a.in.heads * a.in.width, a.in.dtype);
}
void prepare(const MomentsArgs&) {}
void prepare(const EdgeSumArgs&) {}
void prepare(const UnitRowsArgs& a) { fresh(a.out, a.rows * a.width, a.dtype); }
void prepare(const SymmetrizeArgs& a) {
  fresh(a.source, 2 * a.nodes * a.k, Dtype::I64);
  fresh(a.target, 2 * a.nodes * a.k, Dtype::I64);
}
void prepare(const NormArgs& a) {
  fresh(a.out, a.in.sequences * a.in.runs * a.in.width, a.in.dtype);
}
void prepare(const NormBackwardArgs& a) {
  fresh(a.grad_x, a.in.sequences * a.in.steps * a.in.width, a.in.dtype);
}
void prepare(const BuildCsrArgs& a) {
  fresh(a.out_col, a.capacity, Dtype::I32);
  fresh(a.out_edge, a.capacity, Dtype::I32);
}

// Those that this processor runs, best first.
std::vector<std::string> instruction_sets() {
#ifdef __x86_64__
#define FG_HAS __builtin_cpu_supports
  std::vector<std::string> found;
  const bool avx2 = FG_HAS("avx2") && FG_HAS("fma") && FG_HAS("bmi") && FG_HAS("bmi2");
  if (avx2 && FG_HAS("avx512f") && FG_HAS("avx512dq") && FG_HAS("avx512bw") && FG_HAS("avx512vl") &&
      FG_HAS("avx512vnni"))
    found.push_back("avx512");
  if (avx2) found.push_back("avx2");
  found.push_back("sse2");
  return found;
#else
  return {"neon"};
#endif
}

struct Kernels {
  std::string isa;
  Search search = Search::ByShape;

  Checker checker(const char* op, const Array& features) const {
    const Checker c{op, -1};
    c.require(features.dtype == Dtype::F32 || features.dtype == Dtype::F64,
              "the CPU kernels take float32 and float64");
    return c;
  }

  template <class Args, class... More>
  auto call(const Args& args, More... more) const {
    const py::gil_scoped_release unlocked;
    prepare(args);
#ifdef __x86_64__
    if (isa == "avx512") return avx512::run(args, more...);
    return isa == "avx2" ? avx2::run(args, more...) : sse2::run(args, more...);
#else
    return neon::run(args, more...);
#endif
  }

  template <class Args>
  void run(const Args& args, int) const {
    call(args);
  }
  void run(const TopkArgs& args, int) const { call(args, search); }

  bool build_csr(A row, A col, int64_t cols, A ptr, A out_col, A out_edge) const {
    const Checker c{"build_csr", -1};
    const Csr out = c.csr(ptr, out_col, out_edge, cols);
    c.require(out_edge.present && cols >= 0, "edge is missing, or cols is negative");
    return call(BuildCsrArgs{
        out.rows, cols, out.capacity, c.dense<int64_t>(row, "row", Dtype::I64, {out.capacity}),
        c.dense<int64_t>(col, "col", Dtype::I64, {out.capacity}), const_cast<int32_t*>(out.ptr),
        const_cast<int32_t*>(out.col), const_cast<int32_t*>(out.edge)});
  }

  bool edge_sum(A x, A edges, int scaling, double own, bool transposed, A out) const {
    const Checker c = checker("edge_sum", x);
    const int64_t n = x.shape[0], w = x.shape[1], e = edges.shape[1];
    c.require(scaling >= 0 && scaling <= int(Scaling::Gcn), "unknown scaling");
    const int64_t* ends = c.dense<int64_t>(edges, "edges", Dtype::I64, {2, e});
    return call(EdgeSumArgs{x.dtype, n, e, w, ends, ends + e, Scaling(scaling), own, transposed,
                            c.dense(x, "x", x.dtype, {n, w}),
                            c.dense(out, "out", x.dtype, {n, w})});
  }

  void symmetrize(A index, A score, bool lowest_first, A source, A target, A share) const {
    const Checker c = checker("symmetrize", score);
    const int64_t n = score.shape[0], k = score.shape[1];
    c.require(k > 0, "there must be neighbours");
    call(SymmetrizeArgs{score.dtype, n, k, c.dense<int64_t>(index, "index", Dtype::I64, {n, k}),
                        c.dense(score, "score", score.dtype, {n, k}), lowest_first,
                        c.dense<int64_t>(source, "source", Dtype::I64, {2 * n * k}),
                        c.dense<int64_t>(target, "target", Dtype::I64, {2 * n * k}),
                        c.dense(share, "share", score.dtype, {n, k})});
  }

  void matmul(const std::vector<Array>& left, const std::vector<Array>& right, A bias,
              A out) const {
    const Checker c = checker("matmul", out);
    c.require(left.size() == right.size(), "left and right must pair up");
    const Dtype t = out.dtype;
    const int64_t rows = out.shape[0], cols = out.shape[1];
    std::vector<Product> products;
    for (size_t p = 0; p < left.size(); ++p) {
      A a = left[p], b = right[p];
      const int64_t depth = a.shape[1];
      products.push_back({{c.strided(a, "left", t, {rows, depth}), a.stride[0], a.stride[1]},
                          {c.strided(b, "right", t, {depth, cols}), b.stride[0], b.stride[1]},
                          depth});
    }
    call(MatmulArgs{t, rows, cols, int64_t(products.size()), products.data(),
                    c.optional(bias, "bias", t, {cols}), c.dense(out, "out", t, {rows, cols})});
  }

  void unit_rows(A x, A out, A length) const {
    const Checker c = checker("unit_rows", x);
    const int64_t n = x.shape[0], w = x.shape[1];
    c.require(w > 0, "there must be features");
    call(UnitRowsArgs{x.dtype, n, w, c.dense(x, "x", x.dtype, {n, w}),
                      c.dense(out, "out", x.dtype, {n, w}),
                      c.dense(length, "length", x.dtype, {n, 1})});
  }

  void moments(A x, A out) const {
    const Checker c = checker("moments", x);
    const int64_t rows = x.shape[0], w = x.shape[1];
    c.require(rows > 0 && w > 0, "x must not be empty");
    call(MomentsArgs{x.dtype, rows, w, c.dense(x, "x", x.dtype, {rows, w}),
                     c.dense(out, "moments", x.dtype, {2, w})});
  }

  static NormInputs norm_inputs(const Checker& c, A x, A moments, A weight, A bias, double eps,
                                int64_t pool) {
    const Dtype t = x.dtype;
    const int64_t n = x.shape[0], steps = x.shape[1], w = x.shape[2];
    c.require(n > 0 && w > 0 && pool > 0 && pool <= steps, "x is empty, or pool is out of range");
    return {t,
            n,
            steps,
            w,
            pool,
            (steps + pool - 1) / pool,
            c.dense(x, "x", t, {n, steps, w}),
            c.dense(moments, "moments", t, {2, w}),
            c.dense(weight, "weight", t, {w}),
            c.dense(bias, "bias", t, {w}),
            eps};
  }

  void norm_relu(A x, A moments, A weight, A bias, double eps, int64_t pool, A out) const {
    const Checker c = checker("norm_relu", x);
    const NormInputs in = norm_inputs(c, x, moments, weight, bias, eps, pool);
    call(NormArgs{in, c.dense(out, "out", in.dtype, {in.sequences, in.runs, in.width})});
  }

  void norm_relu_backward(A x, A moments, A weight, A bias, double eps, int64_t pool,
                          bool own_moments, A grad_out, A grad_x, A grad_affine) const {
    const Checker c = checker("norm_relu_backward", x);
    const NormInputs in = norm_inputs(c, x, moments, weight, bias, eps, pool);
    call(NormBackwardArgs{
        in, own_moments, c.dense(grad_out, "grad_out", in.dtype, {in.sequences, in.runs, in.width}),
        c.dense(grad_x, "grad_x", in.dtype, {in.sequences, in.steps, in.width}),
        c.dense(grad_affine, "grad_affine", in.dtype, {2, in.width})});
  }
};

}  // namespace

int thread_count() {
  uint32_t count = 1;
  torch_get_num_threads(&count);
  return int(count);
}

void run_workers(int workers, void (*work)(void*, int), void* context) {
  struct Job {
    void (*work)(void*, int);
    void* context;
    std::atomic<bool> failed{false};
    std::exception_ptr error;
  } job{work, context};
  const auto guarded = [](int64_t index, int64_t, void* address) {
    Job& job = *static_cast<Job*>(address);
    try {
      job.work(job.context, int(index));
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  };
  if (torch_parallel_for(0, workers, 1, guarded, &job))
    throw std::runtime_error("torch's thread pool failed");
  if (job.error) std::rethrow_exception(job.error);
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, bytes ? bytes : 1)) throw std::bad_alloc();
  ask_for_huge_pages(memory, bytes);
  return memory;
}

void release(void* memory) { std::free(memory); }

}  // namespace fg

PYBIND11_MODULE(_fastgraph_cpu, module) {
  using namespace fg;
  module.def("instruction_sets", instruction_sets);
  py::class_<Kernels> kernels(module, "Kernels", py::module_local());
  kernels.def(py::init([](const std::string& isa, uintptr_t parallel_for, uintptr_t num_threads) {
    const auto usable = instruction_sets();
    if (std::find(usable.begin(), usable.end(), isa) == usable.end())
      throw std::invalid_argument("this processor cannot run " + isa);
    torch_parallel_for = reinterpret_cast<decltype(torch_parallel_for)>(parallel_for);
    torch_get_num_threads = reinterpret_cast<decltype(torch_get_num_threads)>(num_threads);
    return Kernels{isa};
  }));
  kernels.def_property(
      "search", [](const Kernels& self) { return int(self.search); },
      [](Kernels& self, int search) {
        self.search = Search(std::clamp(search, 0, int(Search::Halves)));
      });
  kernels.def("build_csr", &Kernels::build_csr).def("matmul", &Kernels::matmul);
  kernels.def("moments", &Kernels::moments).def("norm_relu", &Kernels::norm_relu);
  kernels.def("norm_relu_backward", &Kernels::norm_relu_backward);
  kernels.def("edge_sum", &Kernels::edge_sum).def("symmetrize", &Kernels::symmetrize);
  kernels.def("unit_rows", &Kernels::unit_rows);
  bind_primitives(module, kernels);
}

// The module _fastgraph_cpu. It picks an instruction set, and runs the kernels on torch's threads.
#include <pybind11/stl.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>
#include <vector>

#include "common/bind.h"
#include "common/cpu.h"

namespace py = pybind11;

namespace fg {
namespace {

// Two functions of torch's stable C interface. Python finds their addresses.
int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
int32_t (*torch_get_num_threads)(uint32_t*);

// The instruction sets that this processor supports, best first.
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

// Checks for Ctrl-C ten times a second. Only the calling thread can run Python's signal handlers,
// so it sets a flag that stops the other threads too.
struct Signals : Interrupt {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{100};
  struct Raised {};

  const std::thread::id caller = std::this_thread::get_id();
  Clock::time_point next = Clock::now() + kInterval;
  std::atomic<bool> raised{false};

  void poll() {
    if (!raised && std::this_thread::get_id() == caller && Clock::now() >= next) {
      const py::gil_scoped_acquire locked;
      raised = PyErr_CheckSignals() != 0;
      next = Clock::now() + kInterval;
    }
    if (raised) throw Raised();
  }
};

struct Kernels {
  static constexpr bool kIsCpu = true;
  std::string isa;
  Search search = Search::ByShape;

  Checker checker(const char* op, const Array& features) const {
    const Checker c{op, -1};
    c.require(features.dtype == Dtype::F32 || features.dtype == Dtype::F64,
              "the CPU kernels take float32 and float64");
    return c;
  }

  Checker index_checker(const char* op, const Array&) const { return {op, -1}; }

  template <class Args, class... More>
  auto call(const Args& args, More&&... more) const {
    const py::gil_scoped_release unlocked;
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
  template <class Args, class... More>
  void call_until_interrupted(const Args& args, More... more) const {
    Signals signals;
    try {
      call(args, more..., signals);
    } catch (Signals::Raised) {
      throw py::error_already_set();
    }
  }
  void run(const TopkArgs& args, int) const { call_until_interrupted(args, search); }
  void run(const FarthestArgs& args, int) const { call_until_interrupted(args); }
};

}  // namespace

void Interrupt::check() { static_cast<Signals*>(this)->poll(); }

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
        self.search = Search(std::clamp(search, 0, int(Search::SymmetricProduct)));
      });
  bind_primitives(module, kernels);
}

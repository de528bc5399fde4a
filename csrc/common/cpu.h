// The interface between the CPU module and the kernels, which are compiled once per instruction
// set.
//
// Nothing here may be inline. The linker keeps only one copy of a shared inline function, and if
// that is the AVX-512 copy it crashes other processors. For the same reason the kernels use no
// standard containers.
#pragma once
#include <cstddef>

#include "../aggregate/aggregate.h"
#include "../attention/attention.h"
#include "../dense/matmul.h"
#include "../dense/norm.h"
#include "../graph/graph.h"
#include "../neighbors/topk.h"

namespace fg {

// The number of torch's threads.
int thread_count();
// Calls work(context, index) for each index < workers, in parallel on torch's threads.
void run_workers(int workers, void (*work)(void*, int), void* context);

// 64-byte aligned scratch. Throws std::bad_alloc.
void* allocate(size_t bytes);
void release(void* memory);

// The algorithm of a top-k search. It is chosen by shape, unless a test or benchmark forces one.
enum class Search { ByShape, Product, Filter, Tree, SymmetricFilter, SymmetricProduct };

// Lets Ctrl-C end a long kernel. Any of its threads may call `check`, which then throws.
struct Interrupt {
  void check();
};

#define FG_DECLARE_KERNELS(isa)                  \
  namespace isa {                                \
  void run(const TopkArgs&, Search, Interrupt&); \
  void run(const FarthestArgs&, Interrupt&);     \
  void run(const EdgeListArgs&);                 \
  void run(const UnitRowsBackwardArgs&);         \
  void run(const StepArgs&);                     \
  void run(const EdgeDotArgs&);                  \
  void run(const DegreeScaleArgs&);              \
  void run(const DegreeScaleBackwardArgs&);      \
  void run(const FactorGradientsArgs&);          \
  void run(const RowMaxArgs&);                   \
  void run(const RowMaxBackwardArgs&);           \
  void run(const RecurrenceArgs&);               \
  void run(const EdgeAddArgs&);                  \
  void run(const ActivationArgs&);               \
  void run(const AttentionArgs&);                \
  void run(const AttentionBackwardArgs&);        \
  void run(const SoftmaxBackwardArgs&);          \
  void run(const MatmulArgs&);                   \
  void run(const MomentsArgs&);                  \
  void run(const NormArgs&);                     \
  void run(const NormBackwardArgs&);             \
  void run(const UnitRowsArgs&);                 \
  void run(const NeighborGraphArgs&);            \
  void run(const BuildCsrArgs&);                 \
  void run(const TransposeCsrArgs&);             \
  }

FG_DECLARE_KERNELS(avx512)
FG_DECLARE_KERNELS(avx2)
FG_DECLARE_KERNELS(sse2)
FG_DECLARE_KERNELS(neon)

}  // namespace fg

// Runs a grid on one CPU thread: a block at a time, and each CUDA thread on a stack of its own.
//
// It behaves as unfavourably as a GPU is allowed to. A warp runs alone to the next block barrier,
// and a lane alone to the next warp-wide instruction. Shared memory starts as NaN, an asynchronous
// copy corrupts its target at once and completes at the last moment, and tensor cores round in the
// worst direction. Blocks, warps and lanes go in the order that `set_thread_order` names. A misuse
// aborts, as a sanitizer does.
#include "emulator.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

uint3 threadIdx, blockIdx;

// Saves the callee-saved registers and the stack pointer, and resumes another stack. x86-64 only.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .hidden switch_stack
  .globl switch_stack
switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
  .popsection
)");

namespace emulator {
namespace {

constexpr int kLanes = 32, kMaxThreads = 1024, kStackWords = 1 << 14;

struct Copy {
  void* to;
  uint4 data;
};

struct Thread {
  enum Wait { kForWarp, kForBlock, kDone } wait;
  Site site;
  void* stack_pointer = nullptr;
  std::vector<void*> stack;
  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> copy_groups;
  unsigned meetings;
};

// The values that the running warp's lanes give to a warp-wide instruction (a meeting). There are
// two, used in turn, because a lane reaches the next meeting before the others have read this one.
struct Meeting {
  uint64_t value[kLanes];
  unsigned votes, least;
  float a[16][16], b[8][16];
};

Thread threads[kMaxThreads], *running;
Meeting meetings[2];
void *scheduler, *shared;
const std::function<void()>* kernel;
bool block_votes, block_verdict;
int order = 0, launches = 0;
bool skips_kernels = false;  // launches are then checked and counted, but not run
int multiprocessors = 2;     // so few that small inputs fill the card, as large ones do a real one

[[noreturn]] void fail(const char* what, Site site) {
  fprintf(stderr, "emulator: %s, at %s:%d in block %u\n", what, site.file, site.line, blockIdx.x);
  abort();
}

void pause(Thread::Wait wait, Site site) {
  running->wait = wait, running->site = site;
  switch_stack(&running->stack_pointer, scheduler);
}

[[noreturn]] void thread_main() {
  while (true) {
    (*kernel)();
    pause(Thread::kDone, {});
  }
}

void resume(unsigned index) {
  Thread& thread = threads[index];
  if (thread.stack.empty()) {
    thread.stack.resize(kStackWords);
    thread.stack[kStackWords - 2] = reinterpret_cast<void*>(thread_main);
    thread.stack_pointer = &thread.stack[kStackWords - 8];  // six registers below that address
  }
  running = &thread;
  threadIdx = {index, 0, 0};
  switch_stack(&scheduler, thread.stack_pointer);
}

std::vector<unsigned> in_order(unsigned count, std::mt19937& random) {
  std::vector<unsigned> items(count);
  std::iota(items.begin(), items.end(), 0);
  if (order == 1) std::reverse(items.begin(), items.end());
  if (order > 1) std::shuffle(items.begin(), items.end(), random);
  return items;
}

// Our kernels name all lanes in every mask, so threads that meet must all wait at one place.
void require_together(const Thread* first, unsigned count, const char* what) {
  for (const Thread* t = first; t < first + count; ++t)
    if (t->wait != first->wait || t->site.line != first->site.line)
      fail(what, (first->wait < t->wait ? first : t)->site);
}

void run_warp(unsigned warp, const std::vector<unsigned>& lanes) {
  const Thread* first = threads + warp * kLanes;
  do {
    Meeting& next = meetings[first->meetings % 2];
    next.votes = 0, next.least = ~0u;
    for (unsigned lane : lanes) resume(warp * kLanes + lane);
    require_together(first, kLanes, "the lanes of a warp diverge");
  } while (first->wait == Thread::kForWarp);
}

template <class Bring>
const Meeting& meet_warp(unsigned mask, Site site, Bring bring) {
  if (mask != ~0u) fail("only the full mask is emulated", site);
  Meeting& meeting = meetings[running->meetings++ % 2];
  bring(meeting, threadIdx.x % kLanes);
  pause(Thread::kForWarp, site);
  return meeting;
}

// The worst case: an entry too small for fp16's exponent is zero.
void unpack(float* to, uint2 words) {
  for (const uint16_t bits : bits_as<std::array<uint16_t, 4>>(words)) {
    const unsigned exponent = bits >> 10 & 31;
    const float size =
        exponent == 31 ? NAN : __uint_as_float(((bits & 0x7fff) << 13) + (112 << 23));
    *to++ = exponent == 0 ? 0 : bits >> 15 ? -size : size;
  }
}

}  // namespace

void run(unsigned blocks, unsigned count, size_t shared_bytes, const std::function<void()>& body) {
  if (!blocks || !count || count % kLanes || count > kMaxThreads || shared_bytes > 48 << 10)
    fail("invalid launch", {});
  ++launches;
  if (skips_kernels) return;
  std::vector<char> memory(shared_bytes);  // from the heap, where ASan guards both ends
  std::mt19937 random(order);
  shared = memory.data(), kernel = &body;
  for (unsigned block : in_order(blocks, random)) {
    blockIdx = {block, 0, 0};
    std::fill(memory.begin(), memory.end(), -1);
    for (Thread* t = threads; t < threads + count; ++t)
      t->meetings = 0, t->open_copies.clear(), t->copy_groups.clear();
    const auto lanes = in_order(kLanes, random);
    do {
      block_verdict = block_votes, block_votes = false;
      for (unsigned warp : in_order(count / kLanes, random)) run_warp(warp, lanes);
      require_together(threads, count, "the warps of a block diverge");
    } while (threads->wait == Thread::kForBlock);
  }
}

void* block_memory() { return shared; }

bool meet_block(bool vote, Site site) {
  block_votes |= vote;
  pause(Thread::kForBlock, site);
  return block_verdict;
}

uint64_t shuffle(unsigned mask, uint64_t value, int from, Site site) {
  if (from < 0 || from >= kLanes) fail("a shuffle names no lane", site);
  return meet_warp(mask, site, [&](Meeting& m, int lane) { m.value[lane] = value; }).value[from];
}

unsigned ballot(unsigned mask, bool vote, Site site) {
  return meet_warp(mask, site, [&](Meeting& m, int lane) { m.votes |= unsigned(vote) << lane; })
      .votes;
}

unsigned minimum(unsigned mask, unsigned value, Site site) {
  return meet_warp(mask, site, [&](Meeting& m, int) { m.least = min(m.least, value); }).least;
}

}  // namespace emulator

namespace fg::cuda {

// Each sum comes out too low by as much as filter.cuh allows for one instruction.
void mma(float (&sum)[4], uint2 upper, uint2 lower, uint2 b, emulator::Site site) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const auto& met = emulator::meet_warp(~0u, site, [&](emulator::Meeting& m, int) {
    emulator::unpack(m.a[g] + 4 * t, upper);
    emulator::unpack(m.a[g + 8] + 4 * t, lower);
    emulator::unpack(m.b[g] + 4 * t, b);
  });
  for (int i = 0; i < 4; ++i) {
    double exact = sum[i], largest = fabs(exact);
    for (int n = 0; n < 16; ++n) {
      const double product = double(met.a[g + i / 2 * 8][n]) * met.b[2 * t + i % 2][n];
      exact += product, largest = max(largest, fabs(product));
    }
    sum[i] = float(exact - 16 * 8 * 0x1p-24 * max(largest, fabs(exact)));
  }
}

// This file has no instrumentation, but ASan sees both ends through the calls to libc.
void copy_async(void* to, const void* from) {
  if ((uintptr_t(to) | uintptr_t(from)) % 16) emulator::fail("a misaligned copy", {});
  static volatile size_t size = sizeof(uint4);
  emulator::Copy copy{to};
  memcpy(&copy.data, from, size);
  memset(to, 0xff, size);
  emulator::running->open_copies.push_back(copy);
}

void commit_copies() {
  emulator::running->copy_groups.push_back(std::move(emulator::running->open_copies));
  emulator::running->open_copies.clear();
}

void finish_copies(int pending) {
  for (auto& groups = emulator::running->copy_groups; int(groups.size()) > pending;
       groups.pop_front())
    for (const emulator::Copy& copy : groups.front()) *static_cast<uint4*>(copy.to) = copy.data;
}

}  // namespace fg::cuda

extern "C" {

#pragma GCC visibility push(default)
// 0 is ascending, 1 descending, and any other number seeds a shuffle.
void set_thread_order(int order) { emulator::order = order; }
void set_multiprocessors(int count) { emulator::multiprocessors = count; }
void set_skips_kernels(int skips) { emulator::skips_kernels = skips; }
int launch_count() { return emulator::launches; }  // kernels and memsets so far
#pragma GCC visibility pop

// The runtime calls that the launchers may make. Any other, such as cudaMalloc, cudaSetDevice or
// one that waits, is left undefined on purpose: the module would then fail to load.
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "emulated"; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = emulator::multiprocessors, cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  ++emulator::launches;
  if (!emulator::skips_kernels) memset(to, value, bytes);
  return cudaSuccess;
}
}

/* This file runs kernels. Blocks run one after another. A block's threads are fibers, which switch
 * only at a rendezvous: a barrier, a shuffle or a vote. The orders of blocks and of threads are
 * random, from the seed in SIMT_SEED. */
#include <stdlib.h>
#include <sys/mman.h>

#include <map>
#include <vector>

#include "emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

/* Saves the registers that a call must keep and the stack pointer, and resumes another stack. */
extern "C" void simt_switch(void **save, void *resume);
asm(R"(
  .pushsection .text
  .type simt_switch, @function
simt_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace simt {

Call call;
void (*after_block)();

namespace {

/* The least of CUDA's and HIP's documented limits. */
enum : uint64_t { MAX_GRID_THREADS = UINT32_MAX, MAX_ARGUMENT_BYTES = 3840 };

enum { MAX_LANES = 32, STACK_BYTES = 256 << 10, PAGE = 4096, SAVED_REGISTERS = 6 };

struct Kernel {
  Trampoline trampoline;
  size_t argument_bytes;
};

struct Thread {
  void *saved; /* null until it has had to wait */
  uint64_t sent, received;
  int source;
};

/* The threads that wait at one barrier, shuffle or vote. */
struct Rendezvous {
  const char *site;
  unsigned arrived;
  uint64_t votes;
};

struct Block {
  const void *kernel, *argument;
  Trampoline trampoline;
  Thread threads[MAX_THREADS];
  /* These are indexed as a binary heap: the subwarp of `lanes` that holds thread t is at
   * (MAX_THREADS + t) / lanes. The whole block is at 0. */
  Rendezvous rendezvous_points[2 * MAX_THREADS];
  /* The ready threads are a stack, so one subwarp runs far ahead of the rest, and a missing barrier
   * shows. */
  unsigned ready[MAX_THREADS], ready_count, finished;
  void *idle[MAX_THREADS + 1]; /* fibers with no thread to run */
  unsigned idle_count;
  void *host;
} block;

std::map<const void *, Kernel> &kernels = *new std::map<const void *, Kernel>;

unsigned random_below(unsigned limit) {
  static const char *const seed = getenv("SIMT_SEED");
  static uint64_t state = seed ? strtoull(seed, nullptr, 10) : 0;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return static_cast<unsigned>((state >> 32) * limit >> 32);
}

/* Appends [first, first + count) to `list` in a random order. */
void shuffle_into(unsigned *list, unsigned first, unsigned count) {
  for (unsigned i = 0; i < count; i++) {
    const unsigned place = random_below(i + 1);
    list[i] = list[place];
    list[place] = first + i;
  }
}

[[noreturn]] void run_threads();

void *new_fiber() {
  static unsigned made;
  auto *stack = static_cast<char *>(mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (stack == MAP_FAILED || mprotect(stack, PAGE, PROT_NONE)) stop("no memory for a stack");
  /* Staggered, or every stack's top would fall in the same sets of the cache. */
  auto *top = reinterpret_cast<void **>(stack + STACK_BYTES - made++ % 256 * 448);
  top[-2] = reinterpret_cast<void *>(run_threads);
  return top - 2 - SAVED_REGISTERS;
}

/* Makes the next ready thread current, and returns its fiber. That is null if the thread has not
 * begun, and the host's if no thread is ready. */
void *schedule_next() {
  if (!block.ready_count) return block.host;
  threadIdx.x = block.ready[--block.ready_count];
  return block.threads[threadIdx.x].saved;
}

void *idle_fiber() { return block.idle_count ? block.idle[--block.idle_count] : new_fiber(); }

void run_threads() {
  for (;;) {
    block.trampoline(block.kernel, block.argument);
    block.threads[threadIdx.x].saved = nullptr;
    block.finished++;
    if (void *next = schedule_next()) simt_switch(&block.idle[block.idle_count++], next);
  }
}

void wait() {
  Thread &self = block.threads[threadIdx.x];
  const Call own = call; /* One call may wait several times. */
  void *next = schedule_next();
  simt_switch(&self.saved, next ? next : idle_fiber());
  call = own;
}

/* Waits until threads [first, first + count) have all arrived. The last one calls `conclude`. */
template <typename Conclude>
void arrive_and_wait(Rendezvous &rendezvous, const char *site, unsigned first, unsigned count,
                     Conclude conclude) {
  if (rendezvous.arrived && rendezvous.site != site && strcmp(rendezvous.site, site) != 0)
    stop("divergent threads: thread %u waits at %s, and others wait at %s", threadIdx.x, site,
         rendezvous.site);
  rendezvous.site = site;
  if (++rendezvous.arrived < count) return wait();
  conclude();
  rendezvous = {};
  /* The last to come has an equal chance to go on first. */
  shuffle_into(block.ready + block.ready_count, first, count);
  block.ready_count += count;
  if (block.ready[block.ready_count - 1] == threadIdx.x)
    block.ready_count--;
  else
    wait();
}

unsigned subwarp_start() {
  const int lanes = call.lanes;
  if (lanes < 1 || lanes > MAX_LANES || (lanes & (lanes - 1)))
    stop("a subwarp of %d lanes at %s", lanes, call.site);
  return threadIdx.x & -lanes;
}

Rendezvous &subwarp_rendezvous() {
  return block.rendezvous_points[(MAX_THREADS + threadIdx.x) >> __builtin_ctz(call.lanes)];
}

uint64_t subwarp_mask() { return ((UINT64_C(1) << call.lanes) - 1) << subwarp_start() % SIMT_WARP; }

void run_block() {
  shuffle_into(block.ready, 0, blockDim.x);
  block.ready_count = blockDim.x;
  block.finished = 0;
  schedule_next();
  simt_switch(&block.host, idle_fiber());
  if (block.finished == blockDim.x) return;
  for (const Rendezvous &rendezvous : block.rendezvous_points)
    if (rendezvous.arrived)
      stop("divergent threads: %u wait at %s for others that have exited or wait elsewhere",
           rendezvous.arrived, rendezvous.site);
}

void run_grid(const void *kernel, const void *argument, dim3 grid, dim3 threads) {
  block.kernel = kernel;
  block.argument = argument;
  block.trampoline = kernels[kernel].trampoline;
  gridDim = grid;
  blockDim = threads;
  blockIdx = threadIdx = {0, 0, 0};
  std::vector<unsigned> order(grid.x);
  shuffle_into(order.data(), 0, grid.x);
  for (const unsigned number : order) {
    blockIdx.x = number;
    run_block();
    if (after_block) after_block();
  }
  block.kernel = nullptr;
}

} // namespace

bool in_kernel() { return block.kernel; }

uint64_t shuffle(uint64_t x, int source) {
  const unsigned first = subwarp_start(), lanes = call.lanes;
  if (static_cast<unsigned>(source) >= lanes)
    stop("a shuffle from lane %d of %u at %s", source, lanes, call.site);
  Thread &self = block.threads[threadIdx.x], *subwarp = block.threads + first;
  self.sent = x;
  self.source = source;
  arrive_and_wait(subwarp_rendezvous(), call.site, first, lanes, [=] {
    for (unsigned i = 0; i < lanes; i++) subwarp[i].received = subwarp[subwarp[i].source].sent;
  });
  return self.received;
}

uint64_t vote(bool predicate) {
  const unsigned first = subwarp_start(), lanes = call.lanes;
  const Thread &self = block.threads[threadIdx.x];
  Rendezvous &rendezvous = subwarp_rendezvous();
  rendezvous.votes |= uint64_t{predicate} << threadIdx.x % SIMT_WARP;
  arrive_and_wait(rendezvous, call.site, first, lanes, [&] {
    const uint64_t votes = rendezvous.votes | ~subwarp_mask();
    for (unsigned i = 0; i < lanes; i++) block.threads[first + i].received = votes;
  });
  return self.received;
}

void sync_block(const char *site) {
  arrive_and_wait(block.rendezvous_points[0], site, 0, blockDim.x, [] {});
}

void check_mask(unsigned mask) {
  if (mask != subwarp_mask()) stop("the mask %08x at %s is not the subwarp's", mask, call.site);
}

const void *register_kernel(const void *kernel, Trampoline trampoline, size_t argument_bytes) {
  const Lock lock;
  kernels[kernel] = {trampoline, argument_bytes};
  return kernel;
}

} // namespace simt

using namespace simt;

Error SIMT(LaunchKernel)(const void *kernel, dim3 grid, dim3 threads, void **arguments,
                         size_t shared_bytes, Stream *stream) {
  const Lock lock;
  if (grid.y * grid.z * threads.y * threads.z != 1 || shared_bytes)
    stop("only launches in one dimension, with static shared memory, are emulated");
  if (!kernels.count(kernel)) return failed(SIMT(ErrorInvalidDeviceFunction));
  if (!grid.x || grid.x > INT32_MAX || !threads.x || threads.x > MAX_THREADS ||
      uint64_t{grid.x} * threads.x > MAX_GRID_THREADS)
    return failed(SIMT(ErrorInvalidConfiguration));
  const size_t bytes = kernels[kernel].argument_bytes;
  if (bytes > MAX_ARGUMENT_BYTES) return failed(SIMT(ErrorInvalidValue));
  std::vector<max_align_t> argument(bytes / sizeof(max_align_t) + 1);
  memcpy(argument.data(), arguments[0], bytes);
  poison_host_pointers(argument.data(), bytes);
  return enqueue(stream, [=] { run_grid(kernel, argument.data(), grid, threads); });
}

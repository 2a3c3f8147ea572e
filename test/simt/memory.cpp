/* This file emulates device memory. Each device has one mapping, which is protected from host code,
 * with AddressSanitizer's poison between the allocations. */
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "emulator.h"

/* A test program may define this hook. It is called with 1 before an allocation, and can refuse it
 * by returning false. It is called with -1 after a release. */
extern "C" __attribute__((weak, visibility("default"))) bool simt_allows(int change);

namespace simt {
namespace {

bool allows(int change) { return !simt_allows || simt_allows(change); }

enum : size_t { ALIGNMENT = 256, PAGE = 4096, SPAN = 2 * DEVICE_BYTES };

struct Heap {
  std::map<char *, size_t> blocks;
  std::map<char *, size_t> managed; /* those of the blocks that do not count as held */
  size_t held = 0;
};

/* Never destroyed, as a program may free memory while it exits. */
Heap *const heaps = new Heap[DEVICES];
std::map<char *, size_t> &pinned = *new std::map<char *, size_t>;

char *mapping;
struct sigaction earlier_handler;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool holds(const std::map<char *, size_t> &blocks, const void *data, size_t bytes) {
  char *start = static_cast<char *>(const_cast<void *>(data));
  auto block = blocks.upper_bound(start);
  if (block == blocks.begin()) return false;
  --block;
  return start + bytes <= block->first + block->second;
}

/* Says why a segmentation fault happened. The fault happens again on return, and then goes to the
 * earlier handler. */
void explain_fault(int /* signal */, siginfo_t *info, void * /* context */) {
  const char *text = "";
  if (owner_of(info->si_addr) >= 0)
    text = in_kernel() ? "SIMT emulator: a kernel touched memory that its device does not hold\n"
                       : "SIMT emulator: host code touched device memory\n";
  else if (in_kernel())
    text = "SIMT emulator: a kernel followed a host pointer, or a wild one\n";
  if (write(STDERR_FILENO, text, strlen(text)) < 0) _exit(1);
  sigaction(SIGSEGV, &earlier_handler, nullptr);
}

char *base_of(int device) {
  if (!mapping) {
    void *made = mmap(nullptr, DEVICES * SPAN, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (made == MAP_FAILED) stop("no address space for the devices");
    mapping = static_cast<char *>(made);
    struct sigaction handler = {};
    handler.sa_sigaction = explain_fault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &earlier_handler);
  }
  return mapping + device * SPAN;
}

/* Returns the first gap that holds the block and a red zone on each side, or null. */
char *find_room(int device, size_t bytes) {
  const size_t needed = round_up(bytes, ALIGNMENT) + ALIGNMENT;
  char *place = base_of(device) + ALIGNMENT;
  for (const auto &[start, size] : heaps[device].blocks) {
    if (place + needed <= start) break;
    place = start + round_up(size, ALIGNMENT) + ALIGNMENT;
  }
  return place + needed <= base_of(device) + SPAN ? place : nullptr;
}

bool is_readable(uintptr_t address) {
  char byte = 0;
  const iovec to = {&byte, 1}, from = {__builtin_bit_cast(void *, address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

/* Returns whether a copy's source or destination is host memory, or lies within one allocation. */
bool is_valid_end(const void *data, size_t bytes) {
  return owner_of(data) < 0 || holds(heaps[owner_of(data)].blocks, data, bytes);
}

bool is_pageable(const void *data, size_t bytes) {
  return owner_of(data) < 0 && !holds(pinned, data, bytes);
}

} // namespace

int owner_of(const void *address) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(mapping);
  return mapping && offset < DEVICES * SPAN ? static_cast<int>(offset / SPAN) : -1;
}

Access::Access(int device) {
  if (heaps[device].blocks.empty()) return;
  const auto &[last, bytes] = *heaps[device].blocks.rbegin();
  start = base_of(device);
  size = round_up(last + bytes + ALIGNMENT - start, PAGE);
  mprotect(start, size, PROT_READ | PROT_WRITE);
}

Access::Access(const void *data, size_t bytes) {
  if (owner_of(data) < 0) return;
  const size_t offset = static_cast<const char *>(data) - mapping;
  start = mapping + offset / PAGE * PAGE;
  size = round_up(offset % PAGE + bytes, PAGE);
  mprotect(start, size, PROT_READ | PROT_WRITE);
}

Access::~Access() {
  if (size) mprotect(start, size, PROT_NONE);
}

/* The argument's types are unknown, so a pointer is any word that is the address of something in
 * the upper half of user space, where heaps and stacks lie. Only its top bits change, in case it is
 * a number beside stale padding. */
void poison_host_pointers(void *argument, size_t bytes) {
  auto *words = static_cast<uintptr_t *>(argument);
  for (size_t i = 0; i < bytes / sizeof *words; i++)
    if (words[i] >> 46 == 1 && is_pageable(__builtin_bit_cast(void *, words[i]), 1) &&
        is_readable(words[i]))
      words[i] |= UINT64_C(0x4057) << 48;
}

bool is_on_device(const void *data, size_t bytes) {
  const Lock lock;
  return holds(heaps[current_device()].blocks, data, bytes);
}

Error advise(const void *data, size_t bytes, SIMT(MemoryAdvise) advice, int device) {
  const Lock lock;
  if (!holds(heaps[current_device()].managed, data, bytes)) return failed(SIMT(ErrorInvalidValue));
  const auto size = static_cast<int64_t>(bytes);
  if (advice == SIMT(MemAdviseSetPreferredLocation) && device == SIMT(CpuDeviceId))
    used.kept_on_host += size;
  if (advice == SIMT(MemAdviseSetAccessedBy) && device == current_device())
    used.mapped_for_device += size;
  return SIMT(Success);
}

Error allocate_pinned(void **data, size_t bytes) {
  const Lock lock;
  SIMT_TRY(check_unsafe_call());
  used.allocations++;
  *data = malloc(bytes);
  if (*data && !allows(1)) free(std::exchange(*data, nullptr));
  if (!*data) return failed(SIMT(ErrorMemoryAllocation));
  pinned[static_cast<char *>(*data)] = bytes;
  return SIMT(Success);
}

Error free_pinned(void *data) {
  const Lock lock;
  SIMT_TRY(check_unsafe_call());
  finish_device(current_device());
  if (!pinned.erase(static_cast<char *>(data))) return failed(SIMT(ErrorInvalidValue));
  free(data);
  allows(-1);
  return SIMT(Success);
}

} // namespace simt

using namespace simt;

Error SIMT(Malloc)(void **data, size_t bytes) {
  const Lock lock;
  SIMT_TRY(check_unsafe_call());
  used.allocations++;
  Heap &heap = heaps[current_device()];
  char *place = bytes <= DEVICE_BYTES - heap.held ? find_room(current_device(), bytes) : nullptr;
  if (!place || !allows(1)) return failed(SIMT(ErrorMemoryAllocation));
  heap.blocks[place] = bytes;
  heap.held += bytes;
  ASAN_POISON_MEMORY_REGION(place - ALIGNMENT, round_up(bytes, ALIGNMENT) + 2 * ALIGNMENT);
  ASAN_UNPOISON_MEMORY_REGION(place, bytes);
  const Access access(place, bytes);
  memset(place, 0xfe, bytes); /* huge and negative, as a float or an integer */
  *data = place;
  return SIMT(Success);
}

/* Managed memory is protected from the host like device memory, since Tote is to reach it through
 * the device alone. */
Error SIMT(MallocManaged)(void **data, size_t bytes, unsigned /* flags */) {
  const Lock lock;
  Heap &heap = heaps[current_device()];
  const size_t held = std::exchange(heap.held, 0);
  const Error error = SIMT(Malloc)(data, bytes);
  heap.held = held;
  if (!error) heap.managed[static_cast<char *>(*data)] = bytes;
  return error;
}

Error SIMT(Free)(void *data) {
  const Lock lock;
  SIMT_TRY(check_unsafe_call());
  if (!data) return SIMT(Success);
  const int device = owner_of(data);
  char *start = static_cast<char *>(data);
  if (device < 0 || !heaps[device].blocks.count(start)) stop("%p was never allocated", data);
  finish_device(device);
  const size_t bytes = heaps[device].blocks.extract(start).mapped();
  if (!heaps[device].managed.erase(start)) heaps[device].held -= bytes;
  ASAN_POISON_MEMORY_REGION(start, bytes);
  allows(-1);
  return SIMT(Success);
}

Error SIMT(MemGetInfo)(size_t *free_bytes, size_t *total_bytes) {
  const Lock lock;
  *free_bytes = DEVICE_BYTES - heaps[current_device()].held;
  *total_bytes = DEVICE_BYTES;
  return SIMT(Success);
}

Error SIMT(HostGetDevicePointer)(void **mapped, void *data, unsigned /* flags */) {
  const Lock lock;
  *mapped = data;
  return holds(pinned, data, 1) ? SIMT(Success) : failed(SIMT(ErrorInvalidValue));
}

Error SIMT(MemsetAsync)(void *data, int value, size_t bytes, Stream *stream) {
  if (!is_on_device(data, bytes)) return failed(SIMT(ErrorInvalidValue));
  return enqueue(stream, [=] { memset(data, value, bytes); });
}

Error SIMT(MemcpyAsync)(void *to, const void *from, size_t bytes, SIMT(MemcpyKind) /* kind */,
                        Stream *stream) {
  const Lock lock;
  if (!is_valid_end(to, bytes) || !is_valid_end(from, bytes))
    return failed(SIMT(ErrorInvalidValue));
  const auto is_near = [&](const void *data) {
    return is_on_device(data, bytes) || holds(pinned, data, bytes);
  };
  if (is_near(to) && is_near(from)) return enqueue(stream, [=] { memcpy(to, from, bytes); });
  /* A copy of pageable memory may wait for the stream. */
  SIMT_TRY(SIMT(StreamSynchronize)(stream));
  const Access writing(to, bytes), reading(from, bytes);
  memcpy(to, from, bytes);
  return SIMT(Success);
}

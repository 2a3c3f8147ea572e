/* This file makes chosen allocations fail. It defines malloc, mmap and their relatives, so the
 * library calls these in place of libc's. It is built without sanitizers, since it runs before
 * they have started. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fuzz_run.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): libc's allocator and a sanitizer's have such names */
#define DECLARE(name, ...)                                                                         \
  void *__libc_##name(__VA_ARGS__);                                                                \
  __attribute__((weak)) void *__interceptor_##name(__VA_ARGS__)
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
DECLARE(malloc, size_t);
DECLARE(calloc, size_t, size_t);
DECLARE(realloc, void *, size_t);
DECLARE(memalign, size_t, size_t);

/* LeakSanitizer excuses what the loader allocates, such as a plug-in's thread-local variables, but
 * behind this file's malloc it cannot tell who called. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:ld-linux"; }
/* NOLINTEND(bugprone-reserved-identifier) */

static _Thread_local int64_t countdown;
static _Thread_local bool allocation_failed;
static int64_t held;

void fail_nth_allocation(int64_t nth) {
  countdown = nth;
  allocation_failed = false;
}

bool stop_failing(void) {
  countdown = 0;
  return allocation_failed;
}

int64_t held_outside_heap(void) { return held; }

static bool should_fail(void) {
  if (!countdown) return false;
  if (--countdown) return false;
  allocation_failed = true;
  errno = ENOMEM;
  return true;
}

static bool is_in(const void *code, const char *library) {
  Dl_info info;
  return dladdr(code, &info) && strstr(info.dli_fname, library);
}

/* Returns whether an allocation by `caller` should fail. What libc allocates for Tote counts too.
 * OpenMP and the emulator's C++ are spared, since they would end the process. */
static bool fails_for(const void *caller) {
  return countdown && (is_in(caller, "/libtote") || is_in(caller, "/libc.so")) && should_fail();
}

#define CALLER __builtin_return_address(0)

void *malloc(size_t bytes) { return fails_for(CALLER) ? NULL : REAL(malloc)(bytes); }

void *calloc(size_t count, size_t size) {
  return fails_for(CALLER) ? NULL : REAL(calloc)(count, size);
}

void *realloc(void *data, size_t bytes) {
  return fails_for(CALLER) ? NULL : REAL(realloc)(data, bytes);
}

int posix_memalign(void **data, size_t alignment, size_t bytes) {
  void *block = fails_for(CALLER) ? NULL : REAL(memalign)(alignment, bytes);
  if (block) *data = block;
  return block ? 0 : ENOMEM;
}

char *strdup(const char *text) {
  char *copy = fails_for(CALLER) ? NULL : REAL(malloc)(strlen(text) + 1);
  return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void *mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
  const bool counts = is_in(CALLER, "/libtote.so");
  if (counts && should_fail()) return MAP_FAILED;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  void *map = (void *)syscall(SYS_mmap, at, bytes, protection, flags, file, offset);
  if (counts && map != MAP_FAILED && !(flags & MAP_FIXED)) held += (int64_t)bytes;
  return map;
}

int munmap(void *map, size_t bytes) {
  /* The library may end on this call, which then seems to come from the library's caller. */
  if (!is_in(CALLER, "/libtote_")) held -= (int64_t)bytes;
  return (int)syscall(SYS_munmap, map, bytes);
}

/* Counts the emulated device's blocks. The emulator asks with 1 before it allocates, and reports
 * with -1 when it frees. */
bool simt_allows(int change) {
  if (change > 0 && should_fail()) return false;
  held += change;
  return true;
}

/* Skips syncing, since many cases save a file and none cuts the power. */
int fsync(int file) { return file < 0; }

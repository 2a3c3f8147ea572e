/* This file allocates buffers past 2^31 bytes. On the CPU most are mappings that are barely
 * touched. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "harness.h"

static void unmap(tote_context *owner, void *object) {
  (void)owner;
  const tote_buffer *buffer = object;
  munmap(buffer->data, (size_t)bytes_of(tote_view_of(*buffer)));
}

static void free_buffer(tote_context *owner, void *object) { tote_free(owner, object); }

tote_buffer large_buffer(tote_type type, int64_t count, bool touched) {
  tote_buffer *buffer = host_array(1, sizeof *buffer);
  *buffer = (tote_buffer){NULL, count, type};
  int64_t bytes = bytes_of(tote_view_of(*buffer));
  if (!count) return *buffer;
  if (on_cpu() && !touched) {
    buffer->data = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffer->data == MAP_FAILED) skip("cannot map %lld bytes", (long long)bytes);
    defer(unmap, buffer);
    return *buffer;
  }
  if (is_small() && bytes > 1 << 24)
    skip("needs %lld bytes, too many at small sizes", (long long)bytes);
  tote_context_info info = context_info();
  tote_device_info device = {.struct_size = sizeof device};
  OK(tote_device_describe(info.backend, info.device, &device));
  /* The CPU's other instruction sets may be running this case at the same time. */
  if (device.free_bytes < bytes * (on_cpu() ? 4 : 1) + (INT64_C(1) << 30))
    skip("needs %lld bytes, and only %lld are free", (long long)bytes,
         (long long)device.free_bytes);
  OK(tote_alloc(context(), type, count, buffer));
  defer(free_buffer, buffer);
  return *buffer;
}

/* This file describes the host, and allocates its memory. Large blocks are put on huge pages. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core/system.h"
#include "cpu/cpu.h"

enum { SMALLEST_MAPPING = 256 << 10 };

#if !defined(__has_feature)
#define __has_feature(name) 0 /* GCC before 14 */
#endif

/* AddressSanitizer guards the ends of heap blocks, but not of mappings. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
static bool is_mapped(int64_t bytes) { return bytes >= (INT64_C(1) << 28); }
#else
static bool is_mapped(int64_t bytes) { return bytes >= SMALLEST_MAPPING; }
#endif

tote_status tote_cpu_describe(int32_t device, tote_device_info *info) {
  (void)device;
  if (!tote_read_field("/proc/cpuinfo", "model name", info->name, sizeof info->name))
    (void)snprintf(info->name, sizeof info->name, "CPU");
  struct utsname system;
  if (uname(&system) == 0)
    (void)snprintf(info->architecture, sizeof info->architecture, "%.31s", system.machine);
  info->total_bytes =
      tote_min(tote_read_kibibytes("/proc/meminfo", "MemTotal"), tote_cgroup_limits().bytes);
  info->free_bytes = tote_free_host_bytes();
  for (int level = 0; level < 8; level++) {
    char path[64];
    (void)snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", level);
    info->cache_bytes = tote_max(info->cache_bytes, tote_read_kibibytes(path, ""));
  }
  return TOTE_OK;
}

/* Returns the size of a block's mapping. A partly used huge page takes memory for all of it, so the
 * size is rounded up to huge pages only if that wastes little. */
static size_t mapped_size(int64_t bytes) {
  const int64_t whole = tote_round_up(bytes, TOTE_HUGE_PAGE);
  return (size_t)(whole - bytes <= bytes / 16 ? whole : tote_round_up(bytes, getpagesize()));
}

/* Maps a block that starts on a huge page, or returns NULL. */
static void *map_huge(int64_t bytes) {
  const size_t size = mapped_size(bytes);
  char *map =
      mmap(NULL, size + TOTE_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (map == MAP_FAILED) return NULL;
  const size_t lead = -(uintptr_t)map % TOTE_HUGE_PAGE;
  if (lead) (void)munmap(map, lead);
  (void)munmap(map + lead + size, TOTE_HUGE_PAGE - lead);
  (void)madvise(map + lead, size, MADV_HUGEPAGE);
  return map + lead;
}

tote_status tote_cpu_allocate(int32_t device, int64_t bytes, void **data) {
  (void)device;
  const bool fits = tote_fits_cgroup(bytes);
  if (fits && is_mapped(bytes))
    *data = map_huge(bytes);
  else if (fits && posix_memalign(data, TOTE_LINE, (size_t)bytes) == 0)
    memset(*data, 0, (size_t)bytes);
  else
    *data = NULL;
  if (*data) return TOTE_OK;
  return tote_fail(TOTE_OUT_OF_MEMORY,
                   "out of memory: %" PRId64 " bytes were wanted and about %" PRId64
                   " would fit; use smaller tables or batches, or 16-bit tables",
                   bytes, tote_free_host_bytes());
}

void tote_cpu_release(int32_t device, void *data, int64_t bytes) {
  (void)device;
  if (is_mapped(bytes))
    (void)munmap(data, mapped_size(bytes));
  else
    free(data);
}

/* Reads the machine's and the cgroup's limits from /proc and /sys, and prefetches mapped pages. */
#include "core/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base.h"

enum { LINE = 1024 };

bool tote_read_field(const char *path, const char *key, char *value, size_t size) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  char line[LINE];
  bool found = false;
  while (!found && fgets(line, sizeof line, file)) found = strncmp(line, key, strlen(key)) == 0;
  (void)fclose(file);
  if (!found) return false;
  const char *start = line + strlen(key);
  start += strspn(start, " \t:");
  (void)snprintf(value, size, "%.*s", (int)strcspn(start, "\n"), start);
  return true;
}

/* Returns the first or second number after `key` in a cgroup's file, or 0 if there is none, as for
 * "max". */
static int64_t read_number(const char *root, const char *cgroup, const char *name, const char *key,
                           bool second) {
  char path[2 * LINE], text[LINE];
  (void)snprintf(path, sizeof path, "%s%s/%s", root, cgroup, name);
  if (!tote_read_field(path, key, text, sizeof text)) return 0;
  return strtoll(second ? text + strcspn(text, " ") : text, NULL, 10);
}

static void limit_cores(tote_limits *limits, int64_t quota, int64_t period) {
  if (quota > 0 && period > 0)
    limits->cores = tote_min(limits->cores, tote_divide_up(quota, period));
}

/* Lowers the memory limits to those of one cgroup. `names` has the files of its limit and of its
 * usage, and then two keys of memory.stat. Those count the page cache, which is included in the
 * usage but is given up on demand. */
static void limit_bytes(tote_limits *limits, const char *root, const char *cgroup,
                        const char *const names[4]) {
  const int64_t limit = read_number(root, cgroup, names[0], "", false);
  if (limit <= 0 || limit > INT64_MAX / 2) return;
  int64_t used = read_number(root, cgroup, names[1], "", false);
  for (int i = 2; i < 4; i++) used -= read_number(root, cgroup, "memory.stat", names[i], false);
  limits->bytes = tote_min(limits->bytes, limit);
  limits->free_bytes = tote_min(limits->free_bytes, tote_max(limit - tote_max(used, 0), 1));
}

/* Applies the limits for one line of /proc/self/cgroup. It walks up to the root, since the limits
 * of every ancestor apply too. */
static void read_hierarchy(tote_limits *limits, const char *controllers, char *cgroup) {
  static const char *const version_2[] = {"memory.max", "memory.current", "active_file",
                                          "inactive_file"};
  static const char *const version_1[] = {"memory.limit_in_bytes", "memory.usage_in_bytes",
                                          "total_active_file", "total_inactive_file"};
  const char *root = "/sys/fs/cgroup", *cpu = "/sys/fs/cgroup/cpu";
  for (;;) {
    if (!*controllers) {
      limit_cores(limits, read_number(root, cgroup, "cpu.max", "", false),
                  read_number(root, cgroup, "cpu.max", "", true));
      limit_bytes(limits, root, cgroup, version_2);
    } else if (strcmp(controllers, "memory") == 0) {
      limit_bytes(limits, "/sys/fs/cgroup/memory", cgroup, version_1);
    } else if (strcmp(controllers, "cpu") == 0 || strstr(controllers, "cpuacct")) {
      limit_cores(limits, read_number(cpu, cgroup, "cpu.cfs_quota_us", "", false),
                  read_number(cpu, cgroup, "cpu.cfs_period_us", "", false));
    }
    char *slash = strrchr(cgroup, '/');
    if (!slash) return;
    *slash = '\0';
  }
}

tote_limits tote_cgroup_limits(void) {
  tote_limits limits = {INT64_MAX, INT64_MAX, INT64_MAX};
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return limits;
  char line[LINE];
  while (fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *cgroup = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!cgroup) continue;
    *cgroup = '\0';
    read_hierarchy(&limits, controllers + 1, cgroup + 1);
  }
  (void)fclose(file);
  return limits;
}

bool tote_fits_cgroup(int64_t bytes) {
  /* Below this, reading the limits would take a noticeable share of the time to use the memory. */
  enum { LEAST_CHECKED = 16 << 20 };
  return bytes < LEAST_CHECKED || bytes <= tote_cgroup_limits().free_bytes;
}

int64_t tote_read_kibibytes(const char *path, const char *key) {
  char text[64];
  return tote_read_field(path, key, text, sizeof text) ? strtoll(text, NULL, 10) * 1024 : 0;
}

int64_t tote_free_host_bytes(void) {
  return tote_min(tote_read_kibibytes("/proc/meminfo", "MemAvailable"),
                  tote_cgroup_limits().free_bytes);
}

void tote_prefetch_pages(uintptr_t start, int64_t bytes) {
  enum { MOST_BYTES = 128 << 10 }; /* Linux truncates a longer request to its read-ahead size */
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), end = start + (uintptr_t)bytes;
  const uintptr_t most = page > MOST_BYTES ? page : MOST_BYTES;
  for (uintptr_t at = start & -page; at < end; at += most)
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    (void)madvise((void *)at, end - at < most ? end - at : most, MADV_WILLNEED);
}

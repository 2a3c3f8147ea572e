#include "core/system.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/rule.h"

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

/* The first or second number in a cgroup's file; 0 if there is none, as for "max". */
static int64_t read_number(const char *root, const char *group, const char *name, bool second) {
  char path[2 * LINE], text[LINE];
  (void)snprintf(path, sizeof path, "%s%s/%s", root, group, name);
  if (!tote_read_field(path, "", text, sizeof text)) return 0;
  return strtoll(second ? text + strcspn(text, " ") : text, NULL, 10);
}

static tote_limits limits = {INT64_MAX, INT64_MAX};

static void limit_cores(int64_t quota, int64_t period) {
  if (quota > 0 && period > 0) limits.cores = tote_min(limits.cores, tote_divide_up(quota, period));
}

static void limit_bytes(int64_t bytes) {
  if (bytes > 0) limits.bytes = tote_min(limits.bytes, bytes);
}

/* One line of /proc/self/cgroup. A limit on any group above ours binds too. */
static void read_hierarchy(const char *controllers, char *group) {
  const char *root = "/sys/fs/cgroup", *cpu = "/sys/fs/cgroup/cpu";
  for (;;) {
    if (!*controllers) {
      limit_cores(read_number(root, group, "cpu.max", false),
                  read_number(root, group, "cpu.max", true));
      limit_bytes(read_number(root, group, "memory.max", false));
    } else if (strcmp(controllers, "memory") == 0) {
      limit_bytes(read_number("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes", false));
    } else if (strcmp(controllers, "cpu") == 0 || strstr(controllers, "cpuacct")) {
      limit_cores(read_number(cpu, group, "cpu.cfs_quota_us", false),
                  read_number(cpu, group, "cpu.cfs_period_us", false));
    }
    char *slash = strrchr(group, '/');
    if (!slash) return;
    *slash = '\0';
  }
}

static void read_limits(void) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return;
  char line[LINE];
  while (fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!group) continue;
    *group = '\0';
    read_hierarchy(controllers + 1, group + 1);
  }
  (void)fclose(file);
}

tote_limits tote_cgroup_limits(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)pthread_once(&once, read_limits);
  return limits;
}

int64_t tote_read_kibibytes(const char *path, const char *key) {
  char text[64];
  return tote_read_field(path, key, text, sizeof text) ? strtoll(text, NULL, 10) * 1024 : 0;
}

int64_t tote_free_host_bytes(void) {
  const int64_t available = tote_read_kibibytes("/proc/meminfo", "MemAvailable");
  const int64_t limit = tote_cgroup_limits().bytes;
  return available < limit ? available : limit;
}

void tote_request_pages(uintptr_t start, int64_t bytes) {
  enum { MOST_BYTES = 128 << 10 }; /* Linux cuts a longer request short at its read-ahead size */
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), end = start + (uintptr_t)bytes;
  const uintptr_t most = page > MOST_BYTES ? page : MOST_BYTES;
  for (uintptr_t at = start & -page; at < end; at += most)
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    (void)madvise((void *)at, end - at < most ? end - at : most, MADV_WILLNEED);
}

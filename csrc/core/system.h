/* Declares the queries of Linux about the machine's memory and cores, and this process's share of
 * them. */
#ifndef TOTE_CORE_SYSTEM_H
#define TOTE_CORE_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TOTE_HUGE_PAGE = 2 << 20 }; /* bytes */

/* These are the limits of a cgroup. A field is INT64_MAX if there is no limit. */
typedef struct tote_limits {
  int64_t cores, bytes, free_bytes;
} tote_limits;

/* Returns the tightest limits among this process's cgroups and their ancestors. */
tote_limits tote_cgroup_limits(void);

/* Returns whether the cgroup has `bytes` to spare. Memory beyond its limit can still be mapped, but
 * the process is killed when it uses it. */
bool tote_fits_cgroup(int64_t bytes);

/* Finds the first line of a file that starts with `key`, and copies what follows the key and its
 * separator to `value`. Returns false if there is no such line. */
bool tote_read_field(const char *path, const char *key, char *value, size_t size);

/* Reads a field that is given in KiB, and returns it in bytes, or 0 if it is missing. */
int64_t tote_read_kibibytes(const char *path, const char *key);

/* Returns how much more host memory this process can use. */
int64_t tote_free_host_bytes(void);

/* Asks Linux to start reading the mapped pages that hold these bytes, and does not wait for
 * them. */
void tote_prefetch_pages(uintptr_t start, int64_t bytes);

#endif

/* These tests check that Tote respects the memory and CPU limits of cgroups. This program defines
 * fopen, and shows the library made-up cgroup files in place of the system's. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "stored.h"

#define MIB(count) ((int64_t)(count) << 20)

static const char *const (*shown)[2]; /* paths and their texts, up to a NULL */

FILE *fopen(const char *path, const char *mode) {
  FILE *(*real)(const char *, const char *) = NULL;
  *(void **)&real = dlsym(RTLD_NEXT, "fopen");
  if (!shown || !strstr(path, "/cgroup")) return real(path, mode);
  for (int i = 0; shown[i][0]; i++)
    if (!strcmp(path, shown[i][0])) return fmemopen((void *)shown[i][1], strlen(shown[i][1]), "r");
  return NULL;
}

static void show_nothing(tote_context *owner, void *object) {
  (void)owner, (void)object;
  shown = NULL;
}

/* Checks the limits that Tote reads from `files`. These allow one core and 1000 MiB, and report
 * 960 MiB in use, of which 30 are page cache. */
static void check_limits(const char *const files[][2]) {
  if (!on_cpu()) skip("these limits bind the CPU");
  tote_device_info info = {.struct_size = sizeof info};
  OK(tote_device_describe(TOTE_BACKEND_CPU, 0, &info));
  if (info.free_bytes < MIB(1000)) skip("this machine has less free than the cgroup would");
  shown = files;
  defer(show_nothing, NULL);
  OK(tote_device_describe(TOTE_BACKEND_CPU, 0, &info));
  CHECK_EQUAL(info.total_bytes, MIB(1000));
  CHECK_EQUAL(info.free_bytes, MIB(70));

  tote_context *other = NULL;
  tote_context_info about = {.struct_size = sizeof about};
  OK(tote_context_create(
      &(tote_context_options){.struct_size = sizeof(tote_context_options), TOTE_BACKEND_CPU},
      &other));
  OK(tote_context_describe(other, &about));
  tote_context_destroy(other);
  CHECK_EQUAL(about.threads, 1);

  tote_buffer buffer;
  FAILS(tote_alloc(context(), TOTE_BYTE, MIB(71), &buffer), TOTE_OUT_OF_MEMORY, "73400320");
  OK(tote_alloc(context(), TOTE_BYTE, MIB(70), &buffer));
  tote_free(context(), &buffer);

  /* The weights and each state would fit by themselves. */
  const tote_embedding_options options = {TABLES(TABLE(.rows = 1 << 20, .width = 8)),
                                          .optimizer = TOTE_ADAM};
  tote_embedding *embedding = NULL;
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  OK(tote_embedding_create(context(), &options, &embedding));
  adopt(embedding, tables);
  FAILS(tote_tables_alloc(context(), embedding, tables), TOTE_OUT_OF_MEMORY, "100663296 bytes",
        "73400320 free");
}

CASE(cgroup, version_2_binds_from_a_group_above) {
  static const char *const files[][2] = {
      {"/proc/self/cgroup", "0::/job/step\n"},
      {"/sys/fs/cgroup/job/step/memory.max", "max\n"},
      {"/sys/fs/cgroup/job/step/memory.current", "1\n"},
      {"/sys/fs/cgroup/job/step/cpu.max", "max 100000\n"},
      {"/sys/fs/cgroup/job/cpu.max", "50000 100000\n"},
      {"/sys/fs/cgroup/job/memory.max", "1048576000\n"},
      {"/sys/fs/cgroup/job/memory.current", "1006632960\n"},
      {"/sys/fs/cgroup/job/memory.stat", "file 9\ninactive_file 20971520\nactive_file 10485760\n"},
      {NULL}};
  check_limits(files);
}

CASE(cgroup, version_1_binds) {
  static const char *const files[][2] = {
      {"/proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n1:name=systemd:/\n"},
      {"/sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "100000\n"},
      {"/sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"},
      {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
      {"/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1048576000\n"},
      {"/sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1006632960\n"},
      {"/sys/fs/cgroup/memory/job/memory.stat",
       "active_file 9\ntotal_inactive_file 20971520\ntotal_active_file 10485760\n"},
      {NULL}};
  check_limits(files);
}

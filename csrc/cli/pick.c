/* This file implements `tote info --pick`, which chooses the least busy GPUs. It names them by
 * UUID, since what a number means to CUDA depends on CUDA_DEVICE_ORDER and on the
 * CUDA_VISIBLE_DEVICES that the answer is about to replace. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "survey.h"

/* Returns whether a text is a GPU's UUID. The answer goes into a shell and a comma-separated list,
 * so no other character may pass. */
static bool is_uuid(const char *text) {
  return text && !strncmp(text, "GPU-", 4) && text[4] &&
         !text[4 + strspn(text + 4, "0123456789abcdefABCDEF-")];
}

/* Returns why a GPU cannot be picked, or NULL if it can. */
static const char *obstacle(const survey_gpu *gpu) {
  if (gpu->failure) return gpu->failure;
  if (gpu->backend != TOTE_BACKEND_CUDA) return "only NVIDIA's GPUs can be picked";
  if (gpu->is_partitioned) return "MIG divides it; name an instance from `nvidia-smi -L` yourself";
  return is_uuid(gpu->uuid) ? NULL : "NVML gives no UUID for it";
}

/* Returns how busy a GPU is, in percent, or 101 if nothing is known. It takes the larger of the
 * utilization and the share of memory in use, because a job that waits for data is idle for a
 * moment but keeps its memory. */
static int64_t load(const gpu_readings *r) {
  int64_t result = r->utilization;
  if (r->total_bytes > 0) {
    const double share = (double)(r->total_bytes - r->free_bytes) / (double)r->total_bytes;
    if (100 * share > (double)result) result = (int64_t)(100 * share);
  }
  return result == UNKNOWN ? 101 : result;
}

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int least_busy_first(const void *first, const void *second) {
  const survey_gpu *a = first, *b = second;
  int order = compare(load(&a->readings), load(&b->readings));
  if (!order) order = compare(b->readings.free_bytes, a->readings.free_bytes);
  return order ? order : compare(a->device, b->device);
}

void survey_pick(survey *s, int64_t wanted) {
  int available = 0;
  for (int i = 0; i < s->count; i++) available += !obstacle(&s->gpus[i]);
  if (available < wanted) {
    const probed_backend *cuda = &s->probe->backends[PROBE_CUDA];
    if (!cuda->count) note("cuda: %s", cuda->failure);
    for (const survey_gpu *gpu = s->gpus; gpu < s->gpus + s->count; gpu++)
      if (obstacle(gpu)) note("%s: %s", survey_label(gpu, (char[LABEL_SIZE]){0}), obstacle(gpu));
    fail("--pick is %" PRId64 ", but %d GPU%s can be picked", wanted, available,
         available == 1 ? "" : "s");
  }

  qsort(s->gpus, (size_t)s->count, sizeof *s->gpus, least_busy_first);
  for (const survey_gpu *gpu = s->gpus; wanted; gpu++)
    if (!obstacle(gpu)) printf("%s%c", gpu->uuid, --wanted ? ',' : '\n');
}

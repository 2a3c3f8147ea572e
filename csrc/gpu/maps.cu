/* This file defines and launches a kernel for each map that common/maps.h lists. */
#include "gpu/primitives.h"

template <typename Arguments> struct map_args {
  Arguments arguments;
  int64_t items;
  int lanes;
};

/* Defines the kernel map_NAME, which calls tote_NAME_at for each item and reports its faults. In a
 * thread map, a thread takes an item. In a vector map, a subwarp takes an item, and the function
 * divides it among the lanes. Neither uses shared memory. */
#define DEFINE_MAP(name, lanes, ...)                                                               \
  TOTE_KERNEL map_##name(TOTE_ARGUMENT(tote_stage<map_args<tote_##name>>) stage) {                 \
    if (stage.is_cancelled(lanes)) return;                                                         \
    TOTE_EACH_ITEM (i, stage.job.items, lanes)                                                     \
      stage.faulted(tote_##name##_at(&stage.job.arguments, __VA_ARGS__));                          \
  }
#define DEFINE_THREAD_MAP(name) DEFINE_MAP(name, 1, i)
#define DEFINE_VECTOR_MAP(name) DEFINE_MAP(name, stage.job.lanes, i, stage.job.lanes)
TOTE_EACH_THREAD_MAP(DEFINE_THREAD_MAP)
TOTE_EACH_VECTOR_MAP(DEFINE_VECTOR_MAP)

template <typename Arguments>
static tote_status launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<map_args<Arguments>>),
                          const tote_map_job *job, int lanes) {
  const map_args<Arguments> m = {*static_cast<const Arguments *>(job->arguments), job->items,
                                 lanes};
  return tote_launch(pipeline, kernel, tote_blocks(job->items, lanes), m);
}

#define LAUNCH(name, lanes)                                                                        \
  if (job->map == TOTE_MAP_##name) return launch(pipeline, map_##name, job, lanes);
#define LAUNCH_THREAD_MAP(name) LAUNCH(name, 1)
#define LAUNCH_VECTOR_MAP(name) LAUNCH(name, lanes)

tote_status tote_gpu_map(tote_pipeline *pipeline, const tote_map_job *job) {
  const int lanes = tote_lanes_for(tote_divide_up(job->width, TOTE_VECTOR));
  TOTE_EACH_THREAD_MAP(LAUNCH_THREAD_MAP)
  TOTE_EACH_VECTOR_MAP(LAUNCH_VECTOR_MAP)
  return TOTE_OK;
}

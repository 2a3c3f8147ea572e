/* A kernel for each map. */
#include "gpu/primitives.h"

template <typename Arguments> struct mapping {
  Arguments arguments;
  int64_t items;
  int lanes;
};

#define DEFINE_MAP(name, lanes, ...)                                                               \
  TOTE_KERNEL map_##name(TOTE_ARGUMENT(tote_stage<mapping<tote_##name>>) link) {                   \
    if (link.is_cancelled(lanes)) return;                                                          \
    TOTE_EACH_ITEM (i, link.job.items, lanes)                                                      \
      link.faulted(tote_##name##_at(&link.job.arguments, __VA_ARGS__));                            \
  }
#define DEFINE_THREAD_MAP(name) DEFINE_MAP(name, 1, i)
#define DEFINE_VECTOR_MAP(name) DEFINE_MAP(name, link.job.lanes, i, link.job.lanes)
TOTE_EACH_THREAD_MAP(DEFINE_THREAD_MAP)
TOTE_EACH_VECTOR_MAP(DEFINE_VECTOR_MAP)

template <typename Arguments>
static tote_status launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<mapping<Arguments>>),
                          const tote_map_job *job, int lanes) {
  const mapping<Arguments> m = {*static_cast<const Arguments *>(job->arguments), job->items, lanes};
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

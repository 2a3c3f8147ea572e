/* What the files behind core/primitives.h share. */
#ifndef TOTE_GPU_PRIMITIVES_H
#define TOTE_GPU_PRIMITIVES_H

#include "gpu/lanes.h"

#include "core/primitives.h"

/* The argument of a kernel in a chain. */
template <typename Job> struct tote_stage {
  Job job;
  tote_reporter reporter;
  int64_t entry;

  TOTE_METHOD bool is_cancelled(int lanes) const { return tote_is_cancelled(reporter, lanes); }

  TOTE_METHOD bool faulted(tote_fault fault) const {
    fault.feature = entry;
    return tote_faulted(reporter, fault);
  }
};

template <typename Job>
tote_status tote_launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<Job>), int64_t blocks,
                        const Job &job) {
  return tote_launch(
      pipeline->context, kernel, blocks,
      tote_stage<Job>{job, tote_gpu_of(pipeline->context)->reporter, pipeline->entry});
}

/* insert.cu, maps.cu, copies.cu, strips.cu and scans.cu */
tote_status tote_gpu_insert(tote_pipeline *pipeline, const tote_insert *job);
tote_status tote_gpu_map(tote_pipeline *pipeline, const tote_map_job *job);
tote_status tote_gpu_copy(tote_pipeline *pipeline, const tote_copy_job *job);
tote_status tote_gpu_strips(tote_pipeline *pipeline, const tote_strip_job *job);
tote_status tote_gpu_running_sums(tote_pipeline *pipeline, const tote_scan_job *job);

#endif

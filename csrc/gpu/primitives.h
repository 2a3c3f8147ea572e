/* This file declares what the GPU's primitives share. core/primitives.h describes the primitives,
 * and the pipelines that operators build from them. */
#ifndef TOTE_GPU_PRIMITIVES_H
#define TOTE_GPU_PRIMITIVES_H

#include "gpu/lanes.h"

#include "core/primitives.h"

/* The argument of a kernel that is one stage of a pipeline: its job, and a way to report faults. */
template <typename Job> struct tote_stage {
  Job job;
  tote_reporter reporter;
  int64_t entry; /* the pipeline's, for messages */

  TOTE_METHOD bool is_cancelled(int lanes) const { return tote_is_cancelled(reporter, lanes); }

  /* Gives all threads of a block the same answer. They must all call it, once. */
  TOTE_METHOD bool is_cancelled_in_block() const {
    __shared__ bool cancelled;
    if (threadIdx.x == 0) cancelled = is_cancelled(1);
    __syncthreads();
    return cancelled;
  }

  TOTE_METHOD bool faulted(tote_fault fault) const {
    if (fault.kind == TOTE_FAULT_ARRAY) fault.feature = entry;
    return tote_faulted(reporter, fault);
  }
};

/* Queues a kernel as a stage of a pipeline. */
template <typename Job>
tote_status tote_launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<Job>), int64_t blocks,
                        const Job &job) {
  return tote_launch(
      pipeline->context, kernel, blocks,
      tote_stage<Job>{job, tote_gpu_of(pipeline->context)->reporter, pipeline->entry});
}

/* Inserts ids into hash remaps (insert.cu). */
tote_status tote_gpu_insert(tote_pipeline *pipeline, const tote_insert *job);
/* Runs a map on each of its items (maps.cu). */
tote_status tote_gpu_map(tote_pipeline *pipeline, const tote_map_job *job);
/* Copies, pads or fills segments (copies.cu). */
tote_status tote_gpu_copy(tote_pipeline *pipeline, const tote_copy_job *job);
/* Copies ranges of columns between matrices (strips.cu). */
tote_status tote_gpu_strips(tote_pipeline *pipeline, const tote_strip_job *job);
/* Computes and validates prefix sums of integers (scans.cu). */
tote_status tote_gpu_running_sums(tote_pipeline *pipeline, const tote_scan_job *job);

#endif

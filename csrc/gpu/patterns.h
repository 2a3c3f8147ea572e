/* What the files behind core/patterns.h share. */
#ifndef TOTE_GPU_PATTERNS_H
#define TOTE_GPU_PATTERNS_H

#include "gpu/lanes.h"

#include "core/patterns.h"

/* The argument of a kernel in a chain. */
template <typename Job> struct tote_link {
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
tote_status tote_launch(tote_chain *chain, void (*kernel)(tote_link<Job>), int64_t blocks,
                        const Job &job) {
  return tote_launch(chain->context, kernel, blocks,
                     tote_link<Job>{job, tote_gpu_of(chain->context)->reporter, chain->entry});
}

/* insert.cu, maps.cu, copies.cu, strips.cu and scans.cu */
tote_status tote_gpu_insert(tote_chain *chain, const tote_insert *job);
tote_status tote_gpu_map(tote_chain *chain, const tote_map_job *job);
tote_status tote_gpu_copy(tote_chain *chain, const tote_copy_job *job);
tote_status tote_gpu_strips(tote_chain *chain, const tote_strip_job *job);
tote_status tote_gpu_running_sums(tote_chain *chain, const tote_scan_job *job);

#endif

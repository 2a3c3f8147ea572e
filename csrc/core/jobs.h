/* The checked arguments of each operator. Pointers are to device memory unless a field says
 * otherwise, so a job can be a kernel's argument. */
#ifndef TOTE_CORE_JOBS_H
#define TOTE_CORE_JOBS_H

#include "common/padding.h"
#include "common/quantize.h"
#include "common/repair.h"
#include "common/sparse_grad.h"
#include "common/step.h"

typedef struct tote_randomize_job {
  tote_table table;
  char *weights;
  uint64_t key;
  float low, high;
} tote_randomize_job;

/* What every operator on an embedding starts from. */
typedef struct tote_lookup {
  tote_plan plan;
  const tote_plan *host_plan; /* the same, in host memory */
  tote_bags bags;             /* `starts` is in host memory, and valid during the call */
  tote_storage storage;
  void *cache_fence; /* the embedding's; see tote_backend_table */
} tote_lookup;

typedef struct tote_forward_job {
  tote_lookup lookup;
  tote_buffer output;
  bool staged; /* the output has no data, and is to be left at the start of scratch memory */
} tote_forward_job;

/* Where a backward job's gradient comes from. */
typedef enum tote_gradient_source {
  TOTE_SOURCE_BATCH, /* the lookup's bags, and the gradient of their output */
  TOTE_SOURCE_SPARSE /* a sparse gradient that earlier calls have collected */
} tote_gradient_source;

/* What becomes of each distinct row's summed gradient. */
typedef enum tote_sink {
  TOTE_SINK_UPDATE,
  TOTE_SINK_SPARSE,
  TOTE_SINK_DENSE,
  TOTE_SINK_NORMS
} tote_sink;

typedef struct tote_backward_job {
  tote_lookup lookup;
  tote_gradient_source source;
  tote_view gradient;    /* for TOTE_SOURCE_BATCH */
  tote_sparse_grad from; /* for TOTE_SOURCE_SPARSE */
  tote_step step;
  tote_sink sink;
  tote_sparse_grad to;
  float *dense, *norms;
} tote_backward_job;

/* All the gradient values that a job reads. A list's count must have been checked. */
TOTE_INLINE tote_view tote_incoming(const tote_backward_job *job) {
  if (job->source == TOTE_SOURCE_BATCH) return job->gradient;
  const tote_view values = {job->from.values, *job->from.count * job->lookup.plan.max_width,
                            TOTE_FP32};
  return values;
}

/* An update divides the loss scale out; a gradient that is handed back keeps it. */
TOTE_INLINE float tote_sink_scale(const tote_backward_job *job) {
  return job->sink == TOTE_SINK_UPDATE ? 1.0f / tote_loss_scale(&job->step) : 1.0f;
}

typedef struct tote_weight_gradient_job {
  tote_lookup lookup;
  tote_view gradient;
  tote_step step;
  const uint8_t *wanted;
  float *result;
} tote_weight_gradient_job;

#endif

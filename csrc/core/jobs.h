/* Defines the jobs that entry points hand to a back end. A job holds one operator's validated
 * arguments. Its pointers are to device memory unless a field says otherwise, so a job can be a
 * kernel's argument. */
#ifndef TOTE_CORE_JOBS_H
#define TOTE_CORE_JOBS_H

#include "common/padding.h"
#include "common/quantize.h"
#include "common/repair.h"
#include "common/sparse_grad.h"
#include "common/step.h"

/* This job fills one table with uniform random weights. */
typedef struct tote_randomize_job {
  tote_table table;
  char *weights;
  uint64_t key;
  float low, high;
} tote_randomize_job;

/* A lookup holds what every operator on an embedding needs: the plan, the batch and the tables. */
typedef struct tote_lookup {
  tote_plan plan;
  const tote_plan *host_plan; /* the same, in host memory */
  tote_bags bags;             /* `starts` is in host memory, and valid during the call */
  tote_storage storage;
  void *cache_fence; /* the embedding's; see tote_backend_table */
} tote_lookup;

/* This job looks up a batch's rows and pools them. */
typedef struct tote_forward_job {
  tote_lookup lookup;
  tote_buffer output;
  /* If set, `output.data` is NULL, and the back end leaves the output at the start of scratch
   * memory. */
  bool staged;
} tote_forward_job;

/* The source says where a backward job's gradient comes from. */
typedef enum tote_gradient_source {
  TOTE_SOURCE_BATCH, /* the lookup's bags, and the gradient of their output */
  TOTE_SOURCE_SPARSE /* a sparse gradient that earlier calls have collected */
} tote_gradient_source;

/* The sink says what a backward job does with each distinct row's summed gradient. */
typedef enum tote_sink {
  TOTE_SINK_UPDATE, /* updates the row with the optimizer */
  TOTE_SINK_SPARSE, /* appends it to the sparse gradient `to` */
  TOTE_SINK_DENSE,  /* adds it to `dense` */
  TOTE_SINK_NORMS   /* counts it in its table's L2 norm, in `norms` */
} tote_sink;

/* This job sums the source's gradient for each distinct row, and passes each sum to the sink. */
typedef struct tote_backward_job {
  tote_lookup lookup;
  tote_gradient_source source;
  tote_view gradient;    /* for TOTE_SOURCE_BATCH */
  tote_sparse_grad from; /* for TOTE_SOURCE_SPARSE */
  tote_step step;
  tote_sink sink;
  tote_sparse_grad to;
  float *dense, *norms;
  int64_t cleared_count; /* the floats in `dense` if the job overwrites them, or 0 if it adds */
} tote_backward_job;

/* Returns all the gradient values that a job reads. If the source is a sparse gradient, its count
 * must already have been checked. */
TOTE_INLINE tote_view tote_incoming_gradient(const tote_backward_job *job) {
  if (job->source == TOTE_SOURCE_BATCH) return job->gradient;
  const tote_view values = {job->from.values, *job->from.count * job->lookup.plan.max_width,
                            TOTE_FP32};
  return values;
}

/* Returns the factor to apply to the gradient. An update divides the loss scale out, but a gradient
 * that is handed back to the caller keeps it. */
TOTE_INLINE float tote_sink_scale(const tote_backward_job *job) {
  return job->sink == TOTE_SINK_UPDATE ? 1.0f / tote_loss_scale(&job->step) : 1.0f;
}

/* This job computes the gradient of a batch's per-sample weights. */
typedef struct tote_weight_gradient_job {
  tote_lookup lookup;
  tote_view gradient;
  tote_step step;
  const uint8_t *wanted;
  float *result;
} tote_weight_gradient_job;

#endif

/* Training steps with the optimizer fused into the backward pass. */
#ifndef TOTE_UPDATE_H
#define TOTE_UPDATE_H

#include "tote/forward.h"

/* How weight decay is applied. docs/training.md has each optimizer's forms. */
typedef enum tote_decay {
  TOTE_DECAY_DEFAULT = 0, /* decoupled where the optimizer has that form */
  TOTE_DECAY_L2 = 1       /* added to the gradient; not for LAMB and LARS */
} tote_decay;

/* How an updated weight is stored in a 16-bit table. FP32 tables are exact under both. */
typedef enum tote_rounding { TOTE_ROUND_NEAREST = 0, TOTE_ROUND_STOCHASTIC = 1 } tote_rounding;

/* The settings of one step; any may change from step to step. Start from tote_step_defaults.
 * A setting that the embedding's optimizer does not have must stay zero. */
typedef struct tote_step {
  size_t struct_size;
  float learning_rate;
  float epsilon;      /* the Adagrad, Adam and LAMB families */
  float beta1, beta2; /* the Adam and LAMB families */
  float momentum;     /* momentum SGD and LARS */
  float eta;          /* LARS */
  float weight_decay;
  tote_decay decay;
  float max_gradient; /* if set, clamps each element of the output's unscaled gradient */
  float max_norm;     /* if set, scales an updated row down to this L2 norm */
  /* If set, the update divides the gradient by it, and is skipped if the gradient holds an infinity
   * or a NaN. A skipped step changes neither tables, state nor the count of updates. */
  float loss_scale;
  tote_rounding rounding;
  uint64_t seed; /* of stochastic rounding */

  /* Optional arrays. The device reads them when the step runs, so a captured graph follows them. */
  tote_view table_factors;        /* an FP32 for each table, times the learning rate */
  tote_view frozen;               /* a BYTE for each table; if not 0, the table gets no gradient */
  tote_view device_learning_rate; /* one FP32, in place of learning_rate */
  tote_view device_loss_scale;    /* one FP32, in place of loss_scale */
  tote_view skip;                 /* one INT32; if not 0, the step is skipped */
  tote_buffer skipped;            /* one INT32, set to 1 by a skipped step and 0 by one taken */
  tote_view gradient_factors;     /* an FP32 for each table, times the gradient that updates it */

  float initial_accumulator; /* the Adagrad family: added to the state where that is read */
  float learning_rate_decay; /* the Adagrad family: step t divides the rate by 1 + (t - 1) * this */
  float dampening;           /* momentum SGD */
  int32_t nesterov;          /* momentum SGD: 1 for Nesterov's form */
} tote_step;

/* Overwrites a step, whose struct_size is set, with the defaults for the embedding's optimizer:
 * learning rate 0.01, epsilon 1e-8, betas 0.9 and 0.999, momentum 0.9, eta 0.001, and stochastic
 * rounding. */
TOTE_API tote_status tote_step_defaults(const tote_embedding *embedding, tote_step *step);

/* Sums the gradient of each distinct row that the batch names and updates that row once.
 * `gradient` is FP32, FP16 or BF16, laid out as the output. No forward call need come first. */
TOTE_API tote_status tote_embedding_backward(tote_context *context, const tote_embedding *embedding,
                                             const tote_tables *tables, const tote_batch *batch,
                                             const tote_view *gradient, const tote_step *step);

#endif

/* This header declares a valid set of arguments for every call on an embedding, so that a case can
 * make one of them invalid at a time. These cases run only on the CPU, where they can read the
 * device's memory directly. */
#ifndef TOTE_TEST_API_H
#define TOTE_TEST_API_H

#include "fixture.h"

#define REFUSED(call, ...) FAILS(call, TOTE_INVALID_ARGUMENT, __VA_ARGS__)

typedef enum call {
  FORWARD,
  BACKWARD,
  GRADIENT,
  COALESCE,
  APPLY,
  DENSE_GRADIENT,
  WEIGHT_GRADIENT,
  RANDOMIZE,
  CALL_COUNT
} call;

/* Returns the set that holds one call. Sets of calls are bit masks. */
#define IN(call) (1U << (call))
#define ALL_CALLS (IN(CALL_COUNT) - 1)
#define UPDATES (IN(BACKWARD) | IN(APPLY))
#define MAKES_GRADIENT (IN(GRADIENT) | IN(DENSE_GRADIENT) | IN(WEIGHT_GRADIENT))
#define TAKES_GRADIENT (IN(BACKWARD) | MAKES_GRADIENT)
#define TAKES_BATCH (IN(FORWARD) | TAKES_GRADIENT)
#define TAKES_STEP (UPDATES | MAKES_GRADIENT)
#define TAKES_TABLES (IN(FORWARD) | UPDATES | IN(WEIGHT_GRADIENT) | IN(RANDOMIZE))

typedef struct arguments {
  model *model; /* what the others were made from */
  tote_context *context;
  const tote_embedding *embedding;
  tote_tables *tables;
  tote_batch *batch;
  tote_step *step;
  tote_sparse *sparse, *from, *to; /* sparse and from hold one batch's gradient */
  tote_view *gradient, *wanted;
  tote_buffer *output, *dense, *result;
} arguments;

/* Returns valid arguments with every optional array that the pooling takes, but with batch_sizes
 * only if `bags` asks for ranks. */
arguments arguments_for(const model_shape *shape, batch_shape bags);

/* Returns arguments for Adam, mean pooling, two tables, three features, and four samples of two
 * ids. */
arguments usual_arguments(void);

/* Returns a copy of an object, which the harness frees. */
void *copy_of(const void *object, size_t size);
#define COPY_OF(pointer) copy_of(pointer, sizeof *(pointer))

/* Makes one call with these arguments. */
tote_status invoke(call which, const arguments *a);

/* Checks that each call in the set refuses the arguments, with `name` and `detail` in its message,
 * and changes no table. `detail` may be NULL. */
void check_refused(unsigned calls, const arguments *a, const char *name, const char *detail);

#endif

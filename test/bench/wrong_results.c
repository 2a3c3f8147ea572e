/* Corrupts the result that the variable WRONG_RESULT names, to show that the benchmark's check
 * notices. It is linked between the benchmark and the library, and is for the CPU and FP32. */
#include <stdlib.h>
#include <string.h>

#include "tote/tote.h"

/* The linker's --wrap sends the benchmark's calls to `corrupted_*`, and `real_*` to the library. */
#define WRAP(call)                                                                                 \
  __typeof__(tote_embedding_##call) real_##call __asm__("__real_tote_embedding_" #call),           \
      corrupted_##call __asm__("__wrap_tote_embedding_" #call)

WRAP(forward);
WRAP(backward);
WRAP(weight_gradient);
WRAP(dense_gradient);

static tote_status corrupt(const char *name, const tote_buffer *buffer, tote_status status) {
  const char *chosen = getenv("WRONG_RESULT");
  if (!chosen || strcmp(chosen, name) != 0) return status;
  float *values = buffer->data;
  const int64_t count = buffer->count * tote_type_size(buffer->type) / (int64_t)sizeof *values;
  for (int64_t i = 0; i < count; i++) values[i] *= 1.01F;
  return status;
}

tote_status corrupted_forward(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables, const tote_batch *batch,
                              const tote_buffer *output) {
  return corrupt("output", output, real_forward(context, embedding, tables, batch, output));
}

tote_status corrupted_backward(tote_context *context, const tote_embedding *embedding,
                               const tote_tables *tables, const tote_batch *batch,
                               const tote_view *gradient, const tote_step *step) {
  const tote_status status = real_backward(context, embedding, tables, batch, gradient, step);
  return corrupt("weights", &tables->weights, corrupt("state", &tables->state[0], status));
}

tote_status corrupted_weight_gradient(tote_context *context, const tote_embedding *embedding,
                                      const tote_tables *tables, const tote_batch *batch,
                                      const tote_view *gradient, const tote_step *step,
                                      const tote_view *wanted, const tote_buffer *result) {
  return corrupt(
      "weight_gradient", result,
      real_weight_gradient(context, embedding, tables, batch, gradient, step, wanted, result));
}

tote_status corrupted_dense_gradient(tote_context *context, const tote_embedding *embedding,
                                     const tote_batch *batch, const tote_view *gradient,
                                     const tote_step *step, const tote_buffer *dense) {
  return corrupt("dense", dense,
                 real_dense_gradient(context, embedding, batch, gradient, step, dense));
}

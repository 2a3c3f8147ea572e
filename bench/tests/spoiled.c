/* Linked between the benchmark and the library, this spoils the call that the variable SPOIL names,
 * to show that the benchmark's check notices. It is for the CPU and FP32. */
#include <stdlib.h>
#include <string.h>

#include "tote/tote.h"

/* The linker's --wrap sends the benchmark's calls to `spoiled_*`, and `real_*` to the library. */
#define WRAP(call)                                                                                 \
  __typeof__(tote_embedding_##call) real_##call __asm__("__real_tote_embedding_" #call),           \
      spoiled_##call __asm__("__wrap_tote_embedding_" #call)

WRAP(forward);
WRAP(backward);
WRAP(weight_gradient);
WRAP(dense_gradient);

static tote_status spoil(const char *name, const tote_buffer *buffer, tote_status status) {
  const char *chosen = getenv("SPOIL");
  if (!chosen || strcmp(chosen, name) != 0) return status;
  float *values = buffer->data;
  const int64_t count = buffer->count * tote_type_size(buffer->type) / (int64_t)sizeof *values;
  for (int64_t i = 0; i < count; i++) values[i] *= 1.01F;
  return status;
}

tote_status spoiled_forward(tote_context *context, const tote_embedding *embedding,
                            const tote_tables *tables, const tote_batch *batch,
                            const tote_buffer *output) {
  return spoil("output", output, real_forward(context, embedding, tables, batch, output));
}

tote_status spoiled_backward(tote_context *context, const tote_embedding *embedding,
                             const tote_tables *tables, const tote_batch *batch,
                             const tote_view *gradient, const tote_step *step) {
  const tote_status status = real_backward(context, embedding, tables, batch, gradient, step);
  return spoil("weights", &tables->weights, spoil("state", &tables->state[0], status));
}

tote_status spoiled_weight_gradient(tote_context *context, const tote_embedding *embedding,
                                    const tote_tables *tables, const tote_batch *batch,
                                    const tote_view *gradient, const tote_step *step,
                                    const tote_view *wanted, const tote_buffer *result) {
  return spoil(
      "weight_gradient", result,
      real_weight_gradient(context, embedding, tables, batch, gradient, step, wanted, result));
}

tote_status spoiled_dense_gradient(tote_context *context, const tote_embedding *embedding,
                                   const tote_batch *batch, const tote_view *gradient,
                                   const tote_step *step, const tote_buffer *dense) {
  return spoil("dense", dense,
               real_dense_gradient(context, embedding, batch, gradient, step, dense));
}

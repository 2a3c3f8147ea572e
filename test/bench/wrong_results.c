/* Corrupts the result that the variable WRONG_RESULT names, to show that the benchmark's check
 * notices. It is linked between the benchmark and the library, and is for the CPU and FP32. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tote/tote.h"

/* The linker's --wrap sends the benchmark's calls to `corrupted_*`, and `real_*` to the library. */
#define WRAP(call)                                                                                 \
  __typeof__(tote_##call) real_##call __asm__("__real_tote_" #call),                               \
      corrupted_##call __asm__("__wrap_tote_" #call)

WRAP(embedding_forward);
WRAP(embedding_backward);
WRAP(embedding_weight_gradient);
WRAP(embedding_write_dense_gradient);
WRAP(remap_ids);
WRAP(repair_batch);
WRAP(tables_write);

static bool is_chosen(const char *name) {
  const char *chosen = getenv("WRONG_RESULT");
  return chosen && !strcmp(chosen, name);
}

static tote_status corrupt(const char *name, const tote_buffer *buffer, tote_status status) {
  if (!is_chosen(name)) return status;
  float *values = buffer->data;
  const int64_t count = buffer->count * tote_type_size(buffer->type) / (int64_t)sizeof *values;
  for (int64_t i = 0; i < count; i++) values[i] *= 1.01F;
  return status;
}

tote_status corrupted_embedding_forward(tote_context *context, const tote_embedding *embedding,
                                        const tote_tables *tables, const tote_batch *batch,
                                        const tote_buffer *output) {
  return corrupt("output", output,
                 real_embedding_forward(context, embedding, tables, batch, output));
}

tote_status corrupted_embedding_backward(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, const tote_batch *batch,
                                         const tote_view *gradient, const tote_step *step) {
  const tote_status status =
      real_embedding_backward(context, embedding, tables, batch, gradient, step);
  return corrupt("weights", &tables->weights, corrupt("state", &tables->state[0], status));
}

tote_status corrupted_embedding_weight_gradient(tote_context *context,
                                                const tote_embedding *embedding,
                                                const tote_tables *tables, const tote_batch *batch,
                                                const tote_view *gradient, const tote_step *step,
                                                const tote_view *wanted,
                                                const tote_buffer *result) {
  return corrupt("weight_gradient", result,
                 real_embedding_weight_gradient(context, embedding, tables, batch, gradient, step,
                                                wanted, result));
}

tote_status
corrupted_embedding_write_dense_gradient(tote_context *context, const tote_embedding *embedding,
                                         const tote_batch *batch, const tote_view *gradient,
                                         const tote_step *step, const tote_buffer *dense) {
  return corrupt(
      "dense", dense,
      real_embedding_write_dense_gradient(context, embedding, batch, gradient, step, dense));
}

/* The last three do nothing when they are chosen. */

tote_status corrupted_remap_ids(tote_context *context, const tote_table_ids *batch, tote_remap kind,
                                const tote_view *remap, const tote_buffer *rows) {
  return is_chosen("remap") ? TOTE_OK : real_remap_ids(context, batch, kind, remap, rows);
}

tote_status corrupted_repair_batch(tote_context *context, const tote_batch_bounds *bounds,
                                   const tote_buffer *ids, const tote_buffer *offsets,
                                   const tote_buffer *faults) {
  return is_chosen("repair") ? TOTE_OK : real_repair_batch(context, bounds, ids, offsets, faults);
}

tote_status corrupted_tables_write(tote_context *context, const tote_embedding *embedding,
                                   const tote_tables *tables, int64_t table, int64_t first_row,
                                   const tote_view *rows, const tote_view *values) {
  if (is_chosen("write")) return TOTE_OK;
  return real_tables_write(context, embedding, tables, table, first_row, rows, values);
}

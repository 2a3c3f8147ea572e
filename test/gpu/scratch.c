/* This case bounds the scratch memory of a training step. */
#include "fixture.h"

/* Checks one model's scratch memory. The bags are long, so the gradient is small and adds little to
 * the allowance. */
static void check_scratch(const model_shape *shape, bool weights) {
  note("%lld rows of %d", (long long)shape->tables[0].rows, (int)shape->tables[0].width);
  use_context(new_context((tote_context_options){0}));
  model *m = new_model(shape);
  const int64_t length = sized(200000, 2000);
  const tote_batch batch = random_batch(m, (batch_shape){2, length, length, .weights = weights});
  const tote_view gradient = random_gradient(m, &batch, TOTE_FP32);
  const tote_step step = plain_step(m);
  check_forward(m, &batch, TOTE_FP32);
  check_backward(m, &batch, gradient, &step);
  const int64_t used = context_info().scratch_bytes;
  const int64_t allowed = 48 * batch.ids.count + bytes_of(gradient);
  CHECK_THAT(used <= allowed, "%lld bytes, over %lld", (long long)used, (long long)allowed);
  release_all();
}

CASE(scratch, is_at_most_48_bytes_a_lookup_and_a_copy_of_the_gradient) {
  const int64_t widths[] = {1, 16, 130};
  for (int w = 0; w < COUNT(widths); w++)
    check_scratch(&(model_shape){.tables = {{1000, widths[w], TOTE_FP32}}}, w != 1);
}

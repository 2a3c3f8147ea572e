/* This case tests a gradient too large for 32-bit offsets. The backward pass sorts those offsets as
 * its values when they fit, and must take another path when they do not. */
#include "fixture.h"

CASE(offsets, of_an_output_and_a_gradient_past_2_to_the_32_elements) {
  const int64_t width = 4096, bags = (INT64_C(1) << 20) + 3;
  const tote_buffer output = large_buffer(TOTE_FP16, bags * width, true);
  model *m = new_model(&(model_shape){.tables = {{2, width, TOTE_FP32}}});
  fill_weights(m, 3);
  const tote_batch host = batch_of(ARRAY(TOTE_INT32, 1, 1),
                                   with_element(constant_array(TOTE_INT32, bags + 1, 0), bags, 2));
  const tote_batch batch = upload_batch(&host);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));

  tote_step step = default_step(m);
  step.learning_rate = 1;
  const tote_view gradient = tote_view_of(output); /* 6 in the last bag, and 0 in all others */
  OK(tote_embedding_backward(context(), m->embedding, &m->tables, &batch, &gradient, &step));
  const tote_buffer row = part_of(m->tables.weights, m->layout[0].row_stride, TOTE_FP32, width);
  CHECK(same_bits(download(row), constant_array(TOTE_FP32, width, 3 - 12)));
}

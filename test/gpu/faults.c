/* These cases test what a lookup leaves in its output when it fails. A GPU returns the failure only
 * later, so nothing there may pass for a result. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fixture.h"

enum { WIDTH = 4, LONG = 700 };

static model *table_of_ones(tote_pooling pooling) {
  model *m = new_model(&(model_shape){{{9, WIDTH, TOTE_FP32}}, .pooling = pooling});
  fill_weights(m, 1);
  return m;
}

/* Checks that a lookup fails, and leaves the value in `expected` in each row of its output. */
static void check_failed_output(const model *m, tote_batch host, tote_view expected) {
  const tote_batch batch = upload_batch(&host);
  const tote_buffer output = device_buffer(TOTE_FP32, expected.count * WIDTH);
  FAILS(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output),
        TOTE_INVALID_DATA, "batch.");
  const tote_view found = download(output);
  for (int64_t i = 0; i < found.count; i++) {
    note("element %d", (int)i);
    if (isnan(element(expected, i / WIDTH)))
      CHECK(isnan(element(found, i)));
    else
      CHECK_EQUAL(element(found, i), element(expected, i / WIDTH));
  }
}

CASE(faults, only_the_bags_with_a_bad_id_are_nan) {
  const tote_view ids =
      with_element(with_element(constant_array(TOTE_INT32, LONG, 3), 3, 9), LONG - 9, -2);
  const model *m = table_of_ones(TOTE_POOL_SUM);
  check_failed_output(m, batch_of(ids, ARRAY(TOTE_INT32, 0, 2, 5, 5, 8, LONG)),
                      ARRAY(TOTE_FP32, 2, NAN, 0, 3, NAN));
  const tote_batch singles = single_id_bags(ARRAY(TOTE_INT64, 8, 9, -1));
  check_failed_output(m, singles, ARRAY(TOTE_FP32, 1, NAN, 0));
  check_failed_output(table_of_ones(TOTE_POOL_NONE), singles, ARRAY(TOTE_FP32, 1, NAN, 0));
}

/* Offsets that decrease make some warps stop early, so not all chunks of a long bag are counted. */
CASE(faults, bad_offsets_make_all_nan_and_leave_no_trace_for_the_next_call) {
  model *m = table_of_ones(TOTE_POOL_SUM);
  const tote_view ids = constant_array(TOTE_INT32, LONG, 3);
  const tote_batch good = batch_of(ids, ARRAY(TOTE_INT32, 0, LONG));
  for (int fall = 0; fall < LONG; fall += 50) {
    check_failed_output(m, batch_of(ids, ARRAY(TOTE_INT32, 0, LONG, fall, LONG)),
                        constant_array(TOTE_FP32, 3, NAN));
    check_failed_output(m, batch_of(ids, ARRAY(TOTE_INT32, 0, fall + 1, 0, LONG)),
                        constant_array(TOTE_FP32, 3, NAN));
    check_forward(m, &good, TOTE_FP32);
  }
}

/* Queues a lookup with a bad id, and does not wait for its fault. */
static void fail_unseen(tote_context *own, const model *m) {
  const tote_batch host = single_id_bags(ARRAY(TOTE_INT32, 77)), batch = upload_batch(&host);
  const tote_buffer output = device_buffer(TOTE_FP32, WIDTH);
  CHECK(!tote_embedding_forward(own, m->embedding, &m->tables, &batch, &output));
}

CASE(faults, one_that_no_call_has_returned_is_printed_when_its_context_ends) {
  const tote_context_options options = {.struct_size = sizeof options,
                                        .backend = context_info().backend};
  tote_context *own = NULL;
  CHECK(!tote_context_create(&options, &own));
  fail_unseen(own, table_of_ones(TOTE_POOL_SUM));
  FILE *caught = tmpfile();
  const int before = dup(STDERR_FILENO);
  CHECK(caught && dup2(fileno(caught), STDERR_FILENO) >= 0);
  tote_context_destroy(own);
  char text[512] = "";
  CHECK(dup2(before, STDERR_FILENO) >= 0 && pread(fileno(caught), text, sizeof text - 1, 0) >= 0);
  CHECK(!close(before) && !fclose(caught));
  CHECK_THAT(strstr(text, "is 77"), "it printed \"%s\"", text);
}

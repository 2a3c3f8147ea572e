/* Finds the largest of the counts that an optimizer keeps for the rows. */
#include "ops/hold.h"
#include "ops/quantize.h"

/* The counts are read as rows of a matrix, so that a job that measures rows finds their largest. */
enum { WIDTH = 4096, ROWS_AT_ONCE = 4096 };

/* Raises `*largest` to the largest of `rows` rows of `width` counts on the device. */
static tote_status measure(tote_context *context, float *counts, int64_t rows, int64_t width,
                           float *largest) {
  const tote_table matrix = {.width = (int32_t)width, .type = TOTE_FP32};
  const int64_t bytes = rows * (int64_t)sizeof(tote_measure);
  TOTE_TRY(tote_reserve(context, bytes));
  TOTE_TRY(tote_reserve_host(context, bytes));
  tote_quantize_job job = tote_table_quantize_job(&matrix, TOTE_MEASURE, NULL);
  job.rows = rows;
  job.values = (char *)counts;
  job.value_stride = width * (int64_t)sizeof *counts;
  job.measures = context->scratch.data;
  TOTE_TRY(context->backend->quantize(context, &job));
  tote_measure *measures = context->host_scratch.data;
  TOTE_TRY(tote_transfer(context, measures, job.measures, bytes));
  for (int64_t r = 0; r < rows; r++) *largest = fmaxf(*largest, measures[r].magnitude);
  return TOTE_OK;
}

tote_status tote_tables_max_counter(tote_context *context, const tote_embedding *embedding,
                                    const tote_tables *tables, float *max_counter) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE_POINTER(max_counter);
  const tote_plan *plan = &embedding->plan;
  TOTE_REQUIRE(tote_optimizer_has(plan->optimizer, TOTE_HAS_COUNTER),
               "embedding has the optimizer %s, which counts no rows; use counter_adagrad",
               tote_optimizer_name(plan->optimizer));
  TOTE_TRY(tote_validate_tables(embedding, tables, true, &lookup.storage));
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_SNAPSHOT);
  TOTE_TRY(tote_order_with_cache(context, embedding, &lookup.storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  float largest = 0.0f;
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++) {
    float *state = tote_storage_for(&lookup.storage, t).state[TOTE_ROW_COUNTER];
    for (int64_t done = 0; done < t->rows;) {
      const int64_t width = tote_min(WIDTH, t->rows - done);
      const int64_t rows = tote_min(ROWS_AT_ONCE, (t->rows - done) / width);
      TOTE_TRY(measure(context, state + t->state_offset[TOTE_ROW_COUNTER] + done, rows, width,
                       &largest));
      done += rows * width;
    }
  }
  *max_counter = largest + 1.0f;
  return tote_end_call(context, TOTE_OK);
}

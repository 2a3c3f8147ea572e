#include "ops/pipeline.h"

/* ---- Checks */

tote_status tote_validate_factor(const char *name, int64_t *factor, int64_t most) {
  TOTE_TRY(tote_check_range(name, *factor, 0, most));
  *factor = tote_max(*factor, 1);
  return TOTE_OK;
}

tote_status tote_check_input(const char *name, const tote_view *array, unsigned types) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_array(name, *array, types);
}

tote_status tote_check_buffer(const char *name, const tote_buffer *array, unsigned types) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_array(name, tote_view_of(*array), types);
}

tote_status tote_check_result(const char *name, const tote_buffer *array, unsigned types,
                              int64_t count, const char *why) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_sized(name, tote_view_of(*array), types, count, why);
}

tote_status tote_check_multiple(const char *name, int64_t count, int64_t each, const char *what,
                                int64_t *quotient) {
  *quotient = each > 1 ? count / each : count * each;
  TOTE_REQUIRE(*quotient * each == count,
               "%s has %" PRId64 " in all; that must be a multiple of the %" PRId64 " %s", name,
               count, each, what);
  return TOTE_OK;
}

tote_status tote_check_product(const char *name, int64_t *total, int64_t factor) {
  int64_t product = 0;
  TOTE_REQUIRE(factor >= 0 && tote_add_product(&product, *total, factor),
               "%s is %" PRId64 "; it must be 0 or more, and small enough for the result to fit in "
               "memory",
               name, factor);
  *total = product;
  return TOTE_OK;
}

tote_status tote_check_segments(tote_name name, const tote_segments *segments, int64_t *count) {
  TOTE_REQUIRE((unsigned)segments->form <= TOTE_ENDS,
               "the form of %s is %d; use TOTE_OFFSETS, TOTE_LENGTHS, TOTE_STARTS or TOTE_ENDS",
               tote_name_text(name), (int)segments->form);
  *count = tote_segment_count(segments);
  return tote_check_array(tote_name_text(name), segments->array, TOTE_INTS);
}

/* ---- Links */

static const tote_primitives *primitives_of(const tote_pipeline *pipeline) {
  return pipeline->context->backend->primitives;
}

static void note(tote_pipeline *pipeline, tote_status status) {
  if (status == TOTE_OK) return;
  pipeline->status = status;
  pipeline->idle = true;
}

bool tote_pipeline_next_pass(tote_pipeline *pipeline) {
  tote_context *context = pipeline->context;
  if (pipeline->started) {
    const bool had_room = pipeline->most <= context->scratch.bytes;
    pipeline->status = (had_room ? tote_end_call : tote_collect_fault)(context, pipeline->status);
    if (pipeline->status != TOTE_OK || had_room) return false;
  }
  *pipeline = (tote_pipeline){.context = context, .started = true, .most = pipeline->most};
  pipeline->status = primitives_of(pipeline)->begin(pipeline, pipeline->most);
  return pipeline->status == TOTE_OK;
}

void tote_enqueue_map(tote_pipeline *pipeline, const tote_map_job *job) {
  if (!pipeline->idle && job->items > 0)
    note(pipeline, primitives_of(pipeline)->map(pipeline, job));
}

void tote_enqueue_copy(tote_pipeline *pipeline, tote_copy_job *job) {
  if (pipeline->idle || !job->count || !job->to.count) return;
  job->size = (int)tote_type_size(job->to.type);
  note(pipeline, primitives_of(pipeline)->copy(pipeline, job));
}

void tote_enqueue_strips(tote_pipeline *pipeline, const tote_strip_job *job) {
  if (!pipeline->idle && job->rows && job->width)
    note(pipeline, primitives_of(pipeline)->strips(pipeline, job));
}

void tote_enqueue_invert(tote_pipeline *pipeline, const tote_invert *job) {
  if (!pipeline->idle && job->inverse.count)
    note(pipeline, primitives_of(pipeline)->invert(pipeline, job));
}

void tote_enqueue_scan(tote_pipeline *pipeline, const tote_scan_job *job) {
  if (pipeline->status == TOTE_OK && job->to.count)
    note(pipeline, primitives_of(pipeline)->scan(pipeline, job));
}

void tote_enqueue_partition(tote_pipeline *pipeline, const tote_partition_job *job) {
  if (pipeline->status == TOTE_OK && job->bag_count)
    note(pipeline, primitives_of(pipeline)->partition(pipeline, job));
}

void tote_enqueue_insert(tote_pipeline *pipeline, const tote_insert *job) {
  if (pipeline->status == TOTE_OK && job->ranges.keyed.features && job->ids.count)
    note(pipeline, primitives_of(pipeline)->insert(pipeline, job));
}

const void *tote_enqueue_upload(tote_pipeline *pipeline, const void *words, int64_t count) {
  if (pipeline->status == TOTE_OK)
    note(pipeline, primitives_of(pipeline)->upload(pipeline, &words, count));
  return words;
}

void tote_enqueue_pad(tote_pipeline *pipeline, tote_buffer to, tote_view from, double padding) {
  tote_enqueue_copy(pipeline, &(tote_copy_job){.copy_mode = TOTE_FILL_PAD,
                                               .count = 1,
                                               .length = to.count,
                                               .source = {0, from.count},
                                               .width = 1,
                                               .to = to,
                                               .from = from,
                                               .padding = padding});
}

tote_sort_job tote_enqueue_sort(tote_pipeline *pipeline, tote_name name, tote_view keys,
                                int64_t limit) {
  tote_sort_job job = {name, keys, limit, NULL, NULL};
  job.sorted = tote_pipeline_alloc(pipeline, keys.count, sizeof(int64_t));
  job.order = tote_pipeline_alloc(pipeline, keys.count, sizeof(int64_t));
  if (pipeline->status == TOTE_OK && keys.count > TOTE_MAX_SORTED)
    note(pipeline,
         tote_fail(TOTE_INVALID_ARGUMENT,
                   "%s has %" PRId64 " entries, and at most 2^31 - 1 can be sorted; split it",
                   tote_name_text(name), keys.count));
  if (pipeline->status == TOTE_OK && keys.count)
    note(pipeline, primitives_of(pipeline)->sort(pipeline, &job));
  return job;
}

int64_t *tote_enqueue_lengths(tote_pipeline *pipeline, tote_name name, tote_view lengths,
                              tote_total total, tote_buffer sum) {
  const tote_scan_job job = {
      name, lengths,       tote_pipeline_alloc_int64s(pipeline, lengths.count + 1),
      1,    lengths.count, 0,
      1,    true,          total,
      sum};
  tote_enqueue_scan(pipeline, &job);
  return job.to.data;
}

const int64_t *tote_enqueue_csr_offsets(tote_pipeline *pipeline, tote_name name,
                                        const tote_segments *segments, tote_extent fit,
                                        int64_t rows) {
  const tote_view array = segments->array;
  const tote_total total = {name, fit, rows};
  if (segments->form == TOTE_LENGTHS)
    return tote_enqueue_lengths(pipeline, name, array, total, (tote_buffer){0});
  tote_offsets m = {array, segments->form == TOTE_ENDS, segments->form == TOTE_STARTS, total, NULL};
  const bool serves = segments->form == TOTE_OFFSETS && array.count && array.type == TOTE_INT64;
  if (!serves)
    m.csr_offsets =
        tote_pipeline_alloc(pipeline, tote_segment_count(segments) + 1, sizeof(int64_t));
  TOTE_ENQUEUE_MAP(pipeline, offsets, &m, array.count - 1, 1);
  TOTE_ENQUEUE_MAP(pipeline, offset_ends, &m, 1, 1);
  return serves ? array.data : m.csr_offsets;
}

const int64_t *tote_enqueue_tail(tote_pipeline *pipeline, const int64_t *csr_offsets,
                                 int64_t segments, int64_t rows) {
  const tote_add_tail m = {csr_offsets, segments, rows,
                           tote_pipeline_alloc(pipeline, segments + 2, sizeof(int64_t))};
  TOTE_ENQUEUE_MAP(pipeline, add_tail, &m, segments + 2, 1);
  return m.extended;
}

void tote_enqueue_row_sums(tote_pipeline *pipeline, const tote_sort_job *keys, tote_view from,
                           int64_t from_stride, int64_t width, tote_buffer to) {
  const int64_t count = keys->keys.count, blocks = count / TOTE_ROW_BLOCK;
  tote_row_sums m = {keys->sorted, keys->order, count, width, from_stride, from, NULL, to};
  m.blocks = tote_pipeline_alloc(pipeline, blocks * width, sizeof(float));
  tote_enqueue_pad(pipeline, to, (tote_view){0}, 0);
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, block_row_sums, &m, blocks, 4 * width, width);
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, row_sums, &m, count, 8 + width / 2, width);
}

#include "ops/chain.h"

/* ---- Checks */

tote_status tote_read_factor(const char *name, int64_t *factor, int64_t most) {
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

static const tote_patterns *patterns_of(const tote_chain *chain) {
  return chain->context->backend->patterns;
}

static void note(tote_chain *chain, tote_status status) {
  if (status == TOTE_OK) return;
  chain->status = status;
  chain->idle = true;
}

bool tote_runs_chain(tote_chain *chain) {
  tote_context *context = chain->context;
  if (chain->started) {
    const bool had_room = chain->most <= context->scratch.bytes;
    chain->status = (had_room ? tote_end : tote_collect_fault)(context, chain->status);
    if (chain->status != TOTE_OK || had_room) return false;
  }
  *chain = (tote_chain){.context = context, .started = true, .most = chain->most};
  chain->status = patterns_of(chain)->begin(chain, chain->most);
  return chain->status == TOTE_OK;
}

void tote_link_map(tote_chain *chain, const tote_map_job *job) {
  if (!chain->idle && job->items > 0) note(chain, patterns_of(chain)->map(chain, job));
}

void tote_link_copy(tote_chain *chain, tote_copy_job *job) {
  if (chain->idle || !job->count || !job->to.count) return;
  job->size = (int)tote_type_size(job->to.type);
  note(chain, patterns_of(chain)->copy(chain, job));
}

void tote_link_strips(tote_chain *chain, const tote_strip_job *job) {
  if (!chain->idle && job->rows && job->width) note(chain, patterns_of(chain)->strips(chain, job));
}

void tote_link_invert(tote_chain *chain, const tote_invert *job) {
  if (!chain->idle && job->inverse.count) note(chain, patterns_of(chain)->invert(chain, job));
}

void tote_link_scan(tote_chain *chain, const tote_scan_job *job) {
  if (chain->status == TOTE_OK && job->to.count) note(chain, patterns_of(chain)->scan(chain, job));
}

void tote_link_partition(tote_chain *chain, const tote_partition_job *job) {
  if (chain->status == TOTE_OK && job->bag_count)
    note(chain, patterns_of(chain)->partition(chain, job));
}

void tote_link_insert(tote_chain *chain, const tote_insert *job) {
  if (chain->status == TOTE_OK && job->ranges.keyed.features && job->ids.count)
    note(chain, patterns_of(chain)->insert(chain, job));
}

const void *tote_link_upload(tote_chain *chain, const void *words, int64_t count) {
  if (chain->status == TOTE_OK) note(chain, patterns_of(chain)->upload(chain, &words, count));
  return words;
}

void tote_link_pad(tote_chain *chain, tote_buffer to, tote_view from, double padding) {
  tote_link_copy(chain, &(tote_copy_job){.filling = TOTE_FILL_PAD,
                                         .count = 1,
                                         .length = to.count,
                                         .source = {0, from.count},
                                         .width = 1,
                                         .to = to,
                                         .from = from,
                                         .padding = padding});
}

tote_sort_job tote_link_sort(tote_chain *chain, tote_name name, tote_view keys, int64_t limit) {
  tote_sort_job job = {name, keys, limit, NULL, NULL};
  job.sorted = tote_take(chain, keys.count, sizeof(int64_t));
  job.order = tote_take(chain, keys.count, sizeof(int64_t));
  if (chain->status == TOTE_OK && keys.count > TOTE_MAX_SORTED)
    note(chain,
         tote_fail(TOTE_INVALID_ARGUMENT,
                   "%s has %" PRId64 " entries, and at most 2^31 - 1 can be sorted; split it",
                   tote_name_text(name), keys.count));
  if (chain->status == TOTE_OK && keys.count) note(chain, patterns_of(chain)->sort(chain, &job));
  return job;
}

int64_t *tote_link_lengths(tote_chain *chain, tote_name name, tote_view lengths, tote_total total,
                           tote_buffer sum) {
  const tote_scan_job job = {
      name,  lengths, tote_take_longs(chain, lengths.count + 1), 1, lengths.count, 0, 1, true,
      total, sum};
  tote_link_scan(chain, &job);
  return job.to.data;
}

const int64_t *tote_link_cuts(tote_chain *chain, tote_name name, const tote_segments *segments,
                              tote_extent fit, int64_t rows) {
  const tote_view array = segments->array;
  const tote_total total = {name, fit, rows};
  if (segments->form == TOTE_LENGTHS)
    return tote_link_lengths(chain, name, array, total, (tote_buffer){0});
  tote_offsets m = {array, segments->form == TOTE_ENDS, segments->form == TOTE_STARTS, total, NULL};
  const bool serves = segments->form == TOTE_OFFSETS && array.count && array.type == TOTE_INT64;
  if (!serves) m.cuts = tote_take(chain, tote_segment_count(segments) + 1, sizeof(int64_t));
  TOTE_LINK_MAP(chain, offsets, &m, array.count - 1, 1);
  TOTE_LINK_MAP(chain, offset_ends, &m, 1, 1);
  return serves ? array.data : m.cuts;
}

const int64_t *tote_link_tail(tote_chain *chain, const int64_t *cuts, int64_t segments,
                              int64_t rows) {
  const tote_add_tail m = {cuts, segments, rows, tote_take(chain, segments + 2, sizeof(int64_t))};
  TOTE_LINK_MAP(chain, add_tail, &m, segments + 2, 1);
  return m.extended;
}

void tote_link_row_sums(tote_chain *chain, const tote_sort_job *keys, tote_view from,
                        int64_t from_stride, int64_t width, tote_buffer to) {
  const int64_t count = keys->keys.count, blocks = count / TOTE_ROW_BLOCK;
  tote_row_sums m = {keys->sorted, keys->order, count, width, from_stride, from, NULL, to};
  m.blocks = tote_take(chain, blocks * width, sizeof(float));
  tote_link_pad(chain, to, (tote_view){0}, 0);
  TOTE_LINK_GROUP_MAP(chain, block_row_sums, &m, blocks, 4 * width, width);
  TOTE_LINK_GROUP_MAP(chain, row_sums, &m, count, 8 + width / 2, width);
}

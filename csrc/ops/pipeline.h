/* What the layout, sparse-feature and jagged operators are made of. After its checks, each is
 *
 *   tote_pipeline chain = {.context = context};
 *   while (tote_pipeline_next_pass(&chain)) { ...links... }
 *   return chain.status;
 *
 * A link does nothing after a failure, and the arrays that it returns are on the device. */
#ifndef TOTE_OPS_PIPELINE_H
#define TOTE_OPS_PIPELINE_H

#include "core/context.h"
#include "core/primitives.h"

/* The widest row that is summed, and the most items that are sorted. */
enum { TOTE_MAX_SUMMED_WIDTH = 1 << 30, TOTE_MAX_SORTED = INT32_MAX };

/* ---- Checks */

#define TOTE_READ(to, name, last)                                                                  \
  tote_read_struct(#name, name, TOTE_SIZE_THROUGH(__typeof__(to), last), &(to), sizeof(to))

/* From 0, which becomes 1, to `most`. */
tote_status tote_validate_factor(const char *name, int64_t *factor, int64_t most);

/* These take arguments that may be NULL, and refuse that. */
tote_status tote_check_input(const char *name, const tote_view *array, unsigned types);
tote_status tote_check_buffer(const char *name, const tote_buffer *array, unsigned types);
tote_status tote_check_result(const char *name, const tote_buffer *array, unsigned types,
                              int64_t count, const char *why);

/* The types that an array may have if it goes with `other`. */
static inline unsigned tote_typed_as(tote_view other, unsigned types) {
  return other.count ? TOTE_ONLY(other.type) : types;
}

/* count / each, which must be whole. `what` is the plural of what there are `each` of. */
tote_status tote_check_multiple(const char *name, int64_t count, int64_t each, const char *what,
                                int64_t *quotient);

/* Multiplies `*total` by `factor`, unless that is more than any array holds. */
tote_status tote_check_product(const char *name, int64_t *total, int64_t factor);

/* `name` is that of the segments' array. */
tote_status tote_check_segments(tote_name name, const tote_segments *segments, int64_t *count);

static inline int64_t tote_segment_count(const tote_segments *segments) {
  return segments->array.count - (segments->form == TOTE_OFFSETS && segments->array.count > 0);
}

/* ---- Links */

bool tote_pipeline_next_pass(tote_pipeline *pipeline);

void tote_enqueue_map(tote_pipeline *pipeline, const tote_map_job *job);

/* These check the arguments' type. */
#define TOTE_ENQUEUE_VECTOR_MAP(pipeline, name, arguments, items, cost, width)                     \
  tote_enqueue_map(pipeline, &(tote_map_job){TOTE_MAP_##name, (const tote_##name *){arguments},    \
                                             items, cost, width})
#define TOTE_ENQUEUE_MAP(pipeline, name, arguments, items, cost)                                   \
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, name, arguments, items, cost, 0)

/* Fills in the job's size. */
void tote_enqueue_copy(tote_pipeline *pipeline, tote_copy_job *job);
void tote_enqueue_strips(tote_pipeline *pipeline, const tote_strip_job *job);
void tote_enqueue_invert(tote_pipeline *pipeline, const tote_invert *job);
void tote_enqueue_scan(tote_pipeline *pipeline, const tote_scan_job *job);
void tote_enqueue_partition(tote_pipeline *pipeline, const tote_partition_job *job);
void tote_enqueue_insert(tote_pipeline *pipeline, const tote_insert *job);
const void *tote_enqueue_upload(tote_pipeline *pipeline, const void *words, int64_t count);

/* Writes `from` to the start of `to`, and `padding` to the rest. */
void tote_enqueue_pad(tote_pipeline *pipeline, tote_buffer to, tote_view from, double padding);

tote_sort_job tote_enqueue_sort(tote_pipeline *pipeline, tote_name name, tote_view keys,
                                int64_t limit);

/* Lengths to cuts. `name` is that of the lengths, and `sum` is optional. */
int64_t *tote_enqueue_lengths(tote_pipeline *pipeline, tote_name name, tote_view lengths,
                              tote_total total, tote_buffer sum);

/* Segments in any form to cuts. `name` is that of their array. */
const int64_t *tote_enqueue_csr_offsets(tote_pipeline *pipeline, tote_name name,
                                        const tote_segments *segments, tote_extent fit,
                                        int64_t rows);

/* Returns the cuts of these segments and of one more, which has the rest of the rows. */
const int64_t *tote_enqueue_tail(tote_pipeline *pipeline, const int64_t *csr_offsets,
                                 int64_t segments, int64_t rows);

/* Adds each row of `from` to the row of `to` that its key names, and zeroes the others. A key past
 * the end of `to` is left out. */
void tote_enqueue_row_sums(tote_pipeline *pipeline, const tote_sort_job *keys, tote_view from,
                           int64_t from_stride, int64_t width, tote_buffer to);

static inline tote_buffer tote_pipeline_alloc_int64s(tote_pipeline *pipeline, int64_t count) {
  return (tote_buffer){tote_pipeline_alloc(pipeline, count, sizeof(int64_t)), count, TOTE_INT64};
}

/* `count` elements of an array, from `first` on. */
static inline tote_view tote_subview(tote_view array, int64_t first, int64_t count) {
  const char *data = count ? (const char *)array.data + first * tote_type_size(array.type) : NULL;
  return (tote_view){data, count, array.type};
}

static inline tote_buffer tote_subbuffer(tote_buffer array, int64_t first, int64_t count) {
  return (tote_buffer){(void *)tote_subview(tote_view_of(array), first, count).data, count,
                       array.type};
}

#endif

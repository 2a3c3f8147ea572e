/* Binds an embedding to tables that are separate allocations.
 *
 * Each buffer of the resulting tote_tables is the address range from the lowest to the highest of
 * the arrays that belong in it, and the bound plan's offsets count from the start of that range. So
 * kernels address bound tables exactly as they do packed ones. */
#include <stdio.h>

#include "ops/embedding.h"

/* Rows move to and from files in chunks, and a chunk must hold at least one row. */
#define MAX_ROW_STRIDE (4 * TOTE_MAX_WIDTH)

/* Extends an address range so that it includes `array`. The range's count is in bytes until
 * finish_weights or finish_state is called. */
static void extend_range(tote_buffer *range, tote_buffer array) {
  if (!array.count) return;
  uintptr_t end = (uintptr_t)array.data + (uintptr_t)(array.count * tote_type_size(array.type));
  if (range->count && (uintptr_t)range->data + (uintptr_t)range->count > end)
    end = (uintptr_t)range->data + (uintptr_t)range->count;
  if (!range->count || (uintptr_t)array.data < (uintptr_t)range->data) range->data = array.data;
  range->count = (int64_t)(end - (uintptr_t)range->data);
}

static tote_buffer *weight_range(tote_tables *ranges, const tote_table *table) {
  return table->placement ? &ranges->far_weights : &ranges->weights;
}

static tote_buffer *state_range(tote_tables *ranges, const tote_table *table, int state) {
  return (table->state_is_far[state] ? ranges->far_state : ranges->state) +
         tote_state_buffer(state);
}

/* Checks a table's weights, and leaves their absolute address in its weight_offset. */
static tote_status bind_weights(const char *name, const tote_table_arrays *given,
                                tote_table *table) {
  const int64_t row_bytes = tote_row_bytes(table->type, table->width);
  const tote_type type = tote_is_quantized(table->type) ? TOTE_BYTE : table->type;
  const int64_t size = tote_type_size(type);
  char field[64];
  (void)snprintf(field, sizeof field, "%s.weights", name);
  TOTE_TRY(tote_check_array(field, tote_view_of(given->weights), TOTE_ONLY(type)));
  table->row_stride = given->row_stride ? given->row_stride : row_bytes;
  TOTE_REQUIRE(table->row_stride >= row_bytes && table->row_stride <= MAX_ROW_STRIDE &&
                   table->row_stride % size == 0,
               "%s.row_stride is %" PRId64 "; use 0, or a multiple of %" PRId64 " from %" PRId64
               " to %" PRId64,
               name, given->row_stride, size, row_bytes, MAX_ROW_STRIDE);
  int64_t bytes = 0;
  TOTE_REQUIRE(tote_add_product(&bytes, table->rows, table->row_stride) &&
                   given->weights.count * size >= bytes,
               "%s.count is %" PRId64 "; it must hold the table's %" PRId64 " rows", field,
               given->weights.count, table->rows);
  table->weight_offset = (int64_t)(uintptr_t)given->weights.data;
  return TOTE_OK;
}

/* Checks one table's arrays, extends the ranges over them, and leaves their absolute addresses in
 * the table's offsets. It clears `*has_states` if the table needs state and was given none. */
static tote_status bind_table(tote_embedding *bound, const tote_table_arrays *arrays, int64_t index,
                              tote_tables *ranges, bool *has_states) {
  char name[40];
  (void)snprintf(name, sizeof name, "arrays[%" PRId64 "]", index);
  tote_table_arrays given;
  TOTE_TRY(tote_read_element(name, arrays, index,
                             offsetof(tote_table_arrays, states) + sizeof(void *), &given,
                             sizeof given));
  tote_table *table = (tote_table *)&bound->plan.tables[index];
  table->absent = table->rows && !given.weights.count;
  bound->plan.partial |= table->absent;
  if (table->absent || !table->rows) return TOTE_OK;
  TOTE_TRY(bind_weights(name, &given, table));
  extend_range(weight_range(ranges, table), given.weights);
  *has_states &= given.states || !bound->info.states;
  for (int s = 0; given.states && s < bound->info.states; s++) {
    char field[64];
    (void)snprintf(field, sizeof field, "%s.states[%d]", name, s);
    TOTE_TRY(
        tote_check_sized(field, tote_view_of(given.states[s]), TOTE_ONLY(TOTE_FP32),
                         table->rows * tote_state_width(bound->plan.optimizer, s, table->width),
                         "the table's rows times the state's width"));
    extend_range(state_range(ranges, table, s), given.states[s]);
    table->state_offset[s] = (int64_t)(uintptr_t)given.states[s].data;
  }
  return TOTE_OK;
}

/* Turns a range into a buffer of weights, and returns its size. It rounds the start down, since
 * that buffer must be aligned to 4 bytes though a table's rows need not be. */
static int64_t finish_weights(tote_buffer *range) {
  const uintptr_t excess = (uintptr_t)range->data % 4;
  if (range->count)
    *range = (tote_buffer){(char *)range->data - excess, range->count + (int64_t)excess, TOTE_BYTE};
  return range->count;
}

/* Turns a range into an FP32 buffer, and returns its count. */
static int64_t finish_state(tote_buffer *range) {
  *range = (tote_buffer){range->data, range->count / 4, TOTE_FP32};
  return range->count;
}

/* Binds every table, and then makes their addresses relative to the finished ranges. */
static tote_status bind_tables(tote_embedding *bound, const tote_table_arrays *arrays,
                               tote_tables *ranges) {
  tote_embedding_info *info = &bound->info;
  bool has_states = true;
  bound->plan.partial = false;
  for (int64_t t = 0; t < info->table_count; t++)
    TOTE_TRY(bind_table(bound, arrays, t, ranges, &has_states));
  info->weight_bytes = finish_weights(&ranges->weights);
  info->far_weight_bytes = finish_weights(&ranges->far_weights);
  for (int b = 0; b < 2; b++) {
    if (has_states) {
      info->state_count[b] = finish_state(&ranges->state[b]);
      info->far_state_count[b] = finish_state(&ranges->far_state[b]);
    } else { /* The sizes stay, so that a call which needs the state is refused. */
      ranges->state[b] = ranges->far_state[b] = (tote_buffer){0};
    }
  }
  for (int64_t t = 0; t < info->table_count; t++) {
    tote_table *table = (tote_table *)&bound->plan.tables[t];
    const bool has_memory = table->rows && !table->absent;
    const uintptr_t first_byte = (uintptr_t)weight_range(ranges, table)->data;
    table->weight_offset = has_memory ? table->weight_offset - (int64_t)first_byte : 0;
    for (int s = 0; has_states && s < info->states; s++) {
      const uintptr_t first = (uintptr_t)state_range(ranges, table, s)->data;
      table->state_offset[s] = has_memory ? (table->state_offset[s] - (int64_t)first) / 4 : 0;
    }
  }
  return TOTE_OK;
}

tote_status tote_embedding_bind(tote_context *context, const tote_embedding *embedding,
                                const tote_table_arrays *arrays, int64_t count,
                                tote_embedding **bound, tote_tables *tables) {
  TOTE_REQUIRE_POINTER(bound);
  *bound = NULL;
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE(count == embedding->plan.table_count,
               "count is %" PRId64 "; it must be %" PRId64 ", one for each table", count,
               embedding->plan.table_count);
  tote_tables ranges;
  TOTE_TRY(tote_read_struct("tables", tables, TOTE_LEAST_TABLES, &ranges, sizeof ranges));
  ranges.weights = ranges.far_weights = (tote_buffer){0};
  for (int b = 0; b < 2; b++) ranges.state[b] = ranges.far_state[b] = (tote_buffer){0};

  tote_embedding *made = NULL;
  TOTE_TRY(tote_copy_embedding(embedding, &made));
  tote_status status = bind_tables(made, arrays, &ranges);
  if (status == TOTE_OK) status = tote_upload_plan(context, made);
  if (status == TOTE_OK) status = tote_write_tables(&ranges, tables);
  if (status == TOTE_OK)
    *bound = made;
  else
    tote_embedding_destroy(made);
  return status;
}

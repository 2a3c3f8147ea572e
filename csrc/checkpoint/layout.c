/* The tensors that an embedding's tables become. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "core/system.h"
#include "common/remap.h"
#include "common/traits.h"

tote_tensor_desc tote_tensor_desc_of(const tote_embedding *embedding, int64_t table,
                                     tote_tensor_kind kind) {
  static const char *const suffixes[] = {"", ".state0", ".state1", ".state2", ".remap"};
  _Static_assert(sizeof suffixes / sizeof *suffixes == TOTE_TENSOR_KINDS,
                 "each state needs a suffix");
  const tote_table *t = &embedding->plan.tables[table];
  tote_tensor_desc part = {
      .kind = kind, .suffix = suffixes[kind], .rank = 2, .rows = t->rows, .table = t};
  if (kind == TOTE_WEIGHTS) {
    /* Floats lose their padding, so as to be ordinary tensors. */
    const bool quantized = tote_is_quantized(t->type);
    part.type = quantized ? TOTE_BYTE : t->type;
    part.row_bytes = tote_row_bytes(t->type, t->width);
    part.file_stride =
        tote_round_up(part.row_bytes, quantized ? tote_max(embedding->row_alignment, 1) : 1);
    part.offset = t->weight_offset;
    part.stride = t->row_stride;
    return part;
  }
  if (kind == TOTE_REMAP) {
    part.type = tote_remap_type(t);
    part.rank = t->remap == TOTE_REMAP_HASH ? 2 : t->remap == TOTE_REMAP_ARRAY;
    part.rows = t->remap == TOTE_REMAP_HASH ? tote_hash_slots(t) : t->id_count;
    part.row_bytes = part.rank * tote_remap_element_size(t);
    part.offset = t->remap_offset;
  } else {
    const int state = (int)kind - TOTE_STATE_0;
    const tote_state_shape shape = tote_traits_of(embedding->plan.optimizer).state[state];
    part.type = TOTE_FP32;
    part.rank = shape == TOTE_PER_WEIGHT ? 2 : shape == TOTE_PER_ROW;
    part.row_bytes = 4 * tote_state_width(embedding->plan.optimizer, state, t->width);
    part.offset = 4 * t->state_offset[state];
  }
  part.stride = part.file_stride = part.row_bytes;
  return part;
}

void tote_request_rows(const tote_tensor_desc *part, const char *first, int64_t rows) {
  if (part->table->placement == TOTE_PLACE_FILE)
    tote_request_pages((uintptr_t)first, rows * part->stride);
}

char *tote_tensor_data(const tote_storage *storage, const tote_tensor_desc *part) {
  const tote_storage own = tote_storage_for(storage, part->table);
  char *buffer = part->kind == TOTE_WEIGHTS ? own.weights
                 : part->kind == TOTE_REMAP ? own.remap
                                            : (char *)own.state[part->kind - TOTE_STATE_0];
  return part->rows ? buffer + part->offset : NULL;
}

void tote_restride(char *buffer, int64_t rows, int64_t row_bytes, int64_t from, int64_t to) {
  if (from == row_bytes && to == row_bytes) return;
  for (int64_t i = 0; i < rows; i++) {
    const int64_t row = to > from ? rows - 1 - i : i;
    memmove(buffer + row * to, buffer + row * from, (size_t)row_bytes);
    memset(buffer + row * to + row_bytes, 0, (size_t)(to - row_bytes));
  }
}

const char *tote_dtype_of(tote_type type) {
  static const char *const dtypes[] = {"F32", "F16", "BF16", "I32", "I64", "U8"};
  return dtypes[type];
}

tote_tensor tote_tensor_of(const tote_tensor_desc *part, const char *name) {
  return (tote_tensor){.name = name,
                       .suffix = part->suffix,
                       .dtype = tote_dtype_of(part->type),
                       .rank = part->rank,
                       .shape = {part->rows, part->file_stride / tote_type_size(part->type)},
                       .bytes = part->rows * part->file_stride};
}

int tote_compare_names(const void *a, const void *b) {
  const tote_tensor *left = a, *right = b;
  const char *x = left->name, *y = right->name, *after_x = left->suffix, *after_y = right->suffix;
  for (;; x++, y++) {
    if (!*x) x = after_x, after_x = "";
    if (!*y) y = after_y, after_y = "";
    if (*x != *y || !*x) return (uint8_t)*x - (uint8_t)*y;
  }
}

const tote_tensor *tote_sort_by_name(tote_tensor *tensors, int64_t count) {
  qsort(tensors, (size_t)count, sizeof *tensors, tote_compare_names);
  for (int64_t i = 1; i < count; i++)
    if (!tote_compare_names(&tensors[i - 1], &tensors[i])) return &tensors[i];
  return NULL;
}

enum { ALIGNMENTS = 8 }; /* the powers of two up to TOTE_DATA_ALIGNMENT */

/* Puts a tensor at the end of those whose rows have the same alignment, and returns its offset. */
static int64_t append(int64_t ends[ALIGNMENTS], int64_t stride, int64_t bytes) {
  int64_t *end = &ends[__builtin_ctzll((uint64_t)stride | TOTE_DATA_ALIGNMENT)];
  *end += bytes;
  return *end - bytes;
}

static void append_all(const tote_embedding *embedding, const tote_tensor *others,
                       int64_t other_count, int64_t ends[ALIGNMENTS], tote_file_layout *layout) {
  for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
    for (int64_t t = 0; t < embedding->plan.table_count; t++) {
      const tote_tensor_desc part = tote_tensor_desc_of(embedding, t, kind);
      if (part.rank)
        layout->parts[t][kind] = append(ends, part.file_stride, part.rows * part.file_stride);
    }
  }
  for (int64_t i = 0; i < other_count; i++)
    layout->others[i] = append(ends, others[i].bytes, others[i].bytes);
}

/* Safetensors allows no gaps. But in falling order of the power of two that divides their strides,
 * tensors need none for each row to be as aligned as its stride lets it be. This order is part of
 * the format: a file in any other is taken for one that another program has saved again. */
tote_status tote_lay_out_file(const tote_embedding *embedding, const tote_tensor *others,
                              int64_t other_count, tote_file_layout *layout) {
  const int64_t parts = embedding->plan.table_count * TOTE_TENSOR_KINDS;
  void *offsets = calloc((size_t)(parts + other_count) + 1, sizeof(int64_t));
  if (!offsets) return tote_fail_to("lay it out");
  *layout = (tote_file_layout){offsets, (int64_t *)offsets + parts, 0};
  int64_t sizes[ALIGNMENTS] = {0}, starts[ALIGNMENTS];
  append_all(embedding, others, other_count, sizes, layout);
  for (int i = ALIGNMENTS - 1; i >= 0; i--) {
    starts[i] = layout->bytes;
    layout->bytes += sizes[i];
  }
  append_all(embedding, others, other_count, starts, layout);
  return TOTE_OK;
}

tote_status tote_validate_all_tables(const tote_embedding *embedding, const tote_tables *tables,
                                     tote_storage *storage) {
  TOTE_TRY(tote_validate_tables(embedding, tables, false, storage));
  if (embedding->plan.optimizer == TOTE_SGD && !tables->updates.count) return TOTE_OK;
  return tote_validate_tables(embedding, tables, true, storage);
}

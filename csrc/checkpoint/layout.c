/* This file describes the tensors that store an embedding's tables, and decides where each goes in
 * a file. */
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
  tote_tensor_desc desc = {
      .kind = kind, .suffix = suffixes[kind], .rank = 2, .rows = t->rows, .table = t};
  if (kind == TOTE_WEIGHTS) {
    /* Float rows are stored without padding, so that other programs see ordinary tensors. */
    const bool quantized = tote_is_quantized(t->type);
    desc.type = quantized ? TOTE_BYTE : t->type;
    desc.row_bytes = tote_row_bytes(t->type, t->width);
    desc.file_stride =
        tote_round_up(desc.row_bytes, quantized ? tote_max(embedding->row_alignment, 1) : 1);
    desc.offset = t->weight_offset;
    desc.stride = t->row_stride;
    return desc;
  }
  if (kind == TOTE_REMAP && tote_is_keyed(t)) {
    /* Its rows are cache lines, so that the file aligns it to one. */
    desc.type = TOTE_INT64;
    desc.row_bytes = 64;
    desc.rows = tote_dictionary_bytes(t) / desc.row_bytes;
    desc.offset = t->remap_offset;
  } else if (kind == TOTE_REMAP) {
    desc.type = tote_remap_type(t);
    desc.rank = t->remap == TOTE_REMAP_HASH ? 2 : t->remap == TOTE_REMAP_ARRAY;
    desc.rows = t->remap == TOTE_REMAP_HASH ? tote_hash_slots(t) : t->id_count;
    desc.row_bytes = desc.rank * tote_remap_element_size(t);
    desc.offset = t->remap_offset;
  } else {
    const int state = (int)kind - TOTE_STATE_0;
    const tote_state_shape shape = tote_traits_of(embedding->plan.optimizer).state[state];
    desc.type = TOTE_FP32;
    desc.rank = shape == TOTE_PER_WEIGHT ? 2 : shape == TOTE_PER_ROW;
    desc.row_bytes = 4 * tote_state_width(embedding->plan.optimizer, state, t->width);
    desc.offset = 4 * t->state_offset[state];
  }
  desc.stride = desc.file_stride = desc.row_bytes;
  return desc;
}

void tote_prefetch_file_rows(const tote_tensor_desc *desc, const char *first, int64_t rows) {
  if (desc->table->placement == TOTE_PLACE_FILE)
    tote_prefetch_pages((uintptr_t)first, rows * desc->stride);
}

char *tote_tensor_data(const tote_storage *storage, const tote_tensor_desc *desc) {
  const tote_storage own = tote_storage_for(storage, desc->table);
  char *buffer = desc->kind == TOTE_WEIGHTS ? own.weights
                 : desc->kind == TOTE_REMAP ? own.remap
                                            : (char *)own.state[desc->kind - TOTE_STATE_0];
  return desc->rows ? buffer + desc->offset : NULL;
}

void tote_restride(char *buffer, int64_t rows, int64_t row_bytes, int64_t from, int64_t to) {
  if (from == row_bytes && to == row_bytes) return;
  for (int64_t i = 0; i < rows; i++) {
    const int64_t row = to > from ? rows - 1 - i : i;
    memmove(buffer + row * to, buffer + row * from, (size_t)row_bytes);
    memset(buffer + row * to + row_bytes, 0, (size_t)(to - row_bytes));
  }
}

/* The safetensors dtype of each type that has one. Quantized rows are stored as TOTE_BYTE. */
static const char *const DTYPES[TOTE_TYPE_COUNT] = {
    [TOTE_FP32] = "F32",  [TOTE_FP16] = "F16",  [TOTE_BF16] = "BF16",
    [TOTE_INT32] = "I32", [TOTE_INT64] = "I64", [TOTE_BYTE] = "U8"};

tote_type tote_tensor_type(const tote_tensor *tensor) {
  for (int type = 0; type < TOTE_TYPE_COUNT; type++)
    if (DTYPES[type] && !strcmp(tensor->dtype, DTYPES[type])) return (tote_type)type;
  return (tote_type)TOTE_TYPE_COUNT;
}

tote_tensor tote_tensor_of(const tote_tensor_desc *desc, const char *name) {
  return (tote_tensor){.name = name,
                       .suffix = desc->suffix,
                       .dtype = DTYPES[desc->type],
                       .rank = desc->rank,
                       .shape = {desc->rows, desc->file_stride / tote_type_size(desc->type)},
                       .bytes = desc->rows * desc->file_stride};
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

/* Appends a tensor to those whose rows have the same alignment, and returns its offset. */
static int64_t append(int64_t ends[TOTE_ALIGNMENTS], int64_t stride, int64_t bytes) {
  int64_t *end = &ends[tote_alignment_of(stride)];
  *end += bytes;
  return *end - bytes;
}

static void append_all(const tote_embedding *embedding, const tote_tensor *others,
                       int64_t other_count, int64_t ends[TOTE_ALIGNMENTS],
                       tote_file_layout *layout) {
  for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
    for (int64_t t = 0; t < embedding->plan.table_count; t++) {
      const tote_tensor_desc desc = tote_tensor_desc_of(embedding, t, kind);
      if (desc.rank)
        layout->table_offsets[t][kind] =
            append(ends, desc.file_stride, desc.rows * desc.file_stride);
    }
  }
  for (int64_t i = 0; i < other_count; i++)
    layout->other_offsets[i] = append(ends, others[i].bytes, others[i].bytes);
}

/* Safetensors allows no gaps between tensors, so padding cannot align them. They are instead
 * ordered by the largest power of two that divides their stride, largest first, which makes each
 * row as aligned as its stride allows. A first pass sizes each class of alignment, and a second
 * assigns offsets.
 *
 * This order is part of the format: a file in any other order is taken for one that another
 * program has saved again. */
tote_status tote_lay_out_file(const tote_embedding *embedding, const tote_tensor *others,
                              int64_t other_count, tote_file_layout *layout) {
  const int64_t table_tensor_count = embedding->plan.table_count * TOTE_TENSOR_KINDS;
  void *offsets = calloc((size_t)(table_tensor_count + other_count) + 1, sizeof(int64_t));
  if (!offsets) return tote_fail_to("lay it out");
  *layout = (tote_file_layout){offsets, (int64_t *)offsets + table_tensor_count, 0};
  int64_t sizes[TOTE_ALIGNMENTS] = {0}, starts[TOTE_ALIGNMENTS];
  append_all(embedding, others, other_count, sizes, layout);
  for (int i = TOTE_ALIGNMENTS - 1; i >= 0; i--) {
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

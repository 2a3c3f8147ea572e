/* This file copies a checkpoint's tables into a device's memory. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "common/remap.h"

/* Formats a table's shape, type and remap. Two tables match if their descriptions are equal. */
static const char *describe(const tote_table *table, char text[160]) {
  const tote_table_options o = tote_table_options_of(table);
  int used = snprintf(text, 160, "%" PRId64 " rows of %" PRId64 " %s", o.rows, o.width,
                      tote_type_name(o.type));
  if (o.type == TOTE_FP8)
    used +=
        snprintf(text + used, 40, " (%d exponent bits, bias %d)", o.exponent_bits, o.exponent_bias);
  if (o.remap)
    (void)snprintf(text + used, 60, " and %s remap of %" PRId64 " ids",
                   o.remap == TOTE_REMAP_HASH ? "a hash" : "an array", o.id_count);
  return text;
}

tote_status tote_check_match(const tote_checkpoint *c, const tote_embedding *embedding) {
  const tote_plan *saved = &c->embedding->plan, *given = &embedding->plan;
  TOTE_REQUIRE(saved->table_count == given->table_count,
               "it has %" PRId64 " tables, but the embedding has %" PRId64
               "; start from tote_checkpoint_options",
               saved->table_count, given->table_count);
  for (int64_t t = 0; t < saved->table_count; t++) {
    char has[160], wants[160];
    TOTE_REQUIRE(!strcmp(describe(&saved->tables[t], has), describe(&given->tables[t], wants)),
                 "its table %" PRId64 " has %s, but the embedding's has %s; start from "
                 "tote_checkpoint_options",
                 t, has, wants);
  }
  return TOTE_OK;
}

tote_status tote_check_optimizer(const tote_checkpoint *c, tote_optimizer given) {
  TOTE_REQUIRE(given == c->options.optimizer || given == TOTE_SGD,
               "it has the state of %s, but the embedding's optimizer is %s; use the saved one, or "
               "TOTE_SGD for the weights alone",
               tote_optimizer_name(c->options.optimizer), tote_optimizer_name(given));
  return TOTE_OK;
}

tote_status tote_load_rows(tote_context *context, const tote_checkpoint *c, int64_t table,
                           const tote_tensor_desc *desc, int64_t first, int64_t rows, char *to) {
  const int64_t stride = tote_tensor_desc_of(c->embedding, table, desc->kind).file_stride;
  const int64_t offset = c->offsets[table][desc->kind] + first * stride;
  if (context->options.backend == TOTE_BACKEND_CPU && stride == desc->stride &&
      desc->table->placement != TOTE_PLACE_FILE)
    return tote_checkpoint_read(c, offset, to, rows * stride);
  TOTE_TRY(tote_reserve_host(context, TOTE_CHUNK_CAPACITY));
  char *buffer = context->host_scratch.data;
  const int64_t most = tote_chunk_rows(tote_max(stride, desc->stride));
  for (int64_t done = 0; done < rows; done += most) {
    const int64_t count = tote_min(most, rows - done);
    tote_prefetch_file_rows(desc, to + done * desc->stride, count);
    TOTE_TRY(tote_checkpoint_read(c, offset + done * stride, buffer, count * stride));
    tote_restride(buffer, count, desc->row_bytes, stride, desc->stride);
    TOTE_TRY(tote_transfer(context, to + done * desc->stride, buffer, count * desc->stride));
  }
  return TOTE_OK;
}

tote_status tote_load_tables(tote_context *context, const tote_checkpoint *c,
                             const tote_embedding *embedding, const tote_storage *storage) {
  const bool resets_state =
      c->options.optimizer == TOTE_SGD && embedding->plan.optimizer != TOTE_SGD;
  TOTE_TRY(tote_check_match(c, embedding));
  if (!resets_state) TOTE_TRY(tote_check_optimizer(c, embedding->plan.optimizer));
  TOTE_TRY(tote_verify(context, c));
  TOTE_HOLD(embedding, storage, TOTE_USE_FILL);
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
      const tote_tensor_desc desc = tote_tensor_desc_of(embedding, t, kind);
      if (!desc.rank || !desc.rows) continue;
      char *to = tote_tensor_data(storage, &desc);
      if (resets_state && kind != TOTE_WEIGHTS)
        TOTE_TRY(context->backend->zero(context, to, desc.rows * desc.stride));
      else
        TOTE_TRY(tote_load_rows(context, c, t, &desc, 0, desc.rows, to));
    }
  }
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  const int64_t updates = resets_state ? 0 : c->contents.updates;
  return tote_transfer(context, storage->updates, &updates, storage->updates ? sizeof updates : 0);
}

tote_status tote_checkpoint_load(tote_context *context, const tote_checkpoint *checkpoint,
                                 const tote_embedding *embedding, const tote_tables *tables) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_validate_all_tables(embedding, tables, &lookup.storage));
  return tote_with_path(checkpoint->path,
                        tote_load_tables(context, checkpoint, embedding, &lookup.storage));
}

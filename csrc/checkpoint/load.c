/* The two ways to use a checkpoint's tables: copied to a device, or mapped. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "checkpoint/format.h"
#include "rules/remap.h"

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

static tote_status check_match(const tote_checkpoint *c, const tote_embedding *embedding) {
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

static tote_status check_optimizer(const tote_checkpoint *c, tote_optimizer given) {
  TOTE_REQUIRE(given == c->options.optimizer || given == TOTE_SGD,
               "it has the state of %s, but the embedding's optimizer is %s; use the saved one, or "
               "TOTE_SGD for the weights alone",
               tote_optimizer_name(c->options.optimizer), tote_optimizer_name(given));
  return TOTE_OK;
}

tote_status tote_load_rows(tote_context *context, const tote_checkpoint *c, int64_t table,
                           const tote_part *part, int64_t first, int64_t rows, char *to) {
  const int64_t stride = tote_part_of(c->embedding, table, part->kind).file_stride;
  const int64_t offset = c->offsets[table][part->kind] + first * stride;
  if (context->options.backend == TOTE_BACKEND_CPU && stride == part->stride &&
      part->table->placement != TOTE_PLACE_FILE)
    return tote_file_read(c->file, offset, to, rows * stride);
  TOTE_TRY(tote_reserve_host(context, TOTE_CHUNK_ROOM));
  char *buffer = context->host_scratch.data;
  const int64_t most = tote_chunk_rows(tote_max(stride, part->stride));
  for (int64_t done = 0; done < rows; done += most) {
    const int64_t count = tote_min(most, rows - done);
    tote_request_rows(part, to + done * part->stride, count);
    TOTE_TRY(tote_file_read(c->file, offset + done * stride, buffer, count * stride));
    tote_restride(buffer, count, part->row_bytes, stride, part->stride);
    TOTE_TRY(tote_transfer(context, to + done * part->stride, buffer, count * part->stride));
  }
  return TOTE_OK;
}

static tote_status load(tote_context *context, const tote_checkpoint *c,
                        const tote_embedding *embedding, const tote_storage *storage) {
  const bool afresh = c->options.optimizer == TOTE_SGD && embedding->plan.optimizer != TOTE_SGD;
  TOTE_TRY(check_match(c, embedding));
  if (!afresh) TOTE_TRY(check_optimizer(c, embedding->plan.optimizer));
  TOTE_HOLD(embedding, storage, TOTE_USE_FILL);
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    for (tote_part_kind kind = 0; kind < TOTE_PARTS; kind++) {
      const tote_part part = tote_part_of(embedding, t, kind);
      if (!part.rank || !part.rows) continue;
      char *to = tote_part_data(storage, &part);
      if (afresh && kind != TOTE_WEIGHTS)
        TOTE_TRY(context->backend->zero(context, to, part.rows * part.stride));
      else
        TOTE_TRY(tote_load_rows(context, c, t, &part, 0, part.rows, to));
    }
  }
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  const int64_t updates = afresh ? 0 : c->contents.updates;
  return tote_transfer(context, storage->updates, &updates, storage->updates ? sizeof updates : 0);
}

tote_status tote_checkpoint_load(tote_context *context, const tote_checkpoint *checkpoint,
                                 const tote_embedding *embedding, const tote_tables *tables) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_read_all(embedding, tables, &lookup.storage));
  return tote_about(checkpoint->path, load(context, checkpoint, embedding, &lookup.storage));
}

struct tote_mapping {
  tote_embedding *embedding;
  tote_tables tables;
  int64_t updates;
  char *base;
  int64_t bytes;
  tote_mapping *earlier;
};

void tote_place_in_file(const tote_checkpoint *c, tote_embedding *embedding) {
  tote_embedding_info *info = &embedding->info;
  for (int64_t t = 0; t < info->table_count; t++) {
    tote_table *table = (tote_table *)&embedding->plan.tables[t];
    table->row_stride = tote_part_of(c->embedding, t, TOTE_WEIGHTS).file_stride;
    table->weight_offset = c->offsets[t][TOTE_WEIGHTS];
    table->paged = true;
    table->remap_offset = c->offsets[t][TOTE_REMAP];
    for (int s = 0; s < TOTE_MAX_STATES; s++)
      table->state_offset[s] = s < info->states ? c->offsets[t][TOTE_STATE_0 + s] / 4 : 0;
  }
  /* Each buffer is the whole file. */
  info->weight_bytes = c->file_bytes;
  if (info->remap_bytes) info->remap_bytes = c->file_bytes;
  for (int s = 0; s < 2; s++)
    if (info->state_count[s]) info->state_count[s] = c->file_bytes / 4;
}

static bool is_aligned(const tote_checkpoint *c) {
  for (int64_t t = 0; t < c->options.table_count; t++)
    for (tote_part_kind kind = 0; kind < TOTE_PARTS; kind++)
      if (c->offsets[t][kind] % tote_type_size(tote_part_of(c->embedding, t, kind).type))
        return false;
  return true;
}

/* Private pages: a write changes this process's copy, and only then takes memory. */
static tote_status map_bytes(tote_mapping *m, int64_t bytes, int file) {
  void *base = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : MAP_NORESERVE), file, 0);
  if (base == MAP_FAILED) return tote_fail_to("map it");
  m->base = base;
  m->bytes = bytes;
  return TOTE_OK;
}

/* Lays the buffers out in one block. With a NULL base it only counts. */
static int64_t carve_tables(tote_mapping *m) {
  tote_carver carver = {m->base, 0};
  tote_buffer *buffers[] = {&m->tables.weights, &m->tables.state[0], &m->tables.state[1],
                            &m->tables.remap};
  for (size_t i = 0; i < sizeof buffers / sizeof(void *); i++)
    buffers[i]->data =
        tote_carve(&carver, buffers[i]->count, (size_t)tote_type_size(buffers[i]->type));
  return carver.used;
}

static tote_status read_instead(const tote_checkpoint *c, tote_mapping *m) {
  TOTE_TRY(map_bytes(m, carve_tables(m) + 1, -1));
  (void)carve_tables(m);
  tote_context *context = NULL;
  const tote_context_options options = {
      .struct_size = sizeof options, .backend = TOTE_BACKEND_CPU, .isa = TOTE_ISA_PORTABLE};
  tote_storage storage;
  TOTE_TRY(tote_read_all(m->embedding, &m->tables, &storage));
  TOTE_TRY(tote_context_create(&options, &context));
  const tote_status status = load(context, c, m->embedding, &storage);
  tote_context_destroy(context);
  return status;
}

static tote_status map(const tote_checkpoint *c, const tote_embedding_options *options,
                       tote_mapping *m) {
  TOTE_TRY(tote_embedding_plan(options, &m->embedding));
  tote_embedding *e = m->embedding;
  TOTE_TRY(check_match(c, e));
  TOTE_TRY(check_optimizer(c, e->plan.optimizer));
  TOTE_REQUIRE(!e->plan.far, "options.tables has a placement, but mapped rows stay where the file "
                             "has them; leave each 0, or use tote_checkpoint_load");
  const tote_embedding *saved = c->embedding;
  TOTE_REQUIRE((!e->row_alignment || e->row_alignment == saved->row_alignment) &&
                   (!e->table_alignment || e->table_alignment == saved->table_alignment),
               "options.row_alignment is %d and options.table_alignment %d, but mapped rows stay "
               "where the file has them; leave both 0, or use tote_checkpoint_load",
               e->row_alignment, e->table_alignment);
  e->row_alignment = saved->row_alignment;
  e->table_alignment = saved->table_alignment;

  const bool in_place = is_aligned(c);
  if (in_place) {
    tote_place_in_file(c, e);
    TOTE_TRY(map_bytes(m, c->file_bytes, c->file));
  }
  m->updates = c->contents.updates;
  m->tables = (tote_tables){.struct_size = sizeof m->tables,
                            .weights = {m->base, e->info.weight_bytes, TOTE_BYTE},
                            .state = {{m->base, e->info.state_count[0], TOTE_FP32},
                                      {m->base, e->info.state_count[1], TOTE_FP32}},
                            .remap = {m->base, e->info.remap_bytes, TOTE_BYTE},
                            .updates = {&m->updates, 1, TOTE_INT64},
                            .file = {m, 0, TOTE_BYTE}}; /* tells tote_tables_free whose they are */
  return in_place ? TOTE_OK : read_instead(c, m);
}

static void unmap_latest(tote_checkpoint *c) {
  tote_mapping *m = c->mappings;
  c->mappings = m->earlier;
  if (m->base) (void)munmap(m->base, (size_t)m->bytes);
  tote_embedding_destroy(m->embedding);
  free(m);
}

void tote_unmap_all(tote_checkpoint *c) {
  while (c->mappings) unmap_latest(c);
}

tote_status tote_checkpoint_map(tote_checkpoint *checkpoint, const tote_embedding_options *options,
                                const tote_embedding **embedding, tote_tables *tables) {
  TOTE_REQUIRE_POINTER(embedding);
  *embedding = NULL;
  TOTE_TRY(tote_write_tables(&(tote_tables){0}, tables));
  TOTE_REQUIRE_POINTER(checkpoint);
  tote_mapping *m = calloc(1, sizeof *m);
  if (!m) return tote_about(checkpoint->path, tote_fail_to("map it"));
  m->earlier = checkpoint->mappings;
  checkpoint->mappings = m;
  const tote_status status = map(checkpoint, options ? options : &checkpoint->options, m);
  if (status != TOTE_OK) {
    unmap_latest(checkpoint);
    return tote_about(checkpoint->path, status);
  }
  *embedding = m->embedding;
  return tote_write_tables(&m->tables, tables);
}

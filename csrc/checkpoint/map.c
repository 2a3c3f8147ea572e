/* This file maps a checkpoint into memory, so that the CPU can use its tables in place and rows
 * are read from disk on first use. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/format.h"
#include "core/list_locks.h"

struct tote_mapping {
  tote_embedding *embedding;
  tote_tables tables;
  int64_t updates;
  tote_revision revision;
  char *base;
  int64_t bytes;
  const tote_checkpoint *checkpoint;
  atomic_bool is_verified;
  tote_mapping *earlier;     /* the previous mapping of the same checkpoint */
  tote_mapping *next_in_all; /* the next in all_mappings */
};

/* This list holds every mapping of a file that has a checksum. Callers may bind tables to mapped
 * memory themselves, so only a table's address can tell that it comes from a file. */
static tote_mapping *all_mappings;

static void add_to_list(tote_mapping *m) {
  tote_lock_list(TOTE_LIST_MAPPINGS);
  m->next_in_all = all_mappings;
  all_mappings = m;
  tote_unlock_list(TOTE_LIST_MAPPINGS);
}

static void remove_from_list(const tote_mapping *m) {
  tote_lock_list(TOTE_LIST_MAPPINGS);
  tote_mapping **slot = &all_mappings;
  while (*slot && *slot != m) slot = &(*slot)->next_in_all;
  if (*slot) *slot = m->next_in_all;
  tote_unlock_list(TOTE_LIST_MAPPINGS);
}

/* Returns the listed mapping that contains `address`, or NULL. */
static tote_mapping *mapping_at(const void *address) {
  tote_lock_list(TOTE_LIST_MAPPINGS);
  tote_mapping *m = all_mappings;
  while (m && (uintptr_t)address - (uintptr_t)m->base >= (uintptr_t)m->bytes) m = m->next_in_all;
  tote_unlock_list(TOTE_LIST_MAPPINGS);
  return m;
}

tote_status tote_verify_mapped(const tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage) {
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    const tote_tensor_desc weights = tote_tensor_desc_of(embedding, t, TOTE_WEIGHTS);
    tote_mapping *m = mapping_at(tote_tensor_data(storage, &weights));
    if (!m || atomic_load(&m->is_verified)) continue;
    TOTE_TRY(tote_with_path(m->checkpoint->path, tote_verify(context, m->checkpoint)));
    atomic_store(&m->is_verified, true);
  }
  return TOTE_OK;
}

bool tote_is_mapped(const tote_storage *storage, const tote_table *table) {
  return table->paged || mapping_at(tote_rows_of(storage, table));
}

void tote_prepare_to_write(void *array, int64_t stride, const int64_t *rows, int64_t count) {
  /* This is MADV_POPULATE_WRITE. Before Linux 5.14 it fails, and the writes take the faults. */
  enum { POPULATE_WRITE = 23 };
  char *first = array;
  const int64_t page = getpagesize(), skew = (int64_t)((uintptr_t)first % (uintptr_t)page);
  for (int64_t i = 0; i < count;) {
    /* One call covers a run of rows whose pages touch. */
    const int64_t start = (skew + rows[i] * stride) / page * page;
    int64_t end = start;
    for (; i < count; i++) {
      const int64_t at = skew + rows[i] * stride;
      if (at < start || at >= end + page) break;
      end = tote_max(end, tote_round_up(at + stride, page));
    }
    (void)madvise(first - skew + start, (size_t)(end - start), POPULATE_WRITE);
  }
}

void tote_place_in_file(const tote_checkpoint *c, tote_embedding *embedding) {
  tote_embedding_info *info = &embedding->info;
  for (int64_t t = 0; t < info->table_count; t++) {
    tote_table *table = (tote_table *)&embedding->plan.tables[t];
    table->row_stride = tote_tensor_desc_of(c->embedding, t, TOTE_WEIGHTS).file_stride;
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

/* Returns whether every tensor of a table is aligned to its element size, as use in place
 * needs. */
static bool is_aligned(const tote_checkpoint *c) {
  for (int64_t t = 0; t < c->options.table_count; t++)
    for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++)
      if (c->offsets[t][kind] % tote_type_size(tote_tensor_desc_of(c->embedding, t, kind).type))
        return false;
  return true;
}

/* Maps private, copy-on-write pages: a write changes only this process's copy, and only then takes
 * memory. */
static tote_status map_bytes(tote_mapping *m, int64_t bytes, int flags, int file) {
  void *base = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file, 0);
  if (base == MAP_FAILED) return tote_fail_to("map it");
  m->base = base;
  m->bytes = bytes;
  return TOTE_OK;
}

/* Maps the file. Shards go into one reserved range of addresses, each at its `start`. */
static tote_status map_files(const tote_checkpoint *c, tote_mapping *m) {
  if (!c->shard_count) return map_bytes(m, c->file_bytes, MAP_NORESERVE, c->file);
  TOTE_TRY(map_bytes(m, c->file_bytes, MAP_NORESERVE | MAP_ANONYMOUS, -1));
  for (const tote_checkpoint *shard = c->shards; shard < c->shards + c->shard_count; shard++)
    if (mmap(m->base + shard->start, (size_t)shard->file_bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, shard->file, 0) == MAP_FAILED)
      return tote_fail_to("map its shards");
  return TOTE_OK;
}

/* Lays out the tables' buffers in one block at m->base, and returns the block's size. With a NULL
 * base it only computes the size. */
static int64_t lay_out_tables(tote_mapping *m) {
  tote_arena arena = {m->base, 0};
  tote_buffer *buffers[] = {&m->tables.weights, &m->tables.state[0], &m->tables.state[1],
                            &m->tables.remap};
  for (size_t i = 0; i < sizeof buffers / sizeof(void *); i++)
    buffers[i]->data =
        tote_arena_alloc(&arena, buffers[i]->count, (size_t)tote_type_size(buffers[i]->type));
  return arena.used;
}

/* Copies the tables into anonymous memory, for a file that cannot be used as it lies. */
static tote_status load_instead(const tote_checkpoint *c, tote_mapping *m) {
  TOTE_TRY(map_bytes(m, lay_out_tables(m) + 1, MAP_ANONYMOUS, -1));
  (void)lay_out_tables(m);
  tote_context *context = NULL;
  const tote_context_options options = {
      .struct_size = sizeof options, .backend = TOTE_BACKEND_CPU, .isa = TOTE_ISA_PORTABLE};
  tote_storage storage;
  TOTE_TRY(tote_validate_all_tables(m->embedding, &m->tables, &storage));
  TOTE_TRY(tote_context_create(&options, &context));
  const tote_status status = tote_load_tables(context, c, m->embedding, &storage, NULL, true);
  tote_context_destroy(context);
  return status;
}

static tote_status map_tables(const tote_checkpoint *c, const tote_embedding_options *options,
                              tote_mapping *m) {
  TOTE_TRY(tote_embedding_plan(options, &m->embedding));
  tote_embedding *e = m->embedding;
  TOTE_TRY(tote_check_match(c, e, false));
  TOTE_TRY(tote_check_optimizer(c, e->plan.optimizer));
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

  const bool in_place = is_aligned(c) && tote_can_map_dictionaries(c, e);
  if (in_place) {
    tote_place_in_file(c, e);
    TOTE_TRY(map_files(c, m));
    if (c->has_checksum) add_to_list(m);
  }
  m->updates = c->contents.updates;
  m->revision = tote_adopt_revision(&c->contents.revision, m->updates);
  m->revision.is_exact = false; /* since no buffer tracks the changes */
  m->tables = (tote_tables){.struct_size = sizeof m->tables,
                            .weights = {m->base, e->info.weight_bytes, TOTE_BYTE},
                            .state = {{m->base, e->info.state_count[0], TOTE_FP32},
                                      {m->base, e->info.state_count[1], TOTE_FP32}},
                            .remap = {m->base, e->info.remap_bytes, TOTE_BYTE},
                            .updates = {&m->updates, 1, TOTE_INT64},
                            .revision = {&m->revision, TOTE_REVISION_COUNT, TOTE_INT64},
                            .file = {m, 0, TOTE_BYTE}}; /* tells tote_tables_free whose they are */
  return in_place ? TOTE_OK : load_instead(c, m);
}

static void unmap_latest(tote_checkpoint *c) {
  tote_mapping *m = c->mappings;
  c->mappings = m->earlier;
  remove_from_list(m);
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
  if (!m) return tote_with_path(checkpoint->path, tote_fail_to("map it"));
  m->checkpoint = checkpoint;
  m->earlier = checkpoint->mappings;
  checkpoint->mappings = m;
  const tote_status status = map_tables(checkpoint, options ? options : &checkpoint->options, m);
  if (status != TOTE_OK) {
    unmap_latest(checkpoint);
    return tote_with_path(checkpoint->path, status);
  }
  *embedding = m->embedding;
  return tote_write_tables(&m->tables, tables);
}

/* Marks, lists and clears the changed rows in tote_tables.changes. */
#include "ops/changes.h"

#include <stdlib.h>

#include "ops/hold.h"
#include "ops/stages.h"

tote_status tote_mark_rows(tote_context *context, const tote_embedding *embedding,
                           const tote_storage *storage, int64_t table, tote_view rows) {
  if (!storage->changes) return TOTE_OK;
  const tote_table *t = &embedding->plan.tables[table];
  const tote_row_marks m = {tote_marks_of(storage, t), rows, 0, t->rows};
  return tote_run_map(context, (tote_map_job){TOTE_MAP_row_marks, &m, rows.count, 2, 0});
}

tote_status tote_mark_range(tote_context *context, const tote_embedding *embedding,
                            const tote_storage *storage, int64_t table, int64_t first_row,
                            int64_t count) {
  if (!storage->changes) return TOTE_OK;
  const tote_row_marks m = {
      tote_marks_of(storage, &embedding->plan.tables[table]), {0}, first_row, count};
  return tote_run_map(context, (tote_map_job){TOTE_MAP_row_marks, &m,
                                              tote_divide_up(count, TOTE_CHANGE_BLOCK),
                                              TOTE_CHANGE_BLOCK, 0});
}

static void enqueue_step_marks(tote_pipeline *pipeline, void *argument) {
  enum { COST = 4 }; /* of an id, in elements */
  const tote_backward_job *job = argument;
  const tote_lookup *lookup = &job->lookup;
  tote_step_marks m = {.plan = lookup->plan, .storage = lookup->storage, .step = job->step};
  if (job->source == TOTE_SOURCE_SPARSE) {
    m.sparse_grad = job->from;
    TOTE_ENQUEUE_MAP(pipeline, step_marks, &m, job->from.capacity, COST);
    return;
  }
  const int64_t features = lookup->plan.feature_count;
  const int64_t ids = lookup->bags.ids.count / tote_max(features, 1);
  m.bags = tote_enqueue_bags(pipeline, lookup);
  m.shares = tote_share_count(pipeline->context, features, ids, 0);
  TOTE_ENQUEUE_MAP(pipeline, step_marks, &m, features * m.shares, 1 + COST * ids / m.shares);
}

tote_status tote_mark_update(tote_context *context, const tote_backward_job *job) {
  if (!job->lookup.storage.changes || context->options.backend != TOTE_BACKEND_CPU) return TOTE_OK;
  return tote_run_stages(context, enqueue_step_marks, (void *)job);
}

tote_status tote_tables_mark_changed(tote_context *context, const tote_embedding *embedding,
                                     const tote_tables *tables, int64_t table,
                                     const tote_view *rows) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  const tote_plan *plan = &embedding->plan;
  TOTE_TRY(tote_check_range("table", table, rows ? 0 : TOTE_ALL_TABLES, plan->table_count - 1));
  if (rows) TOTE_TRY(tote_check_array("rows", *rows, TOTE_INTS));
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_UPKEEP);
  if (rows)
    return tote_end_call(context,
                         tote_mark_rows(context, embedding, &lookup.storage, table, *rows));
  const int64_t end = table == TOTE_ALL_TABLES ? plan->table_count : table + 1;
  for (int64_t t = tote_max(table, 0); t < end; t++)
    TOTE_TRY(tote_mark_range(context, embedding, &lookup.storage, t, 0, plan->tables[t].rows));
  return tote_end_call(context, TOTE_OK);
}

/* ---- Listing and clearing, on the host */

/* This is a walk over the marked blocks of one table, a stretch of them at a time. */
typedef struct block_walk {
  tote_marks marks;
  int64_t rows, blocks;
  uint8_t *copy;      /* of the blocks' marks */
  int64_t gap;        /* the most unmarked blocks in a row that a stretch may cover */
  tote_interval span; /* the rows of the current stretch */
} block_walk;

enum { LONGEST_STRETCH = 4096 }; /* in blocks */

static tote_status fail_no_memory(void) {
  return tote_fail(TOTE_OUT_OF_MEMORY,
                   "no host memory for the list of changed rows; free some and try again");
}

/* Starts a walk. The caller must free walk->copy, even after a failure. */
static tote_status begin_walk(tote_context *context, const tote_storage *storage,
                              const tote_table *table, block_walk *walk) {
  /* Each stretch costs a GPU a call, which takes as long as moving very many marks. */
  *walk =
      (block_walk){.marks = tote_marks_of(storage, table),
                   .rows = table->rows,
                   .blocks = storage->changes ? tote_divide_up(table->rows, TOTE_CHANGE_BLOCK) : 0,
                   .gap = context->options.backend == TOTE_BACKEND_CPU ? 0 : 256};
  if (!walk->blocks) return TOTE_OK;
  walk->copy = malloc((size_t)walk->blocks);
  return walk->copy ? tote_transfer(context, walk->copy, walk->marks.blocks, walk->blocks)
                    : fail_no_memory();
}

/* Returns the first marked element of `marks` from `at` on, or `end`. */
static int64_t next_mark(const uint8_t *marks, int64_t at, int64_t end) {
  const uint8_t *found = at < end ? memchr(marks + at, 1, (size_t)(end - at)) : NULL;
  return found ? found - marks : end;
}

/* Moves on to the next stretch, or returns false if there is none. */
static bool next_stretch(block_walk *walk) {
  const int64_t first =
      next_mark(walk->copy, tote_divide_up(walk->span.end, TOTE_CHANGE_BLOCK), walk->blocks);
  if (first == walk->blocks) return false;
  const int64_t limit = tote_min(first + LONGEST_STRETCH, walk->blocks);
  int64_t end = first + 1;
  for (int64_t block = end; block < limit && block <= end + walk->gap; block++)
    if (walk->copy[block]) end = block + 1;
  walk->span =
      (tote_interval){first * TOTE_CHANGE_BLOCK, tote_min(end * TOTE_CHANGE_BLOCK, walk->rows)};
  return true;
}

/* Appends the marked rows of each stretch to `*rows`, which it enlarges as needed. */
static tote_status list_rows(tote_context *context, block_walk *walk, uint8_t *marks,
                             int64_t **rows, int64_t *count) {
  for (int64_t capacity = 0; next_stretch(walk);) {
    const int64_t first = walk->span.first, length = walk->span.end - first;
    TOTE_TRY(tote_transfer(context, marks, walk->marks.rows + first, length));
    if (*count + length > capacity) {
      capacity = tote_min(2 * (*count + length), walk->rows);
      int64_t *larger = realloc(*rows, (size_t)capacity * sizeof *larger);
      if (!larger) return fail_no_memory();
      *rows = larger;
    }
    for (int64_t i = next_mark(marks, 0, length); i < length; i = next_mark(marks, i + 1, length))
      (*rows)[(*count)++] = first + i;
  }
  return TOTE_OK;
}

tote_status tote_list_changes(tote_context *context, const tote_embedding *embedding,
                              const tote_storage *storage, int64_t table, int64_t **rows,
                              int64_t *count) {
  const tote_table *t = &embedding->plan.tables[table];
  *rows = NULL;
  *count = 0;
  uint8_t *marks = malloc((size_t)tote_min(t->rows, LONGEST_STRETCH * TOTE_CHANGE_BLOCK) + 1);
  if (!marks) return fail_no_memory();
  block_walk walk;
  tote_status status = begin_walk(context, storage, t, &walk);
  if (status == TOTE_OK) status = list_rows(context, &walk, marks, rows, count);
  free(walk.copy);
  free(marks);
  if (status == TOTE_OK) return TOTE_OK;
  free(*rows);
  *rows = NULL;
  return status;
}

static tote_status clear_marks(tote_context *context, block_walk *walk) {
  const tote_backend_table *backend = context->backend;
  while (next_stretch(walk))
    TOTE_TRY(backend->zero(context, walk->marks.rows + walk->span.first,
                           walk->span.end - walk->span.first));
  return walk->span.end ? backend->zero(context, walk->marks.blocks, walk->blocks) : TOTE_OK;
}

tote_status tote_clear_changes(tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage) {
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    block_walk walk;
    tote_status status = begin_walk(context, storage, &embedding->plan.tables[t], &walk);
    if (status == TOTE_OK) status = clear_marks(context, &walk);
    free(walk.copy);
    TOTE_TRY(status);
  }
  return context->backend->synchronize(context);
}

/* This file takes snapshots of tables, and decides how each save, conversion and delta moves the
 * chain of deltas on, and which delta may be applied next. */
#include <stdlib.h>
#include <sys/random.h>

#include "checkpoint/format.h"
#include "ops/changes.h"

tote_status tote_find_revision(const char *name, const tote_tables *tables,
                               tote_revision **revision) {
  tote_tables t;
  char field[32];
  (void)snprintf(field, sizeof field, "%s.revision", name);
  TOTE_TRY(tote_read_struct(name, tables, TOTE_LEAST_TABLES, &t, sizeof t));
  TOTE_TRY(tote_check_optional(field, tote_view_of(t.revision), TOTE_ONLY(TOTE_INT64),
                               TOTE_REVISION_COUNT, "TOTE_REVISION_COUNT"));
  *revision = t.revision.count ? t.revision.data : NULL;
  return TOTE_OK;
}

tote_revision tote_adopt_revision(const tote_revision *from, int64_t updates) {
  tote_revision adopted = *from;
  adopted.owns_run = adopted.has_copies = false;
  adopted.updates = updates;
  return from->model ? adopted : (tote_revision){0};
}

/* Holds the random numbers that one call may need. */
typedef struct new_ids {
  uint64_t model, run, stamp;
} new_ids;

/* Returns `revision` in a run that belongs to its tables. Other trainers may have loaded the same
 * file, so none of them can go on with the run that wrote it. */
static tote_revision in_own_run(tote_revision revision, new_ids ids) {
  if (revision.owns_run) return revision;
  revision.earlier_runs += revision.earlier_runs < INT32_MAX;
  revision.run = ids.run;
  revision.run_start = revision.number;
  revision.is_ahead = false;
  revision.owns_run = true;
  return revision;
}

/* Gives the tables as they are now a stamp, which the next delta will start from. */
static void stamp_tables(tote_snapshot *s, new_ids ids) {
  s->kept = in_own_run(s->kept, ids);
  s->kept.stamp = ids.stamp;
  s->kept.is_exact = true;
  s->kept.updates = s->storage.updates ? s->updates : -1;
  s->result = s->kept;
  s->clears_changes = true;
}

static tote_status plan_delta(tote_snapshot *s, new_ids ids) {
  TOTE_REQUIRE(
      s->kept.model && s->kept.is_exact && s->kept.number < TOTE_MAX_DELTAS,
      "the tables have no checkpoint for a delta to build on, since their changes were not "
      "tracked from one; save them in full first, and start the servers from that file");
  s->kept = in_own_run(s->kept, ids);
  s->kept.number++;
  stamp_tables(s, ids);
  return TOTE_OK;
}

tote_status tote_has_changes(tote_context *context, const tote_embedding *embedding,
                             const tote_storage *storage, bool *found) {
  int64_t count = 0;
  for (int64_t t = 0; t < embedding->plan.table_count && !count; t++) {
    int64_t *rows = NULL;
    TOTE_TRY(tote_list_changes(context, embedding, storage, t, &rows, &count));
    free(rows);
  }
  *found = count > 0;
  return TOTE_OK;
}

/* Plans a save or a conversion of tables whose changes are tracked. */
static tote_status plan_full_copy(tote_context *context, tote_snapshot *s, bool is_save,
                                  new_ids ids) {
  const tote_revision *now = s->revision;
  if (is_save && (!now->is_exact || (!now->number && !now->has_copies))) {
    s->starts_chain = s->clears_changes = true;
    return TOTE_OK;
  }
  bool changed = true;
  if (now->model) TOTE_TRY(tote_has_changes(context, s->embedding, &s->storage, &changed));
  if (!changed) {
    s->result = *now;
  } else if (now->is_exact) {
    /* Servers may be following the chain, so the marks stay for the next delta. */
    s->result = s->kept = in_own_run(*now, ids);
    s->result.stamp = ids.stamp;
    s->result.is_ahead = true;
  } else {
    s->kept = (tote_revision){.model = ids.model | 1};
    stamp_tables(s, ids);
  }
  s->kept.has_copies |= !is_save;
  return TOTE_OK;
}

static bool is_tracked(const tote_snapshot *s) { return s->revision && s->storage.changes; }

static tote_status plan_revisions(tote_context *context, tote_snapshot *s, tote_purpose purpose) {
  if (is_tracked(s)) {
    new_ids ids;
    if (getrandom(&ids, sizeof ids, 0) != sizeof ids) return tote_fail_to("draw a random stamp");
    s->kept = *s->revision;
    TOTE_TRY(purpose == TOTE_FOR_DELTA ? plan_delta(s, ids)
                                       : plan_full_copy(context, s, purpose == TOTE_FOR_SAVE, ids));
  } else if (s->revision && !tote_was_trained(s->revision, s->storage.updates ? s->updates : -1)) {
    s->result = *s->revision;
  }
  s->result.is_exact &= is_tracked(s) && purpose != TOTE_FOR_CONVERSION;
  return TOTE_OK;
}

tote_status tote_begin_snapshot(tote_context *context, const tote_embedding *embedding,
                                const tote_tables *tables, tote_purpose purpose, tote_snapshot *s) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  s->embedding = embedding;
  TOTE_TRY(tote_validate_all_tables(embedding, tables, &s->storage));
  TOTE_TRY(tote_find_revision("tables", tables, &s->revision));
  TOTE_REQUIRE(is_tracked(s) || purpose != TOTE_FOR_DELTA,
               "tables.%s is empty, but a delta needs it; see tote/delta.h",
               s->revision ? "changes" : "revision");
  TOTE_TRY(tote_verify_mapped(context, embedding, &s->storage));
  if (is_tracked(s)) TOTE_TRY(tote_lock(&s->revision_lock, s->revision, TOTE_ACCESS_CHANGE));
  /* Emptying a cache changes it, so no lookup may run beside that. */
  TOTE_TRY(tote_take_hold(&s->hold, context, embedding, &s->storage,
                          lookup.plan.cache.sets ? TOTE_USE_UPKEEP : TOTE_USE_SNAPSHOT));
  TOTE_TRY(tote_empty_cache(context, embedding, &s->storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  if (s->storage.updates)
    TOTE_TRY(tote_transfer(context, &s->updates, s->storage.updates, sizeof s->updates));
  return plan_revisions(context, s, purpose);
}

tote_status tote_end_snapshot(tote_context *context, const tote_snapshot *s, tote_status status) {
  if (status != TOTE_OK || !is_tracked(s)) return status;
  *s->revision = s->kept;
  if (s->clears_changes) status = tote_clear_changes(context, s->embedding, &s->storage);
  if (status != TOTE_OUT_OF_MEMORY) return status;
  /* The file is already in place, so the call must not fail now. This way is slower, but needs no
   * memory. */
  return context->backend->zero(context, s->storage.changes, s->embedding->info.change_bytes);
}

void tote_drop_snapshot(tote_snapshot *s) {
  tote_drop_hold(&s->hold);
  tote_unlock(&s->revision_lock);
}

tote_status tote_tables_copy_revision(tote_context *context, const tote_embedding *embedding,
                                      const tote_tables *tables, const tote_tables *copy) {
  tote_revision *to = NULL;
  TOTE_TRY(tote_find_revision("copy", copy, &to));
  TOTE_DECLARE_SNAPSHOT(s);
  TOTE_TRY(tote_begin_snapshot(context, embedding, tables, TOTE_FOR_CONVERSION, &s));
  TOTE_REQUIRE(to && to != s.revision, "copy.revision is %s; give the copy a buffer of its own",
               to ? "tables.revision" : "empty");
  *to = tote_adopt_revision(&s.result, s.storage.updates ? s.updates : -1);
  return tote_end_snapshot(context, &s, TOTE_OK);
}

tote_delta_order tote_order_of(const tote_contents *delta, const tote_revision *at) {
  const tote_revision *next = &delta->revision;
  if (next->model != at->model) return TOTE_DELTA_OTHER_MODEL;
  const bool same_run = next->run == at->run;
  if (next->number - 1 == at->number)
    return delta->base == at->stamp || (at->is_ahead && same_run) ? TOTE_DELTA_NEXT
                                                                  : TOTE_DELTA_DIVERGED;
  if (next->number > at->number) {
    const bool is_later_run =
        next->earlier_runs > at->earlier_runs && next->run_start >= at->number;
    return same_run || is_later_run ? TOTE_DELTA_EARLY : TOTE_DELTA_DIVERGED;
  }
  const bool is_earlier_run =
      next->earlier_runs < at->earlier_runs && next->number <= at->run_start;
  return same_run || is_earlier_run ? TOTE_DELTA_OLD : TOTE_DELTA_DIVERGED;
}

/* Inserts ids into hash remaps with a thread for each id, and lays them out exactly as inserting
 * them one by one would.
 *
 * Threads compete for the free slots in a scratch array, with their positions in the batch. A first
 * round finds each id's first and last position. In a second, an earlier position takes a slot from
 * a later one, which moves on; whatever the order of the threads, that ends as the serial layout.
 */
#include "gpu/primitives.h"

constexpr unsigned NOBODY = UINT32_MAX;

struct inserting {
  tote_insert job;
  unsigned *claims; /* for each slot: a position, or NOBODY */
  /* For each position: the slot that its id had in the first round, or -1 if it has no row. */
  int64_t *met_at;
  unsigned *lasts;   /* for the first position of each id: its last; else NOBODY */
  unsigned *is_full; /* NOBODY until some id finds no slot */
};

/* The search for one id. */
struct probe {
  int64_t id;
  int64_t slot, first, end; /* among the slots of all tables */

  TOTE_METHOD void advance() { slot = slot + 1 == end ? first : slot + 1; }
};

TOTE_DEVICE probe probe_for(const tote_insert &job, int64_t position) {
  const int64_t features = job.ranges.keyed.features;
  const int64_t feature = tote_find_segment(job.ranges.csr_offsets, 0, features + 1, position);
  const tote_source table = feature < features ? job.ranges.sources[feature] : tote_source{0, 0};
  const int64_t id = tote_int_at(job.ids, position);
  const uint64_t home =
      table.rows ? tote_mix(job.remap.type, id) % static_cast<uint64_t>(table.rows) : 0;
  return {id, table.start + static_cast<int64_t>(home), table.start, table.start + table.rows};
}

TOTE_DEVICE int64_t id_in(const tote_insert &job, int64_t slot) {
  return tote_int_at(job.remap, 2 * slot);
}

/* Finds a slot that all positions of this id will share, and leaves the first of them in it. */
TOTE_DEVICE int64_t meet(const tote_stage<inserting> &link, unsigned position) {
  const inserting &s = link.job;
  const tote_insert &job = s.job;
  const int64_t row = tote_int_at(job.rows, position);
  probe p = probe_for(job, position);
  if (row == -1 || p.first == p.end ||
      link.faulted(tote_entry_fault(job.remap.type, position, p.id, row)))
    return -1;
  for (int64_t left = p.end - p.first; left > 0; left--, p.advance()) {
    const int64_t held = id_in(job, p.slot);
    if (held != -1 && held != p.id) continue;
    const unsigned other = atomicCAS(&s.claims[p.slot], NOBODY, position);
    if (other == NOBODY || tote_int_at(job.ids, other) == p.id) {
      if (position < other) atomicMin(&s.claims[p.slot], position);
      return p.slot;
    }
    if (*static_cast<volatile unsigned *>(s.is_full) != NOBODY) break;
  }
  *s.is_full = 1;
  return -1;
}

TOTE_KERNEL find_repeats(TOTE_ARGUMENT(tote_stage<inserting>) link) {
  if (link.is_cancelled(1)) return;
  TOTE_EACH_ITEM (i, link.job.job.ids.count, 1)
    link.job.met_at[i] = meet(link, static_cast<unsigned>(i));
}

TOTE_DEVICE bool goes_on(const tote_stage<inserting> &link) {
  return !link.is_cancelled(1) && *link.job.is_full == NOBODY;
}

/* As an int, NOBODY is -1, and so below every position. */
TOTE_KERNEL find_lasts(TOTE_ARGUMENT(tote_stage<inserting>) link) {
  const inserting &s = link.job;
  if (!goes_on(link)) return;
  TOTE_EACH_ITEM (i, s.job.ids.count, 1) {
    if (s.met_at[i] >= 0)
      atomicMax(reinterpret_cast<int *>(&s.lasts[s.claims[s.met_at[i]]]), static_cast<int>(i));
  }
}

TOTE_KERNEL claim_slots(TOTE_ARGUMENT(tote_stage<inserting>) link) {
  const inserting &s = link.job;
  if (!goes_on(link)) return;
  TOTE_EACH_ITEM (i, s.job.ids.count, 1) {
    if (s.lasts[i] == NOBODY) continue;
    auto moving = static_cast<unsigned>(i);
    if (id_in(s.job, s.met_at[i]) != -1) { /* The id is in the remap already. */
      s.claims[s.met_at[i]] = moving;
      continue;
    }
    for (probe p = probe_for(s.job, i); moving != NOBODY; p.advance()) {
      if (id_in(s.job, p.slot) != -1) continue;
      const unsigned other = atomicMin(&s.claims[p.slot], moving);
      moving = other > moving ? other : moving;
    }
  }
}

TOTE_KERNEL write_slots(TOTE_ARGUMENT(tote_stage<inserting>) link) {
  const inserting &s = link.job;
  const tote_insert &job = s.job;
  if (link.is_cancelled(1)) return;
  if (*s.is_full != NOBODY) { /* Only the serial insertion can tell which id was one too many. */
    TOTE_EACH_ITEM (feature, job.ranges.keyed.features, 1)
      link.faulted(tote_insert_at(&job, feature));
    return;
  }
  const tote_buffer remap = {const_cast<void *>(job.remap.data), job.remap.count, job.remap.type};
  TOTE_EACH_ITEM (i, job.ids.count, 1) {
    if (s.lasts[i] == NOBODY) continue;
    probe p = probe_for(job, i);
    while (s.claims[p.slot] != i) p.advance();
    tote_set_int(remap, 2 * p.slot, p.id);
    tote_set_int(remap, 2 * p.slot + 1, tote_int_at(job.rows, s.lasts[i]));
  }
}

tote_status tote_gpu_insert(tote_pipeline *pipeline, const tote_insert *job) {
  const int64_t ids = job->ids.count, slots = job->remap.count / 2, blocks = tote_blocks(ids);
  if (ids > INT32_MAX)
    return tote_core->fail(TOTE_INVALID_ARGUMENT,
                           "batch.ids.count is %lld, and a GPU inserts at most 2^31 - 1; split it",
                           static_cast<long long>(ids));
  auto *words =
      static_cast<unsigned *>(tote_pipeline_alloc(pipeline, slots + ids + 1, sizeof(unsigned)));
  auto *met_at = static_cast<int64_t *>(tote_pipeline_alloc(pipeline, ids, sizeof(int64_t)));
  if (pipeline->idle) return TOTE_OK;
  const inserting s = {*job, words, met_at, words + slots, words + slots + ids};
  TOTE_TRY(tote_gpu_fill(pipeline->context, words, 0xff, (slots + ids + 1) * 4));
  TOTE_TRY(tote_launch(pipeline, find_repeats, blocks, s));
  TOTE_TRY(tote_launch(pipeline, find_lasts, blocks, s));
  TOTE_TRY(tote_gpu_fill(pipeline->context, s.claims, 0xff, slots * 4));
  TOTE_TRY(tote_launch(pipeline, claim_slots, blocks, s));
  return tote_launch(pipeline, write_slots, blocks, s);
}

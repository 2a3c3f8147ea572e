/* This file inserts ids into hash remaps in parallel. The remaps use linear probing, and the result
 * is exactly the layout that inserting the ids one by one would give.
 *
 * Threads compete for free slots in a scratch array, `claims`, with atomics on their positions in
 * the batch. The first round (`find_repeats`, `find_lasts`) finds each distinct id's first and last
 * position. In the second (`claim_slots`), an earlier position takes a slot from a later one, which
 * probes on. Whatever the order of the threads, that ends in the serial layout, which `write_slots`
 * then writes to the remap. No kernel here uses shared memory. */
#include "gpu/primitives.h"

constexpr unsigned NONE = UINT32_MAX;

struct insert_args {
  tote_insert job;
  unsigned *claims; /* for each slot: the position that has claimed it, or NONE */
  /* For each position: the slot that its id had in the first round, or -1 if it has no row. */
  int64_t *shared_slots;
  unsigned *last_positions; /* for each id's first position, its last; else NONE */
  unsigned *is_full;        /* NONE until some id finds no slot */
};

/* The state of one id's linear probing. */
struct probe {
  int64_t id;
  int64_t slot, first, end; /* among the slots of all tables */

  TOTE_METHOD void advance() { slot = slot + 1 == end ? first : slot + 1; }
};

/* Returns the probe of the id at a position, at its home slot. */
TOTE_DEVICE probe probe_for(const tote_insert &job, int64_t position) {
  const int64_t features = job.ranges.keyed.features;
  const int64_t feature = tote_find_segment(job.ranges.csr_offsets, 0, features + 1, position);
  const tote_source table = feature < features ? job.ranges.sources[feature] : tote_source{0, 0};
  const int64_t id = tote_int_at(job.ids, position);
  const uint64_t home =
      table.rows ? tote_mix(job.remap.type, id) % static_cast<uint64_t>(table.rows) : 0;
  return {id, table.start + static_cast<int64_t>(home), table.start, table.start + table.rows};
}

/* Returns the id that the remap has in a slot, or -1 if the slot is free. */
TOTE_DEVICE int64_t id_in(const tote_insert &job, int64_t slot) {
  return tote_int_at(job.remap, 2 * slot);
}

/* Returns a slot that all positions of this id will share, and leaves the first of those positions
 * in its claim. Returns -1 if the id is not to be inserted, or finds no slot. */
TOTE_DEVICE int64_t find_shared_slot(const tote_stage<insert_args> &stage, unsigned position) {
  const insert_args &s = stage.job;
  const tote_insert &job = s.job;
  const int64_t row = tote_int_at(job.rows, position);
  probe p = probe_for(job, position);
  if (row == -1 || p.first == p.end ||
      stage.faulted(tote_entry_fault(job.remap.type, position, p.id, row)))
    return -1;
  for (int64_t left = p.end - p.first; left > 0; left--, p.advance()) {
    const int64_t held = id_in(job, p.slot);
    if (held != -1 && held != p.id) continue;
    const unsigned other = atomicCAS(&s.claims[p.slot], NONE, position);
    if (other == NONE || tote_int_at(job.ids, other) == p.id) {
      if (position < other) atomicMin(&s.claims[p.slot], position);
      return p.slot;
    }
    if (*static_cast<volatile unsigned *>(s.is_full) != NONE) break;
  }
  *s.is_full = 1;
  return -1;
}

/* Validates each id and its row, and writes shared_slots. A thread takes a position. */
TOTE_KERNEL find_repeats(TOTE_ARGUMENT(tote_stage<insert_args>) stage) {
  if (stage.is_cancelled(1)) return;
  TOTE_EACH_ITEM (i, stage.job.job.ids.count, 1)
    stage.job.shared_slots[i] = find_shared_slot(stage, static_cast<unsigned>(i));
}

TOTE_DEVICE bool may_continue(const tote_stage<insert_args> &stage) {
  return !stage.is_cancelled(1) && *stage.job.is_full == NONE;
}

/* Writes last_positions, since the last row given for an id wins. A thread takes a position. The
 * maximum is taken in ints, where NONE is -1 and so below every position. */
TOTE_KERNEL find_lasts(TOTE_ARGUMENT(tote_stage<insert_args>) stage) {
  const insert_args &s = stage.job;
  if (!may_continue(stage)) return;
  TOTE_EACH_ITEM (i, s.job.ids.count, 1) {
    if (s.shared_slots[i] >= 0)
      atomicMax(reinterpret_cast<int *>(&s.last_positions[s.claims[s.shared_slots[i]]]),
                static_cast<int>(i));
  }
}

/* Claims each distinct id's final slot. A thread takes a position, and works only if that is its
 * id's first. When it displaces a later position, it goes on probing for that one. */
TOTE_KERNEL claim_slots(TOTE_ARGUMENT(tote_stage<insert_args>) stage) {
  const insert_args &s = stage.job;
  if (!may_continue(stage)) return;
  TOTE_EACH_ITEM (i, s.job.ids.count, 1) {
    if (s.last_positions[i] == NONE) continue;
    auto moving = static_cast<unsigned>(i);
    if (id_in(s.job, s.shared_slots[i]) != -1) { /* The id is in the remap already. */
      s.claims[s.shared_slots[i]] = moving;
      continue;
    }
    for (probe p = probe_for(s.job, i); moving != NONE; p.advance()) {
      if (id_in(s.job, p.slot) != -1) continue;
      const unsigned other = atomicMin(&s.claims[p.slot], moving);
      moving = other > moving ? other : moving;
    }
  }
}

/* Writes each distinct id and its row to the slot that it claimed, a thread for each position. If a
 * remap is full, a thread takes a feature instead, and inserts its ids serially. */
TOTE_KERNEL write_slots(TOTE_ARGUMENT(tote_stage<insert_args>) stage) {
  const insert_args &s = stage.job;
  const tote_insert &job = s.job;
  if (stage.is_cancelled(1)) return;
  if (*s.is_full != NONE) { /* Only the serial insertion can tell which id was one too many. */
    TOTE_EACH_ITEM (feature, job.ranges.keyed.features, 1)
      stage.faulted(tote_insert_at(&job, feature));
    return;
  }
  const tote_buffer remap = {const_cast<void *>(job.remap.data), job.remap.count, job.remap.type};
  TOTE_EACH_ITEM (i, job.ids.count, 1) {
    if (s.last_positions[i] == NONE) continue;
    probe p = probe_for(job, i);
    while (s.claims[p.slot] != i) p.advance();
    tote_set_int(remap, 2 * p.slot, p.id);
    tote_set_int(remap, 2 * p.slot + 1, tote_int_at(job.rows, s.last_positions[i]));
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
  auto *shared_slots = static_cast<int64_t *>(tote_pipeline_alloc(pipeline, ids, sizeof(int64_t)));
  if (pipeline->idle) return TOTE_OK;
  const insert_args s = {*job, words, shared_slots, words + slots, words + slots + ids};
  TOTE_TRY(tote_gpu_fill(pipeline->context, words, 0xff, (slots + ids + 1) * 4));
  TOTE_TRY(tote_launch(pipeline, find_repeats, blocks, s));
  TOTE_TRY(tote_launch(pipeline, find_lasts, blocks, s));
  TOTE_TRY(tote_gpu_fill(pipeline->context, s.claims, 0xff, slots * 4));
  TOTE_TRY(tote_launch(pipeline, claim_slots, blocks, s));
  return tote_launch(pipeline, write_slots, blocks, s);
}

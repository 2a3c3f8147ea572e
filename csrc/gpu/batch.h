/* Reading a batch on the device.
 *
 * One kernel in each call reads the batch, and checks it as it goes, so it must stay within its
 * arrays whatever the offsets hold. Its threads only note where they found something wrong. The
 * block that finishes last turns the earliest finding into the call's fault, and clears the notes
 * for the next call. A call thus needs no launch to check, to report or to reset. */
#ifndef TOTE_GPU_BATCH_H
#define TOTE_GPU_BATCH_H

#include "gpu/warp.h"
#include "common/remap.h"

static inline int64_t tote_start_count(const tote_lookup &lookup) {
  return lookup.bags.starts ? lookup.plan.feature_count * lookup.bags.ranks + 1 : 0;
}

/* Queues the kernel that fills the arrays from a batch, and points the batch at them. */
tote_status tote_gpu_unpad(tote_context *context, const tote_unpadded &arrays, tote_lookup *lookup);

/* Begins a call on a batch. It reserves scratch memory as tote_lay_out does, moves the starts of
 * the batch's slices there, and takes the batch's padding out. */
template <typename LayOut>
tote_status tote_begin_batch(tote_context *context, tote_lookup *lookup, LayOut lay_out,
                             bool for_gradient = false) {
  constexpr int64_t WORDS = sizeof(tote_slice_start) / sizeof(int64_t);
  const int64_t count = tote_start_count(*lookup);
  tote_slice_start *starts = nullptr;
  tote_unpadded unpadded = {};
  TOTE_TRY(tote_lay_out(context, [&](tote_arena *arena) {
    lay_out(arena);
    tote_arena_array(arena, &starts, count);
    unpadded = tote_arena_unpadded(arena, lookup, for_gradient);
  }));
  TOTE_TRY(tote_gpu_upload(context, starts, lookup->bags.starts, WORDS * count));
  if (count) lookup->bags.starts = starts;
  return tote_gpu_unpad(context, unpadded, lookup);
}

/* Returns the blocks of a kernel that reads a batch with a warp for each of `tiles`. There are also
 * enough to check the offsets, however few the ids are. */
static inline int64_t tote_batch_blocks(const tote_bags &bags, int64_t tiles) {
  enum { OFFSETS_FOR_A_THREAD = 16 };
  return tote_max(tote_blocks(tiles, TOTE_WARP),
                  tote_blocks(bags.count / OFFSETS_FOR_A_THREAD + 1));
}

/* ---- Finding bags. Counts of ids and of bags fit an int. */

/* Returns where a bag starts, kept within the ids. Bags past the last start at their end. */
TOTE_DEVICE int tote_bag_start(const tote_bags &bags, int bag) {
  if (bag >= bags.count) return static_cast<int>(bags.ids.count);
  const auto offset = static_cast<uint64_t>(tote_offset(&bags, bag));
  return static_cast<int>(offset < static_cast<uint64_t>(bags.ids.count) ? offset : bags.ids.count);
}

TOTE_DEVICE tote_slice tote_slice_holding(const tote_lookup &lookup, int64_t bag) {
  return tote_slice_at(&lookup.plan, &lookup.bags,
                       tote_slice_of_bag(&lookup.plan, &lookup.bags, bag));
}

/* The ids that a warp takes in tote_each_position. Each tile starts with a search, so they are
 * short only where long ones would leave the card idle. */
TOTE_INLINE int tote_position_tile(const tote_bags &bags) {
  return bags.ids.count >= 1 << 20 ? 8 * TOTE_WARP : 2 * TOTE_WARP;
}

static inline int64_t tote_position_blocks(const tote_bags &bags) {
  return tote_batch_blocks(bags, tote_divide_up(bags.ids.count, tote_position_tile(bags)));
}

/* One lane's id. Its bag is -1 if it comes before the first. */
struct tote_position {
  bool active; /* The lane has an id. */
  int index, bag;
};

/* Calls visit(position) in all lanes of a warp at once, for every id of the batch. A warp holds the
 * ends of 32 bags in its lanes, so an id finds its bag with shuffles, and no loads. */
template <typename Visit> TOTE_DEVICE void tote_each_position(const tote_bags &bags, Visit visit) {
  const int lane = tote_warp_lane(), size = tote_position_tile(bags);
  const int bag_count = static_cast<int>(bags.count);
  for (int64_t first = tote_subwarp_index(TOTE_WARP) * size; first < bags.ids.count;
       first += tote_subwarp_count(TOTE_WARP) * size) {
    const int end = static_cast<int>(tote_min(first + size, bags.ids.count));
    int at = static_cast<int>(first), bag = -1;
    if (const int ahead = at + lane * (size / TOTE_WARP); ahead < end)
      tote_prefetch(tote_int_address(bags.ids, ahead));
    for (bool lost = true; at < end; bag += TOTE_WARP) {
      const auto starts_later = [&](int other) { return tote_bag_start(bags, other) > at; };
      if (lost) bag = tote_warp_search(bag + 1, bag_count, starts_later) - 1;
      const int own_end = tote_bag_start(bags, bag + 1 + lane);
      const int limit =
          static_cast<int>(tote_min(tote_shuffle(own_end, TOTE_WARP - 1, TOTE_WARP), end));
      lost = limit <= at; /* These bags are all empty, and many more may be. */
      for (int window = at; window < limit; window += TOTE_WARP) {
        const int index = window + lane;
        int ended = 0;
        TOTE_UNROLL for (int step = TOTE_WARP / 2; step > 0; step /= 2) {
          if (tote_shuffle(own_end, ended + step - 1, TOTE_WARP) <= index) ended += step;
        }
        visit(tote_position{index < limit, index, bag + ended});
      }
      if (!lost) at = limit;
    }
  }
}

/* ---- Checking */

/* In place of a row, for an id that fails the call. */
enum { TOTE_BAD_ROW = -2 };

/* Returns the stored row that the id at a position names, -1 for none, or TOTE_BAD_ROW. It notes or
 * counts a bad id, so call it once for each. */
TOTE_DEVICE int64_t tote_checked_row(const tote_lookup &lookup, const tote_reporter &reporter,
                                     const tote_table &table, int position, int64_t id) {
  tote_batch_findings &findings = reporter.state->findings;
  int64_t bad = 0, row = tote_row_of_id(id, table.id_count, lookup.plan.bad_ids, &bad);
  if (TOTE_UNLIKELY(bad)) {
    if (lookup.plan.bad_ids == TOTE_BAD_IDS_FAIL) {
      tote_note_first(&findings.first_bad_id, position);
      return TOTE_BAD_ROW;
    }
    atomicAdd(&findings.tolerated_ids, 1u);
  }
  if (!lookup.plan.pruned || !table.remap || row < 0) return row;
  row = tote_remapped(&table, tote_remap_of(&lookup.storage, &table), row);
  if (!tote_id_is_bad(row, table.rows)) return row;
  tote_note_first(&findings.first_bad_remap, position);
  return TOTE_BAD_ROW;
}

TOTE_DEVICE tote_fault tote_fault_in(const tote_lookup &lookup, const tote_batch_findings &found) {
  const tote_plan *plan = &lookup.plan;
  if (found.first_bad_offset) return tote_offset_fault(plan, &lookup.bags, ~found.first_bad_offset);
  if (found.first_bad_id) return tote_id_fault(plan, &lookup.bags, ~found.first_bad_id);
  if (!found.first_bad_remap) return tote_no_fault();
  const tote_fault place = tote_id_fault(plan, &lookup.bags, ~found.first_bad_remap);
  const tote_table *table = &plan->tables[plan->features[place.feature].table];
  int64_t bad = 0;
  const int64_t id = tote_row_of_id(place.value, table->id_count, plan->bad_ids, &bad);
  return tote_remap_fault(plan, table, id,
                          tote_remapped(table, tote_remap_of(&lookup.storage, table), id));
}

/* Ends the kernel that reads the batch; every thread must call it. It checks the offsets, and
 * leaves `cancelled` set or clear for later kernels. Returns true in all threads of the last block
 * if the offsets are bad, by when every other block has made its writes. */
TOTE_DEVICE bool tote_finish_batch(const tote_lookup &lookup, const tote_reporter &reporter) {
  __shared__ bool last_with_bad_offsets;
  tote_batch_findings &findings = reporter.state->findings;
  TOTE_EACH_ITEM (i, lookup.bags.count + 1, 1) {
    if (tote_offset_fault(&lookup.plan, &lookup.bags, i).kind)
      tote_note_first(&findings.first_bad_offset, i);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    last_with_bad_offsets = false;
    __threadfence();
    if (atomicAdd(&findings.finished_blocks, 1u) == gridDim.x - 1) {
      __threadfence();
      const tote_batch_findings found = findings;
      findings = {};
      last_with_bad_offsets = found.first_bad_offset != 0;
      const unsigned tolerated = found.first_bad_offset ? 0 : found.tolerated_ids;
      if (tolerated) reporter.report->bad_ids = reporter.state->bad_ids += tolerated;
      if (lookup.bags.bad_id_count) *lookup.bags.bad_id_count = tolerated;
      reporter.state->cancelled = 0;
      tote_faulted(reporter, tote_fault_in(lookup, found));
    }
  }
  __syncthreads();
  return last_with_bad_offsets;
}

#endif

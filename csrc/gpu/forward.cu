/* This file runs the forward pass: it looks up each bag's rows and pools them into the output.
 *
 * The work is one launch of `pool`, for all tables. Two small launches come first if the batch
 * needs them (tote_begin_batch): `upload`, when features differ in batch size, and `unpad`, when
 * they have padding ids or poolings of their own. `pool` reads the ids, offsets, per-id weights and
 * tables, and writes the output. It also validates the batch, so nothing else is launched to check
 * it or to report a fault.
 *
 * The grid has blocks of 256 threads, which are 8 warps that work independently:
 *   - A warp takes one tile: an equal share of the batch's bags plus ids (tiles.h).
 *   - It goes through its tile in windows. A window is up to 32 consecutive bags of one feature,
 *     with up to 256 ids in all.
 *   - First a lane takes an id. It validates the id, finds its row, and stages the row's address
 *     and the id's weight in the warp's shared memory (stage_window).
 *   - Then a subwarp of 4 to 32 lanes takes a bag, and each of its lanes takes some columns. It
 *     loads several rows at once, adds them in FP32 registers, and stores the bag's output
 *     (pooling.h).
 *
 * A long bag, of more than 128 ids (256 if a table is over 512 wide), is split into bag chunks of
 * that length. They are pooled like bags, by whichever warps own them, but into scratch memory. The
 * warp that finishes a bag's last chunk adds the partial sums in order (finish_chunks). There are
 * no floating-point atomics, so results are reproducible.
 *
 * At the end, all threads check the offsets, and the last block to finish reports the earliest
 * fault (tote_finish_batch). A bag with an id that fails the call is NaN, and bad offsets make the
 * whole output NaN. */
#include "gpu/tiles.h"

/* Returns the address of an element of the output. */
TOTE_DEVICE char *output_at(const tote_buffer &output, int64_t index) {
  return static_cast<char *>(output.data) + index * tote_float_size(output.type);
}

/* Sets elements [first, end) of the output, `step` apart. */
TOTE_DEVICE void fill_output(const tote_buffer &output, int64_t first, int64_t end, int64_t step,
                             float value) {
  TOTE_ROLLED for (int64_t i = first; i < end; i += step) {
    tote_store(output.type, output_at(output, i), {0, 1, false}, vf_set(value));
  }
}

/* Stages the row address and the weight of ids [first, first + count), with a lane for each id. A
 * bag with an id that fails the call has no right value, so its factor becomes NaN. */
TOTE_DEVICE void stage_rows(const tote_forward_args &f, const tote_table &table, int first,
                            int count, int bag_count, tote_staged_window &staged) {
  const tote_lookup &lookup = f.job.lookup;
  const int lane = tote_warp_lane();
  /* An id below this is its own row number, so its address takes one multiplication. */
  const uint64_t direct_rows =
      tote_is_pruned(&table) || table.placement == TOTE_PLACE_CACHED ? 0 : table.rows;
  const auto origin = reinterpret_cast<uintptr_t>(tote_rows_of(&lookup.storage, &table));
  const auto stride = static_cast<uint32_t>(table.row_stride);
  /* Bit n is set if this lane's n-th id needs the slow path below. */
  uint32_t slow_ids = 0;
  const auto stage = [&](unsigned i, uint64_t id) {
    staged.weights[i] = 1.0f;
    staged.rows[i] = tote_bit_cast<const char *>(origin + id * stride);
    slow_ids |= static_cast<uint32_t>(id >= direct_rows) << i / TOTE_WARP;
  };
  /* Each lane loads two ids at a time, so that two loads are in flight. */
  const auto stage_all = [&](const auto *ids) {
    int i = lane;
    TOTE_ROLLED for (; i + TOTE_WARP < count; i += 2 * TOTE_WARP) {
      const int64_t both[] = {ids[i], ids[i + TOTE_WARP]};
      stage(i, both[0]);
      stage(i + TOTE_WARP, both[1]);
    }
    if (i < count) stage(i, int64_t{ids[i]});
  };
  if (lookup.bags.ids.type == TOTE_INT64)
    stage_all(static_cast<const int64_t *>(lookup.bags.ids.data) + first);
  else
    stage_all(static_cast<const int32_t *>(lookup.bags.ids.data) + first);
  if (lookup.bags.weights)
    for (int i = lane; i < count; i += TOTE_WARP)
      staged.weights[i] = lookup.bags.weights[first + i];
  /* The slow path takes ids that are -1 or out of range, and all ids of pruned and cached
   * tables. */
  uint32_t bad_bags = 0;
  TOTE_ROLLED for (; slow_ids; slow_ids &= slow_ids - 1) {
    const int i = (__ffs(static_cast<int>(slow_ids)) - 1) * TOTE_WARP + lane;
    const int64_t row = tote_checked_row(lookup, f.reporter, table, first + i,
                                         tote_int_at(lookup.bags.ids, first + i));
    staged.rows[i] = tote_find_row(lookup, table, row);
    if (row < 0) staged.weights[i] = 0.0f;
    TOTE_ROLLED for (int b = 0; row == TOTE_BAD_ROW && b < bag_count; b++) {
      bad_bags |= static_cast<uint32_t>(staged.bags[b].begin <= i && i < staged.bags[b].end) << b;
    }
  }
  if (!tote_ballot(bad_bags, TOTE_WARP)) return;
  for (int mask = TOTE_WARP / 2; mask > 0; mask /= 2)
    bad_bags |= tote_shuffle_xor(bad_bags, mask, TOTE_WARP);
  if (bad_bags >> lane & 1) staged.bags[lane].factor = NAN;
}

/* Stages a window's bags and their rows in shared memory, and returns what its bags share. */
TOTE_DEVICE tote_window stage_window(const tote_forward_args &f, const tote_table &table,
                                     const tote_next_window &next, tote_staged_window &staged) {
  const tote_window_entry &own = next.own;
  const tote_buffer output =
      next.long_bag.end ? tote_buffer{f.chunk_sums, 0, TOTE_FP32} : f.job.output;
  const int first = tote_shuffle(own.begin, 0, TOTE_WARP);
  const int end = tote_shuffle(own.end, next.count - 1, TOTE_WARP);
  tote_sync_subwarp(TOTE_WARP); /* All lanes have finished reading the last window. */
  const bool has_ids = tote_warp_lane() < next.count && own.begin < own.end;
  staged.bags[tote_warp_lane()] = {
      own.output * tote_float_size(output.type), own.factor,
      static_cast<uint16_t>(has_ids ? own.begin - first : staged.PADDING),
      static_cast<uint16_t>(has_ids ? own.end - first : staged.PADDING)};
  tote_sync_subwarp(TOTE_WARP);
  stage_rows(f, table, first, end - first, next.count, staged);
  tote_sync_subwarp(TOTE_WARP);
  return {next.count, tote_leading_lanes(own.end - own.begin <= 1) >= next.count,
          static_cast<char *>(output.data), output.type,
          next.output_steps_are_aligned && table.width % TOTE_VECTOR == 0 &&
              tote_holds_vectors(output.data, output.type)};
}

/* Records that this warp has summed `count` chunks of a long bag, the last of which ends at
 * ids[end]. The warp that finishes the bag adds all its partial sums in order and writes its
 * output, with a lane for each vector of columns. */
TOTE_DEVICE void finish_chunks(const tote_forward_args &f, tote_long_bag bag, int count, int end) {
  const tote_lookup &lookup = f.job.lookup;
  const int chunk = 1 << f.chunk_bits, chunks = (bag.end - bag.begin + chunk - 1) >> f.chunk_bits;
  const uint32_t start = static_cast<uint32_t>(bag.begin) + bag.number,
                 tile = start / f.tile_length;
  /* Of the bags that start in a tile, only the last can reach another and need its counter. */
  if ((start + (chunks - 1) * chunk) / f.tile_length == tile) {
    if (end < bag.end) return;
    tote_sync_subwarp(TOTE_WARP);
  } else if (!tote_arrives_last(&f.reporter.state->summed_chunks[tile], count, chunks)) {
    return;
  }
  const tote_slice slice = tote_slice_holding(lookup, bag.number);
  const float factor =
      tote_bag_factor(lookup.plan.pooling, &lookup.bags, bag.number, bag.end - bag.begin);
  char *output = output_at(f.job.output, tote_bag_output(&slice, bag.number));
  const tote_row_fragment fragment = tote_row_fragment_of(lookup.plan.tables[slice.table].width,
                                                          TOTE_WARP, output, f.job.output.type);
  TOTE_ROLLED for (int i = 0; i < fragment.vec_slots; i++) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    vf sum = vf_set(0.0f);
    for (int at = bag.begin; at < bag.end; at += chunk)
      sum = sum +
            tote_load_floats(f.chunk_sums + tote_chunk_sum_at(f, at, at == bag.begin), vec_slot);
    tote_store(f.job.output.type, output, vec_slot, sum * factor);
  }
}

enum { RESIDENT_BLOCKS = 3 }; /* on a multiprocessor */

/* Pools every bag of a batch into the output, and validates the batch. KIND is the type of all the
 * tables, or TOTE_MIXED_TYPES. Warp w of the grid takes tile w, a window at a time; a subwarp takes
 * a bag, and a lane some of its columns. Shared memory holds a tote_staged_window for each warp.
 * Warps past the last tile only help to check the offsets. */
template <int KIND>
TOTE_KERNEL_OF(KIND == TOTE_MIXED_TYPES ? 2 : RESIDENT_BLOCKS)
pool(TOTE_ARGUMENT(tote_forward_args) f) {
  const tote_lookup &lookup = f.job.lookup;
  const int64_t tile = tote_subwarp_index(TOTE_WARP);
  if (tile * f.tile_length < f.path_length) {
    auto &staged = tote_warp_shared<tote_staged_window>();
    if (tote_warp_lane() == 0) {
      staged.rows[staged.PADDING] = lookup.plan.zero_row;
      staged.weights[staged.PADDING] = 0.0f;
    }
    tote_window_iterator windows(f, static_cast<uint32_t>(tile));
    for (;;) {
      const tote_next_window next = windows.next();
      if (!next.count) break;
      const tote_table &table = lookup.plan.tables[next.table];
      tote_pool_window<KIND>(lookup, table, stage_window(f, table, next, staged), staged);
      if (next.long_bag.end)
        finish_chunks(f, next.long_bag, next.count,
                      tote_shuffle(next.own.end, next.count - 1, TOTE_WARP));
    }
  }
  if (lookup.plan.pooling == TOTE_POOL_NONE) /* Ids before the first bag get zeros. */
    fill_output(f.job.output, tote_subwarp_index(1),
                tote_bag_start(lookup.bags, 0) * lookup.plan.max_width, tote_subwarp_count(1),
                0.0f);
  if (!tote_finish_batch(lookup, f.reporter)) return;

  /* Only the last block gets here, and only if the offsets are bad. No output is then right, and
   * the counter of some long bag may have been left above zero. */
  fill_output(f.job.output, threadIdx.x, f.job.output.count, TOTE_BLOCK, NAN);
  for (unsigned i = threadIdx.x; i < gridDim.x * TOTE_WARPS_IN_BLOCK && i < TOTE_MAX_TILES;
       i += TOTE_BLOCK)
    f.reporter.state->summed_chunks[i] = 0;
}

using forward_kernel = void (*)(tote_forward_args);

/* Returns the kernel for one type if all tables have it and are aligned, or else the mixed one. */
static forward_kernel kernel_for(const tote_lookup &lookup) {
  const tote_plan &plan = *lookup.host_plan;
  for (int64_t t = 0; t < plan.table_count; t++) {
    if (plan.tables[t].type != plan.tables[0].type ||
        !tote_has_aligned_rows(lookup.storage, plan.tables[t]))
      return pool<TOTE_MIXED_TYPES>;
  }
#define KERNEL(TYPE)                                                                               \
  if (plan.tables[0].type == (TYPE)) return pool<TYPE>;
  TOTE_EACH_ROW_TYPE(KERNEL)
  TOTE_EACH_QUANTIZED_TYPE(KERNEL)
  return pool<TOTE_MIXED_TYPES>;
}

/* Returns the length of a tile, which changes no result. Short tiles keep fewer tables in the L2
 * cache at a time, and spread a small batch over the GPU. Long ones need fewer searches, and keep
 * the subwarps of narrow rows busy. */
static int64_t tile_length_for(const tote_context *context, const tote_lookup &lookup,
                               int64_t path_length) {
  enum { POOLED_BYTES = 128 << 10, UNPOOLED_BYTES = 32 << 10 }; /* of rows, in a tile */
  enum { CACHED_BYTES = 32 << 20, SHORT_TILE = 96 };
  const tote_plan &plan = *lookup.host_plan;
  const int64_t row_bytes =
      tote_row_bytes(plan.tables[0].type, plan.total_width / tote_max(plan.feature_count, 1));
  const int64_t tile_bytes = plan.pooling == TOTE_POOL_NONE ? UNPOOLED_BYTES : POOLED_BYTES;
  int64_t wanted = tile_bytes / tote_max(row_bytes, 64);
  /* The cache matters most if rows come up several times, and the tables do not all fit in it. */
  if (lookup.bags.ids.count > plan.total_rows / 2 && plan.total_rows * row_bytes > CACHED_BYTES)
    wanted = tote_min(wanted, SHORT_TILE);
  const int64_t warps =
      tote_gpu_of(context)->multiprocessors * RESIDENT_BLOCKS * TOTE_WARPS_IN_BLOCK;
  const int64_t length = tote_max(tote_min(wanted, tote_divide_up(path_length, warps)), TOTE_WARP);
  return tote_round_up(tote_max(length, tote_divide_up(path_length, TOTE_MAX_TILES)), TOTE_WARP);
}

tote_status tote_gpu_forward(tote_context *context, const tote_forward_job *job) {
  const tote_plan &plan = *job->lookup.host_plan;
  const tote_bags &bags = job->lookup.bags;
  const bool pools = plan.pooling != TOTE_POOL_NONE;
  const int64_t path_length = bags.ids.count + (pools ? bags.count : 0);
  /* Partial sums take 8 bytes a column for each chunk's length of ids, so wide tables get longer
   * chunks. */
  tote_forward_args f = {*job,
                         tote_gpu_of(context)->reporter,
                         static_cast<uint32_t>(path_length),
                         static_cast<uint32_t>(tile_length_for(context, job->lookup, path_length)),
                         plan.max_width > 512 ? 8 : 7,
                         nullptr};
  TOTE_TRY(tote_begin_batch(context, &f.job.lookup, [&](tote_arena *arena) {
    if (job->staged) f.job.output.data = tote_arena_alloc(arena, job->output.count, sizeof(float));
    const int64_t slots = tote_divide_up(bags.ids.count, 1 << f.chunk_bits);
    if (pools && slots > 1)
      tote_arena_array(arena, &f.chunk_sums, 2 * slots * tote_chunk_sum_stride(plan));
  }));
  return tote_launch(context, kernel_for(job->lookup),
                     tote_batch_blocks(bags, tote_divide_up(path_length, f.tile_length)), f);
}

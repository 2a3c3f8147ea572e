/* This file lists the maps, and states what a back end must provide to run them.
 *
 * A map is a parallel loop. For a map called NAME, the struct tote_NAME holds its arguments, and a
 * back end calls tote_NAME_at(arguments, i) once for each item i, in any order and on any thread.
 * The function may return a fault, which ends the operator.
 *
 * The host only needs the structs. To compile the functions too, a back end includes its vector
 * header, common/rows.h, and a header that defines TOTE_LANES_ARE_DEFINED and the names below, all
 * before this file. cpu/simd/lanes.h and gpu/lanes.h are those headers. The `lanes` threads that
 * share one item are a subwarp on a GPU, and a single thread on the CPU. */

/* clang-format off */
/* tote_lane(lanes)
 *     Returns this thread's index among those that share its item.
 * tote_lanes_sum(x, lanes)
 *     Returns the sum of x over those threads, to each of them.
 * tote_lanes_count(flag, first, lanes)
 *     Returns how many of the `first` of those threads have the flag set. They must all call it.
 * tote_row_fragment_at(width, lanes, addresses, type)
 *     Returns this thread's fragment of rows of `width` elements. `addresses` is the bitwise OR of
 *     the addresses of those rows, which shows how they are aligned.
 * tote_scalar_slot()
 *     Returns the vector slot that covers a row of one element.
 * tote_add_small(ints, count, &sum)
 *     Either adds `count` INT32s, at most 4096, to the sum and returns true, or does nothing and
 *     returns false. It returns false if any of them is negative.
 * tote_add_few(floats, count, room, &sum)
 *     Either adds `count` FP32s to the sum and returns true, or does nothing and returns false. It
 *     may read `room` of them, and adds in the order of a loop over a row fragment.
 * tote_prefetch_slot(address)
 *     May prefetch the address. Callers issue TOTE_PREFETCHES_IN_FLIGHT of these before they read.
 * tote_prefetch_ahead(address)
 *     May prefetch what a loop that walks up through memory from this address will soon reach.
 * tote_prefetch_start(address, bytes)
 *     May prefetch the start of a row of `bytes` bytes. The address is an integer, and may be any.
 * tote_skip_int64s(values, count, a, b)
 *     Returns how many of `count` INT64s, from the first on, equal neither a nor b, or fewer.
 * tote_atomic_max(address, x), tote_atomic_increment(address)
 *     Raise an INT32 to at least x, and an INT64 by one, while other threads may do the same.
 * tote_move(to, from, bytes, room)
 *     Copies `bytes` bytes.
 * tote_fill(to, pattern, bytes, room)
 *     Fills `bytes` bytes with an 8-byte pattern, which must repeat with the size of an element.
 * tote_count_up(to, size, start, count, room)
 *     Writes the `count` integers from `start` on, each of `size` bytes.
 *
 * One thread runs each of the last three alone. They may go past the end of what was asked for, as
 * far as `room` from its start, and tote_move may read as far. `room` is in bytes, but in integers
 * for tote_count_up. With a `room` of 0 they write exactly what was asked for. */
/* clang-format on */
#ifndef TOTE_COMMON_MAPS_H
#define TOTE_COMMON_MAPS_H

#include "common/admission.h"
#include "common/buckets.h"
#include "common/calibration.h"
#include "common/copies.h"
#include "common/features.h"
#include "common/filters.h"
#include "common/float_scan.h"
#include "common/jagged.h"
#include "common/key_edits.h"
#include "common/layout.h"
#include "common/pruning.h"
#include "common/routing.h"
#include "common/softmax.h"
#include "common/zch.h"

/* clang-format off */
/* In these maps, one thread processes each item. */
#define TOTE_EACH_THREAD_MAP(X) \
  X(key_search) X(admission) X(key_edit) X(row_marks) X(step_marks) X(row_checksums) \
  X(offset_ends) X(offsets) X(add_tail) X(pick) X(invert) X(find_gaps) \
  X(order_strips) X(block_keys) X(block_strips) X(dense_sources) X(jagged_sources) \
  X(zch_list) X(zch_keys) X(zch_regions) X(zch_touch) X(zch_place) X(zch_evicted) \
  X(pruning_tables) X(first_addresses) X(pruning_keys) X(add_utilities) X(remap_pruned) \
  X(pruning_samples) X(pruning_pairs) X(pruning_moves) \
  X(key_ranges) X(insert) X(mark_distinct) X(write_distinct) X(share_distinct) X(find_outputs) \
  X(request_sources) X(place_inputs) X(read_blocking) X(calibrated) \
  X(scan_totals) X(scan_floats) X(slice_sources) X(slice_targets) X(draw_distinct) \
  X(take_places) X(pair_rows) X(scatter_keys) X(scatter_drop)

/* In these, a subwarp processes each item, and tote_NAME_at takes `lanes` as a third argument. */
#define TOTE_EACH_VECTOR_MAP(X) \
  X(new_rows) \
  X(block_sums) X(sums) X(block_row_sums) X(row_sums) X(double_row_sums) X(zch_search) \
  X(product) X(vectors_gradient) X(values_gradient) X(unary) X(join) \
  X(softmax) X(softmax_gradient) X(count_kept) X(copy_kept) X(scatter_copy)

#define TOTE_MAP_NAME(name) TOTE_MAP_##name,
typedef enum tote_map {
  TOTE_EACH_THREAD_MAP(TOTE_MAP_NAME) TOTE_EACH_VECTOR_MAP(TOTE_MAP_NAME) TOTE_MAP_COUNT
} tote_map;
/* clang-format on */

#endif

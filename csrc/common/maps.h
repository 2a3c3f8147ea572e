/* A map is a rule, tote_NAME_at, that a back end calls for each of some items, in any order. Its
 * arguments are a tote_NAME. It may return a fault, which ends the operator.
 *
 * To run them, include common/rows.h after a header that defines TOTE_LANES_ARE_DEFINED and:
 *   tote_lane(lanes), tote_lanes_sum(x, lanes)  a thread's place among an item's, and their sum
 *   tote_row_fragment_at(width, lanes, addresses, type) the span of rows whose addresses are ORed
 * together tote_add_small(ints, count, &sum)           may add up to 4096 INT32s; false if it did
 * not tote_prefetch_slot(address)                       may fetch it; TOTE_PREFETCHES_IN_FLIGHT can
 * be on their way tote_single()                               the piece of a row of one element
 * tote_move(to, from, bytes, room)            for one thread. Each may go on past its end, as far
 * tote_fill(to, pattern, bytes, room)         as `room` from its start tote_count_up(to, size,
 * start, count, room) */
#ifndef TOTE_COMMON_MAPS_H
#define TOTE_COMMON_MAPS_H

#include "common/buckets.h"
#include "common/calibration.h"
#include "common/features.h"
#include "common/jagged.h"
#include "common/layout.h"

/* clang-format off */
/* One thread takes an item. */
#define TOTE_EACH_THREAD_MAP(X) \
  X(offset_ends) X(offsets) X(add_tail) X(pick) X(invert) X(find_gaps) \
  X(order_strips) X(block_keys) X(block_strips) X(dense_sources) X(jagged_sources) \
  X(key_ranges) X(insert) X(mark_distinct) X(list_distinct) X(share_distinct) X(find_outputs) \
  X(request_sources) X(place_inputs) X(read_blocking) X(calibrated)

/* A group of lanes takes an item, and the rule is told how many they are. */
#define TOTE_EACH_VECTOR_MAP(X) \
  X(block_sums) X(sums) X(block_row_sums) X(row_sums) \
  X(product) X(vectors_gradient) X(values_gradient) X(unary) X(join)

#define TOTE_MAP_NAME(name) TOTE_MAP_##name,
typedef enum tote_map {
  TOTE_EACH_THREAD_MAP(TOTE_MAP_NAME) TOTE_EACH_VECTOR_MAP(TOTE_MAP_NAME) TOTE_MAP_COUNT
} tote_map;
/* clang-format on */

#endif

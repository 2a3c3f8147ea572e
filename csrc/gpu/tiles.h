/* Dividing a lookup among warps, and a warp's share into windows.
 *
 * Bags and ids lie on one line: a bag stands at its offset plus its number, so that an empty bag
 * costs as much as an id. The line is cut into equal tiles, and a warp takes the bags that start in
 * its tile. A long bag is cut into chunks at equal steps from its start, so that it spreads over
 * the card and its sum does not depend on the bags around it. Each chunk belongs to the tile where
 * it starts. Without pooling, the line holds only the ids. */
#ifndef TOTE_GPU_TILES_H
#define TOTE_GPU_TILES_H

#include "gpu/batch.h"
#include "gpu/pooling.h"

/* The argument of the forward kernel. */
struct tote_forwarding {
  tote_forward_job job;
  tote_reporter reporter;
  uint32_t line_length, tile_length;
  int chunk_bits;    /* A chunk has 2 to this power ids. A bag with more is long. */
  float *chunk_sums; /* rows of tote_chunk_sum_stride elements */
};

TOTE_INLINE int64_t tote_chunk_sum_stride(const tote_plan &plan) {
  return tote_round_up(plan.max_width, TOTE_VECTOR);
}

/* Returns where in chunk_sums the sum of the chunk that starts at a position lies. Only the last
 * chunk of one bag and the first of another can start within a chunk's length of each other. */
TOTE_DEVICE int64_t tote_chunk_sum_at(const tote_forwarding &f, int position, bool starts_bag) {
  return (2 * (position >> f.chunk_bits) + starts_bag) * tote_chunk_sum_stride(f.job.lookup.plan);
}

/* The ids [begin, end) that one lane adds to a window, as a bag or as a chunk of a long one. */
struct tote_segment {
  int begin, end;
  int64_t output; /* in elements */
  float factor;
};

/* A long bag, of which a window holds some chunks. */
struct tote_long_bag {
  int number, begin, end;
};

/* The next bags that a warp is to pool, which all belong to one slice. */
struct tote_next_window {
  int count; /* of lanes that have a segment; 0 when the tile is done */
  tote_segment own;
  int table;
  bool output_steps_are_aligned;
  tote_long_bag long_bag; /* Its `end` is 0 unless the segments are its chunks. */
};

/* Walks through one tile. Bad offsets may end the walk early, and cannot lead it out of bounds. */
class tote_tile_walk {
public:
  TOTE_METHOD tote_tile_walk(const tote_forwarding &forwarding, uint32_t tile)
      : f(forwarding), at(tile * f.tile_length),
        end(f.line_length - at < f.tile_length ? f.line_length : at + f.tile_length) {
    const tote_bags &bags = f.job.lookup.bags;
    if (!pools()) {
      const int features = static_cast<int>(f.job.lookup.plan.feature_count);
      const auto ends_later = [&](int feature) { return end_of_feature(feature) > at; };
      at = static_cast<uint32_t>(tote_max(at, start_of(0)));
      bag = tote_warp_search(0, features, ends_later);
      return;
    }
    const auto is_reached = [&](int other) { return start_of(other) + other >= at; };
    bag = tote_warp_search(0, static_cast<int>(bags.count), is_reached);
    if (bag > 0 && tote_bag_start(bags, bag) - tote_bag_start(bags, bag - 1) > chunk()) bag--;
  }

  TOTE_METHOD tote_next_window next() {
    if (at >= end) return {};
    return pools() ? next_pooled() : next_unpooled();
  }

private:
  const tote_forwarding &f;
  uint32_t at, end; /* what is left of the tile, on the line */
  int bag;          /* the first that is not done; without pooling, the feature */

  TOTE_METHOD bool pools() const { return f.job.lookup.plan.pooling != TOTE_POOL_NONE; }
  TOTE_METHOD int chunk() const { return 1 << f.chunk_bits; }
  TOTE_METHOD uint32_t start_of(int other) const {
    return tote_bag_start(f.job.lookup.bags, other);
  }

  /* Without pooling, all features have as many bags. */
  TOTE_METHOD uint32_t end_of_feature(int feature) const {
    return start_of((feature + 1) * static_cast<int>(f.job.lookup.bags.batch_size));
  }

  TOTE_METHOD tote_next_window next_unpooled() {
    const tote_plan &plan = f.job.lookup.plan;
    for (; bag < static_cast<int>(plan.feature_count); bag++) {
      const uint32_t feature_end = end_of_feature(bag),
                     limit = feature_end < end ? feature_end : end;
      if (limit <= at) continue;
      const int count = static_cast<int>(limit - at < TOTE_WARP ? limit - at : uint32_t{TOTE_WARP});
      const int position = static_cast<int>(at) + tote_warp_lane();
      at += count;
      return {count,
              {position, position + 1, int64_t{position} * static_cast<int>(plan.max_width), 1.0f},
              static_cast<int>(plan.features[bag].table),
              true,
              {}};
    }
    return {};
  }

  TOTE_METHOD tote_next_window next_pooled() {
    const tote_lookup &lookup = f.job.lookup;
    for (; bag < lookup.bags.count; bag++) {
      const int own = bag + tote_warp_lane();
      const int own_begin = tote_bag_start(lookup.bags, own),
                own_end = tote_bag_start(lookup.bags, own + 1);
      const tote_long_bag first = {bag, tote_shuffle(own_begin, 0, TOTE_WARP),
                                   tote_shuffle(own_end, 0, TOTE_WARP)};
      if (static_cast<uint32_t>(first.begin) + bag >= end) break;
      const tote_slice slice = tote_slice_holding(lookup, bag);
      if (first.end - first.begin > chunk()) {
        const tote_next_window chunks = next_chunks(first, static_cast<int>(slice.table));
        if (chunks.count) return chunks;
        continue;
      }
      const int length = own_end - own_begin;
      const int count = tote_leading_lanes(
          own < slice.end_bag && static_cast<uint32_t>(own_begin) + own < end && length >= 0 &&
          length <= chunk() && own_end - first.begin <= TOTE_WINDOW_IDS);
      if (!count) break; /* The offsets fall. */
      bag += count;
      at = static_cast<uint32_t>(tote_shuffle(own_end, count - 1, TOTE_WARP)) + bag;
      const float factor =
          own < bag ? tote_bag_factor(lookup.plan.pooling, &lookup.bags, own, length) : 0;
      return {count,
              {own_begin, own_end, tote_bag_output(&slice, own), factor},
              static_cast<int>(slice.table),
              (slice.output | slice.output_stride) % TOTE_VECTOR == 0,
              {}};
    }
    return {};
  }

  TOTE_METHOD tote_next_window next_chunks(tote_long_bag whole, int table) {
    const int64_t passed = tote_max(int64_t{at} - whole.number - whole.begin, 0);
    const int64_t own =
        whole.begin + (((passed + chunk() - 1) >> f.chunk_bits) + tote_warp_lane()) * chunk();
    const int count = tote_leading_lanes(own < whole.end && own + whole.number < end &&
                                         tote_warp_lane() < TOTE_WINDOW_IDS >> f.chunk_bits);
    if (!count) return {};
    const int begin = static_cast<int>(tote_min(own, whole.end));
    at = static_cast<uint32_t>(tote_shuffle(begin, count - 1, TOTE_WARP)) + whole.number + 1;
    return {count,
            {begin, static_cast<int>(tote_min(own + chunk(), whole.end)),
             tote_chunk_sum_at(f, begin, begin == whole.begin), 1.0f},
            table,
            true,
            whole};
  }
};

#endif

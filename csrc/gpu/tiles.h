/* This file divides a forward pass into tiles, one for each warp, and a tile into windows.
 *
 * The work is balanced along a merge path, as in merge-based SpMV. Bags and ids are merged into one
 * sequence, in which bag b is at offsets[b] + b, so an empty bag costs as much as an id. The path
 * is split into tiles of equal length, and a warp takes the bags that start in its tile.
 *
 * A long bag is split into chunks at equal steps from its own start, so that it spreads over the
 * GPU and its sum does not depend on the bags around it. Each chunk belongs to the tile where it
 * starts.
 *
 * Without pooling, the path holds only the ids, and each id is treated as a bag of its own. */
#ifndef TOTE_GPU_TILES_H
#define TOTE_GPU_TILES_H

#include "gpu/batch.h"
#include "gpu/pooling.h"

/* The argument of the forward kernel. */
struct tote_forward_args {
  tote_forward_job job;
  tote_reporter reporter;
  uint32_t path_length, tile_length;
  /* A bag chunk has 2^chunk_bits ids. A bag with more ids than that is a long bag. */
  int chunk_bits;
  float *chunk_sums; /* partial sums, in rows of tote_chunk_sum_stride floats */
};

/* Returns the number of floats in one row of chunk_sums. */
TOTE_INLINE int64_t tote_chunk_sum_stride(const tote_plan &plan) {
  return tote_round_up(plan.max_width, TOTE_VECTOR);
}

/* Returns the index in chunk_sums of the partial sum of the bag chunk that starts at ids[position].
 * Two rows for each chunk's length of ids are enough: only the last chunk of one bag and the first
 * of another can start that close together. */
TOTE_DEVICE int64_t tote_chunk_sum_at(const tote_forward_args &f, int position, bool starts_bag) {
  return (2 * (position >> f.chunk_bits) + starts_bag) * tote_chunk_sum_stride(f.job.lookup.plan);
}

/* One entry of a window: the ids [begin, end) of a bag, or of one chunk of a long bag. */
struct tote_window_entry {
  int begin, end;
  int64_t output; /* where its sum goes, in elements of the output or of chunk_sums */
  float factor;   /* what its sum is multiplied by */
};

/* A long bag, of which a window holds some chunks. */
struct tote_long_bag {
  int number, begin, end;
};

/* The next window that a warp is to pool, as one lane sees it. All its bags belong to one slice,
 * which is the bags of one feature from one rank. */
struct tote_next_window {
  int count; /* of entries, one in each of the first lanes; 0 when the tile is done */
  tote_window_entry own;
  int table;
  bool output_steps_are_aligned;
  tote_long_bag long_bag; /* Its `end` is 0 unless the entries are its chunks. */
};

/* Iterates over the windows of one tile. All lanes of a warp call it together. Bad offsets may end
 * the iteration early, but cannot lead it out of bounds. */
class tote_window_iterator {
public:
  /* Finds the tile's first bag. That may be a long bag that starts in an earlier tile. */
  TOTE_METHOD tote_window_iterator(const tote_forward_args &args, uint32_t tile)
      : f(args), at(tile * f.tile_length),
        end(f.path_length - at < f.tile_length ? f.path_length : at + f.tile_length) {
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

  /* Returns the next window, or one with a count of 0 at the tile's end. */
  TOTE_METHOD tote_next_window next() {
    if (at >= end) return {};
    return pools() ? next_pooled() : next_unpooled();
  }

private:
  const tote_forward_args &f;
  uint32_t at, end; /* what is left of the tile, on the merge path */
  int bag;          /* the first bag that is not done; without pooling, the feature */

  TOTE_METHOD bool pools() const { return f.job.lookup.plan.pooling != TOTE_POOL_NONE; }
  TOTE_METHOD int chunk() const { return 1 << f.chunk_bits; }
  TOTE_METHOD uint32_t start_of(int other) const {
    return tote_bag_start(f.job.lookup.bags, other);
  }

  /* Returns where a feature's ids end. Without pooling, all features have the same batch size. */
  TOTE_METHOD uint32_t end_of_feature(int feature) const {
    return start_of((feature + 1) * static_cast<int>(f.job.lookup.bags.batch_size));
  }

  /* Returns a window of up to 32 ids of one feature. */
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

  /* Returns a window of as many whole bags as fit, or of chunks if the next bag is long. */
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
      if (!count) break; /* The offsets decrease, so they are bad. */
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

  /* Returns a window of a long bag's next chunks that start in this tile, if any are left. */
  TOTE_METHOD tote_next_window next_chunks(tote_long_bag long_bag, int table) {
    const int64_t passed = tote_max(int64_t{at} - long_bag.number - long_bag.begin, 0);
    const int64_t own =
        long_bag.begin + (((passed + chunk() - 1) >> f.chunk_bits) + tote_warp_lane()) * chunk();
    const int count = tote_leading_lanes(own < long_bag.end && own + long_bag.number < end &&
                                         tote_warp_lane() < TOTE_WINDOW_IDS >> f.chunk_bits);
    if (!count) return {};
    const int begin = static_cast<int>(tote_min(own, long_bag.end));
    at = static_cast<uint32_t>(tote_shuffle(begin, count - 1, TOTE_WARP)) + long_bag.number + 1;
    return {count,
            {begin, static_cast<int>(tote_min(own + chunk(), long_bag.end)),
             tote_chunk_sum_at(f, begin, begin == long_bag.begin), 1.0f},
            table,
            true,
            long_bag};
  }
};

#endif

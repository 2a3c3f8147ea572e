/* Bucketizing sends each id to a bucket and renumbers it there; docs/operators.md has the formulas.
 * The result is ordered by bucket and then by bag, so it is a stable partition of all the ids. */
#ifndef TOTE_COMMON_BUCKETS_H
#define TOTE_COMMON_BUCKETS_H

#include "common/segments.h"

/* A blocking holds the numbers that send one feature's ids to their buckets. */
typedef struct tote_blocking {
  uint64_t limit;                     /* the first id past the blocks, or past the bounds */
  tote_divisor shard;                 /* the number of ids that belong to each bucket */
  tote_divisor blocks, bucket_blocks; /* ids from the limit on go round-robin over the blocks */
  int64_t bounds;                     /* where the feature's bounds start in the array, or -1 */
  tote_division bounded_block;        /* the last bound divided by the blocks */
  bool keeps_ids;
} tote_blocking;

/* These are the arguments of the partition primitive, and of the map that prepares its
 * blockings. */
typedef struct tote_partition_job {
  tote_bucketing in;
  tote_bucketed out;
  int64_t bag_count, feature_count, weight_bytes;
  const int64_t *bags; /* CSR offsets of the bags into the ids */
  int64_t *features;   /* CSR offsets of the features into the bags */
  tote_blocking *blockings;
} tote_partition_job, tote_read_blocking;

/* Checks that the bounds from element `first` on start at 0 and never decrease. */
TOTE_INLINE tote_fault tote_bounds_fault(tote_view bounds, int64_t first, int64_t buckets) {
  tote_name name = TOTE_IN_BOUNDS;
  if (tote_int_at(bounds, first))
    return tote_problem_in(name, TOTE_IS_NOT, first, tote_int_at(bounds, first), 0);
  for (int64_t i = first + 1; i <= first + buckets; i++) {
    const int64_t before = tote_int_at(bounds, i - 1), bound = tote_int_at(bounds, i);
    if (bound < before) return tote_problem_in(name, TOTE_DECREASES, i, bound, before);
  }
  return tote_no_fault();
}

/* Checks one feature's settings, and works out its blocking. This map has an item for each
 * feature. */
TOTE_INLINE tote_fault tote_read_blocking_at(const tote_read_blocking *m, int64_t feature) {
  const tote_bucketing *in = &m->in;
  const int64_t size = in->block_sizes.count ? tote_int_at(in->block_sizes, feature) : 0;
  const int64_t blocks =
      in->total_blocks.count ? tote_int_at(in->total_blocks, feature) : in->buckets;
  if (size < 0) return tote_problem_in(TOTE_IN_BLOCK_SIZES, TOTE_IS_NEGATIVE, feature, size, 0);
  if (blocks <= 0 || (!in->bounds.count && blocks % in->buckets))
    return tote_problem_in(TOTE_IN_TOTAL_BLOCKS, TOTE_IS_NO_MULTIPLE, feature, blocks, in->buckets);
  if (blocks > UINT32_MAX)
    return tote_problem_in(TOTE_IN_TOTAL_BLOCKS, TOTE_IS_OUTSIDE, feature, blocks,
                           INT64_C(1) << 32);
  if (tote_high_product((uint64_t)size, (uint64_t)blocks))
    return tote_problem_in(TOTE_IN_BLOCK_PRODUCTS, TOTE_OVERFLOWS, feature, size, TOTE_INT64);
  if (!in->batch_sizes.count) {
    if (feature == 0) m->features[0] = 0;
    m->features[feature + 1] = (feature + 1) * (m->bag_count / m->feature_count);
  }
  const uint64_t each = in->bounds.count ? 1 : (uint64_t)(blocks / in->buckets);
  tote_blocking *b = m->blockings + feature;
  b->limit = (uint64_t)size * (uint64_t)blocks;
  b->shard = tote_divisor_of((uint64_t)size * each);
  b->blocks = tote_divisor_of((uint64_t)(in->bounds.count && size ? in->buckets : blocks));
  b->bucket_blocks = tote_divisor_of(each);
  b->bounds = in->bounds.count ? feature * (in->buckets + 1) : -1;
  b->keeps_ids =
      in->keeps_ids.count ? ((const uint8_t *)in->keeps_ids.data)[feature] : in->keep_ids;
  if (b->bounds < 0) return tote_no_fault();
  const uint64_t last = (uint64_t)tote_int_at(in->bounds, b->bounds + in->buckets);
  b->limit = size ? last : 0;
  b->bounded_block = tote_divide(last, b->blocks);
  return tote_bounds_fault(in->bounds, b->bounds, in->buckets);
}

/* Returns the last bucket whose bound is at most `id`, which must not be past the last bound. */
TOTE_INLINE uint64_t tote_bounded_bucket(const tote_bucketing *in, int64_t bounds, uint64_t id) {
  return (uint64_t)(tote_find_start(in->bounds, 1, bounds, bounds + in->buckets, (int64_t)id) -
                    bounds);
}

/* Returns block * last_bound / blocks, without overflow. */
TOTE_INLINE uint64_t tote_block_start(const tote_blocking *b, uint64_t block) {
  return block * b->bounded_block.quotient +
         tote_divide(block * b->bounded_block.remainder, b->blocks).quotient;
}

typedef struct tote_sent {
  uint64_t bucket, id;
} tote_sent;

/* Returns the bucket of the id at a position, and its new number in that bucket. */
TOTE_INLINE tote_sent tote_send(const tote_bucketing *in, const tote_blocking *b,
                                int64_t position) {
  const int64_t given = tote_int_at(in->ids, position);
  const uint64_t id = in->ids.type == TOTE_INT64 ? (uint64_t)given : (uint32_t)given;
  tote_sent sent;
  if (id >= b->limit) {
    const tote_division dealt = tote_divide(id, b->blocks);
    sent.id = dealt.quotient;
    if (b->bounds >= 0 && !b->shard.value)
      sent.bucket = tote_bounded_bucket(in, b->bounds, tote_block_start(b, dealt.remainder));
    else if (b->bucket_blocks.value > 1)
      sent.bucket = tote_divide(dealt.remainder, b->bucket_blocks).quotient;
    else
      sent.bucket = dealt.remainder;
  } else if (b->bounds >= 0) {
    sent.bucket = tote_bounded_bucket(in, b->bounds, id);
    sent.id = id - (uint64_t)tote_int_at(in->bounds, b->bounds + (int64_t)sent.bucket);
  } else {
    const tote_division place = tote_divide(id, b->shard);
    sent.bucket = place.quotient;
    sent.id = place.remainder;
  }
  if (b->keeps_ids || given == -1) sent.id = id; /* -1 names no row, in any bucket. */
  return sent;
}

#ifdef TOTE_LANES_ARE_DEFINED

/* Writes every output for the id at `position`, whose bag begins at position `start`. `place` is
 * the id's index in the result. */
TOTE_DEVICE_INLINE void tote_deliver(const tote_partition_job *job, int64_t position, int64_t start,
                                     tote_sent sent, int64_t place) {
  const tote_bucketed *out = &job->out;
  const int64_t bytes = job->weight_bytes;
  tote_set_int(out->ids, place, (int64_t)sent.id);
  if (bytes)
    tote_move((char *)out->weights.data + place * bytes,
              (const char *)job->in.weights.data + position * bytes, bytes, 0);
  if (out->positions.data) tote_set_int(out->positions, place, position - start);
  if (out->places.data) tote_set_int(out->places, position, place);
  if (out->buckets.data) tote_set_int(out->buckets, position, (int64_t)sent.bucket);
}

#endif
#endif

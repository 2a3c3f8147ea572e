/* The patterns' kernels. Each copies its job first, so that the compiler knows that no store can
 * change it. */
#ifndef TOTE_CPU_KERNELS_PATTERNS_H
#define TOTE_CPU_KERNELS_PATTERNS_H

#include "cpu/simd/lanes.h"
#include "cpu/simd/running.h"

#include "cpu/patterns.h"

/* ---- Maps */

/* These vectorise if nothing stops the loop, so they look for their fault only if there is one. */
TOTE_RULE bool is_simple(tote_map map) {
  return map == TOTE_MAP_offsets || map == TOTE_MAP_find_gaps || map == TOTE_MAP_retype;
}

#define DEFINE_MAP(name, ...)                                                                      \
  static tote_fault map_##name(const void *arguments, int64_t first, int64_t end) {                \
    const tote_##name m = *(const tote_##name *)arguments;                                         \
    if (is_simple(TOTE_MAP_##name)) {                                                              \
      int32_t found = 0;                                                                           \
      for (int64_t i = first; i < end; i++) found |= tote_##name##_at(__VA_ARGS__).kind;           \
      if (!found) return tote_no_fault();                                                          \
    }                                                                                              \
    for (int64_t i = first; i < end; i++) {                                                        \
      const tote_fault fault = tote_##name##_at(__VA_ARGS__);                                      \
      if (TOTE_UNLIKELY(fault.kind)) return fault;                                                 \
    }                                                                                              \
    return tote_no_fault();                                                                        \
  }
#define DEFINE_THREAD_MAP(name) DEFINE_MAP(name, &m, i)
#define DEFINE_GROUP_MAP(name) DEFINE_MAP(name, &m, i, 1)
TOTE_EACH_THREAD_MAP(DEFINE_THREAD_MAP)
TOTE_EACH_GROUP_MAP(DEFINE_GROUP_MAP)

/* ---- Copies */

TOTE_RULE void prefetch_source(tote_filling filling, const tote_copy_job *job, int64_t segment) {
  enum { AHEAD = 12, LINE = 64, MOST = 8 * LINE };
  if (filling != TOTE_FILL_GATHER && filling != TOTE_FILL_COPY) return;
  if (segment + AHEAD >= job->count) return;
  const uint64_t row_bytes = (uint64_t)(job->width * job->size);
  const int64_t row = filling == TOTE_FILL_GATHER ? tote_int_at(job->indices, segment + AHEAD)
                      : job->sources              ? job->sources[segment + AHEAD].start
                                                  : 0;
  /* A number and not a pointer, since the index is yet to be checked. */
  const uintptr_t start = (uintptr_t)job->from.data + (uint64_t)row * row_bytes;
  const int64_t bytes = filling == TOTE_FILL_COPY ? 2 * LINE : tote_min((int64_t)row_bytes, MOST);
  for (int64_t at = 0; at < bytes; at += LINE)
    __builtin_prefetch((const void *)(start + at)); /* NOLINT(performance-no-int-to-ptr) */
}

TOTE_RULE tote_fault copy_range(tote_filling filling, const tote_copy_job *shared, int64_t first,
                                int64_t end) {
  tote_copy_job job = *shared;
  if (filling == TOTE_FILL_GATHER) job.cuts = NULL, job.length = 1;
  if (filling == TOTE_FILL_COUNT) job.width = 1;
  const uint64_t padding = filling == TOTE_FILL_PAD ? tote_padding_of(&job) : 0;
  tote_stretch s = {.segment = first ? tote_segment_holding(&job, 0, first) : 0, .element = first};
  s.first = first - tote_copied_before(&job, s.segment);
  for (; s.element < end; s.segment++, s.element += s.count, s.first = 0) {
    s.count = tote_min(tote_copied_before(&job, s.segment + 1), end) - s.element;
    s.spare = end - s.element - s.count;
    prefetch_source(filling, &job, s.segment);
    const tote_fault fault = tote_write_stretch(filling, &job, padding, s);
    if (TOTE_UNLIKELY(fault.kind)) return fault;
  }
  return tote_no_fault();
}

#define DEFINE_COPY(filling)                                                                       \
  static tote_fault copy_##filling(const void *job, int64_t first, int64_t end) {                  \
    return copy_range(filling, job, first, end);                                                   \
  }
TOTE_EACH_FILLING(DEFINE_COPY)

static tote_fault write_strips(const void *shared, int64_t first, int64_t end) {
  const tote_strip_job job = *(const tote_strip_job *)shared;
  int64_t row = first / job.width, column = first % job.width;
  int64_t index = column ? tote_find_cut(job.cuts, 0, job.count, column) : 0;
  for (int64_t left = end - first; left > 0; row++, column = 0, index = 0) {
    const int64_t stop = tote_min(job.width, column + left);
    left -= stop - column;
    for (; column < stop; index++) {
      const int64_t next = tote_min(job.cuts[index + 1], stop);
      tote_write_strip(&job, job.strips + index, index, row, column - job.cuts[index],
                       next - column);
      column = next;
    }
  }
  return tote_no_fault();
}

/* ---- Scans. Terms and sums that are never negative cannot have overflowed. */

static uint64_t sum_part(tote_view values, int64_t first, int64_t end) {
  uint64_t sum = 0;
  for (int64_t i = first; i < end; i++) sum += (uint64_t)tote_int_at(values, i);
  return sum;
}

static bool scan_part(const tote_scan_job *job, int64_t row, int64_t first, int64_t end,
                      uint64_t sum) {
  const tote_view from = job->from;
  const tote_buffer to = job->to;
  const int64_t term = row * job->from_stride + first, count = end - first;
  const int64_t place = row * (job->length + job->lead) + job->lead + first;
  if (first == 0 && job->lead) tote_set_int(to, place - 1, 0);
  if (count == 0) return true;
  tote_running r = {sum, false};
  int64_t i = 0;
  if (from.type == TOTE_INT32 && to.type == TOTE_INT32)
    i = run_ints((const int32_t *)from.data + term, (int32_t *)to.data + place, count, &r);
  else if (from.type == TOTE_INT32)
    i = run_longs(TOTE_INT32, (const int32_t *)from.data + term, (int64_t *)to.data + place, count,
                  &r);
  else if (to.type == TOTE_INT64)
    i = run_longs(TOTE_INT64, (const int64_t *)from.data + term, (int64_t *)to.data + place, count,
                  &r);
  uint64_t bits = 0;
  for (; i < count; i++) {
    const uint64_t x = (uint64_t)tote_int_at(from, term + i);
    r.sum += x;
    bits |= x | r.sum;
    tote_set_int(to, place + i, (int64_t)r.sum);
  }
  return !r.negative && bits >> (to.type == TOTE_INT64 ? 63 : 31) == 0;
}

static tote_fault scan_rows(const void *argument, int64_t first, int64_t end) {
  const tote_scan_job *job = argument;
  for (int64_t row = first; row < end; row++) {
    if (scan_part(job, row, 0, job->length, 0)) continue;
    /* The sums are right unless one has overflowed. */
    for (int64_t i = row * job->from_stride, last = i + job->length, sum = 0; i < last; i++) {
      const int64_t x = tote_int_at(job->from, i);
      const tote_fault fault = tote_scan_fault(job, i, sum, x);
      if (fault.kind) return fault;
      sum += x;
    }
  }
  return tote_no_fault();
}

/* ---- Partitions */

static void count_buckets(const tote_partition_job *shared, int64_t first, int64_t end,
                          int64_t *counters) {
  const tote_partition_job job = *shared;
  const tote_buffer lengths = job.out.lengths;
  const int64_t size = lengths.type == TOTE_INT64 ? 8 : 4;
  for (int64_t bucket = 0; bucket < job.in.buckets; bucket++)
    tote_fill((char *)lengths.data + (bucket * job.bag_count + first) * size, 0,
              (end - first) * size, 0);
  int64_t feature = tote_find_cut(job.features, 0, job.feature_count, first);
  for (int64_t bag = first; bag < end; feature++) {
    const tote_blocking blocking = job.blockings[feature];
    for (const int64_t last = tote_min(end, job.features[feature + 1]); bag < last; bag++) {
      for (int64_t p = job.bags[bag], stop = job.bags[bag + 1]; p < stop; p++) {
        const int64_t at = (int64_t)tote_send(&job.in, &blocking, p).bucket * job.bag_count + bag;
        tote_set_int(lengths, at, tote_int_at(tote_view_of(lengths), at) + 1);
      }
    }
  }
  for (int64_t bucket = 0; bucket < job.in.buckets; bucket++)
    counters[bucket] = (int64_t)sum_part(tote_view_of(lengths), bucket * job.bag_count + first,
                                         bucket * job.bag_count + end);
}

static void deliver(const tote_partition_job *shared, int64_t first, int64_t end,
                    int64_t *counters) {
  const tote_partition_job job = *shared;
  int64_t feature = tote_find_cut(job.features, 0, job.feature_count, first);
  for (int64_t bag = first; bag < end; feature++) {
    const tote_blocking blocking = job.blockings[feature];
    for (const int64_t last = tote_min(end, job.features[feature + 1]); bag < last;) {
      const int64_t start = job.bags[bag];
      bag = job.out.positions.data ? bag + 1 : last; /* nothing else needs to know the bag */
      for (int64_t p = start, stop = job.bags[bag]; p < stop; p++) {
        const tote_sent sent = tote_send(&job.in, &blocking, p);
        tote_deliver(&job, p, start, sent, counters[sent.bucket]++);
      }
    }
  }
}

#endif

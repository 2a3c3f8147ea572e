/* These are the CPU's kernels for the primitives. Most copy their job first, so that the compiler
 * knows that no store can change it. */
#ifndef TOTE_CPU_KERNELS_PRIMITIVES_H
#define TOTE_CPU_KERNELS_PRIMITIVES_H

#include "cpu/simd/lanes.h"
#include "cpu/simd/running.h"

#include "cpu/kernels/streaming.h"
#include "cpu/primitives.h"

/* ---- Maps */

/* Returns whether a map vectorises if nothing stops its loop. Such a map first runs with no early
 * exit, and looks for its fault only if there is one. */
TOTE_INLINE bool is_simple(tote_map map) { return map == TOTE_MAP_offsets; }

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
#define DEFINE_VECTOR_MAP(name) DEFINE_MAP(name, &m, i, 1)
TOTE_EACH_THREAD_MAP(DEFINE_THREAD_MAP)
TOTE_EACH_VECTOR_MAP(DEFINE_VECTOR_MAP)

/* ---- Copies */

/* Prefetches both sides of the row that a gather copies a little later. The addresses are integers
 * and not pointers, since the index has not been checked yet. */
TOTE_INLINE void prefetch_gathered(const tote_copy_job *job, int64_t segment) {
  enum { INPUT_AHEAD = 12, OUTPUT_AHEAD = 4 };
  if (segment + INPUT_AHEAD >= job->count) return;
  const int64_t bytes = job->width * job->size, stride = bytes + job->gap * job->size;
  const uint64_t row = (uint64_t)tote_int_at(job->indices, segment + INPUT_AHEAD);
  tote_prefetch_start((uintptr_t)job->from.data + row * (uint64_t)bytes, bytes);
  tote_prefetch_start((uintptr_t)job->to.data + (uint64_t)((segment + OUTPUT_AHEAD) * stride),
                      bytes);
}

/* Prefetches the start of the input that a later segment copies. Segments of wide rows take so long
 * that this is the next one. */
TOTE_INLINE void prefetch_source(const tote_copy_job *job, bool is_wide, int64_t segment) {
  enum { AHEAD = 12, SEGMENT_START = 128 };
  const int64_t row_bytes = job->width * job->size;
  segment += is_wide ? 1 : AHEAD;
  if (!job->sources || segment >= job->count) return;
  const tote_source source = job->sources[segment];
  tote_prefetch_start((uintptr_t)job->from.data + (uint64_t)source.start * (uint64_t)row_bytes,
                      is_wide ? source.rows * row_bytes : SEGMENT_START);
}

/* Writes output elements [first, end) of a copy job, one segment at a time. `is_wide` comes from
 * moves_wide_rows, and is a constant, so that the loop over short segments stays small. */
TOTE_INLINE tote_fault copy_range(tote_copy_mode copy_mode, bool is_wide,
                                  const tote_copy_job *given, int64_t first, int64_t end) {
  tote_copy_job job = *given;
  if (copy_mode == TOTE_FILL_GATHER) job.csr_offsets = NULL, job.length = 1;
  if (copy_mode == TOTE_FILL_COUNT) job.width = 1;
  const uint64_t padding = copy_mode == TOTE_FILL_PAD ? tote_padding_of(&job) : 0;
  const bool is_streamed = is_wide && streams_copy(copy_mode, &job, padding);
  tote_segment_chunk s = {.segment = first ? tote_segment_holding(&job, 0, first) : 0,
                          .element = first};
  s.first = first - tote_copied_before(&job, s.segment);
  for (; s.element < end; s.segment++, s.element += s.count, s.first = 0) {
    s.count = tote_min(tote_copied_before(&job, s.segment + 1), end) - s.element;
    s.spare = end - s.element - s.count;
    if (copy_mode == TOTE_FILL_GATHER) prefetch_gathered(&job, s.segment);
    if (copy_mode == TOTE_FILL_COPY || is_wide) prefetch_source(&job, is_wide, s.segment);
    if (is_streamed) {
      stream_chunk(copy_mode, &job, s);
      continue;
    }
    const tote_fault fault = tote_write_chunk(copy_mode, &job, padding, s);
    if (TOTE_UNLIKELY(fault.kind)) return fault;
  }
  if (is_streamed) vf_stream_end();
  return tote_no_fault();
}

/* Tells whether a job copies runs of its input's rows, each of a cache line or more. */
TOTE_INLINE bool moves_wide_rows(tote_copy_mode copy_mode, const tote_copy_job *job) {
  return (copy_mode == TOTE_FILL_COPY || copy_mode == TOTE_FILL_PAD ||
          copy_mode == TOTE_FILL_COMBINE) &&
         job->width * job->size >= TOTE_LINE;
}

#define DEFINE_COPY(copy_mode)                                                                     \
  static tote_fault copy_##copy_mode(const void *job, int64_t first, int64_t end) {                \
    return moves_wide_rows(copy_mode, job) ? copy_range(copy_mode, true, job, first, end)          \
                                           : copy_range(copy_mode, false, job, first, end);        \
  }
TOTE_EACH_COPY_MODE(DEFINE_COPY)

/* Prefetches both sides of the strip that is written a few after this one. Strips jump about in
 * the input, which defeats the CPU's own prefetcher. Long ones are left to tote_move, and narrow
 * ones share their lines with others. */
TOTE_INLINE void prefetch_strip(const tote_strip_job *job, int64_t row, int64_t index,
                                bool is_streamed) {
  enum { AHEAD = 4 };
  index += tote_min(AHEAD, job->count);
  if (index >= job->count) index -= job->count, row++;
  const tote_strip *s = job->strips + index;
  const int64_t bytes = s->width * job->size;
  if (bytes < CHUNK || bytes >= LONG_STRETCH) return;
  tote_prefetch_start((uintptr_t)s->from + (uint64_t)(row * s->from_stride), bytes);
  if (!is_streamed) tote_prefetch_start((uintptr_t)s->to + (uint64_t)(row * s->to_stride), bytes);
}

/* Writes whole rows [first, end) of a strip job, one strip after another. That keeps the branches
 * predictable, which is what counts when the strips are only a few elements wide. */
static void write_down_strips(const tote_strip_job *given, int64_t first, int64_t end) {
  const tote_strip_job job = *given;
  for (int64_t index = 0; index < job.count; index++) {
    const tote_strip strip = job.strips[index];
    const int64_t count = job.csr_offsets[index + 1] - job.csr_offsets[index];
    for (int64_t row = first; row < end && count; row++)
      tote_write_strip(&job, &strip, index, row, 0, count);
  }
}

/* Does what tote_write_strip does, for a strip that is a sum of FP32 strips. It keeps a tile of
 * sums in registers, and so finds each addend once for a tile and not for each vector. */
TOTE_INLINE void add_strips(const tote_strip_job *job, int64_t index, int64_t row, int64_t first,
                            int64_t count) {
  enum { VECTORS = 4, TILE = VECTORS * TOTE_VECTOR, BYTES_AHEAD = 1024 };
  const tote_strip *last = job->strips + index;
  const int64_t end = first + count;
  for (; first + TILE <= tote_min(end, last->width); first += TILE) {
    vf sums[VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) sums[i] = vf_set(-0.0f);
    for (const tote_strip *addend = last + 1 - last->addends; addend <= last; addend++) {
      const float *from = (const float *)(addend->from + row * addend->from_stride) + first;
      prefetch_lines((uintptr_t)from + BYTES_AHEAD, TILE * (int64_t)sizeof(float));
#pragma GCC unroll 4
      for (int i = 0; i < VECTORS; i++, from += TOTE_VECTOR) sums[i] += vf_load(from, TOTE_VECTOR);
    }
    float *to = (float *)(last->to + row * last->to_stride) + first;
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++, to += TOTE_VECTOR) vf_store(to, sums[i], TOTE_VECTOR);
  }
  tote_write_strip(job, last, index, row, first, end - first);
}

/* Writes elements [first, end) of a strip job's outputs, counted as if they stood side by side. */
static tote_fault write_strips(const void *given, int64_t first, int64_t end) {
  enum { NARROW_STRIP = 32, BLOCK_BYTES = 8192, FEWEST_ROWS = 4 };
  const tote_strip_job job = *(const tote_strip_job *)given;
  const int64_t row_bytes = job.width * job.size;
  const int64_t block = row_bytes <= NARROW_STRIP * job.count ? BLOCK_BYTES / row_bytes : 0;
  const bool is_streamed = streams(job.rows * row_bytes, job.rows * job.count);
  int64_t row = first / job.width, column = first % job.width;
  int64_t index = column ? tote_find_segment(job.csr_offsets, 0, job.count, column) : 0;
  for (int64_t left = end - first; left > 0; row++, column = 0, index = 0) {
    for (; block >= FEWEST_ROWS && !column && left > block * job.width; row += block) {
      write_down_strips(&job, row, row + block);
      left -= block * job.width;
    }
    const int64_t stop = tote_min(job.width, column + left);
    left -= stop - column;
    for (; column < stop; index++) {
      const int64_t next = tote_min(job.csr_offsets[index + 1], stop);
      const tote_strip *strip = job.strips + index;
      const int64_t skipped = column - job.csr_offsets[index], count = next - column;
      prefetch_strip(&job, row, index, is_streamed);
      if (is_streamed && strip->addends == 1 && count && !skipped && count <= strip->width)
        stream_strip(strip, row, count * job.size);
      else if (strip->addends > 1 && job.type == TOTE_FP32)
        add_strips(&job, index, row, skipped, count);
      else
        tote_write_strip(&job, strip, index, row, skipped, count);
      column = next;
    }
  }
  if (is_streamed) vf_stream_end();
  return tote_no_fault();
}

/* ---- Scans. Terms and sums that are never negative cannot have overflowed. */

/* Returns the sum of elements [first, end), which wraps around. */
static uint64_t sum_range(tote_view values, int64_t first, int64_t end) {
  uint64_t sum = 0;
  for (int64_t i = first; i < end; i++) sum += (uint64_t)tote_int_at(values, i);
  return sum;
}

/* Writes the running sums of elements [first, end) of a row, starting from `sum`. Returns false if
 * a term or a sum was negative or did not fit. */
static bool scan_range(const tote_scan_job *job, int64_t row, int64_t first, int64_t end,
                       uint64_t sum) {
  const tote_view from = job->from;
  const tote_buffer to = job->to;
  const int64_t term = row * job->from_stride + first, count = end - first;
  const int64_t place = row * (job->length + job->lead) + job->lead + first;
  if (first == 0 && job->lead) tote_set_int(to, place - 1, 0);
  if (count == 0) return true;
  tote_running_sum r = {sum, false};
  int64_t i = 0;
  if (from.type == TOTE_INT32 && to.type == TOTE_INT32)
    /* NOLINTNEXTLINE(bugprone-branch-clone): they are alike only with no vectors. */
    i = scan_int32s((const int32_t *)from.data + term, (int32_t *)to.data + place, count, &r);
  else if (from.type == TOTE_INT32)
    i = scan_int64s(TOTE_INT32, (const int32_t *)from.data + term, (int64_t *)to.data + place,
                    count, &r);
  else if (to.type == TOTE_INT64)
    i = scan_int64s(TOTE_INT64, (const int64_t *)from.data + term, (int64_t *)to.data + place,
                    count, &r);
  uint64_t bits = 0;
  for (; i < count; i++) {
    const uint64_t x = (uint64_t)tote_int_at(from, term + i);
    r.sum += x;
    bits |= x | r.sum;
    tote_set_int(to, place + i, (int64_t)r.sum);
  }
  return !r.negative && bits >> (to.type == TOTE_INT64 ? 63 : 31) == 0;
}

/* Scans rows [first, end), and looks for a fault in any that scan_range doubts. */
static tote_fault scan_rows(const void *argument, int64_t first, int64_t end) {
  const tote_scan_job *job = argument;
  for (int64_t row = first; row < end; row++) {
    if (scan_range(job, row, 0, job->length, 0)) continue;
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

/* ---- Inverses */

/* Fills places [first, end) of an inverse, and returns false if any stays unfilled. Each thread
 * reads the whole permutation and keeps only its own range, since two that wrote to one cache line
 * would be slower than one. Other indices are sent to the range's last place, which spares a
 * branch, and that place is put right at the end. Any bad index leaves a gap somewhere. */
static bool invert_range(const tote_invert *given, int64_t first, int64_t end) {
  enum { BLOCK = 256 };
  const tote_view from = given->permutation;
  const int64_t size = given->inverse.type == TOTE_INT64 ? 8 : 4;
  const tote_buffer own = {(char *)given->inverse.data + first * size, end - first,
                           given->inverse.type};
  const uint32_t last = (uint32_t)(own.count - 1);
  int64_t of_last = -1, signs = 0;
  memset(own.data, -1, (size_t)(own.count * size));
  for (int64_t start = 0; start < from.count; start += BLOCK) {
    const int count = (int)tote_min(BLOCK, from.count - start);
    uint32_t places[BLOCK], found = 0;
    for (int64_t i = start + 2 * BLOCK; i < tote_min(start + 3 * BLOCK, from.count); i += 8)
      __builtin_prefetch((const char *)from.data + i * (from.type == TOTE_INT64 ? 8 : 4), 0, 0);
    for (int i = 0; i < count; i++) {
      const uint64_t wide = (uint64_t)tote_int_at(from, start + i) - (uint64_t)first;
      const uint32_t at = from.type == TOTE_INT64 && wide >> 32 ? UINT32_MAX : (uint32_t)wide;
      places[i] = at < last ? at : last;
      found |= at == last ? (uint32_t)i + 1 : 0;
    }
    if (found) of_last = start + found - 1;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) tote_set_int(own, places[i], start + i);
  }
  tote_set_int(own, last, of_last);
  if (size == 4) {
    int32_t narrow = 0;
    for (int64_t i = 0; i < own.count; i++) narrow |= ((const int32_t *)own.data)[i];
    return narrow >= 0;
  }
  for (int64_t i = 0; i < own.count; i++) signs |= ((const int64_t *)own.data)[i];
  return signs >= 0;
}

/* ---- Partitions */

/* Counts each bag's ids in each bucket. Bags [bag, last) all belong to one feature. */
TOTE_INLINE void count_bags(const tote_partition_job *job, tote_blocking blocking, int64_t bag,
                            int64_t last) {
  /* No length reaches 2^31, so the low half of a long one will do. */
  const int64_t words = job->out.lengths.type == TOTE_INT64 ? 2 : 1,
                stride = job->bag_count * words;
  for (int64_t p = job->bags[bag]; bag < last; bag++) {
    uint32_t *lengths = (uint32_t *)job->out.lengths.data + bag * words;
    for (const int64_t stop = job->bags[bag + 1]; p < stop; p++)
      lengths[tote_send(&job->in, &blocking, p).bucket * stride]++;
  }
}

/* Writes each id of one feature's bags [bag, last) to the next place in its bucket. */
TOTE_INLINE void deliver_bags(const tote_partition_job *job, tote_blocking blocking, int64_t bag,
                              int64_t last, int64_t *counters) {
  while (bag < last) {
    const int64_t start = job->bags[bag];
    bag = job->out.positions.data ? bag + 1 : last; /* nothing else needs to know the bag */
    for (int64_t p = start, stop = job->bags[bag]; p < stop; p++) {
      const tote_sent sent = tote_send(&job->in, &blocking, p);
      tote_deliver(job, p, start, sent, counters[sent.bucket]++);
    }
  }
}

/* Counts or delivers with the usual options as constants, which leaves few enough variables for the
 * registers. */
TOTE_INLINE void visit_usual_bags(tote_type type, tote_partition_job job, tote_blocking blocking,
                                  int64_t bag, int64_t last, int64_t *counters) {
  tote_bucketed *out = &job.out;
  job.in.ids.type = out->ids.type = out->positions.type = out->places.type = out->buckets.type =
      type;
  blocking.bounds = -1;
  blocking.bucket_blocks.value = 1;
  blocking.keeps_ids = false;
  if (!counters) {
    count_bags(&job, blocking, bag, last);
  } else if (job.weight_bytes || out->positions.data || out->places.data || out->buckets.data) {
    deliver_bags(&job, blocking, bag, last, counters);
  } else {
    job.weight_bytes = 0;
    out->positions.data = out->places.data = out->buckets.data = NULL;
    deliver_bags(&job, blocking, bag, last, counters);
  }
}

/* Delivers the ids of bags [bag, end) to their buckets. If `counters` is NULL, it counts them
 * instead. */
static void visit_bags(const tote_partition_job *job, int64_t bag, int64_t end, int64_t *counters) {
  for (int64_t f = tote_find_segment(job->features, 0, job->feature_count, bag); bag < end; f++) {
    const tote_blocking b = job->blockings[f];
    const int64_t last = tote_min(end, job->features[f + 1]);
    const bool usual = b.bounds < 0 && b.bucket_blocks.value == 1 && !b.keeps_ids;
    if (usual && job->in.ids.type == TOTE_INT64)
      visit_usual_bags(TOTE_INT64, *job, b, bag, last, counters);
    else if (usual)
      visit_usual_bags(TOTE_INT32, *job, b, bag, last, counters);
    else if (counters)
      deliver_bags(job, b, bag, last, counters);
    else
      count_bags(job, b, bag, last);
    bag = last;
  }
}

/* Writes the new lengths of bags [first, end), and sets each bucket's counter to their sum. */
static void count_buckets(const tote_partition_job *job, int64_t first, int64_t end,
                          int64_t *counters) {
  const tote_buffer lengths = job->out.lengths;
  const int64_t size = lengths.type == TOTE_INT64 ? 8 : 4, bags = job->bag_count;
  for (int64_t bucket = 0; bucket < job->in.buckets; bucket++)
    memset((char *)lengths.data + (bucket * bags + first) * size, 0,
           (size_t)((end - first) * size));
  visit_bags(job, first, end, NULL);
  for (int64_t bucket = 0; bucket < job->in.buckets; bucket++)
    counters[bucket] =
        (int64_t)sum_range(tote_view_of(lengths), bucket * bags + first, bucket * bags + end);
}

#endif

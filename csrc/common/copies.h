/* This file carries out a tote_copy_job. A back end divides the output equally among its threads,
 * whatever the lengths of the segments, and each thread calls tote_write_chunk once for each
 * segment that its range touches. */
#ifndef TOTE_COMMON_COPIES_H
#define TOTE_COMMON_COPIES_H

#include "common/copy_job.h"
#include "common/keys.h"
#include "common/slots.h"

#ifdef TOTE_LANES_ARE_DEFINED

/* Returns 8 bytes that repeat the low `size` bytes of `bits`. */
TOTE_DEVICE_INLINE uint64_t tote_broadcast_bits(uint64_t bits, int size) {
  if (size == 1) return (uint8_t)bits * UINT64_C(0x0101010101010101);
  if (size == 2) return (uint16_t)bits * UINT64_C(0x0001000100010001);
  return size == 4 ? (uint32_t)bits * UINT64_C(0x100000001) : bits;
}

/* Returns the job's padding value in the output's type, repeated to fill 8 bytes. */
TOTE_DEVICE_INLINE uint64_t tote_padding_of(const tote_copy_job *job) {
  const tote_type type = job->to.type;
  if (type == TOTE_FP64) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &job->padding, sizeof bits);
    return bits;
  }
  if (!tote_is_float(type)) return tote_broadcast_bits((uint64_t)(int64_t)job->padding, job->size);
  if (type == TOTE_FP32) return tote_broadcast_bits(tote_bits_of((float)job->padding), 4);
  return tote_broadcast_bits(vu_first(vu_widen(tote_narrow(type, vf_set((float)job->padding)))), 2);
}

TOTE_DEVICE_INLINE vf tote_operate(bool multiplies, vf a, vf b) {
  if (multiplies) return a * b;
  return a + b;
}

/* Writes `count` elements of TOTE_FILL_COMBINE. `to` and `from` are offsets in bytes, and a
 * negative `from` reads padding instead of the input. */
TOTE_DEVICE_INLINE void tote_combine(tote_type type, const tote_copy_job *job, int64_t to,
                                     int64_t from, int64_t count) {
  char *output = (char *)job->to.data + to;
  const char *operand = job->operand ? job->operand + to : NULL;
  const char *input = from >= 0 ? (const char *)job->from.data + from : NULL;
  const char *second = from >= 0 && job->second ? job->second + from : NULL;
  const tote_row_fragment fragment = tote_row_fragment_at(
      count, 1, (uintptr_t)output | (uintptr_t)operand | (uintptr_t)input | (uintptr_t)second,
      type);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    const int64_t at = vec_slot.column * tote_float_size(type);
    tote_prefetch_ahead(output + at);
    if (input) tote_prefetch_ahead(input + at);
    if (operand) tote_prefetch_ahead(operand + at);
    if (second) tote_prefetch_ahead(second + at);
    vf x = input ? tote_load(type, input, vec_slot) : vf_set((float)job->padding);
    if (operand) x = tote_operate(job->multiplies, tote_load(type, operand, vec_slot), x);
    if (second) x = tote_operate(job->multiplies, x, tote_load(type, second, vec_slot));
    tote_store(type, output, vec_slot, x);
  }
}

/* A stretch is some consecutive elements of one segment, which one thread writes. */
typedef struct tote_segment_chunk {
  int64_t segment;
  int64_t element, first; /* where it starts in the output, and in the segment */
  int64_t count;
  int64_t spare; /* the elements after it that this thread is yet to write, and so may overwrite */
} tote_segment_chunk;

/* Returns how many elements of a stretch its segment's source has. The rest are padding. */
TOTE_DEVICE_INLINE int64_t tote_held_in(const tote_copy_job *job, tote_source source,
                                        tote_segment_chunk s) {
  return tote_max(0, tote_min(s.count, source.rows * job->width - s.first));
}

/* Copies `count` elements of the input, from element `start` on. It may write up to `room`
 * elements, but reads none past the end of the input. */
TOTE_DEVICE_INLINE void tote_move_from(const tote_copy_job *job, char *to, int64_t start,
                                       int64_t count, int64_t room) {
  tote_move(to, (const char *)job->from.data + start * job->size, count * job->size,
            tote_min(room, job->from.count - start) * job->size);
}

/* Writes a stretch of TOTE_FILL_REPEAT. */
TOTE_DEVICE_INLINE void tote_repeat(const tote_copy_job *job, char *to, tote_source source,
                                    tote_segment_chunk s) {
  const int64_t start = source.start * job->width, period = source.rows * job->width;
  if (period == 1 && job->size != 2) {
    const tote_view words = {job->from.data, 1, job->size == 4 ? TOTE_INT32 : TOTE_INT64};
    const int64_t bits =
        job->size == 1 ? ((const uint8_t *)words.data)[start] : tote_int_at(words, start);
    tote_fill(to, tote_broadcast_bits((uint64_t)bits, job->size), s.count * job->size,
              (s.count + s.spare) * job->size);
    return;
  }
  for (int64_t at = s.first ? s.first % period : 0; s.count > 0; at = 0) {
    const int64_t length = tote_min(s.count, period - at);
    tote_move_from(job, to, start + at, length, s.count + s.spare);
    to += length * job->size;
    s.count -= length;
  }
}

/* Writes one stretch of the output. `copy_mode` stands in for job->copy_mode, so that it can be a
 * constant, and `padding` comes from tote_padding_of. */
TOTE_DEVICE_INLINE tote_fault tote_write_chunk(tote_copy_mode copy_mode, const tote_copy_job *job,
                                               uint64_t padding, tote_segment_chunk s) {
  const int64_t size = job->size, room = s.count + s.spare;
  char *to = (char *)job->to.data + s.element * size;
  if (copy_mode == TOTE_FILL_GATHER) {
    const int64_t row = tote_int_at(job->indices, s.segment);
    if (TOTE_UNLIKELY(tote_is_outside(row, job->source.rows)))
      return tote_index_fault(job->name, job->indices, s.segment, job->source.rows);
    tote_move(to + s.segment * job->gap * size,
              (const char *)job->from.data + (row * job->width + s.first) * size, s.count * size,
              0);
    return tote_no_fault();
  }
  const tote_source source = job->sources ? job->sources[s.segment] : job->source;
  if (copy_mode >= TOTE_FILL_KEY && source.rows < 0) {
    tote_fill(to, tote_broadcast_bits((uint64_t)source.start, job->size), s.count * size, 0);
    return tote_no_fault();
  }
  if (copy_mode == TOTE_FILL_KEY)
    return tote_make_keys(job, source, s.element, s.element + s.count);
  if (copy_mode == TOTE_FILL_ANY_KEY) {
    tote_make_any_keys(job, source, s.element, s.element + s.count);
    return tote_no_fault();
  }
  if (copy_mode == TOTE_FILL_ARRAY || copy_mode == TOTE_FILL_HASH) {
    const tote_remap kind = copy_mode == TOTE_FILL_HASH ? TOTE_REMAP_HASH : TOTE_REMAP_ARRAY;
    const tote_view slots = tote_slots_of(kind, job->from, source);
    TOTE_RETURN_BY_TYPES(
        slots, job->indices, job->to,
        tote_look_up_rows(kind, slots, job->indices, s.element, s.element + s.count, job->to));
  }
  const int64_t start = source.start * job->width + s.first;
  const int64_t held = tote_held_in(job, source, s);
  if (copy_mode == TOTE_FILL_COPY) {
    tote_move_from(job, to, start, s.count, room);
  } else if (copy_mode == TOTE_FILL_PAD) {
    if (held) tote_move_from(job, to, start, held, room);
    if (held < s.count)
      tote_fill(to + held * size, padding, (s.count - held) * size, (room - held) * size);
  } else if (copy_mode == TOTE_FILL_COMBINE) {
    for (int64_t done = 0; done < s.count; done = done < held ? held : s.count) {
      const int64_t at = (s.element + done) * size, from = done < held ? start * size : -1;
      const int64_t count = done < held ? held : s.count - held;
      if (job->to.type == TOTE_FP32)
        tote_combine(TOTE_FP32, job, at, from, count);
      else
        tote_combine(job->to.type, job, at, from, count);
    }
  } else if (copy_mode == TOTE_FILL_NUMBER) {
    tote_fill(to, (uint64_t)s.segment, s.count * size, room * size);
  } else if (copy_mode == TOTE_FILL_REPEAT) {
    tote_repeat(job, to, source, s);
  } else {
    tote_count_up(to, job->size, start, s.count, room);
    if (TOTE_UNLIKELY(!tote_fits(job->to.type, start + s.count - 1)) && s.count)
      return tote_problem_in(job->name, TOTE_OVERFLOWS, s.element + s.count - 1, 0, job->to.type);
  }
  return tote_no_fault();
}

#endif
#endif

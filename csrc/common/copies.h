/* Writing an output segment by segment. A back end cuts the output into equal parts, whatever the
 * segments' lengths, and calls these rules on each stretch of a part. */
#ifndef TOTE_COMMON_COPIES_H
#define TOTE_COMMON_COPIES_H

#include "common/slots.h"

/* What a segment gets from its source. Under the last four, a source of -1 rows gives its start. */
#define TOTE_EACH_COPY_MODE(X)                                                                     \
  X(TOTE_FILL_COPY)    /* its rows, of which it has enough */                                      \
  X(TOTE_FILL_GATHER)  /* the row of it that the segment's index names */                          \
  X(TOTE_FILL_PAD)     /* its rows, then padding */                                                \
  X(TOTE_FILL_COMBINE) /* those, joined with `operand` and `second` */                             \
  X(TOTE_FILL_REPEAT)  /* its rows, again and again */                                             \
  X(TOTE_FILL_COUNT)   /* the integers from its start on */                                        \
  X(TOTE_FILL_NUMBER)  /* nothing: each INT64 is the segment's number */                           \
  X(TOTE_FILL_KEY)     /* its start, plus each of the indices at the segment's own place */        \
  X(TOTE_FILL_ANY_KEY) /* those plus 1; its start for -1; and the next key for any other index */  \
  X(TOTE_FILL_ARRAY)   /* the rows that it, as a remap of this kind, gives those indices */        \
  X(TOTE_FILL_HASH)

#define TOTE_LISTED(name) name,
typedef enum tote_copy_mode {
  TOTE_EACH_COPY_MODE(TOTE_LISTED) TOTE_COPY_MODE_COUNT
} tote_copy_mode;

typedef struct tote_copy_job {
  tote_copy_mode copy_mode;
  int64_t count;              /* of segments */
  const int64_t *csr_offsets; /* of the output. If NULL: */
  int64_t length;             /* the rows of each */
  int64_t gap;                /* the elements left alone between two gathered rows */
  const tote_source *sources; /* if NULL, all have `source` */
  tote_source source;
  int64_t width;
  int size;       /* of an element of `to` */
  tote_buffer to; /* its count is at least what is written */
  tote_view from;
  double padding;
  bool multiplies;
  const char *operand, *second;
  tote_view indices; /* which must be below the source's rows */
  tote_name name;    /* of them, or of the integers that are counted */
} tote_copy_job;

/* The elements before a segment. */
TOTE_INLINE int64_t tote_copied_before(const tote_copy_job *job, int64_t segment) {
  return (job->csr_offsets ? job->csr_offsets[segment] : segment * job->length) * job->width;
}

/* The segment that holds an element, which is `first` or a later one. */
TOTE_INLINE int64_t tote_segment_holding(const tote_copy_job *job, int64_t first, int64_t element) {
  const int64_t row = job->width == 1 ? element : element / job->width;
  if (!job->csr_offsets) return job->length == 1 ? row : row / job->length;
  return first ? tote_find_near(job->csr_offsets, first, job->count, row)
               : tote_find_segment(job->csr_offsets, 0, job->count, row);
}

/* Columns that are copied in every row. The strides are in bytes. */
typedef struct tote_strip {
  char *to;
  const char *from;
  int64_t to_stride, from_stride;
  int64_t width;   /* zeros follow, up to the next strip */
  int64_t addends; /* the strips up to this one that are summed here */
} tote_strip;

typedef struct tote_strip_job {
  int64_t rows, width; /* of all the outputs side by side */
  int64_t count;
  const int64_t *csr_offsets;
  const tote_strip *strips;
  tote_type type;
  int size;
} tote_strip_job;

#ifdef TOTE_LANES_ARE_DEFINED

/* An element of `size` bytes, over and over. */
TOTE_DEVICE_INLINE uint64_t tote_broadcast_bits(uint64_t bits, int size) {
  if (size == 1) return (uint8_t)bits * UINT64_C(0x0101010101010101);
  if (size == 2) return (uint16_t)bits * UINT64_C(0x0001000100010001);
  return size == 4 ? (uint32_t)bits * UINT64_C(0x100000001) : bits;
}

TOTE_DEVICE_INLINE uint64_t tote_padding_of(const tote_copy_job *job) {
  const tote_type type = job->to.type;
  if (!tote_is_float(type)) return tote_broadcast_bits((uint64_t)(int64_t)job->padding, job->size);
  if (type == TOTE_FP32) return tote_broadcast_bits(tote_bits_of((float)job->padding), 4);
  return tote_broadcast_bits(vu_first(vu_widen(tote_narrow(type, vf_set((float)job->padding)))), 2);
}

TOTE_DEVICE_INLINE vf tote_operate(bool multiplies, vf a, vf b) {
  if (multiplies) return a * b;
  return a + b;
}

/* `to` and `from` count bytes. A negative `from` stands for padding. */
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
    vf x = input ? tote_load(type, input, vec_slot) : vf_set((float)job->padding);
    if (operand) x = tote_operate(job->multiplies, tote_load(type, operand, vec_slot), x);
    if (second) x = tote_operate(job->multiplies, x, tote_load(type, second, vec_slot));
    tote_store(type, output, vec_slot, x);
  }
}

/* Some elements of one segment. */
typedef struct tote_stretch {
  int64_t segment;
  int64_t element, first; /* where it starts in the output, and in the segment */
  int64_t count;
  int64_t spare; /* the elements after it that this thread is yet to write, and so may spoil */
} tote_stretch;

/* Copies elements of the input. */
TOTE_DEVICE_INLINE void tote_move_from(const tote_copy_job *job, char *to, int64_t start,
                                       int64_t count, int64_t room) {
  tote_move(to, (const char *)job->from.data + start * job->size, count * job->size,
            tote_min(room, job->from.count - start) * job->size);
}

TOTE_DEVICE_INLINE void tote_repeat(const tote_copy_job *job, char *to, tote_source source,
                                    tote_stretch s) {
  const int64_t start = source.start * job->width, period = source.rows * job->width;
  if (period == 1 && job->size >= 4) {
    const tote_view words = {job->from.data, 1, job->size == 4 ? TOTE_INT32 : TOTE_INT64};
    tote_fill(to, tote_broadcast_bits((uint64_t)tote_int_at(words, start), job->size),
              s.count * job->size, (s.count + s.spare) * job->size);
    return;
  }
  for (int64_t at = s.first ? s.first % period : 0; s.count > 0; at = 0) {
    const int64_t part = tote_min(s.count, period - at);
    tote_move_from(job, to, start + at, part, s.count + s.spare);
    to += part * job->size;
    s.count -= part;
  }
}

TOTE_DEVICE_INLINE tote_fault tote_make_keys(const tote_copy_job *job, tote_source source,
                                             int64_t first, int64_t end) {
  int64_t *keys = (int64_t *)job->to.data, bad = 0;
  for (int64_t p = first; p < end; p++) {
    const int64_t id = tote_int_at(job->indices, p);
    keys[p] = (int64_t)((uint64_t)source.start + (uint64_t)id);
    bad |= tote_is_outside(id, source.rows);
  }
  if (!bad) return tote_no_fault();
  while (!tote_is_outside(tote_int_at(job->indices, first), source.rows)) first++;
  return tote_index_fault(job->name, job->indices, first, source.rows);
}

TOTE_DEVICE_INLINE void tote_make_any_keys(const tote_copy_job *job, tote_source source,
                                           int64_t first, int64_t end) {
  int64_t *keys = (int64_t *)job->to.data;
  for (int64_t p = first; p < end; p++) {
    const int64_t id = tote_int_at(job->indices, p);
    keys[p] = source.start + 1 + (id < -1 ? source.rows : tote_min(id, source.rows));
  }
}

/* `padding` comes from tote_padding_of. */
TOTE_DEVICE_INLINE tote_fault tote_write_stretch(tote_copy_mode copy_mode, const tote_copy_job *job,
                                                 uint64_t padding, tote_stretch s) {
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
  const int64_t held = tote_max(0, tote_min(s.count, source.rows * job->width - s.first));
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

/* The same for a strip in one row. `strip` is a copy of strips[index]. */
TOTE_DEVICE_INLINE void tote_write_strip(const tote_strip_job *job, const tote_strip *strip,
                                         int64_t index, int64_t row, int64_t first, int64_t count) {
  const int64_t offset = first * job->size;
  const int64_t held = tote_max(0, tote_min(count, strip->width - first));
  char *to = strip->to + row * strip->to_stride + offset;
  if (held < count) tote_fill(to + held * job->size, 0, (count - held) * job->size, 0);
  if (!held) return;
  if (strip->addends == 1) {
    tote_move(to, strip->from + row * strip->from_stride + offset, held * job->size, 0);
    return;
  }
  const tote_strip *addends = job->strips + index + 1 - strip->addends;
  uintptr_t addresses = (uintptr_t)to;
  for (int64_t a = 0; a < strip->addends; a++)
    addresses |= (uintptr_t)(addends[a].from + row * addends[a].from_stride + offset);
  const tote_row_fragment fragment = tote_row_fragment_at(held, 1, addresses, job->type);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    vf sum = vf_set(-0.0f);
    for (int64_t a = 0; a < strip->addends; a++)
      sum = sum +
            tote_load(job->type, addends[a].from + row * addends[a].from_stride + offset, vec_slot);
    tote_store(job->type, to, vec_slot, sum);
  }
}

#endif
#endif

/* This kernel quantizes, dequantizes or measures rows, with the codecs in common/codecs.h. */
#ifndef TOTE_CPU_KERNELS_QUANTIZE_H
#define TOTE_CPU_KERNELS_QUANTIZE_H

#include "cpu/kernels/prefetch.h"
#include "common/codecs.h"

/* Does the job's action on each selected group in turn. This path handles every scheme. */
TOTE_INLINE tote_fault quantize_groups(tote_scheme scheme, const tote_quantize_job *given,
                                       tote_quant_range groups) {
  /* This is a copy, so the compiler knows that no store can change it. */
  tote_quantize_job job = *given;
  job.scheme = scheme;
  /* Only a job that measures, or one with no rows, has no bytes. */
  if (!job.bytes && job.action != TOTE_MEASURE && job.action != TOTE_CHECK) return tote_no_fault();
  int64_t row = groups.first / job.groups, group = groups.first % job.groups;
  for (int64_t n = groups.first; n < groups.end; n++) {
    if ((tote_byte_row(&job, row) & groups.mask) == groups.match) {
      const tote_group_place place = tote_place_of(&job, row, group);
      const float refused =
          tote_quantize_group(scheme, &job, place, tote_row_fragment_of(place.width));
      if (TOTE_UNLIKELY(refused != 0.0f)) return tote_value_fault(given, row, refused);
    }
    if (++group == job.groups) {
      group = 0;
      row++;
    }
  }
  return tote_no_fault();
}

/* The integer codecs have a faster path for FP32 rows of one group. It does the same arithmetic on
 * four whole vectors at a time, and then on the rest. */
enum { FOUR = 4 * TOTE_VECTOR, READ_AHEAD = 8192 };

#define EACH_OF_FOUR(i) _Pragma("GCC unroll 4") for (int i = 0; (i) < 4; (i)++)
#define EACH_FOUR(column, width) for (int column = 0; (column) + FOUR <= (width); (column) += FOUR)
#define EACH_OTHER_VEC_SLOT(i, fragment)                                                           \
  for (int i = (fragment).width / FOUR * 4; (i) < (fragment).vec_slots; (i)++)

TOTE_INLINE tote_vec_slot whole_vec_slot(int column, int i) {
  return (tote_vec_slot){column + i * TOTE_VECTOR, TOTE_VECTOR};
}

/* Returns the extremes of an FP32 row, and prefetches the rows after it. */
TOTE_INLINE tote_extremes extremes_of(const char *values, tote_row_fragment fragment) {
  tote_extremes extremes = tote_no_extremes(),
                odd = extremes; /* two sets halve the dependency chain */
  EACH_FOUR (column, fragment.width) {
    EACH_OF_FOUR (i)
      if (i * sizeof(vf) % TOTE_LINE == 0)
        prefetch_line((uintptr_t)values + column * sizeof(float) + i * sizeof(vf) + READ_AHEAD);
    EACH_OF_FOUR (i)
      tote_extend(i % 2 ? &odd : &extremes, TOTE_FP32, values, whole_vec_slot(column, i));
  }
  EACH_OTHER_VEC_SLOT (i, fragment) {
    prefetch_line((uintptr_t)values + i * sizeof(vf) + READ_AHEAD);
    tote_extend(&extremes, TOTE_FP32, values, tote_vec_slot_at(fragment, i));
  }
  return (tote_extremes){vf_min(odd.low, extremes.low), vf_max(odd.high, extremes.high),
                         odd.poison + extremes.poison};
}

/* A tally holds the measures of up to TOTE_VECTOR consecutive rows, with the lanes of each row not
 * yet combined. Combining those of all the rows at once costs little more than those of one. */
typedef struct tally {
  vf magnitude[TOTE_VECTOR], largest_error[TOTE_VECTOR];
  vf squares[TOTE_VECTOR], error_squares[TOTE_VECTOR];
} tally;

OUT_OF_LINE void measure_with_scaling(const tote_quantize_job *job, int64_t row) {
  tote_measure_row(job->scheme, job, tote_place_of(job, row, 0),
                   tote_row_fragment_of((int)job->width));
}

/* Writes the measures of rows [first, end) from their tally, by scaling the sums and not the
 * values. A row whose squares may have left the range of FP32 is measured again, the general way.
 */
OUT_OF_LINE void store_tally(const tote_quantize_job *job, const tally *t, int64_t first,
                             int64_t end) {
  const vf magnitude = vf_largest_of_each(t->magnitude);
  const vf largest_error = vf_largest_of_each(t->largest_error);
  const vf squares = vf_sum_of_each(t->squares), error_squares = vf_sum_of_each(t->error_squares);
  for (int64_t i = 0; i < end - first; i++) {
    const float scale = tote_measure_scale(magnitude[i]);
    job->measures[first + i] =
        (tote_measure){magnitude[i], largest_error[i], squares[i] * scale * scale,
                       error_squares[i] * scale * scale};
    const bool is_in_range =
        squares[i] + error_squares[i] < 0x1p60f && (magnitude[i] > 0x1p-30f || magnitude[i] == 0);
    if (TOTE_UNLIKELY(!is_in_range)) measure_with_scaling(job, first + i);
  }
}

/* Adds the measures of one of rows [first, end) to a tally, and writes that out if it is full or
 * the row is the last. */
TOTE_INLINE void add_to_tally(const tote_quantize_job *job, tally *t, int64_t first, int64_t row,
                              int64_t end, tote_lane_measures m) {
  const uint64_t lane = (uint64_t)(row - first) % TOTE_VECTOR;
  t->magnitude[lane] = m.magnitude;
  t->largest_error[lane] = m.largest_error;
  t->squares[lane] = m.squares;
  t->error_squares[lane] = m.error_squares;
  if (lane == TOTE_VECTOR - 1 || row + 1 == end) store_tally(job, t, row - (int64_t)lane, row + 1);
}

/* Returns the codes of one vector of a row, and adds it to the row's measures. */
TOTE_INLINE vu encode_vector(const tote_quantize_job *job, const float *values, tote_fit fit,
                             tote_vec_slot vec_slot, tote_lane_measures *m) {
  const vf x = tote_load_floats(values, vec_slot);
  const vu codes = tote_codes_of(job->scheme, job, fit, x);
  tote_add_measures(x, x - tote_scale_codes(codes, vf_of_half_pair(fit.words[0])), vec_slot, 1.0f,
                    m);
  return codes;
}

/* Writes a row's codes, scale and bias, given its fit. It returns the row's measures, which cost
 * nothing where the caller ignores them, and which are valid only for schemes with an FP16 scale.
 */
TOTE_INLINE tote_lane_measures store_fitted(const tote_quantize_job *job, tote_group_place place,
                                            tote_row_fragment fragment, tote_fit fit) {
  const int bits = tote_scheme_bits(job->scheme);
  const float *values = (const float *)place.values;
  uint8_t *codes = tote_codes_in(job->scheme, job, place.bytes);
  tote_lane_measures m = {0};
  EACH_FOUR (column, fragment.width) {
    vu four[4];
    EACH_OF_FOUR (i) four[i] = encode_vector(job, values, fit, whole_vec_slot(column, i), &m);
    vu_store_four(bits, codes + tote_code_bytes(bits, column), four);
  }
  EACH_OTHER_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    tote_put_codes(bits, codes, vec_slot, encode_vector(job, values, fit, vec_slot, &m));
  }
  tote_store_fit(job->scheme, job, place, fit);
  return m;
}

/* Writes a row whose bias came out as -0, which tote_encode may have to make +0. */
OUT_OF_LINE void store_with_zero_bias(const tote_quantize_job *job, int64_t row, uint8_t *bytes) {
  tote_group_place place = tote_place_of(job, row, 0);
  place.bytes = bytes;
  tote_encode(job->scheme, job, place, tote_row_fragment_of(place.width));
}

/* Copies bytes, with non-temporal stores for the whole lines among them. */
OUT_OF_LINE void stream_bytes(uint8_t *to, const uint8_t *from, int64_t bytes) {
  const int64_t head = tote_min((int64_t)(-(uintptr_t)to % TOTE_LINE), bytes);
  const int64_t tail = bytes - (bytes - head) % TOTE_LINE;
  memcpy(to, from, (size_t)head);
  for (int64_t i = head; i < tail; i += sizeof(vf)) {
    vf x;
    memcpy(&x, from + i, sizeof x);
    vf_stream((float *)(to + i), x);
  }
  memcpy(to + tail, from + tail, (size_t)(bytes - tail));
  prefetch_line((uintptr_t)(to + 2 * bytes)); /* where the next call's tail lies */
}

/* Quantizes rows [first, end). A fit is a long dependency chain of divisions and roundings, so
 * TOTE_VECTOR rows are fitted at once, one in each lane. They are stored while the next are read,
 * which keeps memory busy. If it `measures`, it does so while the values are in registers. Returns
 * the first row that it leaves undone, which is before `end` only if some row overflows. */
TOTE_INLINE int64_t encode_rows(const tote_quantize_job *given, const tote_quantize_job *job,
                                bool measures, int64_t first, int64_t end) {
  enum { LONGEST_STAGED = 512, STAGED_ROWS = 16 };
  const tote_row_fragment fragment = tote_row_fragment_of((int)job->width);
  const int64_t stride = job->byte_stride;
  const bool stream = !measures && job->rows * job->value_stride >= STREAMING_FROM &&
                      !job->byte_rows.count && stride == job->group_bytes &&
                      stride <= LONGEST_STAGED;
  uint8_t stage[STAGED_ROWS * LONGEST_STAGED];
  vf lows[TOTE_VECTOR] = {0}, highs[TOTE_VECTOR] = {0};
  tote_scalings all = {0};
  tally measured = {0};
  int64_t done = first;
  for (int64_t row = first - TOTE_VECTOR; row < end; row++) {
    const uint64_t lane = (uint64_t)(row - first) % TOTE_VECTOR;
    if (row + TOTE_VECTOR < end) {
      const tote_extremes extremes =
          extremes_of(tote_place_of(job, row + TOTE_VECTOR, 0).values, fragment);
      lows[lane] = -extremes.low;
      highs[lane] = tote_highs(extremes);
    }
    if (row >= first) {
      if (!tote_is_finite(all.extent[lane])) break;
      tote_group_place place = tote_place_of(job, row, 0);
      if (stream) place.bytes = stage + (row - done) * stride;
      const tote_fit fit = {
          all.bias[lane], all.factor[lane], {all.words[0][lane], all.words[1][lane]}, false};
      const tote_lane_measures m = store_fitted(job, place, fragment, fit);
      if (TOTE_UNLIKELY(tote_is_minus_zero(fit.bias)))
        store_with_zero_bias(given, row, place.bytes);
      if (measures) add_to_tally(given, &measured, first, row, end, m);
      if (!stream || row + 1 - done == STAGED_ROWS || row + 1 == end) {
        if (stream) stream_bytes(job->bytes + done * stride, stage, (row + 1 - done) * stride);
        done = row + 1;
      }
    }
    if (lane == TOTE_VECTOR - 1)
      all = tote_fit_integers(job->scheme, -vf_largest_of_each(lows), vf_largest_of_each(highs));
  }
  if (stream) vf_stream_end();
  return done;
}

/* Encodes and measures rows of a width that is a constant. */
TOTE_INLINE int64_t encode_rows_of(int width, const tote_quantize_job *given, tote_quantize_job job,
                                   int64_t first, int64_t end) {
  job.width = width;
  return encode_rows(given, &job, true, first, end);
}

/* Encodes and measures rows. The commonest narrow ones have loops of their own, which take a
 * quarter less time. */
TOTE_INLINE int64_t encode_and_measure(const tote_quantize_job *given, const tote_quantize_job *job,
                                       int64_t first, int64_t end) {
  if (job->width == 16) return encode_rows_of(16, given, *job, first, end);
  if (job->width == 32) return encode_rows_of(32, given, *job, first, end);
  return encode_rows(given, job, true, first, end);
}

/* Dequantizes rows [row, end) to FP32. */
TOTE_INLINE void decode_rows(const tote_quantize_job *job, bool stream, int64_t row, int64_t end) {
  const tote_row_fragment fragment = tote_row_fragment_of((int)job->width);
  for (; row < end; row++) {
    const tote_group_place place = tote_place_of(job, row, 0);
    float *values = (float *)place.values;
    const tote_scaling scaling = tote_scaling_of(job->scheme, job, place.bytes);
    EACH_FOUR (column, fragment.width) {
      prefetch_line((uintptr_t)place.bytes +
                    (uintptr_t)tote_code_bytes(tote_scheme_bits(job->scheme), column) + READ_AHEAD);
      EACH_OF_FOUR (i) {
        const tote_vec_slot vec_slot = whole_vec_slot(column, i);
        const vf x = tote_decode(job->scheme, job, place.bytes, scaling, vec_slot);
        if (stream)
          vf_stream(values + vec_slot.column, x);
        else
          tote_store_floats(values, vec_slot, x);
      }
    }
    EACH_OTHER_VEC_SLOT (i, fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
      tote_store_floats(values, vec_slot,
                        tote_decode(job->scheme, job, place.bytes, scaling, vec_slot));
    }
  }
  if (stream) vf_stream_end();
}

/* Measures FP32 rows [first, end) in one pass each. */
TOTE_INLINE void measure_rows(const tote_quantize_job *given, const tote_quantize_job *job,
                              int64_t first, int64_t end) {
  const tote_scheme scheme = job->scheme;
  const tote_row_fragment fragment = tote_row_fragment_of((int)job->width);
  tally measured = {0};
  for (int64_t row = first; row < end; row++) {
    const tote_group_place place = tote_place_of(job, row, 0);
    tote_scaling scaling = {0};
    if (place.bytes) scaling = tote_scaling_of(scheme, job, place.bytes);
    tote_lane_measures m = {0};
    EACH_FOUR (column, fragment.width)
      EACH_OF_FOUR (i)
        tote_measure_vector(scheme, job, place, scaling, whole_vec_slot(column, i), 1.0f, &m);
    EACH_OTHER_VEC_SLOT (i, fragment)
      tote_measure_vector(scheme, job, place, scaling, tote_vec_slot_at(fragment, i), 1.0f, &m);
    add_to_tally(given, &measured, first, row, end, m);
  }
}

/* Copies the selected rows as raw bytes. Listed rows lie anywhere, so it prefetches them. */
static inline void copy_rows(const tote_quantize_job *job, tote_quant_range rows) {
  const row_stream stream = row_stream_of(job->bytes, job->byte_stride, job->width);
  const int64_t ahead = job->byte_rows.count ? rows_ahead(job->width) : rows.end;
  for (int64_t row = rows.first; row < rows.end; row++) {
    if (row + ahead < rows.end && (tote_byte_row(job, row + ahead) & rows.mask) == rows.match)
      prefetch_row(&stream, tote_byte_row(job, row + ahead), job->width);
    if ((tote_byte_row(job, row) & rows.mask) != rows.match) continue;
    const tote_group_place place = tote_place_of(job, row, 0);
    if (job->action == TOTE_DECODE)
      memmove(place.values, place.bytes, (size_t)job->width);
    else
      memmove(place.bytes, place.values, (size_t)job->width);
  }
}

/* Does the job's action on some groups, by the faster path where that applies, and returns the
 * first fault. */
TOTE_INLINE tote_fault quantize(tote_scheme scheme, const tote_quantize_job *given,
                                tote_quant_range groups) {
  tote_quantize_job job = *given;
  job.scheme = scheme;
  if (scheme == TOTE_SCHEME_COPY) {
    if (job.action != TOTE_CHECK && job.bytes) copy_rows(&job, groups);
    return tote_no_fault();
  }
  const bool is_for_tables = scheme <= TOTE_SCHEME_HFP8 || scheme == TOTE_SCHEME_PLAIN;
  if (is_for_tables && job.action == TOTE_MEASURE && job.value_type == TOTE_FP32) {
    job.value_type = TOTE_FP32;
    measure_rows(given, &job, groups.first, groups.end);
    return tote_no_fault();
  }
  if (tote_scales_many_rows_at_once(&job) && !groups.mask) {
    job.value_type = TOTE_FP32;
    if (job.action == TOTE_DECODE) {
      decode_rows(&job, worth_streaming(job.rows * job.value_stride, job.values, job.value_stride),
                  groups.first, groups.end);
      return tote_no_fault();
    }
    if (job.action == TOTE_ENCODE)
      groups.first = tote_measures_while_encoding(&job)
                         ? encode_and_measure(given, &job, groups.first, groups.end)
                         : encode_rows(given, &job, false, groups.first, groups.end);
  }
  return quantize_groups(scheme, given, groups);
}

#endif

/* The kernel that encodes, decodes or measures rows. */
#ifndef TOTE_CPU_KERNELS_CODING_H
#define TOTE_CPU_KERNELS_CODING_H

#include "cpu/kernels/prefetch.h"
#include "rules/codecs.h"

TOTE_RULE tote_fault code_groups(tote_scheme scheme, const tote_coding_job *shared,
                                 tote_groups groups) {
  /* A copy, which the compiler knows that no store can change. */
  tote_coding_job job = *shared;
  job.scheme = scheme;
  int64_t row = groups.first / job.groups, group = groups.first % job.groups;
  for (int64_t n = groups.first; n < groups.end; n++) {
    if ((tote_byte_row(&job, row) & groups.mask) == groups.match) {
      const tote_unit_place place = tote_place_of(&job, row, group);
      const float refused = tote_code(scheme, &job, place, tote_span_of(place.width));
      if (TOTE_UNLIKELY(refused != 0.0f)) return tote_value_fault(shared, row, refused);
    }
    if (++group == job.groups) {
      group = 0;
      row++;
    }
  }
  return tote_no_fault();
}

/* The integer codecs on whole FP32 rows take a faster way through the same rules: four whole
 * pieces at a time, and then the rest. */
enum { FOUR = 4 * TOTE_VECTOR, READ_AHEAD = 2048 };

#define EACH_OF_FOUR(i) _Pragma("GCC unroll 4") for (int i = 0; (i) < 4; (i)++)
#define EACH_FOUR(column, width) for (int column = 0; (column) + FOUR <= (width); (column) += FOUR)
#define EACH_OTHER_PIECE(i, span) for (int i = (span).width / FOUR * 4; (i) < (span).pieces; (i)++)

TOTE_RULE tote_piece whole_piece(int column, int i) {
  return (tote_piece){column + i * TOTE_VECTOR, TOTE_VECTOR};
}

TOTE_RULE tote_extremes extremes_of(const char *values, tote_span span) {
  tote_extremes extremes = tote_no_extremes();
  EACH_FOUR (column, span.width) {
    prefetch_pages(values + column * sizeof(float), FOUR * sizeof(float));
    EACH_OF_FOUR (i) tote_extend(&extremes, TOTE_FP32, values, whole_piece(column, i));
  }
  EACH_OTHER_PIECE (i, span) tote_extend(&extremes, TOTE_FP32, values, tote_piece_at(span, i));
  return extremes;
}

TOTE_RULE void store_fitted(const tote_coding_job *job, tote_unit_place place, tote_span span,
                            tote_fit fit) {
  const int bits = tote_scheme_bits(job->scheme);
  const float *values = (const float *)place.values;
  uint8_t *codes = tote_codes_in(job->scheme, job, place.bytes);
  EACH_FOUR (column, span.width) {
    vu four[4];
    EACH_OF_FOUR (i)
      four[i] =
          tote_codes_of(job->scheme, job, fit, tote_load_floats(values, whole_piece(column, i)));
    vu_store_four(bits, codes + tote_code_bytes(bits, column), four);
  }
  EACH_OTHER_PIECE (i, span) {
    const tote_piece piece = tote_piece_at(span, i);
    tote_put_codes(bits, codes, piece,
                   tote_codes_of(job->scheme, job, fit, tote_load_floats(values, piece)));
  }
  tote_store_fit(job->scheme, job, place, fit);
}

/* A fit is a long chain of divisions and roundings, so those of several rows run side by side.
 * Returns the first row that it leaves undone, because of an overflow. */
TOTE_RULE int64_t encode_rows(const tote_coding_job *job, int64_t row, int64_t end) {
  enum { ROWS = 4 };
  const tote_span span = tote_span_of((int)job->width);
  for (; row < end; row += ROWS) {
    const int count = (int)tote_min(ROWS, end - row);
    tote_range ranges[ROWS];
    tote_fit fits[ROWS];
    for (int r = 0; r < count; r++)
      ranges[r] = tote_range_of(extremes_of(tote_place_of(job, row + r, 0).values, span), span);
    for (int r = 0; r < count; r++) fits[r] = tote_fit_of(job->scheme, job, row + r, ranges[r]);
    for (int r = 0; r < count; r++) {
      if (fits[r].overflows) return row + r;
      store_fitted(job, tote_place_of(job, row + r, 0), span, fits[r]);
    }
  }
  return end;
}

TOTE_RULE void decode_rows(const tote_coding_job *job, bool stream, int64_t row, int64_t end) {
  const tote_span span = tote_span_of((int)job->width);
  for (; row < end; row++) {
    const tote_unit_place place = tote_place_of(job, row, 0);
    float *values = (float *)place.values;
    const tote_scaling scaling = tote_scaling_of(job->scheme, job, place.bytes);
    EACH_FOUR (column, span.width) {
      prefetch_line((uintptr_t)place.bytes +
                    (uintptr_t)tote_code_bytes(tote_scheme_bits(job->scheme), column) + READ_AHEAD);
      EACH_OF_FOUR (i) {
        const tote_piece piece = whole_piece(column, i);
        const vf x = tote_decode(job->scheme, job, place.bytes, scaling, piece);
        if (stream)
          vf_stream(values + piece.column, x);
        else
          tote_store_floats(values, piece, x);
      }
    }
    EACH_OTHER_PIECE (i, span) {
      const tote_piece piece = tote_piece_at(span, i);
      tote_store_floats(values, piece, tote_decode(job->scheme, job, place.bytes, scaling, piece));
    }
  }
  if (stream) vf_stream_end();
}

TOTE_RULE tote_fault code(tote_scheme scheme, const tote_coding_job *shared, tote_groups groups) {
  tote_coding_job job = *shared;
  if (scheme <= TOTE_SCHEME_INT2 && job.value_type == TOTE_FP32 && job.groups == 1 &&
      !groups.mask) {
    job.scheme = scheme;
    job.value_type = TOTE_FP32;
    if (job.action == TOTE_DECODE) {
      decode_rows(&job, worth_streaming(job.rows * job.value_stride, job.values, job.value_stride),
                  groups.first, groups.end);
      return tote_no_fault();
    }
    if (job.action == TOTE_ENCODE) groups.first = encode_rows(&job, groups.first, groups.end);
  }
  return code_groups(scheme, shared, groups);
}

#endif

/* The copy primitive writes an output that is divided into segments, each filled from a source of
 * its own. This file describes such a job, and common/copies.h carries it out. */
#ifndef TOTE_COMMON_COPY_JOB_H
#define TOTE_COMMON_COPY_JOB_H

#include "common/segments.h"

/* These are the ways to fill a segment, given its tote_source. In the last four, `indices` has an
 * id for each output element, and a source whose `rows` is -1 fills the segment with its `start`.
 */
#define TOTE_EACH_COPY_MODE(X)                                                                     \
  X(TOTE_FILL_COPY)    /* the source's rows, of which there are enough */                          \
  X(TOTE_FILL_GATHER)  /* the one row of the input that indices[segment] names */                  \
  X(TOTE_FILL_PAD)     /* the source's rows, and then padding */                                   \
  X(TOTE_FILL_COMBINE) /* as PAD, plus or times `operand` and `second` */                          \
  X(TOTE_FILL_REPEAT)  /* the source's rows, again and again */                                    \
  X(TOTE_FILL_COUNT)   /* the integers from the source's start on */                               \
  X(TOTE_FILL_NUMBER)  /* the segment's number, in each INT64 */                                   \
  X(TOTE_FILL_KEY)     /* each id's sort key; see tote_make_keys */                                \
  X(TOTE_FILL_ANY_KEY) /* the same, but no id is a fault; see tote_make_any_keys */                \
  X(TOTE_FILL_ARRAY)   /* each id's row, in the remap array that the source names */               \
  X(TOTE_FILL_HASH)    /* each id's row, in the remap hash that the source names */

#define TOTE_LISTED(name) name,
typedef enum tote_copy_mode {
  TOTE_EACH_COPY_MODE(TOTE_LISTED) TOTE_COPY_MODE_COUNT
} tote_copy_mode;

typedef struct tote_copy_job {
  tote_copy_mode copy_mode;
  int64_t count;              /* the number of segments */
  const int64_t *csr_offsets; /* where each segment starts in the output, in rows; or NULL */
  int64_t length;             /* the rows of every segment, if there are no offsets */
  int64_t gap;                /* the elements left alone between two gathered rows */
  const tote_source *sources; /* one for each segment. If NULL, all use `source`. */
  tote_source source;
  int64_t width;  /* the elements of a row */
  int size;       /* the bytes of an element of `to` */
  tote_buffer to; /* may be longer than what is written */
  tote_view from;
  double padding;
  bool multiplies;              /* TOTE_FILL_COMBINE multiplies instead of adding. */
  const char *operand, *second; /* optional; laid out as `to` and as `from` */
  tote_view indices;            /* Each must be below its source's rows. */
  tote_name name; /* what a fault calls the indices, or the output of TOTE_FILL_COUNT */
} tote_copy_job;

/* Returns the number of output elements before a segment. */
TOTE_INLINE int64_t tote_copied_before(const tote_copy_job *job, int64_t segment) {
  return (job->csr_offsets ? job->csr_offsets[segment] : segment * job->length) * job->width;
}

/* Returns the segment that holds an output element. It must be `first` or a later one. */
TOTE_INLINE int64_t tote_segment_holding(const tote_copy_job *job, int64_t first, int64_t element) {
  const int64_t row = job->width == 1 ? element : element / job->width;
  if (!job->csr_offsets) return job->length == 1 ? row : row / job->length;
  return first ? tote_find_near(job->csr_offsets, first, job->count, row)
               : tote_find_segment(job->csr_offsets, 0, job->count, row);
}

#endif

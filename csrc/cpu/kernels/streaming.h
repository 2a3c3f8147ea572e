/* These kernels copy into an output with non-temporal stores, which spare fetching each line before
 * it is written. They take the place of a copy's or a strip job's usual kernel if that is large. */
#ifndef TOTE_CPU_KERNELS_STREAMING_H
#define TOTE_CPU_KERNELS_STREAMING_H

#include "cpu/simd/lanes.h"

#include "cpu/kernels/prefetch.h"
#include "cpu/primitives.h"

enum { STREAMED_STRETCH = 256 }; /* A shorter stretch has too few whole lines. */

/* Tells whether to stream an output of this many bytes, which is written in so many stretches. One
 * that could stay in the caches is not streamed: the copy would be faster, but the operator that
 * reads it next would lose more. */
TOTE_INLINE bool streams(int64_t bytes, int64_t stretches) {
  return bytes >= STREAMING_FROM && bytes / stretches >= STREAMED_STRETCH;
}

/* Does what write_bytes does, but streams the whole lines. With a `step` of 0, `from` is a vector.
 */
TOTE_INLINE void stream_stretch(char *to, const char *from, int64_t step, int64_t bytes) {
  int64_t done = tote_min((int64_t)(-(uintptr_t)to % TOTE_LINE), bytes);
  if (done) write_bytes(to, from, step, done, 0);
  for (; done + TOTE_LINE <= bytes; done += TOTE_LINE) {
    if (step) tote_prefetch_ahead(from + done);
    for (int i = 0; i < TOTE_LINE; i += (int)sizeof(vf)) {
      vf x;
      memcpy(&x, from + (done + i) * step, sizeof x);
      vf_stream((float *)(to + done + i), x);
    }
  }
  if (step) tote_prefetch_ahead(from + done);
  if (done < bytes) write_bytes(to + done, from + done * step, step, bytes - done, 0);
}

/* Tells whether to stream a copy job. Its rows must fill whole lines, and any padding be zeros. */
TOTE_INLINE bool streams_copy(tote_copy_mode copy_mode, const tote_copy_job *job,
                              uint64_t padding) {
  return (copy_mode == TOTE_FILL_COPY || copy_mode == TOTE_FILL_PAD) && !padding &&
         ((uintptr_t)job->to.data | (uint64_t)(job->width * job->size)) % TOTE_LINE == 0 &&
         streams(tote_copied_before(job, job->count) * job->size, job->count);
}

/* Does what tote_write_chunk does, for such a job. */
TOTE_INLINE void stream_chunk(tote_copy_mode copy_mode, const tote_copy_job *job,
                              tote_segment_chunk s) {
  const tote_source source = job->sources ? job->sources[s.segment] : job->source;
  const int64_t size = job->size,
                held = copy_mode == TOTE_FILL_PAD ? tote_held_in(job, source, s) : s.count;
  const vf zeros = vf_set(0.0f);
  char *to = (char *)job->to.data + s.element * size;
  if (held)
    stream_stretch(to, (const char *)job->from.data + (source.start * job->width + s.first) * size,
                   1, held * size);
  stream_stretch(to + held * size, (const char *)&zeros, 0, (s.count - held) * size);
}

/* Streams one row of a strip that is a plain copy. Its neighbours share the lines at its ends, so
 * those are written as usual, and the last one of the next row is prefetched. */
TOTE_INLINE void stream_strip(const tote_strip *strip, int64_t row, int64_t bytes) {
  char *to = strip->to + row * strip->to_stride;
  prefetch_line((uintptr_t)to + (uint64_t)(strip->to_stride + bytes));
  stream_stretch(to, strip->from + row * strip->from_stride, 1, bytes);
}

#endif

/* This file checks a checkpoint against its checksum, on all threads.
 *
 * Each tensor has a hash of its own, so threads start on different tensors. A hash must take its
 * bytes in order, so threads that share a tensor read their blocks concurrently and then hash them
 * one after another. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "core/system.h"

enum {
  BLOCK = 1 << 19, /* A block is still in the L2 cache when it is hashed. */
  POLLS = 1 << 19  /* This many polls take as long as hashing a few blocks. */
};

/* Tracks a range of the file that has one hash: a tensor, or the header. */
typedef struct hashed_range {
  tote_read_range read; /* Where `to` is NULL, the bytes only pass through a thread's buffer. */
  atomic_int_fast64_t claimed; /* the bytes that threads have started to read */
  atomic_int_fast64_t hashed;  /* the bytes in `hash`; it changes under the verifier's mutex */
  tote_hash hash;
} hashed_range;

typedef struct verifier {
  int file;
  hashed_range *ranges;
  const tote_read_range *kept; /* in the order of their offsets */
  int64_t kept_count;
  int64_t readers; /* the most threads that share a range */
  char *buffers;   /* a block for each thread */
  pthread_mutex_t mutex;
  pthread_cond_t progress;
  tote_status status; /* of the first read that failed, whose message follows */
  char message[TOTE_MESSAGE_SIZE];
} verifier;

/* Waits until all of a range before `start` is hashed. Returns false once any read has failed. */
static bool wait_for_earlier_blocks(verifier *v, const hashed_range *range, int64_t start,
                                    tote_status read) {
  /* Waking a thread takes longer than hashing a block, so it polls before it sleeps. */
  for (int i = 0; i < POLLS && atomic_load(&range->hashed) < start; i++) continue;
  (void)pthread_mutex_lock(&v->mutex);
  if (read != TOTE_OK && v->status == TOTE_OK) {
    v->status = read;
    (void)snprintf(v->message, sizeof v->message, "%s", tote_last_error());
    (void)pthread_cond_broadcast(&v->progress);
  }
  while (v->status == TOTE_OK && atomic_load(&range->hashed) < start)
    (void)pthread_cond_wait(&v->progress, &v->mutex);
  const bool is_ok = v->status == TOTE_OK;
  (void)pthread_mutex_unlock(&v->mutex);
  return is_ok;
}

/* Claims, reads and hashes blocks of one range until none is left. A thread waits only for blocks
 * that running threads have claimed, so tasks may run in any order, or one after another. */
static void hash_blocks(void *argument, int64_t task, int32_t worker) {
  verifier *v = argument;
  hashed_range *range = &v->ranges[task / v->readers];
  char *own_buffer = tote_first_line(v->buffers) + (size_t)worker * BLOCK;
  /* Bytes that go into a table are claimed in blocks that end on its huge pages. Two threads that
   * faulted on one new page would each have the kernel zero it. */
  const int64_t block = range->read.to ? TOTE_HUGE_PAGE : BLOCK;
  const int64_t lead = (int64_t)((uintptr_t)range->read.to % TOTE_HUGE_PAGE);
  for (int64_t claim = 0;
       (claim = atomic_fetch_add(&range->claimed, block) - lead) < range->read.bytes;) {
    const int64_t start = tote_max(claim, 0),
                  bytes = tote_min(claim + block, range->read.bytes) - start;
    char *buffer = range->read.to ? range->read.to + start : own_buffer;
    const tote_status read = tote_file_read(v->file, range->read.offset + start, buffer, bytes);
    if (!wait_for_earlier_blocks(v, range, start, read)) return;
    tote_hash_add(&range->hash, buffer, bytes);
    (void)pthread_mutex_lock(&v->mutex);
    atomic_store(&range->hashed, start + bytes);
    (void)pthread_cond_broadcast(&v->progress);
    (void)pthread_mutex_unlock(&v->mutex);
  }
}

/* Orders read ranges, and also hashed ranges, whose first member is one. */
static int compare_offsets(const void *a, const void *b) {
  const int64_t first = ((const tote_read_range *)a)->offset;
  const int64_t second = ((const tote_read_range *)b)->offset;
  return (first > second) - (first < second);
}

/* Hashes every tensor and the header, and compares the sum of the hashes with the stored
 * checksum. */
static tote_status compare_sums(const tote_checkpoint *c, const tote_thread_pool *thread_pool,
                                verifier *v) {
  const int64_t count = c->tensor_count + 1;
  for (int64_t i = 0; i < c->tensor_count; i++)
    v->ranges[i].read = (tote_read_range){c->tensors[i].offset, c->tensors[i].bytes, NULL};
  v->ranges[count - 1].read =
      (tote_read_range){TOTE_CHECKSUM_START, c->data_start - TOTE_CHECKSUM_START, NULL};
  /* In the file's order, each thread reads on from where it was, and fills new pages of its own. */
  qsort(v->ranges, (size_t)count, sizeof *v->ranges, compare_offsets);
  for (hashed_range *range = v->ranges; range < v->ranges + count; range++) {
    const tote_read_range *kept =
        v->kept_count
            ? bsearch(&range->read, v->kept, (size_t)v->kept_count, sizeof *kept, compare_offsets)
            : NULL;
    if (kept) range->read.to = kept->to;
    range->hash = tote_hash_start((uint64_t)range->read.offset);
    v->readers = tote_max(v->readers,
                          tote_min(tote_divide_up(range->read.bytes, BLOCK), thread_pool->threads));
  }
  tote_parallel_for(thread_pool, count * v->readers, hash_blocks, v);
  if (v->status != TOTE_OK) return tote_fail(v->status, "%s", v->message);

  uint64_t sum = 0;
  for (int64_t i = 0; i < count; i++) sum += tote_hash_value(&v->ranges[i].hash);
  char wanted[TOTE_PREFIX_BYTES + 1], found[TOTE_PREFIX_BYTES];
  (void)snprintf(wanted, sizeof wanted, TOTE_PREFIX, sum);
  TOTE_TRY(tote_file_read(c->file, TOTE_LENGTH_BYTES, found, sizeof found));
  TOTE_REQUIRE_IN_FILE(!memcmp(found, wanted, sizeof found),
                       "it does not match its checksum, so it was damaged or changed after it was "
                       "saved" TOTE_RESTORE_ADVICE
                       ", or if you changed it, save it without the metadata "
                       "entry \"tote_checksum\"");
  return TOTE_OK;
}

tote_thread_pool tote_host_threads(const tote_context *context) {
  return context && context->options.backend == TOTE_BACKEND_CPU
             ? context->thread_pool
             : (tote_thread_pool){.threads = tote_default_threads()};
}

tote_status tote_read_and_verify(const tote_context *context, const tote_checkpoint *c,
                                 tote_read_range *kept, int64_t kept_count) {
  if (kept_count) qsort(kept, (size_t)kept_count, sizeof *kept, compare_offsets);
  const tote_thread_pool thread_pool =
      c->file_bytes > BLOCK ? tote_host_threads(context) : (tote_thread_pool){.threads = 1};
  verifier v = {.file = c->file,
                .kept = kept,
                .kept_count = kept_count,
                .ranges = calloc((size_t)c->tensor_count + 1, sizeof *v.ranges),
                .buffers = malloc((size_t)thread_pool.threads * BLOCK + TOTE_LINE_SLACK),
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .progress = PTHREAD_COND_INITIALIZER};
  errno = ENOMEM;
  const tote_status status =
      v.ranges && v.buffers ? compare_sums(c, &thread_pool, &v) : tote_fail_to("verify it");
  (void)pthread_cond_destroy(&v.progress);
  (void)pthread_mutex_destroy(&v.mutex);
  free(v.ranges);
  free(v.buffers);
  return status;
}

tote_status tote_verify(const tote_context *context, const tote_checkpoint *c) {
  return c->has_checksum ? tote_read_and_verify(context, c, NULL, 0) : TOTE_OK;
}

tote_status tote_checkpoint_verify(const tote_checkpoint *checkpoint) {
  TOTE_REQUIRE_POINTER(checkpoint);
  const tote_status status =
      checkpoint->has_checksum
          ? tote_verify(NULL, checkpoint)
          : tote_fail(TOTE_BAD_FILE, "it has no checksum to verify, since %s; leave this check out",
                      checkpoint->format ? "another program saved it again"
                                         : "Tote did not write it");
  return tote_with_path(checkpoint->path, status);
}

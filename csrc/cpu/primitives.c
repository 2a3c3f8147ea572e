/* This file implements core/primitives.h for the CPU, by dividing each primitive among threads. */
#include "cpu/primitives.h"

#include <stdatomic.h>

#include "cpu/cpu.h"
#include "cpu/sort.h"

enum {
  LONGEST_RANGE = 1 << 30, /* a row fragment counts in ints */
  BYTES_PER_ELEMENT = 8,   /* what a copy moves in the time that tote_task_count gives an element */
  MOST_SCAN_SHARES = 64
};

static const tote_primitive_kernels *kernels_of(const tote_pipeline *pipeline) {
  return tote_kernels_of(pipeline->context)->primitives;
}

/* Records a fault, if there is one, and makes the pipeline's later stages idle. */
static tote_status record(tote_pipeline *pipeline, tote_fault fault) {
  if (fault.kind == TOTE_FAULT_NONE) return TOTE_OK;
  if (fault.kind == TOTE_FAULT_ARRAY) fault.feature = pipeline->entry;
  pipeline->idle = tote_cpu_faulted(pipeline->context, fault);
  return TOTE_OK;
}

static tote_status begin(tote_pipeline *pipeline, int64_t bytes) {
  return tote_reserve(pipeline->context, bytes);
}

static tote_status upload(tote_pipeline *pipeline, const void **words, int64_t count) {
  (void)pipeline, (void)words, (void)count;
  return TOTE_OK;
}

/* ---- Ranges */

typedef struct ranges {
  tote_range_kernel *kernel;
  const void *job;
} ranges;

/* Runs a kernel over a range of any length, and returns its first fault. */
static tote_fault first_fault(const ranges *r, int64_t first, int64_t end) {
  for (; end - first > LONGEST_RANGE; first += LONGEST_RANGE) {
    const tote_fault fault = r->kernel(r->job, first, first + LONGEST_RANGE);
    if (fault.kind != TOTE_FAULT_NONE) return fault;
  }
  return r->kernel(r->job, first, end);
}

static int64_t has_fault(const void *argument, int64_t first, int64_t end) {
  return first_fault(argument, first, end).kind != TOTE_FAULT_NONE;
}

/* Runs a kernel over [0, count) on as many threads as `elements` of work call for. The threads only
 * say whether there is a fault. If there is, one thread runs it all again, so that the fault
 * recorded is always the first. */
static tote_status run(tote_pipeline *pipeline, tote_range_kernel *kernel, const void *job,
                       int64_t count, int64_t elements) {
  const tote_thread_pool *thread_pool = &pipeline->context->thread_pool;
  const ranges r = {kernel, job};
  if (count == 0) return TOTE_OK;
  if (tote_task_count(thread_pool, elements) > 1 &&
      !tote_parallel_sum(thread_pool, count, elements, has_fault, &r))
    return TOTE_OK;
  return record(pipeline, first_fault(&r, 0, count));
}

static tote_status map(tote_pipeline *pipeline, const tote_map_job *job) {
  const int64_t elements = tote_min(job->items, INT32_MAX) * tote_min(job->cost, INT32_MAX);
  return run(pipeline, kernels_of(pipeline)->map[job->map], job->arguments, job->items, elements);
}

static tote_status copy(tote_pipeline *pipeline, const tote_copy_job *job) {
  const int64_t count = tote_copied_before(job, job->count);
  return run(pipeline, kernels_of(pipeline)->copy[job->copy_mode], job, count,
             count * job->size / BYTES_PER_ELEMENT + job->count * 4);
}

static tote_status strips(tote_pipeline *pipeline, const tote_strip_job *job) {
  const int64_t count = job->rows * job->width;
  return run(pipeline, kernels_of(pipeline)->strips, job, count,
             count * job->size / BYTES_PER_ELEMENT + job->rows * job->count * 2);
}

/* Inserts ids into hashes. One thread takes each table, and inserts its ids in order. */
static tote_status insert(tote_pipeline *pipeline, const tote_insert *job) {
  const int64_t features = job->ranges.keyed.features;
  const tote_map_job each_feature = {TOTE_MAP_insert, job, features,
                                     1 + 16 * (job->ids.count / features), 0};
  return pipeline->idle ? TOTE_OK : map(pipeline, &each_feature);
}

/* ---- Inverses */

typedef struct invert_args {
  const tote_primitive_kernels *kernels;
  const tote_invert *job;
  int64_t shares;
  atomic_bool has_gap;
} invert_args;

static void invert_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  invert_args *v = argument;
  const int64_t count = v->job->inverse.count;
  if (!v->kernels->invert_range(v->job, tote_range_start(count, share, v->shares),
                                tote_range_start(count, share + 1, v->shares)))
    atomic_store_explicit(&v->has_gap, true, memory_order_relaxed);
}

/* Inverts a permutation, with each thread filling its own range of the result. If that leaves a
 * gap, the two maps run on one thread to find the fault. */
static tote_status invert(tote_pipeline *pipeline, const tote_invert *job) {
  const tote_thread_pool *thread_pool = &pipeline->context->thread_pool;
  const int64_t count = job->inverse.count;
  invert_args v = {kernels_of(pipeline), job,
                   tote_min(tote_task_count(thread_pool, count / 2), thread_pool->threads), false};
  v.shares = tote_max(v.shares, tote_divide_up(count, LONGEST_RANGE));
  tote_parallel_for(thread_pool, v.shares, invert_share, &v);
  if (!v.has_gap) return TOTE_OK;
  memset(job->inverse.data, -1, (size_t)(count * tote_type_size(job->inverse.type)));
  const tote_fault fault = v.kernels->map[TOTE_MAP_invert](job, 0, count);
  return record(pipeline, fault.kind ? fault : v.kernels->map[TOTE_MAP_find_gaps](job, 0, count));
}

/* ---- Scans */

typedef struct scan_args {
  const tote_primitive_kernels *kernels;
  const tote_scan_job *job;
  int64_t shares;
  uint64_t sums[MOST_SCAN_SHARES];
  atomic_bool doubtful;
} scan_args;

static void sum_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  scan_args *s = argument;
  s->sums[share] =
      s->kernels->sum_range(s->job->from, tote_range_start(s->job->length, share, s->shares),
                            tote_range_start(s->job->length, share + 1, s->shares));
}

static void scan_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  scan_args *s = argument;
  uint64_t before = 0;
  for (int64_t i = 0; i < share; i++) before += s->sums[i];
  if (!s->kernels->scan_range(s->job, 0, tote_range_start(s->job->length, share, s->shares),
                              tote_range_start(s->job->length, share + 1, s->shares), before))
    atomic_store_explicit(&s->doubtful, true, memory_order_relaxed);
}

/* Scans one long row in two passes: each share is summed, and then scanned from the sum before it.
 * Returns false if the caller must scan instead, because there are several rows, the row is too
 * short to be worth reading twice, or it may have a fault. */
static bool scan_in_parallel(tote_pipeline *pipeline, const tote_scan_job *job) {
  const tote_thread_pool *thread_pool = &pipeline->context->thread_pool;
  const int64_t shares =
      tote_min(tote_task_count(thread_pool, job->length / 8), thread_pool->threads);
  if (job->rows > 1 || shares == 1) return false;
  scan_args s = {kernels_of(pipeline), job, tote_min(shares, MOST_SCAN_SHARES), {0}, false};
  tote_parallel_for(thread_pool, s.shares, sum_share, &s);
  tote_parallel_for(thread_pool, s.shares, scan_share, &s);
  return !s.doubtful;
}

static tote_status scan(tote_pipeline *pipeline, const tote_scan_job *job) {
  if (pipeline->idle) return TOTE_OK;
  if (!scan_in_parallel(pipeline, job))
    TOTE_TRY(run(pipeline, kernels_of(pipeline)->scan_rows, job, job->rows,
                 job->rows * job->length / 2));
  if (pipeline->idle || job->rows > 1) return TOTE_OK;
  const int64_t last = job->length + job->lead - 1;
  return record(pipeline, tote_end_scan(job, tote_int_at(tote_view_of(job->to), last)));
}

/* ---- Sorts */

typedef struct sorting {
  const tote_sort_job *job;
  tote_sorter sorter;
  atomic_int_fast64_t *bits; /* the OR of all keys, which bounds the bits to sort by */
} sorting;

static tote_fault make_items(const void *argument, int64_t first, int64_t end) {
  const sorting s = *(const sorting *)argument;
  const tote_sort_job job = *s.job;
  int64_t bits = 0;
  for (int64_t i = first; i < end; i++) {
    const int64_t key = tote_int_at(job.keys, i);
    if (tote_is_outside(key, job.limit)) return tote_index_fault(job.name, job.keys, i, job.limit);
    s.sorter.items[i] = (tote_sort_item){key, {(uint32_t)i, 0}};
    bits |= key;
  }
  atomic_fetch_or_explicit(s.bits, bits, memory_order_relaxed);
  return tote_no_fault();
}

static tote_fault read_items(const void *argument, int64_t first, int64_t end) {
  const sorting *s = argument;
  for (int64_t i = first; i < end; i++) {
    s->job->sorted[i] = s->sorter.items[i].row;
    s->job->order[i] = s->sorter.items[i].term.source;
  }
  return tote_no_fault();
}

static tote_status sort(tote_pipeline *pipeline, const tote_sort_job *job) {
  const tote_thread_pool *thread_pool = &pipeline->context->thread_pool;
  const int64_t count = job->keys.count;
  atomic_int_fast64_t bits = 0;
  sorting s = {.job = job, .bits = &bits};
  s.sorter.items = tote_pipeline_alloc(pipeline, count, sizeof(tote_sort_item));
  s.sorter.spare = tote_pipeline_alloc(pipeline, count, sizeof(tote_sort_item));
  s.sorter.counts =
      tote_pipeline_alloc(pipeline, (int64_t)thread_pool->threads * TOTE_DIGITS, sizeof(uint32_t));
  if (!pipeline->idle) TOTE_TRY(run(pipeline, make_items, &s, count, count));
  if (pipeline->idle) return TOTE_OK;
  tote_sort(thread_pool, &s.sorter, count, bits);
  return run(pipeline, read_items, &s, count, count);
}

/* ---- Partitions */

typedef struct partition_args {
  const tote_partition_job *job;
  tote_partition_kernel *kernel;
  int64_t shares, stride;
  int64_t *counters; /* [share][bucket] */
} partition_args;

/* Returns the first bag of a share. Shares have about as many ids each. */
static int64_t first_bag(const partition_args *p, int64_t share) {
  const tote_partition_job *job = p->job;
  if (share == 0 || share == p->shares) return share ? job->bag_count : 0;
  return tote_find_segment(job->bags, 0, job->bag_count,
                           tote_range_start(job->in.ids.count, share, p->shares));
}

static void partition_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  const partition_args *p = argument;
  p->kernel(p->job, first_bag(p, share), first_bag(p, share + 1), p->counters + share * p->stride);
}

/* Bucketizes with a counting sort. Each share counts its ids in each bucket, the counts become
 * starting places, and each share then writes its ids. */
static tote_status partition(tote_pipeline *pipeline, const tote_partition_job *job) {
  const tote_thread_pool *thread_pool = &pipeline->context->thread_pool;
  partition_args p = {job, kernels_of(pipeline)->count_buckets,
                      tote_min(job->bag_count, tote_task_count(thread_pool, job->in.ids.count * 4)),
                      tote_round_up(job->in.buckets, 2 * TOTE_LINE / sizeof(int64_t)), NULL};
  p.counters = tote_pipeline_alloc(pipeline, p.shares * p.stride, sizeof(int64_t));
  if (pipeline->idle) return TOTE_OK;
  tote_parallel_for(thread_pool, p.shares, partition_share, &p);
  for (int64_t bucket = 0, place = 0; bucket < job->in.buckets; bucket++) {
    for (int64_t i = bucket; i < p.shares * p.stride; i += p.stride) {
      const int64_t count = p.counters[i];
      p.counters[i] = place;
      place += count;
    }
  }
  p.kernel = kernels_of(pipeline)->deliver;
  tote_parallel_for(thread_pool, p.shares, partition_share, &p);
  return TOTE_OK;
}

const tote_primitives tote_cpu_primitives = {begin, map,  copy,      strips, invert,
                                             scan,  sort, partition, insert, upload};

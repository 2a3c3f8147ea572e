/* The table of patterns, and those that stand on the vendor's sort. */
#include "gpu/primitives.h"

#include "gpu/runtime.h"
#include "gpu/sort.h"

static tote_status begin(tote_pipeline *pipeline, int64_t bytes) {
  TOTE_TRY(tote_core->reserve(pipeline->context, bytes));
  return tote_gpu_begin(pipeline->context);
}

static int64_t bytes_of(tote_buffer ints) { return ints.count * (ints.type == TOTE_INT64 ? 8 : 4); }

static tote_status invert(tote_pipeline *pipeline, const tote_invert *job) {
  const tote_buffer to = job->inverse;
  TOTE_TRY(tote_gpu_fill(pipeline->context, to.data, 0xff, bytes_of(to)));
  const tote_map_job scatter = {TOTE_MAP_invert, job, to.count, 1, 0};
  const tote_map_job check = {TOTE_MAP_find_gaps, job, to.count, 1, 0};
  TOTE_TRY(tote_gpu_map(pipeline, &scatter));
  return tote_gpu_map(pipeline, &check);
}

static tote_status upload(tote_pipeline *pipeline, const void **words, int64_t count) {
  void *to = tote_pipeline_alloc(pipeline, count, sizeof(int64_t));
  if (pipeline->idle) return TOTE_OK;
  TOTE_TRY(tote_gpu_upload(pipeline->context, to, *words, count));
  *words = to;
  return TOTE_OK;
}

/* ---- Sorts */

template <typename Job> struct sorting {
  Job job;
  tote_pairs pairs;
};

/* Runs `before` to make keys below `limit`, sorts them, and runs `after` to use the result. */
template <typename Job>
static tote_status sort_between(tote_pipeline *pipeline, const Job &job, int64_t count,
                                int64_t limit, void (*before)(tote_stage<sorting<Job>>),
                                void (*after)(tote_stage<sorting<Job>>)) {
  sorting<Job> s = {job, {}};
  TOTE_TRY(tote_gpu_size_pairs(pipeline->context, count, limit - 1, &s.pairs));
  tote_place_pairs(&s.pairs, tote_pipeline_alloc, pipeline);
  if (pipeline->idle) return TOTE_OK;
  TOTE_TRY(tote_launch(pipeline, before, tote_blocks(count), s));
  TOTE_TRY(tote_gpu_sort(pipeline->context, &s.pairs));
  return tote_launch(pipeline, after, tote_blocks(count), s);
}

TOTE_KERNEL make_pairs(TOTE_ARGUMENT(tote_stage<sorting<tote_sort_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    link.faulted(tote_index_fault(job.name, job.keys, i, job.limit));
    tote_set_pair(pairs, i, tote_int_at(job.keys, i), i);
  }
}

TOTE_KERNEL read_pairs(TOTE_ARGUMENT(tote_stage<sorting<tote_sort_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    job.sorted[i] = tote_pair_key(pairs, i);
    job.order[i] = pairs.values[0][i];
  }
}

static tote_status sort(tote_pipeline *pipeline, const tote_sort_job *job) {
  return sort_between(pipeline, *job, job->keys.count, job->limit, make_pairs, read_pairs);
}

/* ---- Partitions. A thread takes an id, so the lengths of the bags do not matter. */

TOTE_DEVICE tote_sent send(const tote_partition_job &job, int64_t position, int64_t *bag) {
  *bag = tote_find_segment(job.bags, 0, job.bag_count, position);
  const int64_t feature = tote_find_segment(job.features, 0, job.feature_count, *bag);
  return tote_send(&job.in, job.blockings + feature, position);
}

TOTE_KERNEL count_buckets(TOTE_ARGUMENT(tote_stage<sorting<tote_partition_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (position, pairs.count, 1) {
    int64_t bag = 0;
    const uint64_t bucket = send(job, position, &bag).bucket;
    tote_set_pair(pairs, position, static_cast<int64_t>(bucket), position);
    /* No length reaches 2^31, so the low half of a long one will do. */
    const int words = job.out.lengths.type == TOTE_INT64 ? 2 : 1;
    atomicAdd(
        static_cast<uint32_t *>(job.out.lengths.data) + (bucket * job.bag_count + bag) * words, 1u);
  }
}

TOTE_KERNEL deliver(TOTE_ARGUMENT(tote_stage<sorting<tote_partition_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (place, pairs.count, 1) {
    int64_t bag = 0;
    const int64_t position = pairs.values[0][place];
    const tote_sent sent = send(job, position, &bag);
    tote_deliver(&job, position, job.bags[bag], sent, place);
  }
}

static tote_status partition(tote_pipeline *pipeline, const tote_partition_job *job) {
  TOTE_TRY(tote_gpu_zero(pipeline->context, job->out.lengths.data, bytes_of(job->out.lengths)));
  return sort_between(pipeline, *job, job->in.ids.count, job->in.buckets, count_buckets, deliver);
}

/* ---- The table */

const tote_primitives *tote_gpu_primitives() {
  static const tote_primitives primitives = {tote_on_device<begin>,
                                             tote_on_device<tote_gpu_map>,
                                             tote_on_device<tote_gpu_copy>,
                                             tote_on_device<tote_gpu_strips>,
                                             tote_on_device<invert>,
                                             tote_on_device<tote_gpu_running_sums>,
                                             tote_on_device<sort>,
                                             tote_on_device<partition>,
                                             tote_on_device<tote_gpu_insert>,
                                             tote_on_device<upload>};
  return &primitives;
}

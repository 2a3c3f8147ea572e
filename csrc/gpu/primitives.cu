/* This file has the GPU's table of primitives, the small ones among them, and those that are built
 * on the radix sort. No kernel here uses shared memory. */
#include "gpu/primitives.h"

#include "gpu/runtime.h"
#include "gpu/sort.h"

/* Starts a pipeline: reserves its scratch memory, and clears the last call's faults. */
static tote_status begin(tote_pipeline *pipeline, int64_t bytes) {
  TOTE_TRY(tote_core->reserve(pipeline->context, bytes));
  return tote_gpu_begin(pipeline->context);
}

static int64_t bytes_of(tote_buffer ints) { return ints.count * (ints.type == TOTE_INT64 ? 8 : 4); }

/* Inverts a permutation: fills the result with -1, scatters into it, and looks for gaps. */
static tote_status invert(tote_pipeline *pipeline, const tote_invert *job) {
  const tote_buffer to = job->inverse;
  TOTE_TRY(tote_gpu_fill(pipeline->context, to.data, 0xff, bytes_of(to)));
  const tote_map_job scatter = {TOTE_MAP_invert, job, to.count, 1, 0};
  const tote_map_job check = {TOTE_MAP_find_gaps, job, to.count, 1, 0};
  TOTE_TRY(tote_gpu_map(pipeline, &scatter));
  return tote_gpu_map(pipeline, &check);
}

/* Copies host words to scratch memory, and points `*words` at the copy. */
static tote_status upload(tote_pipeline *pipeline, const void **words, int64_t count) {
  void *to = tote_pipeline_alloc(pipeline, count, sizeof(int64_t));
  if (pipeline->idle) return TOTE_OK;
  TOTE_TRY(tote_gpu_upload(pipeline->context, to, *words, count));
  *words = to;
  return TOTE_OK;
}

/* ---- Sorts */

template <typename Job> struct sort_args {
  Job job;
  tote_pairs pairs;
};

/* Runs `before` to make keys below `limit`, sorts them, and runs `after` to use the result. */
template <typename Job>
static tote_status sort_between(tote_pipeline *pipeline, const Job &job, int64_t count,
                                int64_t limit, void (*before)(tote_stage<sort_args<Job>>),
                                void (*after)(tote_stage<sort_args<Job>>)) {
  sort_args<Job> s = {job, {}};
  TOTE_TRY(tote_gpu_size_pairs(count, limit - 1, &s.pairs));
  tote_place_pairs(&s.pairs, tote_pipeline_alloc, pipeline);
  if (pipeline->idle) return TOTE_OK;
  TOTE_TRY(tote_launch(pipeline, before, tote_blocks(count), s));
  TOTE_TRY(tote_gpu_sort(pipeline->context, &s.pairs));
  return tote_launch(pipeline, after, tote_blocks(count), s);
}

/* Validates each key, and pairs it with its index for the sort. A thread takes a key. */
TOTE_KERNEL make_pairs(TOTE_ARGUMENT(tote_stage<sort_args<tote_sort_job>>) stage) {
  if (stage.is_cancelled(1)) return;
  const auto &[job, pairs] = stage.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    stage.faulted(tote_index_fault(job.name, job.keys, i, job.limit));
    tote_set_pair(pairs, i, tote_int_at(job.keys, i), i);
  }
}

/* Writes the sorted keys, and the index that each came from. A thread takes a key. */
TOTE_KERNEL read_pairs(TOTE_ARGUMENT(tote_stage<sort_args<tote_sort_job>>) stage) {
  if (stage.is_cancelled(1)) return;
  const auto &[job, pairs] = stage.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    job.sorted[i] = tote_pair_key(pairs, i);
    job.order[i] = pairs.values[0][i];
  }
}

static tote_status sort(tote_pipeline *pipeline, const tote_sort_job *job) {
  return sort_between(pipeline, *job, job->keys.count, job->limit, make_pairs, read_pairs);
}

/* ---- Partitions, which are a stable sort of the ids by bucket. A thread takes an id, so the
 * lengths of the bags do not matter. */

/* Returns where the id at a position is sent, and sets `*bag` to the bag that it comes from. */
TOTE_DEVICE tote_sent send(const tote_partition_job &job, int64_t position, int64_t *bag) {
  *bag = tote_find_segment(job.bags, 0, job.bag_count, position);
  const int64_t feature = tote_find_segment(job.features, 0, job.feature_count, *bag);
  return tote_send(&job.in, job.blockings + feature, position);
}

/* Writes each id's bucket as its key for the sort, and counts the id in its bag's length in that
 * bucket. A thread takes an id. */
TOTE_KERNEL count_buckets(TOTE_ARGUMENT(tote_stage<sort_args<tote_partition_job>>) stage) {
  if (stage.is_cancelled(1)) return;
  const auto &[job, pairs] = stage.job;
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

/* Writes each id, and what goes with it, to its place in the sorted order. A thread takes a
 * place. */
TOTE_KERNEL deliver(TOTE_ARGUMENT(tote_stage<sort_args<tote_partition_job>>) stage) {
  if (stage.is_cancelled(1)) return;
  const auto &[job, pairs] = stage.job;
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

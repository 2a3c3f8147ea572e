/* The table of patterns, and those that stand on the vendor's sort. */
#include "gpu/patterns.h"

#include "gpu/batch.h"
#include "gpu/runtime.h"

static tote_status begin(tote_chain *chain, int64_t bytes) {
  TOTE_TRY(tote_core->reserve(chain->context, bytes));
  return tote_gpu_begin(chain->context);
}

static tote_status invert(tote_chain *chain, const tote_invert *job) {
  const tote_buffer to = job->inverse;
  const int64_t bytes = to.count * (to.type == TOTE_INT64 ? 8 : 4);
  TOTE_TRY(tote_gpu_check(TOTE_GPU(MemsetAsync)(to.data, 0xff, static_cast<size_t>(bytes),
                                                tote_stream_of(chain->context)),
                          "fill memory"));
  const tote_map_job scatter = {TOTE_MAP_invert, job, to.count, 1, 0};
  const tote_map_job check = {TOTE_MAP_find_gaps, job, to.count, 1, 0};
  TOTE_TRY(tote_gpu_map(chain, &scatter));
  return tote_gpu_map(chain, &check);
}

/* ---- Uploads, which travel as arguments so that nothing waits and a graph keeps them. */

struct uploading {
  enum { MOST = 500 };
  int64_t *to;
  int64_t count;
  int64_t words[MOST];
};

TOTE_KERNEL upload_words(TOTE_ARGUMENT(uploading) u) {
  TOTE_EACH_ITEM (i, u.count, 1) u.to[i] = u.words[i];
}

static tote_status upload(tote_chain *chain, const void **words, int64_t count) {
  auto *to = static_cast<int64_t *>(tote_take(chain, count, sizeof(int64_t)));
  if (chain->idle) return TOTE_OK;
  for (int64_t first = 0; first < count; first += uploading::MOST) {
    uploading u = {to + first, tote_min(uploading::MOST, count - first), {}};
    memcpy(u.words, static_cast<const int64_t *>(*words) + first, u.count * sizeof(int64_t));
    TOTE_TRY(tote_launch(chain->context, upload_words, 1, u));
  }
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
static tote_status sort_between(tote_chain *chain, const Job &job, int64_t count, int64_t limit,
                                void (*before)(tote_link<sorting<Job>>),
                                void (*after)(tote_link<sorting<Job>>)) {
  sorting<Job> s = {job, {{}, {}, count, tote_bit_count(tote_max(limit - 1, 0))}};
  for (int half = 0; half < 2; half++) {
    s.pairs.keys[half] = tote_take(chain, count, s.pairs.bits > 32 ? 8 : 4);
    s.pairs.values[half] = static_cast<uint32_t *>(tote_take(chain, count, 4));
  }
  int64_t bytes = 0;
  TOTE_TRY(tote_gpu_sort_bytes(chain->context, &s.pairs, &bytes));
  void *workspace = tote_take(chain, bytes, 1);
  if (chain->idle) return TOTE_OK;
  TOTE_TRY(tote_launch(chain, before, tote_blocks(count), s));
  TOTE_TRY(tote_gpu_sort(chain->context, &s.pairs, workspace, bytes));
  return tote_launch(chain, after, tote_blocks(count), s);
}

TOTE_DEVICE tote_buffer keys_of(const tote_pairs &pairs) {
  return {pairs.keys[0], pairs.count, pairs.bits > 32 ? TOTE_INT64 : TOTE_INT32};
}

TOTE_KERNEL make_pairs(TOTE_ARGUMENT(tote_link<sorting<tote_sort_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    link.faulted(tote_index_fault(job.name, job.keys, i, job.limit));
    tote_set_int(keys_of(pairs), i, tote_int_at(job.keys, i));
    pairs.values[0][i] = static_cast<uint32_t>(i);
  }
}

TOTE_KERNEL read_pairs(TOTE_ARGUMENT(tote_link<sorting<tote_sort_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (i, pairs.count, 1) {
    job.sorted[i] = pairs.bits > 32 ? static_cast<const int64_t *>(pairs.keys[0])[i]
                                    : static_cast<const uint32_t *>(pairs.keys[0])[i];
    job.order[i] = pairs.values[0][i];
  }
}

static tote_status sort(tote_chain *chain, const tote_sort_job *job) {
  return sort_between(chain, *job, job->keys.count, job->limit, make_pairs, read_pairs);
}

/* ---- Partitions. A thread takes an id, so the lengths of the bags do not matter. */

TOTE_DEVICE tote_sent send(const tote_partition_job &job, int64_t position, int64_t *bag) {
  *bag = tote_find_cut(job.bags, 0, job.bag_count, position);
  const int64_t feature = tote_find_cut(job.features, 0, job.feature_count, *bag);
  return tote_send(&job.in, job.blockings + feature, position);
}

TOTE_KERNEL count_buckets(TOTE_ARGUMENT(tote_link<sorting<tote_partition_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (position, pairs.count, 1) {
    int64_t bag = 0;
    const uint64_t bucket = send(job, position, &bag).bucket;
    static_cast<uint32_t *>(pairs.keys[0])[position] = static_cast<uint32_t>(bucket);
    pairs.values[0][position] = static_cast<uint32_t>(position);
    /* No length reaches 2^31, so the low half of a long one will do. */
    const int words = job.out.lengths.type == TOTE_INT64 ? 2 : 1;
    atomicAdd(
        static_cast<uint32_t *>(job.out.lengths.data) + (bucket * job.bag_count + bag) * words, 1u);
  }
}

TOTE_KERNEL deliver(TOTE_ARGUMENT(tote_link<sorting<tote_partition_job>>) link) {
  if (link.is_cancelled(1)) return;
  const auto &[job, pairs] = link.job;
  TOTE_EACH_ITEM (place, pairs.count, 1) {
    int64_t bag = 0;
    const int64_t position = pairs.values[0][place];
    const tote_sent sent = send(job, position, &bag);
    tote_deliver(&job, position, job.bags[bag], sent, place);
  }
}

static tote_status partition(tote_chain *chain, const tote_partition_job *job) {
  const tote_buffer lengths = job->out.lengths;
  TOTE_TRY(tote_gpu_zero(chain->context, lengths.data,
                         lengths.count * (lengths.type == TOTE_INT64 ? 8 : 4)));
  return sort_between(chain, *job, job->in.ids.count, job->in.buckets, count_buckets, deliver);
}

/* ---- The table */

template <auto function, typename... Arguments>
static tote_status on_device(tote_chain *chain, Arguments... arguments) {
  const tote_device_scope scope(chain->context->options.device);
  TOTE_TRY(scope.check());
  return function(chain, arguments...);
}

const tote_patterns *tote_gpu_patterns() {
  static const tote_patterns patterns = {on_device<begin>,         on_device<tote_gpu_map>,
                                         on_device<tote_gpu_copy>, on_device<tote_gpu_strips>,
                                         on_device<invert>,        on_device<tote_gpu_running_sums>,
                                         on_device<sort>,          on_device<partition>,
                                         on_device<upload>};
  return &patterns;
}

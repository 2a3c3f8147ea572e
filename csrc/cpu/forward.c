/* This file runs the two operators that read tables: the lookup, and the gradient of its per-id
 * weights. */
#include "cpu/cpu.h"

typedef struct forward_args {
  const tote_kernels *kernels;
  const tote_buffer *output;
} forward_args;

/* Pools a range of bags in tiles of `step` columns. Returns the count of bad ids, which is the same
 * for every tile. */
static int64_t pool_tiles(const forward_args *f, const tote_bag_range *range, int step) {
  const int width = range->table->width, vector = f->kernels->vector;
  int64_t bad = 0;
  for (int column = 0; column < width; column += step) {
    const tote_tile tile = {column, (int)tote_min(step, width - column)};
    tote_pool_kernel *pool = f->kernels->fixed->pool[range->table->type][(tile.width - 1) / vector];
    bad = (pool ? pool : f->kernels->pool_trained)(range, tile, f->output);
  }
  return bad;
}

/* Pools or gathers the rows of one range, and returns its count of bad ids. */
static int64_t read_range(const void *argument, const tote_bag_range *range, int32_t worker) {
  enum { IDS_AT_ONCE = 1024 };
  (void)worker;
  const forward_args *f = argument;
  if (range->lookup->plan.pooling == TOTE_POOL_NONE)
    return f->kernels->gather[range->table->type](range, f->output);
  const int step = tote_tile_width(range->table->width, f->kernels->vector);
  if (step == range->table->width) return pool_tiles(f, range, step);
  /* Wide rows are pooled a few bags at a time, so that later tiles find each row's page and scale
   * still cached. */
  const tote_bags *bags = &range->lookup->bags;
  const int64_t shares =
      1 + (tote_offset(bags, range->end) - tote_offset(bags, range->first)) / IDS_AT_ONCE;
  tote_bag_range some = *range;
  int64_t bad = 0;
  for (int64_t share = 1; share <= shares;
       share++, some.first = some.end, some.prefetched = false) {
    some.end = tote_cpu_share_bags(bags, range->first, range->end, share, shares);
    if (some.first < some.end) bad += pool_tiles(f, &some, step);
  }
  return bad;
}

/* Zeros the results of the ids before the first offset, which are in no bag. */
static void zero_unbagged(const tote_bags *bags, void *results, int64_t bytes_each) {
  const int64_t bytes = tote_offset(bags, 0) * bytes_each;
  if (bytes) memset(results, 0, (size_t)bytes);
}

/* This is what a lookup keeps in scratch memory. */
typedef struct scratch {
  void *staged_output;
  int64_t *rows;  /* of the ids of pruned tables */
  float *weights; /* of those rows */
  tote_unpadded unpadded;
  int64_t bytes;
} scratch;

static scratch lay_out(const tote_forward_job *job, void *base) {
  tote_arena arena = {base, 0};
  const int64_t ids = job->lookup.plan.pruned ? job->lookup.bags.ids.count : 0;
  scratch s;
  s.staged_output = tote_arena_alloc(&arena, job->staged ? job->output.count : 0, sizeof(float));
  s.rows = tote_arena_alloc(&arena, ids, sizeof *s.rows);
  s.weights = tote_arena_alloc(&arena, job->lookup.bags.weights ? ids : 0, sizeof *s.weights);
  s.unpadded = tote_arena_unpadded(&arena, &job->lookup, false);
  s.bytes = arena.used;
  return s;
}

tote_status tote_cpu_forward(tote_context *context, const tote_forward_job *job) {
  if (!tote_cpu_check_offsets(context, &job->lookup)) return TOTE_OK;
  TOTE_TRY(tote_reserve(context, lay_out(job, NULL).bytes));
  const scratch s = lay_out(job, context->scratch.data);
  tote_buffer output = job->output;
  if (job->staged) output.data = s.staged_output;
  tote_lookup plain = job->lookup;
  tote_cpu_unpad(context, &s.unpadded, &plain);
  const tote_lookup *lookup = &plain;
  const bool pools = lookup->plan.pooling != TOTE_POOL_NONE;
  if (!pools)
    zero_unbagged(&lookup->bags, output.data,
                  lookup->plan.max_width * tote_float_size(output.type));
  const forward_args f = {tote_kernels_of(context), &output};
  tote_remapper remapper = {read_range, &f, s.rows, s.weights, false};
  const int64_t bad = tote_cpu_visit_rows(context, lookup, pools ? TOTE_BY_BAG : TOTE_BY_POSITION,
                                          tote_cpu_visit_remapped, &remapper);
  if (tote_cpu_accept_bad_ids(context, lookup, bad) && remapper.damaged)
    (void)tote_cpu_faulted(context, tote_cpu_remap_fault(lookup));
  return TOTE_OK;
}

typedef struct weight_gradient_args {
  const tote_kernels *kernels;
  const tote_weight_gradient_job *job;
  float *buffers;
  int64_t buffer_width;
} weight_gradient_args;

/* Writes the gradients of one range's per-id weights, or zeros if they are not wanted for its
 * feature. Returns its count of bad ids. */
static int64_t weight_gradient_range(const void *argument, const tote_bag_range *range,
                                     int32_t worker) {
  const weight_gradient_args *d = argument;
  if (!d->job->wanted || d->job->wanted[range->slice.feature])
    return d->kernels->weight_gradient(range, d->job, d->buffers + worker * d->buffer_width);
  const tote_bags *bags = &range->lookup->bags;
  const int64_t first = tote_offset(bags, range->first), end = tote_offset(bags, range->end);
  for (int64_t p = first; p < end; p++) d->job->result[p] = 0.0f;
  return d->kernels->count_bad_ids(bags->ids, first, end, range->table->rows);
}

tote_status tote_cpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *given) {
  tote_weight_gradient_job job = *given;
  tote_lookup *lookup = &job.lookup;
  if (!tote_cpu_check_offsets(context, lookup)) return TOTE_OK;
  const int64_t width = tote_padded_width(lookup->plan.max_width);
  const int64_t buffer_bytes = context->thread_pool.threads * width * (int64_t)sizeof(float);
  tote_arena arena = {NULL, buffer_bytes};
  (void)tote_arena_unpadded(&arena, lookup, false);
  TOTE_TRY(tote_reserve(context, arena.used));
  const tote_unpadded unpadded =
      tote_arena_unpadded(&(tote_arena){context->scratch.data, buffer_bytes}, lookup, false);
  tote_cpu_unpad(context, &unpadded, lookup);
  zero_unbagged(&lookup->bags, job.result, sizeof(float));
  const weight_gradient_args d = {tote_kernels_of(context), &job, context->scratch.data, width};
  const int64_t bad = tote_cpu_visit_rows(context, lookup, TOTE_BY_BAG, weight_gradient_range, &d);
  (void)tote_cpu_accept_bad_ids(context, lookup, bad);
  return TOTE_OK;
}

/* Counts a cache policy's hits on narrow stand-ins for the tables. */
#include "hits.h"

#include "console.h"
#include "model.h"

static tote_cache_info prefetch_batches(bench_model *model, const char *stage) {
  const int64_t count = model->workload->options.iters;
  for (int64_t done = 0; done < count; done++) {
    progress(stage, done, count);
    model_draw(model, 0);
    model_prefetch(model, 0);
  }
  tote_cache_info info = {.struct_size = sizeof info};
  require(tote_cache_describe(model->context, model->embedding, &model->tables, &info));
  return info;
}

tote_cache_info count_hits(bench_options options, const bench_machine *machine, int policy) {
  options.cache_algorithm = policy;
  options.alpha = options.hit_rate_alpha;
  /* Hits depend on neither the rows' content nor their width. */
  options.serving = true;
  options.optimizer = TOTE_SGD;
  options.embedding_dim = 1;
  options.mixed = options.dense = false;
  options.weighted_num_requires_grad = 0;
  bench_workload workload = workload_create(&options);
  bench_model model = model_plan(&workload, machine);
  model_allocate(&model, machine);
  const tote_cache_info warm = prefetch_batches(&model, "warming the cache");
  tote_cache_info info = prefetch_batches(&model, "counting hits");
  info.prefetches -= warm.prefetches;
  info.lookups -= warm.lookups;
  info.lookup_hits -= warm.lookup_hits;
  info.hits -= warm.hits;
  info.misses -= warm.misses;
  info.conflicts -= warm.conflicts;
  info.evictions -= warm.evictions;
  model_destroy(&model);
  workload_destroy(&workload);
  return info;
}

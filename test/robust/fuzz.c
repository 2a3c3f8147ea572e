/* This file drives the API fuzzer. It runs a fuzz case with valid arguments, and then with a few
 * of them mutated. Each run is made on the target and on a baseline, the CPU's portable kernels on
 * one thread, and the two must agree. TOTE_FUZZ_SECONDS gives each case that much CPU time, in
 * place of a few seeds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fuzz_run.h"

enum { VARIANTS = 12, MOST_BYTES = 64 << 20, DIRTY_BYTES = 256 << 10 };

/* Allocates from the context in `user`, and fills the memory with garbage. It refuses large
 * sizes. */
static void *allocate(void *user, int64_t bytes) {
  static char dirt[DIRTY_BYTES];
  tote_buffer block;
  if (!*dirt) memset(dirt, 0x7b, sizeof dirt);
  if (bytes > MOST_BYTES || tote_alloc(user, TOTE_BYTE, bytes, &block)) return NULL;
  CHECK(!tote_copy(user, block.data, dirt, bytes < DIRTY_BYTES ? bytes : DIRTY_BYTES));
  return block.data;
}

static void release(void *user, void *data, int64_t bytes) {
  tote_free(user, &(tote_buffer){data, bytes, TOTE_BYTE});
}

/* Runs the workers one after another, last first. Work is thus divided as it is for threads, but a
 * run stays repeatable. */
static void run_backwards(void *user, int32_t workers, void (*work)(void *, int32_t),
                          void *argument) {
  (void)user;
  while (workers--) work(argument, workers);
}

static tote_context *new_tested_context(int slot, tote_context *setup_context, int32_t threads) {
  tote_context_info info = {.struct_size = sizeof info};
  OK(tote_context_describe(setup_context, &info));
  tote_context_options options = {.backend = info.backend,
                                  .isa = info.isa,
                                  .allocate = allocate,
                                  .release = release,
                                  .user = setup_context};
  if (info.backend == TOTE_BACKEND_CPU) options.threads = threads;
  if (options.threads > 1) options.run_parallel = run_backwards;
  return persistent_context(slot, options);
}

static void compare(const run_outcome *own, const run_outcome *baseline, agreement across) {
  if (own->status == TOTE_OUT_OF_MEMORY || baseline->status == TOTE_OUT_OF_MEMORY) return;
  CHECK_THAT(!own->status == !baseline->status, "the target: %s. The baseline: %s", own->message,
             baseline->message);
  CHECK_THAT(own->integers == baseline->integers &&
                 (across != SAME_BITS || own->bits == baseline->bits),
             "the results differ from the baseline's");
}

void fuzz(void (*fuzz_case)(void), agreement across) {
  const char *setting = getenv("TOTE_FUZZ_SECONDS");
  const double end = (double)clock() + (setting ? strtod(setting, NULL) * CLOCKS_PER_SEC : 0);
  const uint64_t least_seeds = on_cpu() ? 6 : 2;
  const tote_context_info info = context_info();
  destroy_persistent_contexts();
  tote_context *setup_contexts[] = {
      persistent_context(0, (tote_context_options){.backend = info.backend,
                                                   .isa = info.isa,
                                                   .threads = info.threads > 0}),
      persistent_context(1, (tote_context_options){.backend = TOTE_BACKEND_CPU,
                                                   .isa = TOTE_ISA_PORTABLE,
                                                   .threads = 1})};
  int64_t tried = 0, refused = 0;
  for (uint64_t seed = 0; seed < least_seeds || (double)clock() < end; seed++) {
    fuzz_run own = {fuzz_case, seed, .tested_context = new_tested_context(2, setup_contexts[0], 5)};
    fuzz_run baseline = {fuzz_case, seed, .setup_context = setup_contexts[1],
                         .tested_context = new_tested_context(3, setup_contexts[1], 1)};
    for (; own.variant < VARIANTS; baseline.variant = ++own.variant) {
      const run_outcome first = execute_run(own);
      CHECK_THAT(own.variant || !first.status, "a valid call was refused: %s", first.message);
      if (across != SAME_NOTHING) {
        const run_outcome second = execute_run(baseline);
        compare(&first, &second, across);
      }
      if (!own.variant) own.sites = baseline.sites = first.sites;
      tried++;
      refused += first.status != TOTE_OK;
    }
  }
  destroy_persistent_contexts();
  CHECK(refused > 0);
  printf("%lld inputs, %lld refused: ", (long long)tried, (long long)refused);
}

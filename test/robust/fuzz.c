/* Plays a scene as it is, and then with a few arguments spoiled: on the target, and on a twin that
 * must agree with it. TOTE_FUZZ_SECONDS gives each case that much CPU time, in place of a few
 * seeds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "trial.h"

enum { VARIANTS = 12, MOST_BYTES = 64 << 20, DIRTY_BYTES = 256 << 10 };

/* Dirty memory from the context in `user`, and never much of it. */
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

/* Cuts the work as threads would, and keeps a run repeatable. */
static void run_backwards(void *user, int32_t workers, void (*work)(void *, int32_t),
                          void *argument) {
  (void)user;
  while (workers--) work(argument, workers);
}

static tote_context *new_subject(int slot, tote_context *stage, int32_t threads) {
  tote_context_info info = {.struct_size = sizeof info};
  OK(tote_context_describe(stage, &info));
  tote_context_options options = {.backend = info.backend,
                                  .isa = info.isa,
                                  .allocate = allocate,
                                  .release = release,
                                  .user = stage};
  if (info.backend == TOTE_BACKEND_CPU) options.threads = threads;
  if (options.threads > 1) options.run_parallel = run_backwards;
  return lasting_context(slot, options);
}

static void compare(const verdict *own, const verdict *twin, agreement across) {
  if (own->status == TOTE_OUT_OF_MEMORY || twin->status == TOTE_OUT_OF_MEMORY) return;
  CHECK_THAT(!own->status == !twin->status, "the target: %s. The twin: %s", own->message,
             twin->message);
  CHECK_THAT(own->integers == twin->integers && (across != SAME_BITS || own->bits == twin->bits),
             "the results differ from the twin's");
}

void fuzz(void (*fuzz_case)(void), agreement across) {
  const char *setting = getenv("TOTE_FUZZ_SECONDS");
  const double end = (double)clock() + (setting ? strtod(setting, NULL) * CLOCKS_PER_SEC : 0);
  const uint64_t least_seeds = on_cpu() ? 6 : 2;
  const tote_context_info info = context_info();
  end_contexts();
  tote_context *stages[] = {lasting_context(0, (tote_context_options){.backend = info.backend,
                                                                      .isa = info.isa,
                                                                      .threads = info.threads > 0}),
                            lasting_context(1, (tote_context_options){.backend = TOTE_BACKEND_CPU,
                                                                      .isa = TOTE_ISA_PORTABLE,
                                                                      .threads = 1})};
  int64_t tried = 0, refused = 0;
  for (uint64_t seed = 0; seed < least_seeds || (double)clock() < end; seed++) {
    trial own = {fuzz_case, seed, .subject = new_subject(2, stages[0], 5)};
    trial twin = {fuzz_case, seed, .stage = stages[1], .subject = new_subject(3, stages[1], 1)};
    for (; own.variant < VARIANTS; twin.variant = ++own.variant) {
      const verdict first = play(own);
      CHECK_THAT(own.variant || !first.status, "a valid call was refused: %s", first.message);
      if (across != SAME_NOTHING) {
        const verdict second = play(twin);
        compare(&first, &second, across);
      }
      if (!own.variant) own.sites = twin.sites = first.sites;
      tried++;
      refused += first.status != TOTE_OK;
    }
  }
  end_contexts();
  CHECK(refused > 0);
  printf("%lld inputs, %lld refused: ", (long long)tried, (long long)refused);
}

/* Fails each allocation of a scene's call in turn. The call must say so and change nothing, and on
 * a second try give what it gives undisturbed. LeakSanitizer looks after the heap. */
#include <stdio.h>
#include <unistd.h>

#include "trial.h"

static int lowest_free_descriptor(void) {
  const int descriptor = dup(STDERR_FILENO);
  close(descriptor);
  return descriptor;
}

/* On a new context, which has yet to allocate its scratch memory. */
static verdict play_afresh(trial t) {
  const tote_context_info info = context_info();
  t.subject = lasting_context(0, (tote_context_options){.backend = info.backend, .isa = info.isa});
  const verdict result = play(t);
  end_contexts();
  CHECK_THAT(result.status == TOTE_OK, "%s", result.message);
  return result;
}

void fail_each_allocation(void (*fuzz_case)(void)) {
  int64_t failed = 0;
  end_contexts();
  for (trial t = {.fuzz_case = fuzz_case}; t.seed < (uint64_t)sized(4, 2); t.seed++) {
    t.failing_allocation = 0;
    const verdict undisturbed = play_afresh(t);
    const int64_t held = held_outside_heap();
    const int descriptor = lowest_free_descriptor();
    for (bool struck = true; struck; failed += struck) {
      t.failing_allocation++;
      const verdict result = play_afresh(t);
      CHECK_THAT(result.bits == undisturbed.bits, "the second try gave other results");
      CHECK_EQUAL(held_outside_heap(), held);
      CHECK_EQUAL(lowest_free_descriptor(), descriptor);
      struck = result.struck;
    }
  }
  printf("%lld allocations: ", (long long)failed);
}

/* Else all those cases would pass for nothing. */
CASE(allocations, can_be_made_to_fail) {
  tote_buffer buffer;
  start_failing(1);
  const tote_status status = tote_alloc(context(), TOTE_BYTE, 1, &buffer);
  const bool struck = stop_failing();
  tote_free(context(), &buffer);
  if (!struck && !on_cpu() && !on_emulator()) skip("a real card's allocations cannot be failed");
  CHECK(struck && status == TOTE_OUT_OF_MEMORY);
}

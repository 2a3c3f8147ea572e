/* This file makes each allocation of a fuzz case's call fail, one at a time. The call must report
 * that and change nothing, and a second try must give the same results as an undisturbed run.
 * LeakSanitizer checks the heap for leaks. */
#include <stdio.h>
#include <unistd.h>

#include "fuzz_run.h"

static int lowest_free_descriptor(void) {
  const int descriptor = dup(STDERR_FILENO);
  close(descriptor);
  return descriptor;
}

/* Runs a fuzz case on a new context, which has yet to allocate its scratch memory. */
static run_outcome execute_on_new_context(fuzz_run t) {
  const tote_context_info info = context_info();
  t.tested_context =
      persistent_context(0, (tote_context_options){.backend = info.backend, .isa = info.isa});
  const run_outcome result = execute_run(t);
  destroy_persistent_contexts();
  CHECK_THAT(result.status == TOTE_OK, "%s", result.message);
  return result;
}

void fail_each_allocation(void (*fuzz_case)(void)) {
  int64_t failed = 0;
  destroy_persistent_contexts();
  for (fuzz_run t = {.fuzz_case = fuzz_case}; t.seed < (uint64_t)sized(4, 2); t.seed++) {
    t.failing_allocation = 0;
    const run_outcome undisturbed = execute_on_new_context(t);
    const int64_t held = held_outside_heap();
    const int descriptor = lowest_free_descriptor();
    for (bool allocation_failed = true; allocation_failed; failed += allocation_failed) {
      t.failing_allocation++;
      const run_outcome result = execute_on_new_context(t);
      CHECK_THAT(result.bits == undisturbed.bits, "the second try gave other results");
      CHECK_EQUAL(held_outside_heap(), held);
      CHECK_EQUAL(lowest_free_descriptor(), descriptor);
      allocation_failed = result.allocation_failed;
    }
  }
  printf("%lld allocations: ", (long long)failed);
}

/* If allocations could not be made to fail, all the other cases would pass without testing
 * anything. */
CASE(allocations, can_be_made_to_fail) {
  tote_buffer buffer;
  fail_nth_allocation(1);
  const tote_status status = tote_alloc(context(), TOTE_BYTE, 1, &buffer);
  const bool allocation_failed = stop_failing();
  tote_free(context(), &buffer);
  if (!allocation_failed && !on_cpu() && !on_emulator())
    skip("a real card's allocations cannot be failed");
  CHECK(allocation_failed && status == TOTE_OUT_OF_MEMORY);
}

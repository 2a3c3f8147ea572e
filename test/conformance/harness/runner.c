/* This file keeps the list of cases, runs one in its own context, and implements the checks that
 * end a case. */
#include "runner.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static test_case *cases;

static struct {
  const target *target;
  tote_context *own_context;
  tote_context *context;
  bool small;
  bool emulator;
  jmp_buf end;
  outcome outcome;
  char note[256];
  char reason[2048];
} run;

void register_case(test_case *added) {
  test_case **last = &cases;
  while (*last) last = &(*last)->next;
  *last = added;
}

const test_case *first_case(void) { return cases; }

tote_context *context(void) { return run.context; }
void use_context(tote_context *other) { run.context = other ? other : run.own_context; }
bool on_cpu(void) { return run.target->backend == TOTE_BACKEND_CPU; }
bool on_emulator(void) { return run.emulator; }
bool is_small(void) { return run.small || run.emulator; }
int64_t sized(int64_t full, int64_t small) { return is_small() ? small : full; }

tote_context_info context_info(void) {
  tote_context_info info = {.struct_size = sizeof info};
  OK(tote_context_describe(context(), &info));
  return info;
}

static tote_status create_context(tote_context_options options, tote_context **created) {
  options.struct_size = sizeof options;
  if (options.backend == TOTE_BACKEND_AUTO) {
    options.backend = run.target->backend;
    options.isa = run.target->isa;
  }
#ifdef __SANITIZE_THREAD__
  if (options.backend == TOTE_BACKEND_CPU && !options.run_parallel) {
    options.run_parallel = run_on_threads;
    if (!options.threads) options.threads = 4;
  }
#endif
  return tote_context_create(&options, created);
}

void destroy_context(tote_context *owner, void *object) {
  (void)owner;
  tote_context_destroy(object);
}

tote_context *new_context(tote_context_options options) {
  tote_context *created = NULL;
  OK(create_context(options, &created));
  defer(destroy_context, created);
  return created;
}

#define FORMAT_INTO(text, format)                                                                  \
  do {                                                                                             \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(text, sizeof(text), format, arguments);                                              \
    va_end(arguments);                                                                             \
  } while (0)

void note(const char *format, ...) { FORMAT_INTO(run.note, format); }

void skip(const char *format, ...) {
  FORMAT_INTO(run.reason, format);
  run.outcome = SKIPPED;
  longjmp(run.end, 1);
}

void fail_at(const char *file, int line, const char *format, ...) {
  char what[1024];
  FORMAT_INTO(what, format);
  snprintf(run.reason, sizeof run.reason, "%s:%d: %s (seed %llu%s%s)", file, line, what,
           (unsigned long long)current_seed(), *run.note ? "; " : "", run.note);
  run.outcome = FAILED;
  longjmp(run.end, 1);
}

void check_near_at(const char *file, int line, const char *what, double actual, double expected,
                   double tolerance) {
  if (actual == expected || fabs(actual - expected) <= tolerance) return;
  fail_at(file, line, "%s is %.12g, not %.12g within %g", what, actual, expected, tolerance);
}

void check_status_at(const char *file, int line, const char *call, tote_status status,
                     tote_status expected, const char *const *pieces) {
  if (status == TOTE_OK && !on_cpu()) status = tote_synchronize(context());
  const char *message = status == TOTE_OK ? "" : tote_last_error();
  if (status != expected)
    fail_at(file, line, "%s gave status %d, not %d: %s", call, status, expected, message);
  for (; pieces && *pieces; pieces++)
    if (!strstr(message, *pieces)) fail_at(file, line, "\"%s\" lacks \"%s\"", message, *pieces);
  if (tote_synchronize(context()) != TOTE_OK)
    fail_at(file, line, "%s left a fault behind: %s", call, tote_last_error());
}

static void open_target(void) {
  tote_status status = create_context((tote_context_options){0}, &run.own_context);
  if (status == TOTE_UNAVAILABLE && run.target->isa > TOTE_ISA_PORTABLE)
    skip("%s", tote_last_error());
  CHECK_THAT(status == TOTE_OK, "cannot use %s: %s", run.target->name, tote_last_error());
  use_context(NULL);
  tote_context_info info = context_info();
  CHECK(on_cpu() == (info.backend == TOTE_BACKEND_CPU));
  CHECK(info.isa == run.target->isa || run.target->isa == TOTE_ISA_AUTO);
  tote_device_info device = {.struct_size = sizeof device};
  OK(tote_device_describe(info.backend, info.device, &device));
  run.emulator = strstr(device.name, "SIMT emulator") == device.name;
}

outcome run_case(const test_case *test, const target *on, bool small) {
  memset(&run, 0, sizeof run);
  run.target = on;
  run.small = small;
  reseed(0);
  if (!setjmp(run.end)) {
    open_target();
    test->run();
    release_all();
    tote_context_info info = context_info();
    CHECK_EQUAL(info.held_bytes, info.scratch_bytes);
  }
  free_all();
  tote_context_destroy(run.own_context);
  return run.outcome;
}

const char *outcome_reason(void) { return run.reason; }

/* This file implements `tote self-test`. It runs each trial (see trial.h) on the selected device
 * and on the CPU's portable kernels, and compares the results. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "console.h"
#include "flags.h"
#include "subcommands.h"
#include "text.h"
#include "trial.h"

/* This tolerance allows for FP32 sums that are added in another order. It is relative to a value's
 * magnitude plus the mean magnitude of its array. */
#define TOLERANCE 1e-4

static const trial trials[] = {
    {"forward, sum, fp32", .action = TRIAL_FORWARD},
    {"forward, sum, fp16", TRIAL_FORWARD, .tables = TOTE_FP16, .output = TOTE_FP16},
    {"forward, sum, bf16", TRIAL_FORWARD, .tables = TOTE_BF16, .output = TOTE_BF16},
    {"forward, weighted, int32 ids", TRIAL_FORWARD, .weighted = true, .int32_ids = true},
    {"forward, mean, fp16 to fp32", TRIAL_FORWARD, .tables = TOTE_FP16, .pooling = TOTE_POOL_MEAN},
    {"forward, unpooled, fp32 to bf16", TRIAL_FORWARD, .output = TOTE_BF16,
     .pooling = TOTE_POOL_NONE},
    {"backward, weighted, int32 ids", TRIAL_BACKWARD, .weighted = true, .int32_ids = true},
    {"backward, mean", TRIAL_BACKWARD, .pooling = TOTE_POOL_MEAN},
    {"backward, unpooled", TRIAL_BACKWARD, .pooling = TOTE_POOL_NONE},
    {"backward, fp16", TRIAL_BACKWARD, .tables = TOTE_FP16, .output = TOTE_FP16,
     .optimizer = TOTE_ROWWISE_ADAGRAD},
    {"backward, bf16", TRIAL_BACKWARD, .tables = TOTE_BF16, .output = TOTE_BF16,
     .optimizer = TOTE_ADAM},
    {"backward, stochastic rounding", TRIAL_BACKWARD, .tables = TOTE_FP16,
     .rounding = TOTE_ROUND_STOCHASTIC},
    {"split update", TRIAL_SPLIT, .optimizer = TOTE_ADAM},
    {"dense gradient", .action = TRIAL_DENSE_GRADIENT},
    {"weight gradient", TRIAL_WEIGHT_GRADIENT, .weighted = true},
    {"bad id, refused", TRIAL_BAD_ID, .optimizer = TOTE_ADAGRAD},
    {"bad id, skipped", TRIAL_BAD_ID, .bad_ids = TOTE_BAD_IDS_SKIP},
    {"bad id, as row 0", TRIAL_BAD_ID, .bad_ids = TOTE_BAD_IDS_ROW_ZERO},
};

typedef struct tester {
  tote_context *device, *reference;
  int run, failed;
} tester;

static bool arrays_agree(const trial_array *got, const trial_array *wanted) {
  double mean = 0;
  for (int64_t i = 0; i < wanted->count; i++)
    mean += fabs(wanted->values[i]) / (double)wanted->count;
  for (int64_t i = 0; i < wanted->count; i++) {
    const double size = fabs(wanted->values[i]);
    const double limit = wanted->spacing ? wanted->spacing * size + TOLERANCE * (size + mean) : 0;
    if (fabs(got->values[i] - wanted->values[i]) <= limit) continue;
    printf("FAILED: %s[%" PRId64 "] is %.9g, not %.9g\n", got->name, i, got->values[i],
           wanted->values[i]);
    return false;
  }
  return true;
}

static bool results_agree(const trial_results *got, const trial_results *wanted) {
  if (got->fault || wanted->fault) {
    printf("FAILED: %s%s\n", got->fault ? "" : "on the portable path, ",
           got->fault ? got->fault : wanted->fault);
    return false;
  }
  /* An array whose length depends on the data comes after the array that holds that length, so it
   * is compared only if the lengths agree. */
  for (int i = 0; i < wanted->count; i++)
    if (!arrays_agree(&got->arrays[i], &wanted->arrays[i])) return false;
  puts("ok");
  return true;
}

static void check(tester *test, const trial *t) {
  printf("%-34s", t->name);
  flush_output(); /* so that a crash or a hang shows where it is */
  trial_results got = trial_run(test->device, t), wanted = trial_run(test->reference, t);
  test->run++;
  test->failed += !results_agree(&got, &wanted);
  trial_results_free(&got);
  trial_results_free(&wanted);
}

static void check_optimizers(tester *test) {
  for (tote_optimizer o = TOTE_SGD; strcmp(tote_optimizer_name(o), "unknown") != 0; o++) {
    char name[64];
    snprintf(name, sizeof name, "optimizer %s", tote_optimizer_name(o));
    check(test, &(trial){name, TRIAL_BACKWARD, .optimizer = o});
  }
}

/* Prints which device is being checked. */
static void print_subject(const tote_context *context) {
  tote_context_info info = {.struct_size = sizeof info};
  tote_device_info device = {.struct_size = sizeof device};
  require(tote_context_describe(context, &info));
  require(tote_device_describe(info.backend, info.device, &device));
  if (*info.fallback_reason) print_line("No GPU is usable. ", info.fallback_reason);
  if (info.backend == TOTE_BACKEND_CPU)
    printf("Checking cpu (%s)", tote_isa_name(info.isa));
  else
    printf("Checking %s:%d", tote_backend_name(info.backend), info.device);
  print_line(" against the CPU's portable path: ", device.name);
  if (info.isa == TOTE_ISA_PORTABLE)
    puts("The two are the same code, so this shows only that it runs and repeats itself.");
  putchar('\n');
}

void run_self_test(int count, char **arguments) {
  int backend = TOTE_BACKEND_AUTO;
  int64_t device = 0;
  command_flag list[] = {
      {"--backend", .choice = &backend, .choice_name = backend_choice},
      {"--device", "among the back end's visible devices", .integer = &device, .most = INT32_MAX},
  };
  const command_flags flags = {list, COUNT_OF(list)};
  flags_parse(flags, "usage: tote self-test [FLAG...]\nChecks a device against the CPU.\n", count,
              arguments);
  /* Falling back to the CPU would report success for a GPU that was never tried. */
  if (backend == TOTE_BACKEND_AUTO && flag_given(flags, "--device")) backend = TOTE_BACKEND_GPU;

  const tote_context_options selected = {sizeof selected, .backend = (tote_backend)backend,
                                         .device = (int32_t)device};
  const tote_context_options portable = {sizeof portable, .backend = TOTE_BACKEND_CPU,
                                         .isa = TOTE_ISA_PORTABLE, .threads = 1};
  tester test = {0};
  require(tote_context_create(&selected, &test.device));
  require(tote_context_create(&portable, &test.reference));
  print_subject(test.device);
  for (int i = 0; i < COUNT_OF(trials); i++) check(&test, &trials[i]);
  check_optimizers(&test);
  tote_context_destroy(test.device);
  tote_context_destroy(test.reference);

  printf("\n%d passed, %d failed\n", test.run - test.failed, test.failed);
  flush_output();
  if (test.failed) fail("the self-test failed; do not train on this device with this build");
}

/* This file registers each case on each target as a Criterion test, named topic/case/target. */
#include <criterion/criterion.h>
#include <criterion/options.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

typedef struct entry {
  struct criterion_test test;
  struct criterion_test_extra_data data;
  char name[256];
} entry;

static void name_test(char name[256], const test_case *test, const target *on) {
  snprintf(name, 256, "%s/%s", test->name, on->name);
}

/* A worker is a new process that knows only its test's name. */
static void run_named_case(void) {
  target targets[MAX_TARGETS];
  int target_count = list_targets(targets);
  for (const test_case *test = first_case(); test; test = test->next) {
    for (int t = 0; t < target_count; t++) {
      char name[256];
      name_test(name, test, &targets[t]);
      if (strcmp(test->topic, criterion_current_test->category) ||
          strcmp(name, criterion_current_test->name))
        continue;
      outcome result = run_case(test, &targets[t], false);
      if (result == SKIPPED) {
        fprintf(stderr, "%s/%s: skipped: %s\n", test->topic, name, outcome_reason());
        cr_skip_test("%s", outcome_reason());
      }
      cr_assert(result == PASSED, "%s", outcome_reason());
      return;
    }
  }
  cr_assert_fail("no case is named %s", criterion_current_test->name);
}

/* What Criterion's Test macro wraps a body in. */
static void run_in_worker(void) {
  criterion_internal_test_setup();
  criterion_internal_test_main(run_named_case);
  criterion_internal_test_teardown();
}

int main(int argc, char **argv) {
  target targets[MAX_TARGETS];
  int target_count = list_targets(targets);
  size_t count = 0;
  for (const test_case *test = first_case(); test; test = test->next) count += (size_t)target_count;
  entry *entries = count ? calloc(count, sizeof *entries) : NULL, *next = entries;
  if (!entries) return 2;

  struct criterion_test_set *tests = criterion_initialize();
  for (const test_case *test = first_case(); test; test = test->next) {
    for (int t = 0; t < target_count; t++, next++) {
      name_test(next->name, test, &targets[t]);
      next->data = (struct criterion_test_extra_data){
          .lang_ = CR_LANG, .kind_ = CR_TEST_NORMAL, .identifier_ = next->name, .file_ = __FILE__};
      next->test = (struct criterion_test){next->name, test->topic, run_in_worker, &next->data};
      criterion_register_test(tests, &next->test);
    }
  }
  bool failed = criterion_handle_args(argc, argv, true) && !criterion_run_all_tests(tests);
  criterion_finalize(tests);
  free(entries);
  return failed;
}

/* This file runs the conformance suite with no test framework, for machines that have none. */
#include <stdio.h>
#include <string.h>

#include "runner.h"

static const char USAGE[] =
    "usage: tote_conformance [--small] [--list] [--topic=NAME] [TEXT [TEXT]]\n"
    "Runs each case whose name, topic/case/target, holds each TEXT.\n"
    "  --small  use small sizes, for compute-sanitizer and the like\n"
    "  --list   print the names and run nothing\n"
    "  --topic  take only the cases of this topic\n"
    "TOTE_TEST_BACKEND picks the back end: cpu (the default), cuda, hip or gpu.\n"
    "TOTE_TEST_SEED is added to every seed.\n";

static outcome run_and_print(const char *name, const test_case *test, const target *on,
                             bool small) {
  printf("%s: ", name);
  fflush(stdout); /* so that a crash shows its case */
  outcome result = run_case(test, on, small);
  if (result == PASSED)
    puts("passed");
  else
    printf("%s: %s\n", result == FAILED ? "FAILED" : "skipped", outcome_reason());
  return result;
}

int main(int argc, char **argv) {
  bool small = false, list = false;
  const char *filters[] = {"", ""}, *topic = NULL;
  for (int i = 1; i < argc; i++) {
    if (!strcmp(argv[i], "--small")) {
      small = true;
    } else if (!strcmp(argv[i], "--list")) {
      list = true;
    } else if (!strncmp(argv[i], "--topic=", 8)) {
      topic = argv[i] + 8;
    } else if (argv[i][0] != '-' && !*filters[1]) {
      filters[*filters[0] != 0] = argv[i];
    } else {
      bool asked = !strcmp(argv[i], "--help");
      fputs(USAGE, asked ? stdout : stderr);
      return asked ? 0 : 2;
    }
  }

  target targets[MAX_TARGETS];
  int target_count = list_targets(targets), matched = 0, counts[3] = {0};
  if (!target_count) return 2;
  for (const test_case *test = first_case(); test; test = test->next) {
    if (topic && strcmp(topic, test->topic) != 0) continue;
    for (int t = 0; t < target_count; t++) {
      char name[256];
      snprintf(name, sizeof name, "%s/%s/%s", test->topic, test->name, targets[t].name);
      if (!strstr(name, filters[0]) || !strstr(name, filters[1])) continue;
      matched++;
      if (list)
        puts(name);
      else
        counts[run_and_print(name, test, &targets[t], small)]++;
    }
  }
  if (!matched) {
    fprintf(stderr, "no case's name holds \"%s\"; --list prints them\n",
            topic ? topic : filters[0]);
    return 2;
  }
  if (!list)
    printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
  return counts[FAILED] > 0;
}

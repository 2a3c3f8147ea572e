/* This file implements `tote info`: it parses the flags, and prints a survey of the machine once
 * or, with --watch, repeatedly. */
#include <errno.h>
#include <stdio.h>
#include <time.h>

#include "console.h"
#include "flags.h"
#include "subcommands.h"
#include "survey.h"

typedef struct info_options {
  bool json, watch;
  double interval;
  int64_t count, pick;
} info_options;

static info_options parse(int count, char **arguments) {
  info_options o = {.interval = 2};
  command_flag list[] = {
      {"--json", "print JSON; with --watch, one object on each line", .on = &o.json},
      {"--watch", "print again and again", .on = &o.watch},
      {"--interval", "seconds between the reports of --watch", .real = &o.interval, .least = 0.1,
       .most = 86400},
      {"--count", "reports that --watch prints; 0 has no end", .integer = &o.count, .most = 1e15},
      {"--pick", "print only this many least busy GPUs, for CUDA_VISIBLE_DEVICES",
       .integer = &o.pick, .least = 1, .most = PROBE_MAX_DEVICES},
  };
  const command_flags flags = {list, COUNT_OF(list)};
  flags_parse(flags, "usage: tote info [FLAG...]\nShows the back ends and the GPUs.\n", count,
              arguments);
  flags_refuse_together(flags, "--pick", "--json");
  flags_refuse_together(flags, "--pick", "--watch");
  if (!o.watch && (flag_given(flags, "--interval") || flag_given(flags, "--count")))
    refuse("--interval and --count apply to --watch; add it, or leave them out");
  return o;
}

static void pause_for(double seconds) {
  struct timespec left = {.tv_sec = (time_t)seconds};
  left.tv_nsec = (long)(1e9 * (seconds - (double)left.tv_sec));
  while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

static void report(const survey *s, const info_options *o, bool is_first) {
  if (o->json) {
    survey_print_json(s, o->watch);
  } else {
    const bool redraws = o->watch && is_terminal(stdout);
    if (redraws) fputs("\033[H\033[J", stdout);
    if (redraws || is_first) survey_print_backends(s);
    survey_print_gpus(s);
  }
  flush_output();
}

void run_info(int count, char **arguments) {
  const info_options o = parse(count, arguments);
  survey s;
  survey_open(&s, o.pick > 0);
  if (o.pick)
    survey_pick(&s, o.pick);
  else
    report(&s, &o, true);
  for (int64_t printed = 1; o.watch && printed != o.count; printed++) {
    pause_for(o.interval);
    survey_refresh(&s);
    report(&s, &o, false);
  }
  survey_close(&s);
}

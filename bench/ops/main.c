/* Times each layout, sparse-feature and jagged operator beside a copy of as many bytes. It uses
 * only Tote's public API, so it runs on every back end. docs/benchmarks.md describes it. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cases.h"
#include "console.h"
#include "flags.h"

const char program_name[] = "operators";

static const char usage[] =
    "usage: operators [FLAG...]\n\n"
    "Times each layout, sparse-feature and jagged operator beside a copy of as many bytes, on a\n"
    "GPU if one is usable and else on the CPU. Values shown are the defaults.\n";

typedef struct result {
  const char *name;
  double bytes;
  bench_timing tote, copy, cudnn;
} result;

static void parse(int count, char **arguments, bench_options *o, bench_trial *t,
                  const char **only) {
  /* clang-format off */
  command_flag list[] = {
    {"--only", "the operators whose names match this, such as 'recat*'", .text = only},
    {"--num-features", "features in a batch", .integer = &t->features, .least = 1, .most = 1 << 16},
    {"--batch-size", "bags for each feature; 0 is 512 on the CPU and 8192 on a GPU",
     .integer = &t->batch, .least = 0, .most = 1 << 30},
    {"--bag-size", "the mean rows in a bag", .integer = &t->bag, .least = 1, .most = 1 << 30},
    {"--embedding-dim", "columns of a feature", .integer = &t->width, .least = 1, .most = 1 << 20},
    {"--num-ranks", "buckets, and parts of a recat or a merge",
     .integer = &t->ranks, .least = 1, .most = 1 << 16},
    {"--iters", "timed calls of each", .integer = &t->iters, .least = 1, .most = 1e7},
    {"--backend", .choice = &o->backend, .choice_name = backend_choice},
    {"--threads", "on the CPU; 0 is all", .integer = &o->threads, .least = 0, .most = 1024},
    {"--seed", "of the inputs", .integer = &o->seed, .least = 0, .most = 0x1p53 - 1},
    {"--json", "print one JSON object", .on = &o->json},
  };
  /* clang-format on */
  flags_parse((command_flags){list, COUNT_OF(list)}, usage, count, arguments);
  for (int i = 0; i < bench_case_count; i++)
    if (!fnmatch(*only, bench_cases[i].name, 0)) return;
  for (int i = 0; i < bench_case_count; i++) fprintf(stderr, "  %s\n", bench_cases[i].name);
  refuse("--only: '%s' matches none of the operators above", *only);
}

/* Requires memory for the largest case, its scratch memory and the host's copy of an array. */
static void require_memory(const bench_trial *t) {
  const double features = (double)(t->features + t->ranks), batch = (double)(t->batch + t->ranks);
  const double ids = 64 * features * batch * (double)(t->bag + t->ranks);
  const double floats = 16 * batch * (double)t->width * (features + 2 * (double)t->bag);
  const double needed = ids > floats ? ids : floats;
  const int64_t device = t->machine->device.free_bytes, host = t->machine->host_free_bytes;
  const double room = (double)(device < 4 * host ? device : 4 * host);
  if (needed > room)
    fail("this run may need %.1f GiB of memory, and has room for %.1f GiB; lower --batch-size, "
         "--num-features, --bag-size or --embedding-dim",
         needed / 0x1p30, room / 0x1p30);
}

static void print_text(const bench_trial *t, const result *results, int count) {
  machine_print(t->machine);
  printf("workload   %" PRId64 " features of width %" PRId64 ", batch %" PRId64 ", bags of %" PRId64
         ", %" PRId64 " ranks\n\n",
         t->features, t->width, t->batch, t->bag, t->ranks);
  printf("%-26s %9s %21s %9s %8s %9s %8s\n", "operator", "ms", "quartiles", "MB", "GB/s", "copy ms",
         "of copy");
  for (const result *r = results; r < results + count; r++)
    for (int cudnn = 0; cudnn <= (r->cudnn.median > 0); cudnn++) {
      const bench_timing *time = cudnn ? &r->cudnn : &r->tote;
      printf("%-26s %9.4f %10.4f %10.4f %9.2f %8.1f %9.4f %7.0f%%\n", cudnn ? "  cuDNN" : r->name,
             1e3 * time->median, 1e3 * time->p25, 1e3 * time->p75, r->bytes / 1e6,
             r->bytes / time->median / 1e9, 1e3 * r->copy.median,
             100 * r->copy.median / time->median);
    }
}

static void write_times(json_writer *json, const char *key, const bench_timing *timing) {
  if (timing->median <= 0) {
    json_text(json, key, NULL);
    return;
  }
  json_open(json, key);
  json_real(json, "median", 1e3 * timing->median);
  json_real(json, "p25", 1e3 * timing->p25);
  json_real(json, "p75", 1e3 * timing->p75);
  json_close(json);
}

static void print_json(const bench_trial *t, int64_t seed, const result *results, int count) {
  json_writer json = {0};
  json_open(&json, NULL);
  json_open(&json, "machine");
  machine_write(&json, t->machine);
  json_close(&json);
  json_open(&json, "workload");
  json_integer(&json, "num_features", t->features);
  json_integer(&json, "batch_size", t->batch);
  json_integer(&json, "bag_size", t->bag);
  json_integer(&json, "embedding_dim", t->width);
  json_integer(&json, "num_ranks", t->ranks);
  json_close(&json);
  json_integer(&json, "iters", t->iters);
  json_integer(&json, "seed", seed);
  json_open_list(&json, "rows");
  for (const result *r = results; r < results + count; r++) {
    json_open(&json, NULL);
    json_text(&json, "name", r->name);
    json_real(&json, "bytes", r->bytes);
    write_times(&json, "ms", &r->tote);
    write_times(&json, "copy_ms", &r->copy);
    write_times(&json, "cudnn_ms", &r->cudnn);
    json_real(&json, "gb_per_s", r->bytes / r->tote.median / 1e9);
    json_real(&json, "copy_share", r->copy.median / r->tote.median);
    json_close(&json);
  }
  json_close_list(&json);
  json_close(&json);
}

int main(int argc, char **argv) {
  bench_options options = {0};
  bench_trial blank = {.features = 32, .bag = 20, .width = 128, .ranks = 8, .iters = 50};
  const char *only = "*";
  parse(argc - 1, argv + 1, &options, &blank, &only);
  bench_machine machine = machine_open(&options);
  blank.machine = &machine;
  blank.context = machine.context;
  if (!blank.batch) blank.batch = machine.is_cpu ? 512 : 8192;
  require_memory(&blank);
#ifndef BENCH_CUDNN
  if (machine.info.backend == TOTE_BACKEND_CUDA)
    note("cuDNN is not timed, as the build did not find it; set CUDNN_ROOT to its folder");
#endif

  result *results = allocate(bench_case_count, sizeof *results);
  int count = 0;
  for (int i = 0; i < bench_case_count; i++) {
    progress("timing the operators", i, bench_case_count);
    if (fnmatch(only, bench_cases[i].name, 0)) continue;
    bench_trial trial = blank;
    trial.random = random_stream(options.seed, STREAM_IDS + i);
    bench_cases[i].run(&trial);
    trial_free(&trial);
    results[count++] =
        (result){bench_cases[i].name, trial.bytes, trial.timing, trial_copy(&trial), trial.cudnn};
  }
  progress_end();
  if (options.json)
    print_json(&blank, options.seed, results, count);
  else
    print_text(&blank, results, count);
  flush_output();
  free(results);
  machine_close(&machine);
  return 0;
}

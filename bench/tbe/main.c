/* The table-batched embedding benchmark. It uses only Tote's public API, so the same program runs
 * on every back end. docs/benchmarks.md describes it. */
#include <string.h>

#include "console.h"
#include "subcommands.h"

const char program_name[] = "split_table_batched_embeddings";

/* The first is the default. */
static const struct {
  const char *name;
  bench_job job;
} subcommands[] = {
    {"device", JOB_TRAIN}, {"nbit-cpu", JOB_SERVE_ON_CPU}, {"nbit-device", JOB_SERVE}};

int main(int argc, char **argv) {
  const bool named = argc > 1 && argv[1][0] != '-';
  const char *name = named ? argv[1] : subcommands[0].name;
  for (int i = 0; i < COUNT_OF(subcommands); i++) {
    if (strcmp(name, subcommands[i].name) != 0) continue;
    const bench_options options =
        options_parse(name, subcommands[i].job, argc - 1 - named, argv + 1 + named);
    run_device(&options);
    return 0;
  }
  refuse("this release has no subcommand '%s'; --help shows what it has", name);
}

/* Runs the table-batched embedding benchmark. It uses only Tote's public API, so the same program
 * runs on every back end. docs/benchmarks.md describes it. */
#include <string.h>

#include "console.h"
#include "run.h"

const char program_name[] = "split_table_batched_embeddings";

/* The first is the default. */
static const bench_subcommand subcommands[] = {
    {"device", false, AS_FLAGGED},   {"uvm", false, SOME_MANAGED},
    {"cache", false, ALL_CACHED},    {"nbit-device", true, AS_FLAGGED},
    {"nbit-cpu", true, ON_CPU},      {"nbit-uvm", true, SOME_MANAGED},
    {"nbit-cache", true, ALL_CACHED}};

int main(int argc, char **argv) {
  const bool named = argc > 1 && argv[1][0] != '-';
  const char *name = named ? argv[1] : subcommands[0].name;
  for (int i = 0; i < COUNT_OF(subcommands); i++) {
    if (strcmp(name, subcommands[i].name) != 0) continue;
    const bench_options options =
        options_parse(&subcommands[i], argc - 1 - named, argv + 1 + named);
    run_benchmark(options);
    return 0;
  }
  refuse("this release has no subcommand '%s'; --help shows what it has", name);
}

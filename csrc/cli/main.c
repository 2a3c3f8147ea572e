/* This file starts the `tote` command and dispatches to a subcommand. The command calls only the
 * public API. docs/cli.md describes it. */
#include <stdio.h>
#include <string.h>

#include "console.h"
#include "subcommands.h"

const char program_name[] = "tote";

static const struct {
  const char *name, *help;
  void (*run)(int count, char **arguments);
} subcommands[] = {
    {"info", "show the back ends and GPUs, or pick the least busy GPUs", run_info},
    {"self-test", "check a device against the CPU", run_self_test},
    {"inspect", "show the tables and settings in a checkpoint", run_inspect},
    {"quantize", "convert a checkpoint's tables for serving", run_quantize},
};

static void print_help(void) {
  puts("usage: tote SUBCOMMAND [ARGUMENT...]\n       tote --version\n");
  for (int i = 0; i < COUNT_OF(subcommands); i++)
    printf("  %-12s%s\n", subcommands[i].name, subcommands[i].help);
  puts("\n`tote SUBCOMMAND --help` lists a subcommand's flags.");
}

static void run(const char *name, int count, char **arguments) {
  for (int i = 0; i < COUNT_OF(subcommands); i++)
    if (!strcmp(name, subcommands[i].name)) {
      subcommands[i].run(count, arguments);
      return;
    }
  const bool help = !strcmp(name, "--help") || !strcmp(name, "-h");
  if (!help && strcmp(name, "--version") != 0)
    refuse("there is no subcommand '%s'; --help lists them", name);
  if (count) refuse("%s takes nothing after it, but was given '%s'", name, arguments[0]);
  if (help)
    print_help();
  else
    printf("tote %s\n", tote_version());
}

int main(int argc, char **argv) {
  if (argc < 2) refuse("name a subcommand, as in `tote info`; --help lists them");
  run(argv[1], argc - 2, argv + 2);
  flush_output();
  return 0;
}

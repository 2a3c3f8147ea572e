/* Each subcommand has a file of its name, and a line in main.c. */
#ifndef BENCH_SUBCOMMANDS_H
#define BENCH_SUBCOMMANDS_H

#include "options.h"

void run_device(const bench_options *options);

#endif

/* What the subcommands in main.c run. */
#ifndef BENCH_SUBCOMMANDS_H
#define BENCH_SUBCOMMANDS_H

#include "options.h"

void run_device(const bench_options *options);

#endif

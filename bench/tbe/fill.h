/* Fills a model's tables with seeded values. */
#ifndef BENCH_FILL_H
#define BENCH_FILL_H

#include "model.h"

void fill_tables(const bench_model *model);

#endif

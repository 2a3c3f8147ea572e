/* Checks samples against the FP64 reference, so that no time is reported for a wrong result. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "model.h"

/* Takes two steps on one batch, the second with the state that the first left, and compares samples
 * of all that they write; when serving, only lookups. It fails on a difference, and else returns
 * the values it compared. */
int64_t check_model(bench_model *model);

#endif

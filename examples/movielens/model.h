/* A factorisation machine over a rating's user, movie and genres. */
#ifndef MOVIELENS_MODEL_H
#define MOVIELENS_MODEL_H

#include <tote/tote.h>

#include "dataset.h"

typedef struct model model;

/* Stops the program with Tote's message if a call failed. */
void check(tote_status status);

model *model_create(tote_context *context, const dataset *data, uint64_t seed);
void model_destroy(model *m);

/* Makes one pass over the ratings, and returns the mean loss. */
double model_train(model *m, const rating *ratings, int64_t count);

/* Writes a score for each rating's user and movie: the higher, the better liked. */
void model_predict(model *m, const rating *ratings, int64_t count, float *scores);

#endif

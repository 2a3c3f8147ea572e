/* Trains and serves a factorisation machine over a rating's user, movie and genres. */
#ifndef MOVIELENS_MODEL_H
#define MOVIELENS_MODEL_H

#include <tote/tote.h>

#include "dataset.h"

typedef struct model model;

/* Stops the program with Tote's message if a call failed. */
void check(tote_status status);

model *model_create(tote_context *context, const dataset *data, uint64_t seed);
void model_destroy(model *m);

/* Writes a checkpoint, from which training could resume. */
void model_save(const model *m, const char *path);

/* Writes a checkpoint's tables to another file, in another type. */
void model_quantize(tote_context *context, const char *from, const char *to, tote_type type);

/* Returns a model for a CPU context, which predicts straight from the file. */
model *model_map(tote_context *context, const dataset *data, const char *path);

int64_t model_file_bytes(const model *mapped);

/* Makes one pass over the ratings, and returns the mean loss. */
double model_train(model *m, const rating *ratings, int64_t count);

/* Writes a score for each rating's user and movie: the higher, the better liked. */
void model_predict(model *m, const rating *ratings, int64_t count, float *scores);

#endif

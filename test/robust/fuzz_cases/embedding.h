/* This header declares helpers that draw embeddings, tables and steps for fuzz cases. */
#ifndef TOTE_TEST_FUZZ_CASES_EMBEDDING_H
#define TOTE_TEST_FUZZ_CASES_EMBEDDING_H

#include "fuzz_case.h"

typedef enum purpose { FOR_ANYTHING, FOR_TRAINING, FOR_WEIGHTS, FOR_PRUNING, FOR_CACHING } purpose;

tote_embedding_options draw_options(purpose wanted);
const tote_embedding_options *options_given(tote_embedding_options options);

typedef struct setup {
  tote_embedding_options options;
  stored valid;
  const tote_embedding *embedding; /* these two may be mutated */
  const tote_tables *tables;
} setup;

/* Watches the tables, which only a call that `writes` may change. */
setup set_up(tote_embedding_options options, bool writes);

const tote_step *step_given(const setup *s);

#endif

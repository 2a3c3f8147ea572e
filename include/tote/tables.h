/* The memory that an embedding's tables live in: Tote's, or the caller's own. */
#ifndef TOTE_TABLES_H
#define TOTE_TABLES_H

#include "tote/embedding.h"

/* To use memory of your own, fill this in; tote_embedding_describe gives the sizes and
 * tote_embedding_describe_table the layout. Lookups need only `weights`. */
typedef struct tote_tables {
  size_t struct_size;
  tote_buffer weights;  /* of any type, aligned to 4 bytes; 64 is faster */
  tote_buffer state[2]; /* FP32, zero before the first update */
  tote_buffer updates;  /* one INT64: the number of steps taken, which each step raises */
} tote_tables;

/* Allocates every buffer, zeroed. Set `tables->struct_size` first. */
TOTE_API tote_status tote_tables_alloc(tote_context *context, const tote_embedding *embedding,
                                       tote_tables *tables);

/* Frees what tote_tables_alloc allocated, through the same context. */
TOTE_API void tote_tables_free(tote_context *context, tote_tables *tables);

#define TOTE_ALL_TABLES (-1)

/* Draws the weights of one table, or of TOTE_ALL_TABLES, uniformly between `low` and `high`.
 * A weight depends only on the seed and its table, row and column, so every back end gives the same
 * bits. State is left as it is. */
TOTE_API tote_status tote_tables_randomize(tote_context *context, const tote_embedding *embedding,
                                           const tote_tables *tables, int64_t table, uint64_t seed,
                                           float low, float high);

#endif

/* The memory that an embedding's tables live in: Tote's, or the caller's own. */
#ifndef TOTE_TABLES_H
#define TOTE_TABLES_H

#include "tote/embedding.h"

/* To use memory of your own, fill this in; tote_embedding_describe gives the sizes and
 * tote_embedding_describe_table the layout. Lookups need no state and no updates.
 *
 * Threads may share tables, each with a context of its own. Lookups run side by side, and a call
 * that changes the tables waits for its turn. On a GPU that orders the calls, but not their
 * streams. */
typedef struct tote_tables {
  size_t struct_size;
  tote_buffer weights;  /* of any type, aligned to 4 bytes; 64 is faster */
  tote_buffer state[2]; /* FP32, zero before the first update */
  tote_buffer remap;    /* for pruned tables: of any type, aligned to 8 bytes */
  tote_buffer updates;  /* one INT64: the number of steps taken, which each step raises */

  /* For far tables; see tote/placement.h. */
  tote_buffer far_weights, far_state[2];
  tote_buffer cache; /* of any type, aligned to 16 bytes, and zero at first */
  tote_buffer file;  /* Tote's own, for tables that it mapped; else zero */
} tote_tables;

/* Allocates every buffer, zeroed. Set `tables->struct_size` first. */
TOTE_API tote_status tote_tables_alloc(tote_context *context, const tote_embedding *embedding,
                                       tote_tables *tables);

/* Frees what Tote allocated or mapped, through the same context, and zeroes the buffers. It is not
 * for tables that the caller filled in. */
TOTE_API void tote_tables_free(tote_context *context, tote_tables *tables);

/* The arrays of one table, wherever the caller has them. */
typedef struct tote_table_arrays {
  size_t struct_size; /* the same in every element of an array, whose stride it is */
  /* Of the table's type, or BYTE if it is quantized. With a count of 0, a table that has rows is
   * left out: updates pass over it, and every other call that takes tables is refused. */
  tote_buffer weights;
  int64_t row_stride; /* in bytes, or 0 for no padding. Calls may overwrite any row's padding */
  /* In host memory: tote_embedding_info.states FP32 buffers. NULL will do for lookups. */
  const tote_buffer *states;
} tote_table_arrays;

/* Creates an embedding like another, for tables that lie each at an address of its own, as a
 * framework's parameters do. `arrays` is in host memory, and has an element for each table.
 *
 * It sets the weights and state in `tables`, near and far, to what the new embedding takes, and
 * leaves the other buffers to the caller. Destroy `bound` before `embedding`. */
TOTE_API tote_status tote_embedding_bind(tote_context *context, const tote_embedding *embedding,
                                         const tote_table_arrays *arrays, int64_t count,
                                         tote_embedding **bound, tote_tables *tables);

/* In place of a table's number, for tote_tables_randomize. */
#define TOTE_ALL_TABLES (-1)

/* Draws the weights of one table, or of TOTE_ALL_TABLES, uniformly between `low` and `high`.
 * A weight depends only on the seed and its table, row and column, so every back end gives the same
 * bits. State is left as it is. Quantized tables are refused, as are bounds that overflow the
 * table's type. */
TOTE_API tote_status tote_tables_randomize(tote_context *context, const tote_embedding *embedding,
                                           const tote_tables *tables, int64_t table, uint64_t seed,
                                           float low, float high);

/* Replaces rows of one table: those that `rows`, INT32 or INT64, names, or if it is NULL those from
 * `first_row` on. These are stored rows, not the ids of a pruned table. If a row is named twice,
 * the last one counts. `values` is FP32, FP16 or BF16, to be converted to the table's type, or
 * BYTE, tote_table_info.row_bytes for each row, to be stored as it is.
 *
 * A row outside the table, a value that tote_quantize would refuse, or one beyond the range of an
 * FP8 table, fails the call with nothing written. */
TOTE_API tote_status tote_tables_write(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables, int64_t table, int64_t first_row,
                                       const tote_view *rows, const tote_view *values);

/* The reverse of tote_tables_write. */
TOTE_API tote_status tote_tables_read(tote_context *context, const tote_embedding *embedding,
                                      const tote_tables *tables, int64_t table, int64_t first_row,
                                      const tote_view *rows, const tote_buffer *values);

/* Fills the remap of a pruned table, which must be done before its first lookup. `ids` is in HOST
 * memory, and has the id of each row, or -1 for a row not in use. It waits, as tote_copy does. */
TOTE_API tote_status tote_tables_set_ids(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, int64_t table,
                                         const int64_t *ids, int64_t count);

/* Reads the id of each row of a pruned table, or -1, into HOST memory. It waits likewise. */
TOTE_API tote_status tote_tables_get_ids(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, int64_t table, int64_t *ids,
                                         int64_t count);

#endif

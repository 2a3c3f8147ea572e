/* This header allocates, initializes, reads and writes the memory of an embedding's tables. That
 * memory may be Tote's or the caller's own. */
#ifndef TOTE_TABLES_H
#define TOTE_TABLES_H

#include "tote/embedding.h"

/* This is the number of INT64 elements in tote_tables.revision. */
#define TOTE_REVISION_COUNT 8

/* This struct holds the weights and optimizer state of all of an embedding's tables. Have
 * tote_tables_alloc fill it in, or point it at memory of your own: tote_embedding_describe gives
 * the sizes, and tote_embedding_describe_table the layout. Lookups need neither `state` nor
 * `updates`.
 *
 * Threads may share tables, each with a context of its own. Lookups run concurrently, and a call
 * that changes the tables waits until it has them to itself. On a GPU that orders the calls, but
 * not the work that lookups and steps leave on their streams; calls that save or replace rows or
 * ids wait for the whole device. Tables are recognized by the address of the first one that has
 * rows, so bound embeddings that share tables must not differ in whether they leave that one out.
 */
typedef struct tote_tables {
  size_t struct_size;
  tote_buffer weights;  /* of any type, aligned to 4 bytes; 64 is faster */
  tote_buffer state[2]; /* FP32, zero before the first update */
  tote_buffer remap;    /* for pruned and keyed tables: of any type, aligned to 8 bytes */
  tote_buffer updates;  /* one INT64: the number of steps taken, which each step raises */

  /* These are for offloaded ("far") tables, in managed memory or a file; see tote/placement.h. */
  tote_buffer far_weights, far_state[2];
  tote_buffer cache; /* of any type, aligned to 16 bytes, and zero at first */
  tote_buffer file;  /* Tote's own, for tables that it mapped; else zero */

  /* Optional: where every call that changes a row marks it, so that a delta can hold only those
   * rows. It has tote_embedding_info.change_bytes of any type, is aligned to 8 bytes, and is zero
   * at first. It is always the caller's to allocate and free, as with tote_alloc. A call that fails
   * or is skipped may still mark its rows. */
  tote_buffer changes;
  /* Optional: the tables' place in a chain of deltas; see tote/delta.h. It has TOTE_REVISION_COUNT
   * INT64s in HOST memory, which are zero at first. Tables that Tote makes come with one. */
  tote_buffer revision;
} tote_tables;

/* Allocates every buffer that the embedding's tables need, filled with zeros, but no `changes`. Set
 * `tables->struct_size` first. For an embedding with a TOTE_PLACE_FILE table, use
 * tote_tables_open. */
TOTE_API tote_status tote_tables_alloc(tote_context *context, const tote_embedding *embedding,
                                       tote_tables *tables);

/* Frees the tables that Tote allocated or mapped, and zeroes those buffers in the struct. Pass the
 * context that made them. Do not call it on tables that you filled in yourself. */
TOTE_API void tote_tables_free(tote_context *context, tote_tables *tables);

/* This struct gives tote_embedding_bind the addresses of one table's arrays. */
typedef struct tote_table_arrays {
  size_t struct_size; /* the same in every element of an array, whose stride it is */
  /* The weights have the table's type, or BYTE if it is quantized. A count of 0 leaves out a table
   * that has rows: updates then skip it, and every other call that takes tables fails. */
  tote_buffer weights;
  int64_t row_stride; /* in bytes, or 0 for no padding. Calls may overwrite any row's padding */
  /* A host array of tote_embedding_info.states FP32 buffers. It may be NULL for lookups. */
  const tote_buffer *states;
} tote_table_arrays;

/* Creates `bound`, a copy of `embedding` for tables that are separate allocations, as a framework's
 * parameters are. No weights are copied. `arrays` is a host array of `count` elements, one for each
 * table.
 *
 * It sets `weights`, `state`, `far_weights` and `far_state` in `tables` to the values to use with
 * `bound`, and leaves the other buffers to the caller. Destroy `bound` before `embedding`. */
TOTE_API tote_status tote_embedding_bind(tote_context *context, const tote_embedding *embedding,
                                         const tote_table_arrays *arrays, int64_t count,
                                         tote_embedding **bound, tote_tables *tables);

/* Pass this to tote_tables_randomize in place of a table's number. */
#define TOTE_ALL_TABLES (-1)

/* Fills one table, or TOTE_ALL_TABLES, with random weights that are uniform between `low` and
 * `high`. A weight depends only on the seed and on its table, row and column, so every back end
 * gives the same bits. Optimizer state is not changed. It fails on a quantized table, and on bounds
 * that overflow the table's type. */
TOTE_API tote_status tote_tables_randomize(tote_context *context, const tote_embedding *embedding,
                                           const tote_tables *tables, int64_t table, uint64_t seed,
                                           float low, float high);

/* Overwrites rows of one table with `values`. `rows` is an INT32 or INT64 array that lists them,
 * and `first_row` must then be 0. If `rows` is NULL, they are the consecutive rows from `first_row`
 * on. These are stored rows, not the ids of a pruned or keyed table. If a row is listed twice, the
 * last value wins.
 *
 * `values` of FP32, FP16 or BF16 are converted, or quantized, to the table's type. BYTE `values`
 * have tote_table_info.row_bytes for each row, and are stored as they are.
 *
 * The call fails with nothing written if a row is outside the table, if tote_quantize would refuse
 * a value, or if a value is beyond the range of an FP8 table. No lookup sees a part of a write. For
 * that, on a GPU it waits for the whole device, unless it is being captured. */
TOTE_API tote_status tote_tables_write(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables, int64_t table, int64_t first_row,
                                       const tote_view *rows, const tote_view *values);

/* Copies rows of one table into `values`, converting or dequantizing them unless `values` is BYTE.
 * The arguments are as in tote_tables_write. */
TOTE_API tote_status tote_tables_read(tote_context *context, const tote_embedding *embedding,
                                      const tote_tables *tables, int64_t table, int64_t first_row,
                                      const tote_view *rows, const tote_buffer *values);

/* Builds the remap of a pruned table, which must be done before the table's first lookup. `ids` is
 * a HOST array of `count` elements, one for each row: the row's id, or -1 if the row is not in use.
 * The call waits for the device, as tote_copy does.
 *
 * For a keyed table it starts a new dictionary, in which all those ids have just been used. */
TOTE_API tote_status tote_tables_set_ids(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, int64_t table,
                                         const int64_t *ids, int64_t count);

/* Reads the id of each row of a pruned or keyed table into the HOST array `ids`, with -1 for a row
 * that is not in use. `count` is the table's rows. The call waits for the device. */
TOTE_API tote_status tote_tables_get_ids(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, int64_t table, int64_t *ids,
                                         int64_t count);

/* Copies all tables to those of another embedding on the same device, which is how tables grow.
 * Each of its tables must have the same width, type and remap, and at least as many rows. A pruned
 * table cannot grow. Rows keep their numbers and keyed ones their ids, and the extra rows keep
 * their weights, so randomize `to` first.
 *
 * If `to` has a count of updates, that and the optimizer state are copied too, and the optimizers
 * must be the same. The call waits for the device. */
TOTE_API tote_status tote_tables_copy(tote_context *context, const tote_embedding *from_embedding,
                                      const tote_tables *from, const tote_embedding *to_embedding,
                                      const tote_tables *to);

/* Marks rows in `tables->changes` that you have changed without a call to Tote. `rows` is an INT32
 * or INT64 array, in which numbers outside the table are ignored. If it is NULL, all rows are
 * marked, and `table` may be TOTE_ALL_TABLES. Without `changes`, the call does nothing. */
TOTE_API tote_status tote_tables_mark_changed(tote_context *context,
                                              const tote_embedding *embedding,
                                              const tote_tables *tables, int64_t table,
                                              const tote_view *rows);

#endif

/* This header manages keyed tables, whose ids are any INT64 but -1, such as hashes. Such a table
 * has TOTE_REMAP_KEYED in its options, and a dictionary in tote_tables.remap that gives each id it
 * holds a row of its own. A dictionary of all zeros is empty. docs/keyed.md has the rules.
 *
 * A training step is admit, forward and backward. Evaluation and serving leave out admit, and an id
 * that has no row then reads as -1 does. Time is counted in steps, by tote_tables.updates. */
#ifndef TOTE_KEYS_H
#define TOTE_KEYS_H

#include "tote/forward.h"

/* Gives rows to the batch's new ids, evicting others if the table's options allow that, and records
 * that its other ids were used. A new id's row gets its initial weights and zero optimizer state.
 * The result is the same at any thread count and on every back end. Only the batch's ids, offsets
 * and batch sizes matter, and `tables` must have its state and its count of updates.
 *
 * `rows` is NULL, or is filled as by tote_embedding_find. Those rows stay with their ids until the
 * table's `hold` more steps have been taken, unless the ids are erased or replaced.
 *
 * If the new ids of a TOTE_FULL_FAIL table do not all fit, the status is TOTE_TOO_SMALL and no
 * table is changed. Nor is one if the offsets are bad, or under TOTE_BAD_IDS_FAIL the id of
 * another table. */
TOTE_API tote_status tote_embedding_admit(tote_context *context, const tote_embedding *embedding,
                                          const tote_tables *tables, const tote_batch *batch,
                                          const tote_buffer *rows);

/* Writes the row of each of the batch's ids to `rows`, with -1 for an id that has none, and changes
 * no table. The ids of tables that are not keyed are copied as they are. `rows` is a separate array
 * with the type and count of batch.ids, and can take its place if batch.ids_are_rows is set. */
TOTE_API tote_status tote_embedding_find(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, const tote_batch *batch,
                                         const tote_buffer *rows);

/* Removes some ids, INT32 or INT64, from a keyed table and frees their rows, even if those are
 * held. Ids that it does not hold are ignored. */
TOTE_API tote_status tote_tables_erase(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables, int64_t table,
                                       const tote_view *ids);

/* Evicts the ids that have not been in an admitted batch for `age` steps or more, except those that
 * are held. `table` is a keyed table, or TOTE_ALL_TABLES for all that are keyed. */
TOTE_API tote_status tote_tables_expire(tote_context *context, const tote_embedding *embedding,
                                        const tote_tables *tables, int64_t table, int64_t age);

/* This struct receives the result of tote_keys_describe. Its counts cover the table's whole life,
 * and are saved with it. */
typedef struct tote_keys_info {
  size_t struct_size;
  int64_t capacity; /* its rows */
  int64_t size;     /* the ids that it holds */
  int64_t admitted;
  int64_t evicted; /* to make room, or by tote_tables_expire */
  int64_t erased;
  int64_t refused; /* ids that TOTE_FULL_SKIP left without a row, once for each batch */
} tote_keys_info;

/* Fills in `info` with how full a keyed table is, and its statistics. It waits for the device. */
TOTE_API tote_status tote_keys_describe(tote_context *context, const tote_embedding *embedding,
                                        const tote_tables *tables, int64_t table,
                                        tote_keys_info *info);

/* Replaces a keyed table's dictionary with a saved one, and leaves its weights as they are.
 *
 * To save a dictionary, copy the tote_table_info.key_bytes bytes at its remap_offset in
 * tote_tables.remap. They hold each row's id and record of use, are the same on every back end, and
 * stay valid in later releases. The rest of a dictionary is derived from them.
 *
 * `saved` is such a copy in HOST memory, of `bytes` bytes, from a table of `rows` rows. This table
 * may have more rows, and other options. The call waits for the device. If the copy is damaged, it
 * fails with nothing changed. */
TOTE_API tote_status tote_keys_restore(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables, int64_t table, const void *saved,
                                       int64_t bytes, int64_t rows);

/* Fails if tote_keys_restore would refuse a saved dictionary, and changes nothing. Call it before
 * you replace the weights that go with that dictionary. */
TOTE_API tote_status tote_keys_check(const tote_embedding *embedding, int64_t table,
                                     const void *saved, int64_t bytes, int64_t rows);

/* Checks a saved dictionary as tote_keys_check does, and keeps the work. `built` is HOST memory of
 * `built_bytes`, which are the table's remap_bytes, aligned to 8 bytes. It gets what
 * tote_keys_restore would put at the table's remap_offset, for a caller that copies that there
 * itself, along with the weights. After a failure its content is unspecified. */
TOTE_API tote_status tote_keys_build(const tote_embedding *embedding, int64_t table,
                                     const void *saved, int64_t bytes, int64_t rows, void *built,
                                     int64_t built_bytes);

#endif

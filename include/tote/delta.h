/* This header saves the rows that have changed as a small file, a delta, and applies such files to
 * tables that are being served. docs/checkpoints.md has an example and the format.
 *
 * A trainer's tables need the buffers `changes` and `revision`, and a server's need `revision`. The
 * revision says which model the tables are, and where they stand in its chain of deltas. Tote keeps
 * it up to date: saving or converting tables that have `changes` starts a chain, and files, loads,
 * mappings and conversions all carry the revision along. A full save does not break a chain that
 * has deltas, so both the running servers and those that start from the new file can go on.
 *
 * A delta is opened, described, verified and closed as a checkpoint is, but cannot be loaded,
 * mapped or converted. The calls here wait for their work, as tote_copy does. */
#ifndef TOTE_DELTA_H
#define TOTE_DELTA_H

#include "tote/checkpoint.h"

/* Saves to `path` the weights of the rows that have changed since the last delta, or since the save
 * that started the chain, and the ids that those rows now have in keyed tables. A delta holds no
 * optimizer state. `options` may be NULL, and its step is not saved.
 *
 * The save is atomic, as tote_checkpoint_save is, and refuses to replace a checkpoint. If it fails,
 * the next delta has these rows too. Lookups on other threads go on meanwhile, and updates wait. It
 * fails unless the tables, since they were given `changes`, have been saved, converted, or loaded
 * from a trainer's checkpoint. */
TOTE_API tote_status tote_delta_save(tote_context *context, const tote_embedding *embedding,
                                     const tote_tables *tables, const char *path,
                                     const tote_save_options *options);

/* Finds the rows whose weights were changed without a call to Tote, for a caller that cannot list
 * them for tote_tables_mark_changed. It reads every row, while lookups on other threads go on.
 *
 * `checksums` has an INT64 for each row of all the tables, and may start with any values. Each row
 * that differs from its checksum gets a new one, and is marked in `tables->changes` if there is
 * such a buffer. So call it before the save that starts a chain, and then before each delta.
 * Checksums may differ between releases. */
TOTE_API tote_status tote_tables_find_changes(tote_context *context,
                                              const tote_embedding *embedding,
                                              const tote_tables *tables,
                                              const tote_buffer *checksums);

/* Gives `copy` the revision that tote_convert would, for tables whose rows and count of updates the
 * caller has just copied from `tables` by other means. Only `copy->revision` is used. */
TOTE_API tote_status tote_tables_copy_revision(tote_context *context,
                                               const tote_embedding *embedding,
                                               const tote_tables *tables, const tote_tables *copy);

/* This struct receives the result of tote_delta_describe_table. */
typedef struct tote_delta_table_info {
  size_t struct_size;
  int64_t rows;    /* of the trainer's table */
  int64_t changed; /* the rows that the delta holds */
  int64_t freed;   /* those of them that now have no id */
  int64_t is_keyed;
} tote_delta_table_info;

/* Fills in `info` with what a delta does to one table. */
TOTE_API tote_status tote_delta_describe_table(const tote_checkpoint *delta, int64_t table,
                                               tote_delta_table_info *info);

/* The order says where a delta stands in relation to some tables. */
typedef enum tote_delta_order {
  TOTE_DELTA_NEXT = 0,       /* It is the one to apply. */
  TOTE_DELTA_OLD = 1,        /* The tables are already at it, or past it. */
  TOTE_DELTA_EARLY = 2,      /* Other deltas come first. */
  TOTE_DELTA_DIVERGED = 3,   /* It is of their model, but of another history; load a checkpoint. */
  TOTE_DELTA_OTHER_MODEL = 4 /* It is of another model, or the tables belong to no chain. */
} tote_delta_order;

/* Finds where a delta stands, from its header alone. */
TOTE_API tote_status tote_delta_compare(const tote_checkpoint *delta, const tote_tables *tables,
                                        tote_delta_order *order);

/* Applies the next delta to `tables`. Their types may differ from the trainer's: rows are converted
 * or quantized to the bytes that tote_convert would give. Rows that a pruned table lacks are passed
 * over. Tables may have more rows than the trainer's, and may be mapped from a checkpoint, whose
 * file does not change.
 *
 * The delta is verified, checked and quantized while other threads go on with their lookups. They
 * wait only while the rows are copied in, and each sees all of the delta or none of it. On a GPU,
 * the copy first waits for the work of all streams. A delta that is not TOTE_DELTA_NEXT, is
 * damaged, or has a row that tote_tables_write would refuse, fails the call with nothing changed.
 */
TOTE_API tote_status tote_delta_apply(tote_context *context, const tote_checkpoint *delta,
                                      const tote_embedding *embedding, const tote_tables *tables);

#endif

/* This header saves and loads tables as safetensors files. docs/checkpoints.md has the format and
 * its limits. The calls that take a context wait for its work, as tote_copy does. */
#ifndef TOTE_CHECKPOINT_H
#define TOTE_CHECKPOINT_H

#include "tote/keys.h"
#include "tote/update.h"

/* This is the opaque handle of an open file. Threads may share one, except in tote_checkpoint_map
 * and tote_checkpoint_close. */
typedef struct tote_checkpoint tote_checkpoint;

/* This is one entry of a file's safetensors metadata. The key and the value are UTF-8. */
typedef struct tote_metadata {
  const char *key, *value;
} tote_metadata;

/* These options say what a file holds besides the tables. Their arrays are in host memory. */
typedef struct tote_save_options {
  size_t struct_size;
  /* A UTF-8 name for each table. If it is NULL and the count is 0, the names are "table0", "table1"
   * and so on. */
  const char *const *names;
  int64_t name_count;
  const tote_step *step; /* optional: its settings and seed are saved, but not its arrays */
  /* Optional: entries of your own, with distinct keys. The keys "tote", "tote_format",
   * "tote_checksum" and "tote_revision" are reserved. */
  const tote_metadata *metadata;
  int64_t metadata_count;
} tote_save_options;

/* Saves the embedding's options and all of `tables`, with their optimizer state, to `path`.
 * `options` may be NULL.
 *
 * The save is atomic: however it ends, `path` is either the old file or the complete new one. On
 * success, the new one is on the disk. It refuses to replace a read-only file or a table file, and
 * to save tables that are mapped from a damaged file. */
TOTE_API tote_status tote_checkpoint_save(tote_context *context, const tote_embedding *embedding,
                                          const tote_tables *tables, const char *path,
                                          const tote_save_options *options);

/* Opens a checkpoint, and reads and checks only its header. `path` is a safetensors file, or the
 * index.json of a model that is sharded over several. In a file from another program, the tables
 * are the 2-D tensors of FP32, FP16 or BF16, sorted by the bytes of their names, and feature i
 * reads table i. */
TOTE_API tote_status tote_checkpoint_open(const char *path, tote_checkpoint **checkpoint);

/* Opens a checkpoint as tote_checkpoint_open does, but takes as its tables the tensors with these
 * names, in this order. A file that Tote wrote lists its own tables, and `names` must then equal
 * that list. */
TOTE_API tote_status tote_checkpoint_open_tables(const char *path, const char *const *names,
                                                 int64_t name_count, tote_checkpoint **checkpoint);

/* Closes a checkpoint, and frees what tote_checkpoint_map made from it, which no call may still be
 * using. `checkpoint` may be NULL. */
TOTE_API void tote_checkpoint_close(tote_checkpoint *checkpoint);

/* This struct receives the result of tote_checkpoint_describe. Its pointers are valid until the
 * checkpoint is closed. */
typedef struct tote_checkpoint_info {
  size_t struct_size;
  int32_t format;     /* the version; 0 for a file from another program */
  int32_t has_step;   /* 1 if a step was saved; see tote_checkpoint_step */
  int64_t file_bytes; /* of all the shards, if there are several */
  int64_t updates;
  int64_t table_count;
  const char *const *names;      /* of the tables */
  int64_t other_tensors;         /* how many belong to no table */
  const tote_metadata *metadata; /* the entries that are not Tote's own; a save sorts them */
  int64_t metadata_count;
  const char *const *other_names; /* of the other tensors, in byte order */
  const char *const *paths;       /* of the file, or of each shard */
  int64_t path_count;
  /* 1 if the file can be verified: Tote wrote it, and no other program has saved it again. */
  int64_t has_checksum;
  /* These place the file in a chain of deltas; see tote/delta.h. */
  int64_t is_delta;     /* If 1, its tables have only the rows that changed. */
  uint64_t model;       /* a number that all files of a model share; 0 if it has no chain */
  int64_t delta_number; /* of this delta, counted from 1, or of the last one before this save */
} tote_checkpoint_info;

/* Fills in `info` with what the header says about the whole file. */
TOTE_API tote_status tote_checkpoint_describe(const tote_checkpoint *checkpoint,
                                              tote_checkpoint_info *info);

/* Fills in `options` with those of the saved embedding, ready for tote_embedding_create. Their
 * arrays belong to the checkpoint. To index `options->tables` or `options->features`, use the
 * struct_size of the first element as the stride: it is the loaded library's size, which may differ
 * from yours. */
TOTE_API tote_status tote_checkpoint_options(const tote_checkpoint *checkpoint,
                                             tote_embedding_options *options);

/* Fills in `step` with the saved hyperparameters. Set `step->struct_size` first. */
TOTE_API tote_status tote_checkpoint_step(const tote_checkpoint *checkpoint, tote_step *step);

/* Fills in `info` with one table's shape and its layout in the file. The offsets count from the
 * start of the file. */
TOTE_API tote_status tote_checkpoint_describe_table(const tote_checkpoint *checkpoint,
                                                    int64_t table, tote_table_info *info);

/* Fills in `info` with how full a keyed table was when it was saved. It reads a few bytes of the
 * table's dictionary, which it does not verify. */
TOTE_API tote_status tote_checkpoint_describe_keys(const tote_checkpoint *checkpoint, int64_t table,
                                                   tote_keys_info *info);

/* Checks a file against its checksum, reading all of it on all threads. It fails if they differ, or
 * if the file has no checksum. */
TOTE_API tote_status tote_checkpoint_verify(const tote_checkpoint *checkpoint);

/* Loads a checkpoint into `tables`, which are already allocated. The embedding must have the same
 * tables as the file. Its other options may differ, but its optimizer must be one of these:
 *   the file's own             resumes, with the saved state and count of updates
 *   TOTE_SGD                   reads no state, which is all that serving needs
 *   any, if the file's is SGD  starts from zero state and no updates
 * A file that has a checksum is verified first, so a damaged one fails the call with the tables
 * unchanged. Only a read that fails after that can leave them partly loaded. */
TOTE_API tote_status tote_checkpoint_load(tote_context *context, const tote_checkpoint *checkpoint,
                                          const tote_embedding *embedding,
                                          const tote_tables *tables);

/* Allocates tables as tote_tables_alloc does, and loads a checkpoint into them as
 * tote_checkpoint_load does. On a CPU it verifies the file while it reads it, and so is faster than
 * those two calls. Set `tables->struct_size` first. After a failure there is nothing to free.
 *
 * `changes` may be NULL. Otherwise it becomes `tables->changes`, which a trainer needs in order to
 * go on with the file's chain of deltas. It stays the caller's to free. */
TOTE_API tote_status tote_checkpoint_load_new(tote_context *context,
                                              const tote_checkpoint *checkpoint,
                                              const tote_embedding *embedding,
                                              const tote_buffer *changes, tote_tables *tables);

/* Loads a checkpoint as tote_checkpoint_load does, but lets tables that are not pruned have more
 * rows than the file's. The added rows of an ordinary table keep their weights, so initialize them
 * first, and get zero state. Those of a keyed table are free. */
TOTE_API tote_status tote_checkpoint_load_and_grow(tote_context *context,
                                                   const tote_checkpoint *checkpoint,
                                                   const tote_embedding *embedding,
                                                   const tote_tables *tables);

/* Loads the weights of the file's table `name` into table number `table` of `tables`, as a start
 * for another model. The two tables must have the same shape, type and remap, and may not be keyed.
 * That table's optimizer state becomes zero; the other tables and the count of updates stay. The
 * whole file is verified first, as in tote_checkpoint_load. */
TOTE_API tote_status tote_checkpoint_load_table(tote_context *context,
                                                const tote_checkpoint *checkpoint, const char *name,
                                                const tote_embedding *embedding,
                                                const tote_tables *tables, int64_t table);

/* Maps a checkpoint into memory, and returns an embedding and tables for CPU contexts. Rows are
 * read from the file when they are first used, and writes to them do not reach the file. The
 * embedding and the tables' memory belong to the checkpoint, and are freed when it is closed. Set
 * `tables->struct_size` first. Verifying the checksum would read every row, so that is put off
 * until the tables are saved or converted.
 *
 * `options` is NULL for the saved options. Otherwise it must have the file's tables, the file's
 * optimizer or TOTE_SGD, and the file's alignments or 0. If a file from another program has tables
 * that are not aligned to their elements, it is read into memory instead. */
TOTE_API tote_status tote_checkpoint_map(tote_checkpoint *checkpoint,
                                         const tote_embedding_options *options,
                                         const tote_embedding **embedding, tote_tables *tables);

#endif

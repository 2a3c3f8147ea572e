/* Tables in safetensors files. docs/checkpoints.md has the format and its limits.
 * The calls that take a context wait for its work, as tote_copy does. */
#ifndef TOTE_CHECKPOINT_H
#define TOTE_CHECKPOINT_H

#include "tote/update.h"

/* An open file. Threads may share one, but for tote_checkpoint_map and tote_checkpoint_close. */
typedef struct tote_checkpoint tote_checkpoint;

/* An entry of a file's safetensors metadata. Both texts are UTF-8. */
typedef struct tote_metadata {
  const char *key, *value;
} tote_metadata;

/* What a file holds besides the tables. Its arrays are in host memory. */
typedef struct tote_save_options {
  size_t struct_size;
  /* A UTF-8 name for each table. NULL, with a count of 0: "table0", "table1" and so on. */
  const char *const *names;
  int64_t name_count;
  const tote_step *step; /* optional: its settings and seed are saved, but not its arrays */
  /* Optional: entries of your own, with distinct keys. "tote", "tote_format" and "tote_checksum"
   * are taken. */
  const tote_metadata *metadata;
  int64_t metadata_count;
} tote_save_options;

/* Writes the embedding's options and all of `tables`. Whatever stops it, `path` is the old file or
 * the new one, whole; on success the new one is on the disk. `options` may be NULL. It refuses to
 * replace a read-only file or a table file, and to save tables that are mapped from a damaged file.
 */
TOTE_API tote_status tote_checkpoint_save(tote_context *context, const tote_embedding *embedding,
                                          const tote_tables *tables, const char *path,
                                          const tote_save_options *options);

/* Reads and checks the header alone. `path` is a safetensors file, or the index.json of a model
 * that is sharded over several. In a file from another program, the tables are the 2-D tensors of
 * FP32, FP16 or BF16, in the byte order of their names, and feature i reads table i. */
TOTE_API tote_status tote_checkpoint_open(const char *path, tote_checkpoint **checkpoint);

/* The same, but the tables are the tensors with these names, in this order. A file that Tote wrote
 * lists its own tables, and the names must be that list. */
TOTE_API tote_status tote_checkpoint_open_tables(const char *path, const char *const *names,
                                                 int64_t name_count, tote_checkpoint **checkpoint);

/* Also ends its mappings, which no call may be using. NULL is allowed. */
TOTE_API void tote_checkpoint_close(tote_checkpoint *checkpoint);

/* What tote_checkpoint_describe gives. Its pointers live as long as the checkpoint. */
typedef struct tote_checkpoint_info {
  size_t struct_size;
  int32_t format;     /* the version; 0 for a file from another program */
  int32_t has_step;   /* 1 if tote_checkpoint_step has one to give */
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
  /* 1 if Tote wrote the file and no other program has saved it again, so that it can be verified.
   */
  int64_t has_checksum;
} tote_checkpoint_info;

/* Gives what the header says of the whole file. */
TOTE_API tote_status tote_checkpoint_describe(const tote_checkpoint *checkpoint,
                                              tote_checkpoint_info *info);

/* Fills in the saved options, for tote_embedding_create. Their arrays are the checkpoint's.
 * The stride of `options->tables` and `options->features` is the struct_size in their first
 * element, which is the loaded library's. */
TOTE_API tote_status tote_checkpoint_options(const tote_checkpoint *checkpoint,
                                             tote_embedding_options *options);

/* Overwrites a step, whose struct_size is set, with the saved one. */
TOTE_API tote_status tote_checkpoint_step(const tote_checkpoint *checkpoint, tote_step *step);

/* A table as it lies in the file. Its offsets count from the file's start. */
TOTE_API tote_status tote_checkpoint_describe_table(const tote_checkpoint *checkpoint,
                                                    int64_t table, tote_table_info *info);

/* Reads the whole file on all threads, and fails unless it has a checksum and matches it. */
TOTE_API tote_status tote_checkpoint_verify(const tote_checkpoint *checkpoint);

/* Reads the file into `tables`. The embedding has the file's tables; its other options are free,
 * but for the optimizer:
 *   the file's own          resumes, with the saved state and count of updates
 *   TOTE_SGD                reads no state, which is all that serving needs
 *   any, if the file's is SGD, starts from zero state and no updates
 * A file that has a checksum is verified first, so damage fails the call with the tables unchanged.
 * Only a read that fails after that can leave them partly loaded. */
TOTE_API tote_status tote_checkpoint_load(tote_context *context, const tote_checkpoint *checkpoint,
                                          const tote_embedding *embedding,
                                          const tote_tables *tables);

/* Gives an embedding and tables for CPU contexts, whose rows are read from the file as they are
 * first used. The embedding and the tables' memory belong to the checkpoint, and go when it is
 * closed. Writes to them stay in this process. Set `tables->struct_size` first. The checksum is not
 * verified, since that would read every row, until the tables are saved or converted.
 *
 * `options` is NULL for the saved ones. Else it has the file's tables, the file's optimizer or
 * TOTE_SGD, and the file's alignments or 0. A file from another program whose tables are not
 * aligned to their elements is read into memory instead. */
TOTE_API tote_status tote_checkpoint_map(tote_checkpoint *checkpoint,
                                         const tote_embedding_options *options,
                                         const tote_embedding **embedding, tote_tables *tables);

#endif

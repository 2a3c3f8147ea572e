/* This header declares helpers for files in a scratch folder, and for tables that are saved to
 * them and loaded again. release_all frees the tables and removes the files. */
#ifndef TOTE_TEST_STORED_H
#define TOTE_TEST_STORED_H

#include "fixture.h"

/* Returns the path of `name` in the case's scratch folder, which it creates on first use. */
const char *scratch_path(const char *name);

/* Returns the number of files in the scratch folder. */
int scratch_file_count(void);

/* Returns all the bytes of a file. */
tote_view read_file(const char *path);

/* Replaces a file with these bytes. */
void write_file(const char *path, tote_view bytes);

/* Writes a safetensors file with this header and `data` after it, and returns its path. */
const char *plain_file(const char *header, tote_view data);

/* Pairs an embedding with its tables. */
typedef struct stored {
  const tote_embedding *embedding;
  const tote_tables *tables;
} stored;

#define TABLE(...) ((tote_table_options){.struct_size = sizeof(tote_table_options), __VA_ARGS__})
#define TABLES(...)                                                                                \
  .struct_size = sizeof(tote_embedding_options), .tables = (tote_table_options[]){__VA_ARGS__},    \
  .table_count = COUNT(((tote_table_options[]){__VA_ARGS__}))

/* Makes release_all free an embedding and its tables. `tables` must come from host_array. */
stored adopt(tote_embedding *embedding, tote_tables *tables);

/* Creates an embedding with zeroed tables. Those that are placed in a file go to
 * scratch_path("tables"). */
stored zeroed_tables(tote_embedding_options options);

/* Creates an embedding whose tables are not allocated yet. `*tables` receives their struct. */
stored without_tables(tote_embedding_options options, tote_tables **tables);

/* Creates an embedding with random weights, state and count of updates, and fills in its
 * remaps. */
stored random_tables(tote_embedding_options options);

/* Returns options for a few small tables: either trainable ones, or ones of any type and remap. */
tote_embedding_options random_options(void);

/* Returns the description of the embedding. */
tote_embedding_info info_of(stored s);

/* Returns the description of one table. */
tote_table_info table_of(stored s, int64_t table);

/* Saves a checkpoint, and returns `path`. */
const char *save(stored s, const char *path);

/* Opens a checkpoint, which release_all closes. */
tote_checkpoint *open_checkpoint(const char *path);

/* Returns the options that a checkpoint holds. */
tote_embedding_options saved_options(const tote_checkpoint *checkpoint);

/* Creates tables from `options`, and loads a checkpoint into them. */
stored load(const tote_checkpoint *checkpoint, tote_embedding_options options);

/* Maps a checkpoint with its own options. */
stored map(tote_checkpoint *checkpoint);

/* Maps a checkpoint with other options, and returns the status. */
tote_status map_as(tote_checkpoint *checkpoint, const tote_embedding_options *options, stored *s);

/* Returns all of a table's rows, as BYTE or FP32, in host memory. */
tote_view rows_of(stored s, int64_t table, tote_type type);

/* Returns the bytes of one of a table's optimizer states, in host memory. */
tote_view state_of(stored s, int64_t table, int64_t index);

/* Looks up each of these ids in each feature, and returns the output in host memory. */
tote_view look_up(stored s, tote_view ids);

/* Checks that two sets of tables have the same bits in their rows and remaps. */
void check_same_rows(stored a, stored b);

/* Does what check_same_rows does, and also compares options, state and counts of updates. */
void check_same(stored a, stored b);

/* Returns options for random tables with more rows than a small cache holds. The first table has
 * the given placement. This function and the next are in twins.c. */
tote_embedding_options placed_options(tote_placement first);

/* Runs a random sequence of calls on tables with these options and on twins that are wholly on the
 * device, and requires the same bits of both. Returns the former. */
stored check_random_calls(tote_embedding_options options, tote_context *prefetcher, int calls);

#endif

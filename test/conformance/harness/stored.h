/* Files in a scratch folder, and tables that go to them and come back. release_all ends them. */
#ifndef TOTE_TEST_STORED_H
#define TOTE_TEST_STORED_H

#include "fixture.h"

const char *scratch_path(const char *name);
int scratch_file_count(void);
tote_view read_file(const char *path);
void write_file(const char *path, tote_view bytes);

/* A safetensors file with this header, and `data` behind it. */
const char *plain_file(const char *header, tote_view data);

typedef struct stored {
  const tote_embedding *embedding;
  const tote_tables *tables;
} stored;

#define TABLE(...) ((tote_table_options){.struct_size = sizeof(tote_table_options), __VA_ARGS__})
#define TABLES(...)                                                                                \
  .struct_size = sizeof(tote_embedding_options), .tables = (tote_table_options[]){__VA_ARGS__},    \
  .table_count = COUNT(((tote_table_options[]){__VA_ARGS__}))

/* Has release_all free both. `tables` is from host_array. */
stored adopt(tote_embedding *embedding, tote_tables *tables);

/* Tables that are placed in a file go to scratch_path("tables"). */
stored zeroed_tables(tote_embedding_options options);
stored random_tables(tote_embedding_options options); /* state, remaps and updates too */

/* A few small tables: for training, or of every type and remap. */
tote_embedding_options random_options(void);

tote_embedding_info info_of(stored s);
tote_table_info table_of(stored s, int64_t table);

/* Returns `path`. */
const char *save(stored s, const char *path);
tote_checkpoint *open_checkpoint(const char *path);
tote_embedding_options saved_options(const tote_checkpoint *checkpoint);
stored load(const tote_checkpoint *checkpoint, tote_embedding_options options);
stored map(tote_checkpoint *checkpoint);
tote_status map_as(tote_checkpoint *checkpoint, const tote_embedding_options *options, stored *s);

/* All of a table's rows, as BYTE or FP32, in host memory. */
tote_view rows_of(stored s, int64_t table, tote_type type);

/* The bytes of one of a table's states, in host memory. */
tote_view state_of(stored s, int64_t table, int64_t index);

/* A lookup of each of these ids in each feature, in host memory. */
tote_view look_up(stored s, tote_view ids);

/* Their rows and remaps must have the same bits. */
void check_same_rows(stored a, stored b);

/* So must their options, state and updates. */
void check_same(stored a, stored b);

/* twins.c. Random tables with more rows than a small cache holds, the first of them placed so. */
tote_embedding_options placed_options(tote_placement first);

/* Runs a random sequence of calls on these tables and on twins that are all on the device, and
 * requires the same bits of both. Returns the former. */
stored check_random_calls(tote_embedding_options options, tote_context *prefetcher, int calls);

#endif

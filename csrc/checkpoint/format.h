/* What reading and writing a checkpoint share. docs/checkpoints.md describes the format. */
#ifndef TOTE_CHECKPOINT_FORMAT_H
#define TOTE_CHECKPOINT_FORMAT_H

#include "checkpoint/checksum.h"
#include "checkpoint/file.h"
#include "checkpoint/json.h"
#include "ops/hold.h"

enum {
  TOTE_FORMAT = 2,             /* the latest; a file is written in the earliest that can hold it */
  TOTE_MAX_HEADER = 100000000, /* as in the safetensors package */
  TOTE_LENGTH_BYTES = 8,       /* before the header */
  TOTE_DATA_ALIGNMENT = 128,   /* The data of a file that Tote wrote starts at a multiple of it. */
  TOTE_CHUNK = 1 << 20,        /* rows move in pieces of about this, which the L2 cache can hold */
  TOTE_CHUNK_ROOM = 4 * TOTE_MAX_WIDTH /* holds a piece, which is at least one row */
};

static inline int64_t tote_chunk_rows(int64_t stride) { return tote_max(TOTE_CHUNK / stride, 1); }

/* Ends a message about a damaged file. */
#define TOTE_RESTORE "; copy or save it again"

/* A header starts with its checksum, which covers all that follows. */
#define TOTE_PREFIX "{\"__metadata__\":{\"tote_checksum\":\"%016" PRIx64
enum { TOTE_PREFIX_BYTES = 50, TOTE_SUMMED_FROM = TOTE_LENGTH_BYTES + TOTE_PREFIX_BYTES };

/* layout.c: each part of a table is a tensor. */
typedef enum tote_tensor_kind {
  TOTE_WEIGHTS,
  TOTE_STATE_0,
  TOTE_REMAP = TOTE_STATE_0 + TOTE_MAX_STATES,
  TOTE_TENSOR_KINDS
} tote_tensor_kind;

typedef struct tote_tensor_desc {
  tote_tensor_kind kind;
  const char *suffix; /* after the table's name */
  tote_type type;     /* of an element in the file */
  int rank;           /* 0 if the table has no such part */
  int64_t rows, row_bytes, file_stride;
  int64_t offset, stride; /* in its buffer of a tote_tables, in bytes */
  const tote_table *table;
} tote_tensor_desc;

tote_tensor_desc tote_tensor_desc_of(const tote_embedding *embedding, int64_t table,
                                     tote_tensor_kind kind);
char *tote_tensor_data(const tote_storage *storage, const tote_tensor_desc *desc);

/* Goes before a pass over rows of a part. A table file reads no page ahead by itself. */
void tote_request_rows(const tote_tensor_desc *desc, const char *first, int64_t rows);

/* Moves rows within a buffer from one stride to another, and zeroes their padding. */
void tote_restride(char *buffer, int64_t rows, int64_t row_bytes, int64_t from, int64_t to);

typedef struct tote_tensor {
  const char *name, *suffix; /* which together name it */
  const char *dtype;
  int64_t rank, shape[2]; /* the first two sizes, or 1 */
  int64_t offset, bytes;  /* in the file */
  /* The rest is set only in a tensor that was read. */
  int64_t elements;
  const char *shape_text; /* its whole shape, as JSON that is not followed by a NUL */
  int shape_length;
  bool claimed; /* by a table */
} tote_tensor;

/* With no offset yet. */
tote_tensor tote_tensor_of(const tote_tensor_desc *desc, const char *name);

tote_type tote_tensor_type(const tote_tensor *tensor);

/* For qsort and bsearch. */
int tote_compare_names(const void *a, const void *b);

/* Sorts by name. Returns a tensor whose name another has too, or NULL. */
const tote_tensor *tote_sort_by_name(tote_tensor *tensors, int64_t count);

/* Where Tote puts the tensors of a file, counted from the start of its data. */
typedef struct tote_file_layout {
  int64_t (*table_offsets)[TOTE_TENSOR_KINDS]; /* of each table */
  int64_t *other_offsets;
  int64_t bytes;
} tote_file_layout;

/* `others` belong to no table, and are in name order. Freeing `layout->table_offsets` frees it all.
 */
tote_status tote_lay_out_file(const tote_embedding *embedding, const tote_tensor *others,
                              int64_t other_count, tote_file_layout *layout);

/* Checks tables for a copy of all that they hold. The count of updates may be absent with SGD. */
tote_status tote_validate_all_tables(const tote_embedding *embedding, const tote_tables *tables,
                                     tote_storage *storage);

/* metadata.c: all that a checkpoint holds besides tensors. */
typedef struct tote_contents {
  const tote_embedding *embedding;
  const char **names;
  int64_t updates;
  tote_step step; /* its struct_size is 0 if there is none */
  const tote_metadata *metadata;
  int64_t metadata_count;
} tote_contents;

/* Adds to metadata that these two functions alone allocate. The second one sorts it by key, and
 * keeps the first entry of each. */
tote_status tote_add_metadata(tote_contents *contents, tote_metadata entry);
tote_status tote_drop_repeated_keys(tote_contents *contents);

/* Returns the earliest version of the format that has all the fields and words that are needed. */
int tote_format_for(const tote_contents *contents);

void tote_write_contents(tote_text *out, const tote_contents *contents);
tote_status tote_read_contents(tote_checkpoint *checkpoint, char *text);

/* header.c */
typedef struct tote_mapping tote_mapping;

struct tote_checkpoint {
  char *path;
  int file;
  int64_t file_bytes, data_start;
  int32_t format;
  bool has_checksum;
  char *header;                  /* which names point into */
  tote_tensor *tensors, *others; /* all of them, and those of no table; both in name order */
  int64_t tensor_count, other_count;
  const char **other_names;
  tote_table_options *tables;
  int32_t *features;
  tote_feature_options *feature_options;
  int64_t feature_option_count;
  tote_embedding_options options; /* over those three arrays */
  tote_embedding *embedding;      /* for the CPU, with its offsets counted in the file */
  tote_contents contents;
  int64_t (*offsets)[TOTE_TENSOR_KINDS]; /* of each table's parts in the file */
  tote_mapping *mappings;
  /* If the file is an index, `file_bytes` spans its shards, which have tensors but no tables. */
  tote_checkpoint *shards;
  const char **shard_paths;
  int64_t shard_count;
  int64_t start; /* of a shard, in the offsets of its index */
};

/* `names` chooses the tables, and is NULL for the file's own choice. */
tote_status tote_read_header(tote_checkpoint *checkpoint, const char *const *names,
                             int64_t name_count);
tote_status tote_read_shard(tote_checkpoint *shard);
tote_tensor *tote_find_tensor(const tote_checkpoint *checkpoint, const char *name,
                              const char *suffix);
tote_status tote_add_table(tote_checkpoint *checkpoint, const char *name,
                           const tote_table_options *table);

/* Makes room for element `count` in the array that `pointer` points to, as elements are added. */
tote_status tote_grow(void *pointer, int64_t count, size_t size);

/* other_formats.c: fails if a file's first bytes, which a NUL follows, are of a known format. */
tote_status tote_refuse_other_formats(const char *start, size_t bytes);

/* shards.c. `start` is as above. */
bool tote_is_index(const char *start);
tote_status tote_read_index(tote_checkpoint *checkpoint);

/* Reads bytes of one tensor, from the file or from the shard that has it. */
tote_status tote_checkpoint_read(const tote_checkpoint *checkpoint, int64_t offset, void *to,
                                 int64_t bytes);

/* verify.c: fails if the file has a checksum and does not match it. It runs on the threads of a CPU
 * context, and on the default ones if `context` is NULL or a GPU's. */
tote_status tote_verify(const tote_context *context, const tote_checkpoint *checkpoint);

/* map.c */
void tote_unmap_all(tote_checkpoint *checkpoint);

/* Moves an embedding with the file's tables to the file's offsets and strides. */
void tote_place_in_file(const tote_checkpoint *checkpoint, tote_embedding *embedding);

/* Verifies each checkpoint from which any of these tables is mapped. */
tote_status tote_verify_mapped(const tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage);

/* load.c. The first two check that an embedding can hold a file's tables, and its optimizer state.
 */
tote_status tote_check_match(const tote_checkpoint *checkpoint, const tote_embedding *embedding);
tote_status tote_check_optimizer(const tote_checkpoint *checkpoint, tote_optimizer given);
tote_status tote_load_tables(tote_context *context, const tote_checkpoint *checkpoint,
                             const tote_embedding *embedding, const tote_storage *storage);

/* Copies rows of a part from the file to the device, where they have the part's stride. */
tote_status tote_load_rows(tote_context *context, const tote_checkpoint *checkpoint, int64_t table,
                           const tote_tensor_desc *desc, int64_t first, int64_t rows, char *to);

/* inherit.c: what a file takes over from the one that it is converted from. */
typedef struct tote_inherited {
  tote_tensor *others; /* in name order, with their offsets in the source */
  int64_t other_count;
  tote_file_access access;
} tote_inherited;

/* Fills in `inherited` and the metadata of `contents`, from zeroed. Whatever it returns, the caller
 * frees `inherited->others` and `contents->metadata`. */
tote_status tote_inherit(const tote_checkpoint *source, const tote_convert_options *options,
                         tote_inherited *inherited, tote_contents *contents);

/* save.c: a file on its way. Parts may come in any order, but each one whole and by itself. */
typedef struct tote_writer {
  tote_draft draft;
  char *header;
  size_t header_bytes;
  tote_file_layout layout;
  int64_t at; /* in the file */
  tote_hash hash;
  uint64_t checksum;
} tote_writer;

/* Checks the entries that a caller gives as `options.metadata`. */
tote_status tote_check_metadata(const char *options_name, const tote_metadata *entries,
                                int64_t count);

/* Starts a call that reads all of `tables`. */
tote_status tote_begin_copy(tote_context *context, const tote_embedding *embedding,
                            const tote_tables *tables, tote_hold *hold, tote_storage *storage,
                            int64_t *updates);

/* tote_writer_end must follow, whatever this returns. */
tote_status tote_writer_start(tote_writer *writer, const char *path,
                              const tote_embedding *embedding, int64_t updates,
                              const char *options_name, const tote_save_options *options,
                              const tote_inherited *inherited);
void tote_writer_seek(tote_writer *writer, int64_t table, tote_tensor_kind kind);
void tote_writer_seek_other(tote_writer *writer, int64_t index);

/* Adds bytes from host memory, as they are. */
tote_status tote_writer_add_bytes(tote_writer *writer, const char *from, int64_t bytes);

/* Adds rows from host or device memory, where they have the part's stride. */
tote_status tote_writer_add(tote_context *context, tote_writer *writer,
                            const tote_tensor_desc *desc, const char *from, int64_t rows);

/* Commits the file if `status` is TOTE_OK, and frees the writer. */
tote_status tote_writer_end(tote_writer *writer, tote_status status);

#endif

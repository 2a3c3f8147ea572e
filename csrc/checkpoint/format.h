/* This header declares what the files that read, write and convert checkpoints share.
 *
 * A checkpoint is a safetensors file: an 8-byte length, a JSON header of that length, and the
 * tensors' data. Each table is stored as a few tensors, and Tote's settings are JSON in the
 * header's "tote" metadata entry. Tensors that belong to no table are called "others".
 * docs/checkpoints.md describes the format. */
#ifndef TOTE_CHECKPOINT_FORMAT_H
#define TOTE_CHECKPOINT_FORMAT_H

#include "checkpoint/checksum.h"
#include "checkpoint/file.h"
#include "checkpoint/json.h"
#include "checkpoint/revision.h"

enum {
  TOTE_FORMAT = 2,             /* the latest version; see tote_format_for */
  TOTE_MAX_HEADER = 100000000, /* as in the safetensors package */
  TOTE_LENGTH_BYTES = 8,       /* the size of the length that precedes the header */
  TOTE_DATA_ALIGNMENT = 128,   /* The data of a file that Tote wrote starts at a multiple of it. */
  TOTE_CHUNK = 1 << 20,        /* Rows are copied in chunks of about this size, to fit in L2. */
  TOTE_CHUNK_CAPACITY = 4 * TOTE_MAX_WIDTH /* the largest chunk: one widest FP32 row */
};

/* Returns the number of rows of `stride` bytes in one chunk, which is at least 1. */
static inline int64_t tote_chunk_rows(int64_t stride) { return tote_max(TOTE_CHUNK / stride, 1); }

/* Returns the first cache line in a block that has TOTE_LINE_SLACK bytes to spare. On AMD's CPUs, a
 * copy from a page's start to malloc's usual offset of 16 bytes is several times slower. */
enum { TOTE_LINE_SLACK = 64 };
static inline char *tote_first_line(void *block) {
  return (char *)block + -(uintptr_t)block % TOTE_LINE_SLACK;
}

/* This text ends each message about a damaged file. */
#define TOTE_RESTORE_ADVICE "; copy or save it again"

/* A header that Tote wrote starts with this format, which holds the checksum. The checksum covers
 * every byte of the file from TOTE_CHECKSUM_START on. */
#define TOTE_PREFIX "{\"__metadata__\":{\"tote_checksum\":\"%016" PRIx64
enum { TOTE_PREFIX_BYTES = 50, TOTE_CHECKSUM_START = TOTE_LENGTH_BYTES + TOTE_PREFIX_BYTES };

/* ---- layout.c */

/* Lists the tensors that a table can have: its weights, each optimizer state, and its remap. */
typedef enum tote_tensor_kind {
  TOTE_WEIGHTS,
  TOTE_STATE_0,
  TOTE_REMAP = TOTE_STATE_0 + TOTE_MAX_STATES,
  TOTE_TENSOR_KINDS
} tote_tensor_kind;

/* Describes one tensor of a table, both as it is stored in a file and as it lies in memory. */
typedef struct tote_tensor_desc {
  tote_tensor_kind kind;
  const char *suffix; /* follows the table's name in the tensor's name */
  tote_type type;     /* of an element in the file */
  int rank;           /* 0 if the table has no tensor of this kind */
  int64_t rows, row_bytes, file_stride;
  int64_t offset, stride; /* in memory, in bytes; the offset is into a buffer of tote_tables */
  const tote_table *table;
} tote_tensor_desc;

/* Returns the description of one tensor of an embedding's table. */
tote_tensor_desc tote_tensor_desc_of(const tote_embedding *embedding, int64_t table,
                                     tote_tensor_kind kind);

enum { TOTE_ALIGNMENTS = 8 }; /* the powers of two up to TOTE_DATA_ALIGNMENT */

/* Returns the exponent of the largest of those that divides a stride. */
static inline int tote_alignment_of(int64_t stride) {
  return __builtin_ctzll((uint64_t)stride | TOTE_DATA_ALIGNMENT);
}

/* Returns the address of a tensor's first row in `storage`, or NULL if it has no rows. */
char *tote_tensor_data(const tote_storage *storage, const tote_tensor_desc *desc);

/* Asks the kernel to start reading `rows` rows from address `first`, if their table is in a table
 * file. Call it before a sequential pass, because table files are mapped with read-ahead turned
 * off. */
void tote_prefetch_file_rows(const tote_tensor_desc *desc, const char *first, int64_t rows);

/* Repacks rows in place from stride `from` to stride `to`, and zeroes their padding. */
void tote_restride(char *buffer, int64_t rows, int64_t row_bytes, int64_t from, int64_t to);

/* Holds one tensor's entry in a safetensors header. */
typedef struct tote_tensor {
  const char *name, *suffix; /* The tensor's name is these two joined. */
  const char *dtype;
  int64_t rank, shape[2]; /* the first two sizes, or 1 */
  int64_t offset, bytes;  /* in the file */
  /* The rest is set only in a tensor that was read. */
  int64_t elements;
  const char *shape_text; /* its whole shape, as JSON that is not followed by a NUL */
  int shape_length;
  bool claimed; /* whether it has been taken, as by a table */
} tote_tensor;

/* Returns the header entry for a tensor of the table called `name`. The caller sets its offset. */
tote_tensor tote_tensor_of(const tote_tensor_desc *desc, const char *name);

/* Returns the type that a tensor's dtype stands for, or TOTE_TYPE_COUNT if Tote has none for
 * it. */
tote_type tote_tensor_type(const tote_tensor *tensor);

/* Compares two tote_tensor by the bytes of their full names, for qsort and bsearch. */
int tote_compare_names(const void *a, const void *b);

/* Sorts tensors by name. Returns one whose name occurs twice, or NULL if all names differ. */
const tote_tensor *tote_sort_by_name(tote_tensor *tensors, int64_t count);

/* Holds the offset at which Tote stores each tensor, counted from the start of the file's data. */
typedef struct tote_file_layout {
  int64_t (*table_offsets)[TOTE_TENSOR_KINDS]; /* indexed by table and kind */
  int64_t *other_offsets;
  int64_t bytes;
} tote_file_layout;

/* Computes the layout of a file that holds an embedding's tables and `others`, which must be in
 * name order. Freeing `layout->table_offsets` frees both arrays. */
tote_status tote_lay_out_file(const tote_embedding *embedding, const tote_tensor *others,
                              int64_t other_count, tote_file_layout *layout);

/* Validates `tables` for a call that copies weights and optimizer state alike, and fills in
 * `storage`. With SGD the count of updates may be absent. */
tote_status tote_validate_all_tables(const tote_embedding *embedding, const tote_tables *tables,
                                     tote_storage *storage);

/* ---- metadata.c */

/* Describes the trainer's table whose changed rows are a table of a delta. */
typedef struct tote_delta_table {
  int64_t rows;
  int64_t freed; /* the changed rows that have no id */
  int32_t keyed;
} tote_delta_table;

/* A delta's only other tensors are these two lists, which run through its tables in turn: the new
 * id of each changed row of a keyed table, and the number of each changed row. */
enum { TOTE_DELTA_IDS, TOTE_DELTA_ROWS };

#define TOTE_MAX_DELTAS (INT64_C(1) << 62)

/* Holds everything in a checkpoint besides the tensors' data. */
typedef struct tote_contents {
  const tote_embedding *embedding;
  const char **names;
  int64_t updates;
  tote_step step; /* its struct_size is 0 if there is none */
  const tote_metadata *metadata;
  int64_t metadata_count;
  int32_t index_version; /* of the dictionaries in a file that was read */
  tote_revision revision;
  bool starts_chain; /* The revision is not stored, but follows from the checksum. */
  /* These are set only in a delta. */
  uint64_t base;             /* the stamp that it starts from */
  tote_delta_table *sources; /* one for each table */
} tote_contents;

/* Appends an entry to `contents->metadata`, which must be NULL or come from earlier calls. The
 * entry's strings are not copied. */
tote_status tote_add_metadata(tote_contents *contents, tote_metadata entry);

/* Sorts `contents->metadata` by key, and keeps only the first entry with each key. */
tote_status tote_drop_repeated_keys(tote_contents *contents);

/* Returns the earliest version of the format that can hold `contents`. Files are written in that
 * version, so that older releases can read them where possible. */
int tote_format_for(const tote_contents *contents);

/* Writes the JSON object that goes in the header's "tote" entry. */
void tote_write_contents(tote_text *out, const tote_contents *contents);

/* The revision has an entry of its own, so that a file can have one and still be of version 1. */
#define TOTE_REVISION_KEY "tote_revision"

/* Writes the value of that entry, or nothing if the file is in no chain. */
void tote_write_revision(tote_text *out, const tote_contents *contents);

/* Parses that entry, and overwrites `text`. */
tote_status tote_read_revision(tote_contents *contents, char *text);

/* Parses the "tote" entry into the checkpoint's options, tables, features and step. It overwrites
 * `text`, and the tables' names point into it. */
tote_status tote_read_contents(tote_checkpoint *checkpoint, char *text);

/* ---- revision.c */

/* Returns where a delta stands in relation to tables that have the revision `at`. */
tote_delta_order tote_order_of(const tote_contents *delta, const tote_revision *at);

/* ---- delta_save.c */

/* Returns the header entry of one of a delta's lists. The caller sets its offset. */
tote_tensor tote_delta_list(const tote_contents *delta, int list);

/* Returns a job that copies the stored bytes of listed rows into a table (TOTE_ENCODE) or out of it
 * (TOTE_DECODE). `packed` has those rows with no padding. Both arrays are on the device, and no
 * row may be listed twice. The job allocates nothing. */
tote_quantize_job tote_row_copy_job(const tote_table *table, const tote_storage *storage,
                                    tote_action action, const int64_t *rows, int64_t count,
                                    char *packed);

/* ---- header.c */

typedef struct tote_mapping tote_mapping;

/* Holds an open safetensors file, an open index.json, or one shard of such an index. */
struct tote_checkpoint {
  char *path;
  int file;
  int64_t file_bytes, data_start;
  int32_t format;
  bool has_checksum;
  char *header;                  /* the header's text, which all names point into */
  tote_tensor *tensors, *others; /* all of them, and those of no table; both in name order */
  int64_t tensor_count, other_count;
  const char **other_names;
  tote_table_options *tables;
  int32_t *features;
  tote_feature_options *feature_options;
  int64_t feature_option_count;
  tote_embedding_options options; /* points to the three arrays above */
  tote_embedding *embedding;      /* for the CPU, with its offsets counted in the file */
  tote_contents contents;
  int64_t (*offsets)[TOTE_TENSOR_KINDS]; /* in the file, by table and kind */
  tote_mapping *mappings;
  /* If the file is an index, its shards are treated as one long file of `file_bytes` bytes. A
   * shard has tensors but no tables. */
  tote_checkpoint *shards;
  const char **shard_paths;
  int64_t shard_count;
  int64_t start; /* where a shard starts in that long file */
};

/* Reads and validates the header of a file that has just been opened, and fills in the rest of
 * `checkpoint`. `names` lists the tensors to use as tables. If it is NULL, the tables are those
 * that Tote saved or, in another program's file, every tensor that can be one. */
tote_status tote_read_header(tote_checkpoint *checkpoint, const char *const *names,
                             int64_t name_count);

/* Reads and validates the header of one shard. Refuses a checkpoint that Tote wrote. */
tote_status tote_read_shard(tote_checkpoint *shard);

/* Returns the tensor whose name is `name` followed by `suffix`, or NULL. */
tote_tensor *tote_find_tensor(const tote_checkpoint *checkpoint, const char *name,
                              const char *suffix);

/* Appends a table to a checkpoint that is being opened. */
tote_status tote_add_table(tote_checkpoint *checkpoint, const char *name,
                           const tote_table_options *table);

/* Makes room for element `count` of a growing array, whose pointer is at `pointer`. The capacity
 * is not stored: it doubles when `count` is a power of two, so call this before every append. */
tote_status tote_grow(void *pointer, int64_t count, size_t size);

/* ---- other_formats.c */

/* Fails, with advice on converting the file, if its first bytes belong to a known format other
 * than safetensors. `start` holds `bytes` bytes and ends with a NUL. */
tote_status tote_refuse_other_formats(const char *start, size_t bytes);

/* ---- shards.c */

/* Returns whether a file's first bytes, which end with a NUL, look like an index.json. */
bool tote_is_index(const char *start);

/* Parses an index.json, opens the shards that it names, and merges their tensors and metadata into
 * `checkpoint`. */
tote_status tote_read_index(tote_checkpoint *checkpoint);

/* Reads bytes of one tensor, from the file or from the shard that has it. */
tote_status tote_checkpoint_read(const tote_checkpoint *checkpoint, int64_t offset, void *to,
                                 int64_t bytes);

/* ---- verify.c */

/* Returns the threads of a CPU context, or the default ones if `context` is NULL or a GPU's. */
tote_thread_pool tote_host_threads(const tote_context *context);

/* Reads the whole file, and fails if it does not match its checksum. A file with no checksum
 * passes. It runs on tote_host_threads. */
tote_status tote_verify(const tote_context *context, const tote_checkpoint *checkpoint);

/* This says where in memory some bytes of a file go. */
typedef struct tote_read_range {
  int64_t offset, bytes;
  char *to;
} tote_read_range;

/* Verifies a file that has a checksum, and leaves some of its tensors in memory as it reads them,
 * even if it then fails. Each of `kept` is one whole tensor that is not empty. It sorts them. */
tote_status tote_read_and_verify(const tote_context *context, const tote_checkpoint *checkpoint,
                                 tote_read_range *kept, int64_t kept_count);

/* ---- map.c */

/* Releases every mapping that tote_checkpoint_map made of this checkpoint. */
void tote_unmap_all(tote_checkpoint *checkpoint);

/* Rewrites the offsets and strides of an embedding that has the file's tables, so that they
 * address the file itself. */
void tote_place_in_file(const tote_checkpoint *checkpoint, tote_embedding *embedding);

/* Verifies each checkpoint from which any of these tables is mapped. */
tote_status tote_verify_mapped(const tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage);

/* Returns whether a table is mapped from a file. It must have rows. */
bool tote_is_mapped(const tote_storage *storage, const tote_table *table);

/* Takes the page faults that writing the listed rows of a mapped array would take. It changes no
 * value, so lookups may run beside it. */
void tote_prepare_to_write(void *array, int64_t stride, const int64_t *rows, int64_t count);

/* ---- load.c */

/* Fails if a file is a delta, and so cannot stand for whole tables. */
tote_status tote_check_whole(const tote_checkpoint *checkpoint);

/* Fails unless an embedding's tables have the same shapes, types and remaps as the file's. With
 * `may_grow`, those that are not pruned may have more rows. */
tote_status tote_check_match(const tote_checkpoint *checkpoint, const tote_embedding *embedding,
                             bool may_grow);

/* Fails unless `given` is the optimizer that was saved, or SGD, which needs no state. */
tote_status tote_check_optimizer(const tote_checkpoint *checkpoint, tote_optimizer given);

/* Verifies a checkpoint, and copies its tables, optimizer state and count of updates into
 * `storage`. If the file was saved with SGD and the embedding has another optimizer, the state and
 * the count start at zero. `revision` may be NULL. The tables must have passed tote_check_match.
 * If they `are_new`, it may write to them before it has verified the file, and the caller must
 * discard them after a failure. */
tote_status tote_load_tables(tote_context *context, const tote_checkpoint *checkpoint,
                             const tote_embedding *embedding, const tote_storage *storage,
                             tote_revision *revision, bool are_new);

/* Splits `count` items, which move `bytes` bytes in all, among tote_host_threads. `task` returns a
 * tote_status. An error's message stays with its thread, so after any failure the calling thread
 * runs all the items again. */
tote_status tote_run_on_threads(const tote_context *context, int64_t count, int64_t bytes,
                                tote_range_task *task, const void *argument);

/* Copies `rows` rows of a table's tensor, from row `first` on, out of the file to device address
 * `to`, where they are `desc->stride` bytes apart. */
tote_status tote_load_rows(tote_context *context, const tote_checkpoint *checkpoint, int64_t table,
                           const tote_tensor_desc *desc, int64_t first, int64_t rows, char *to);

/* ---- inherit.c */

/* Holds what a converted file takes over from its source: the tensors of no table, and the limits
 * on its permissions. */
typedef struct tote_inherited {
  tote_tensor *others; /* in name order, with their offsets in the source */
  int64_t other_count;
  tote_file_access access;
} tote_inherited;

/* Fills in `inherited` and the metadata of `contents`, both of which must be zeroed. Whatever it
 * returns, the caller frees `inherited->others` and `contents->metadata`. */
tote_status tote_inherit(const tote_checkpoint *source, const tote_convert_options *options,
                         tote_inherited *inherited, tote_contents *contents);

/* ---- save.c */

/* Holds a checkpoint that is being written. Tensors may be written in any order, but each must be
 * finished before the next is begun, because each has one running hash. */
typedef struct tote_writer {
  tote_atomic_file output;
  char *header;
  size_t header_bytes;
  tote_file_layout layout;
  /* The file is written in whole, aligned chunks where it can be. Linux then caches it in large
   * pages, and many small tensors take few calls. */
  char *buffer;
  int64_t buffered_first, buffered_end; /* the file offsets of the bytes that wait in it */
  int64_t at;                           /* the file offset of the next write */
  tote_hash hash;                       /* of the current tensor */
  uint64_t checksum; /* the sum of the finished hashes, and in the end the file's */
} tote_writer;

/* Validates a caller's metadata entries. Messages call the struct that holds them
 * `options_name`. */
tote_status tote_check_metadata(const char *options_name, const tote_metadata *entries,
                                int64_t count);

/* Validates `options`, which may be NULL and which messages call `options_name`. Then it builds
 * the header and creates the new file. `contents` has all that the options do not give.
 * tote_writer_end must follow, whatever this returns. */
tote_status tote_writer_start(tote_writer *writer, const char *path, const tote_contents *contents,
                              const char *options_name, const tote_save_options *options,
                              const tote_inherited *inherited);

/* Begins one of a table's tensors. */
void tote_writer_seek(tote_writer *writer, int64_t table, tote_tensor_kind kind);

/* Begins the tensor `inherited->others[index]`. */
void tote_writer_seek_other(tote_writer *writer, int64_t index);

/* Appends bytes from host memory to the current tensor. */
tote_status tote_writer_add_bytes(tote_writer *writer, const char *from, int64_t bytes);

/* Appends rows to the current tensor from host or device memory, where they are `desc->stride`
 * bytes apart. */
tote_status tote_writer_add_rows(tote_context *context, tote_writer *writer,
                                 const tote_tensor_desc *desc, const char *from, int64_t rows);

/* Writes the header and commits the file if `status` is TOTE_OK, and otherwise discards the file.
 * Frees the writer, and returns the final status. */
tote_status tote_writer_end(tote_writer *writer, tote_status status);

/* ---- dictionaries.c. Each `table` here is a keyed one. */

/* Builds a whole dictionary at the host address `to`, as a file stores it. The source is `file`, or
 * if that is NULL, `storage`. */
tote_status tote_rebuild_dictionary(tote_context *context, const tote_checkpoint *file,
                                    const tote_embedding *embedding, const tote_storage *storage,
                                    int64_t table, char *to);

/* Appends a table's dictionary to the writer's current tensor. */
tote_status tote_save_dictionary(tote_context *context, tote_writer *writer,
                                 const tote_embedding *embedding, const tote_storage *storage,
                                 int64_t table);

/* Reads and checks a file's dictionaries, and builds from them those of an embedding that matches
 * it, in its tables on a CPU. A failure leaves those damaged. */
tote_status tote_read_dictionaries(const tote_context *context, const tote_checkpoint *checkpoint,
                                   const tote_embedding *embedding, const tote_storage *storage);

/* Does the same, but builds them in new host memory. `*staged` must start zeroed. */
tote_status tote_stage_dictionaries(const tote_context *context, const tote_checkpoint *checkpoint,
                                    const tote_embedding *embedding, tote_scratch *staged);

/* Copies what tote_stage_dictionaries built into the embedding's tables. */
tote_status tote_store_dictionaries(tote_context *context, const tote_embedding *embedding,
                                    const tote_scratch *staged, const tote_storage *storage);

/* Frees what tote_stage_dictionaries allocated, even if that failed. */
void tote_free_dictionaries(tote_scratch *staged);

/* Returns whether an embedding with the file's tables can use its dictionaries as they lie. */
bool tote_can_map_dictionaries(const tote_checkpoint *checkpoint, const tote_embedding *embedding);

#endif

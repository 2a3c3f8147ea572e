/* An embedding is an immutable plan: tables, the features that read them, pooling and optimizer.
 * It holds no weights. Any number of contexts on its device may use it at once. */
#ifndef TOTE_EMBEDDING_H
#define TOTE_EMBEDDING_H

#include "tote/context.h"

/* Limits, which later releases may raise. */
#define TOTE_MAX_TABLES (INT64_C(1) << 20) /* and features */
#define TOTE_MAX_WIDTH (INT64_C(1) << 20)
#define TOTE_MAX_IDS INT64_C(2000000000) /* and bags, in one batch */

/* Opaque; from tote_embedding_create. */
typedef struct tote_embedding tote_embedding;

/* How the rows of a bag become its output. */
typedef enum tote_pooling {
  TOTE_POOL_SUM = 0,
  TOTE_POOL_MEAN = 1, /* divides by the bag's length, which counts every id, -1 too */
  TOTE_POOL_NONE = 2  /* one output row for each id; all tables need one width */
} tote_pooling;

/* What to do with an id outside its table. -1 is never bad: it means "no row". Bad offsets fail the
 * call under every policy. */
typedef enum tote_bad_ids {
  TOTE_BAD_IDS_FAIL = 0,    /* TOTE_INVALID_DATA, with no table changed */
  TOTE_BAD_IDS_SKIP = 1,    /* count it, and treat it as -1 */
  TOTE_BAD_IDS_ROW_ZERO = 2 /* count it, and use id 0; skip it if the table is empty */
} tote_bad_ids;

/* docs/training.md has the formulas. State is FP32; a row-wise state is one value for each row. */
typedef enum tote_optimizer {
  TOTE_SGD = 0,
  TOTE_ADAGRAD = 1,              /* state 0: sum of squares */
  TOTE_ROWWISE_ADAGRAD = 2,      /* the same, row-wise */
  TOTE_ADAM = 3,                 /* state 0: first moment; state 1: second moment */
  TOTE_PARTIAL_ROWWISE_ADAM = 4, /* the same, with state 1 row-wise */
  TOTE_LAMB = 5,                 /* as Adam */
  TOTE_PARTIAL_ROWWISE_LAMB = 6, /* as partial row-wise Adam */
  TOTE_LARS = 7,                 /* state 0: momentum */
  TOTE_MOMENTUM_SGD = 8,         /* state 0: momentum */
  TOTE_AMSGRAD = 9               /* as Adam; state 2: the largest second moment so far */
} tote_optimizer;

/* "sgd", "rowwise_adagrad" and so on; "unknown" for a value that is no optimizer. */
TOTE_API const char *tote_optimizer_name(tote_optimizer optimizer);

/* How a pruned table finds the row of an id. An id that has no row reads as -1 does. */
typedef enum tote_remap {
  TOTE_REMAP_NONE = 0,
  TOTE_REMAP_ARRAY = 1, /* an element for each id: the faster */
  TOTE_REMAP_HASH = 2   /* four elements for each row: for ids far beyond the rows */
} tote_remap;

/* Where a table lives; see docs/placement.md. A table that is not on the device is called far. */
typedef enum tote_placement {
  TOTE_PLACE_DEVICE = 0,
  TOTE_PLACE_MANAGED = 1, /* in the host's memory, which a GPU reads over the bus */
  TOTE_PLACE_CACHED = 2,  /* the same, behind a cache of rows that tote_embedding_prefetch fills */
  TOTE_PLACE_FILE = 3     /* in a file: for the CPU only, and not beside the two above */
} tote_placement;

/* Which row leaves the cache: the least recently used, or the least frequently. */
typedef enum tote_cache_policy { TOTE_CACHE_LRU = 0, TOTE_CACHE_LFU = 1 } tote_cache_policy;

/* An embedding with a quantized or pruned table serves lookups, but has no gradients. */
typedef struct tote_table_options {
  size_t struct_size; /* the same in every element of an array, whose stride it is */
  int64_t rows;
  int64_t width;
  tote_type type; /* FP32, FP16, BF16, FP8, INT8, INT4 or INT2 */
  /* FP8 only: from 1 to 6 bits, and a bias from -32 to 100. Both 0 means 4 and 7. */
  int32_t exponent_bits, exponent_bias;
  tote_remap remap;
  int64_t id_count; /* with a remap only: the rows before pruning, which ids are checked against */
  tote_placement placement;
} tote_table_options;

/* One feature's own pooling and padding, as PyTorch's EmbeddingBag has them. Its mean counts
 * neither -1 nor the padding id, unless the batch gives divisors. */
typedef struct tote_feature_options {
  size_t struct_size; /* the same in every element of an array, whose stride it is */
  /* TOTE_POOL_NONE beside pooled features is for bags of one id each, and sums them. */
  tote_pooling pooling;
  /* If 1, `padding_id` gets no gradient and is left out of bags. Under TOTE_POOL_NONE its row is
   * still read. */
  int32_t has_padding;
  int64_t padding_id;
} tote_feature_options;

/* What tote_embedding_create plans from. Its arrays are in host memory. */
typedef struct tote_embedding_options {
  size_t struct_size;
  const tote_table_options *tables;
  int64_t table_count;
  /* The table that each feature reads. NULL, with a count of 0: feature i reads table i. */
  const int32_t *feature_tables;
  int64_t feature_count;
  tote_pooling pooling;
  tote_bad_ids bad_ids;
  tote_optimizer optimizer;
  /* Powers of two, in bytes, up to 4096. With both at 1, tables of one type lie with no gaps. */
  int32_t row_alignment;   /* of a row's weights; 0 means 1 */
  int32_t table_alignment; /* of a table's weights and of its state; 0 means 128 */

  /* Only with a cached table. One cache serves them all. */
  tote_cache_policy cache_policy;
  int32_t cache_batches;    /* the latest prefetched batches, whose rows must stay; 0 means 2 */
  double cache_load_factor; /* the share of their rows that it holds; 0 means 0.2 */
  int64_t cache_bytes;      /* or the most that those rows may take */

  /* Optional: one for each feature. `pooling` then only says whether the output has a row for each
   * id, for which it and that of every feature must be TOTE_POOL_NONE. */
  const tote_feature_options *features;
} tote_embedding_options;

/* Plans for the context's device, and may outlive the context. It allocates no table. */
TOTE_API tote_status tote_embedding_create(tote_context *context,
                                           const tote_embedding_options *options,
                                           tote_embedding **embedding);

/* No work that uses it may be running or queued. NULL is allowed. */
TOTE_API void tote_embedding_destroy(tote_embedding *embedding);

/* What tote_embedding_describe gives. */
typedef struct tote_embedding_info {
  size_t struct_size;
  int64_t table_count;
  int64_t feature_count;
  int64_t total_rows;
  int64_t total_width;    /* of the features' tables, added up: a pooled sample's output */
  int64_t max_width;      /* the row length of a sparse gradient */
  int64_t dense_count;    /* rows times width, added up: the length of a dense gradient */
  int64_t weight_bytes;   /* the least that tote_tables.weights holds */
  int64_t state_count[2]; /* the least that each tote_tables.state holds */
  int64_t remap_bytes;    /* the least that tote_tables.remap holds */
  tote_pooling pooling;
  tote_bad_ids bad_ids;
  tote_optimizer optimizer;
  int64_t far_weight_bytes, far_state_count[2]; /* as above, for the buffers of those names */
  int64_t cache_bytes;                          /* likewise, for tote_tables.cache */
  int64_t states; /* the arrays of state that the optimizer keeps for each table */
} tote_embedding_info;

/* Gives the embedding's settings, and the sizes of its buffers. */
TOTE_API tote_status tote_embedding_describe(const tote_embedding *embedding,
                                             tote_embedding_info *info);

/* Where one table lies in the buffers of a tote_tables, and in gradients. */
typedef struct tote_table_info {
  size_t struct_size;
  int64_t rows;
  int64_t width;
  int64_t weight_offset;   /* in bytes */
  int64_t row_stride;      /* in bytes */
  int64_t row_bytes;       /* the stride less its padding */
  int64_t state_offset[2]; /* in elements */
  int64_t state_width[2];  /* elements for each row: 0, 1 or the width */
  int64_t first_row;       /* the number that a sparse gradient gives its row 0 */
  int64_t dense_offset;    /* in elements of a dense gradient */
  int64_t id_count;        /* the rows, unless it is pruned */
  int64_t remap_offset, remap_bytes;
  tote_remap remap;
  int32_t exponent_bits, exponent_bias;
  tote_type type;
  tote_placement placement; /* unless it is TOTE_PLACE_DEVICE, weight_offset is in far_weights */
  int32_t state_is_far[2];  /* 1 if state_offset is in far_state */
  int64_t state_bytes; /* of all its states, of which the fields above describe the first two */
} tote_table_info;

/* Gives the shape and the layout of one table, counting from 0. */
TOTE_API tote_status tote_embedding_describe_table(const tote_embedding *embedding, int64_t table,
                                                   tote_table_info *info);

/* Where one array of a table's optimizer state lies. */
typedef struct tote_state_info {
  size_t struct_size;
  int64_t offset; /* in elements */
  int64_t width;  /* elements for each row: 1 or the table's width */
  int32_t buffer; /* its index in tote_tables.state; states after the second share the last */
  int32_t is_far; /* 1 if that is an index in tote_tables.far_state */
} tote_state_info;

/* Gives the layout of one of a table's tote_embedding_info.states, counting from 0. */
TOTE_API tote_status tote_embedding_describe_state(const tote_embedding *embedding, int64_t table,
                                                   int64_t state, tote_state_info *info);

#endif

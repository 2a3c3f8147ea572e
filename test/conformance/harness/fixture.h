/* This header declares models, which pair an embedding with the FP64 reference, along with random
 * batches and the checks that compare the two. Batches, gradients and steps are in host memory;
 * each check uploads its own copy. */
#ifndef TOTE_TEST_FIXTURE_H
#define TOTE_TEST_FIXTURE_H

#include "harness.h"
#include "variants.h"

#define LIST_ITEM(item) item,
static const tote_type ROW_TYPES[] = {TOTE_EACH_ROW_TYPE(LIST_ITEM)};
static const tote_optimizer OPTIMIZERS[] = {TOTE_EACH_OPTIMIZER(LIST_ITEM)};
static const tote_type FLOAT_TYPES[] = {TOTE_FP32, TOTE_FP16, TOTE_BF16};
static const tote_type TABLE_TYPES[] = {TOTE_FP32, TOTE_FP16, TOTE_BF16, TOTE_FP8,
                                        TOTE_INT8, TOTE_INT4, TOTE_INT2};
static const tote_type QUANTIZED_TYPES[] = {TOTE_FP8, TOTE_INT8, TOTE_INT4, TOTE_INT2};
static const tote_type INDEX_TYPES[] = {TOTE_INT32, TOTE_INT64};
static const tote_pooling POOLINGS[] = {TOTE_POOL_SUM, TOTE_POOL_MEAN, TOTE_POOL_NONE};

#define PICK(array) ((array)[random_below(COUNT(array))])

/* Returns the next width after `width` that is equal or next to a kernel's width, or 0 after the
 * last. */
int64_t next_edge_width(int64_t width);

/* Models */

#define MAX_SHAPES 320

typedef struct table_shape {
  int64_t rows;
  int64_t width;
  tote_type type;
} table_shape;

/* Holds the settings that only a table for serving has. A pruned table gets random ids, and a few
 * rows with none. */
typedef struct serving_shape {
  int32_t exponent_bits, exponent_bias;
  tote_remap remap;
  int64_t id_count;
} serving_shape;

typedef struct model_shape {
  table_shape tables[MAX_SHAPES]; /* up to the first with no width */
  int32_t features[MAX_SHAPES];
  int64_t feature_count; /* 0: one for each table */
  tote_pooling pooling;
  tote_bad_ids bad_ids;
  tote_optimizer optimizer;
  int32_t row_alignment;
  int32_t table_alignment;
  bool untrained; /* zero state and no updates, in place of random state and a few */
  serving_shape serving[MAX_SHAPES];
  const tote_feature_options *feature_options;
} model_shape;

typedef struct model {
  tote_embedding *embedding;
  tote_embedding_info info;
  tote_table_info *layout;
  tote_tables tables; /* on the device, with guards round them and in their padding */
  tote_tables image;  /* on the host: the same, as last seen */
  reference_model reference;
} model;

/* Creates only a model's embedding, info and layout, for tables that the case provides. */
model *new_plan(const model_shape *shape);

/* Creates a model with random weights between -1 and 1. */
model *new_model(const model_shape *shape);

/* Rounds the reference's weights and state, and writes them and its count to the device. */
void store_model(model *m);

/* Sets every weight to `value`, on the device and in the reference. */
void fill_weights(model *m, double value);

/* Gives a pruned table these ids, one for each row, on the device and in the reference. */
void store_ids(model *m, int64_t table, const int64_t *ids);

/* table_buffer returns buffer 0 to 3 of a tote_tables: the weights, the two state buffers, and the
 * count of updates. */
#define TABLE_BUFFERS 4
tote_buffer *table_buffer(tote_tables *tables, int index);

/* Describes one array of a table: its weights, or one optimizer state. */
typedef struct table_array {
  const char *name;
  double *values; /* the reference's, [row][column] */
  int64_t width;
  tote_type type;
  int64_t offset, stride; /* in bytes */
  int buffer;             /* for table_buffer */
} table_array;

/* table_array_of returns a table's weights for index 0, and its optimizer states after that. */
#define TABLE_ARRAYS (1 + REFERENCE_STATES)
table_array table_array_of(const model *m, int64_t table, int index);

/* Batches and steps */

typedef struct batch_shape {
  int64_t samples; /* with ranks, the most for a feature and rank */
  int64_t min_length, max_length;
  int64_t ranks; /* 0: no batch_sizes */
  int64_t first_offset;
  bool int32_ids, int32_offsets;
  bool weights, divisors;
  bool missing_ids, bad_ids; /* some of the ids are -1; some are outside their table */
} batch_shape;

/* Returns a random batch. It leaves out the ranks, weights and divisors that the model's pooling
 * does not take. */
tote_batch random_batch(const model *m, batch_shape shape);

/* Returns a batch of these ids and offsets. */
tote_batch batch_of(tote_view ids, tote_view offsets);

/* Returns a batch with one bag for each id. */
tote_batch single_id_bags(tote_view ids);

/* Returns a random gradient for a batch's output. */
tote_view random_gradient(const model *m, const tote_batch *batch, tote_type type);

/* Returns the library's default step, but with rounding to nearest. */
tote_step default_step(const model *m);

/* Returns a step with each of the optimizer's settings except decay, large enough to show if one
 * is misused. */
tote_step plain_step(const model *m);

/* Returns plain_step with decay, clipping, stochastic rounding, and a max norm that about half of
 * table 0's rows exceed. */
tote_step busy_step(const model *m);

/* Holds the inputs of a call, on the device. A step always gets a `skipped` flag. */
typedef struct inputs {
  tote_batch batch;
  tote_view gradient;
  const tote_step *step;
} inputs;

/* Returns a batch whose arrays are copies on the device. */
tote_batch upload_batch(const tote_batch *batch);

/* Returns a step whose arrays are copies on the device, or NULL for NULL. */
const tote_step *upload_step(const tote_step *step);

/* Uploads a batch, a gradient and a step. */
inputs upload_inputs(const tote_batch *batch, tote_view gradient, const tote_step *step);

/* Returns an empty sparse gradient with guards. */
tote_sparse new_sparse(const model *m, int64_t capacity);

/* Comparisons. Their tolerances are in compare.c. */

/* Checks a lookup, and returns its output. */
tote_view check_forward(model *m, const tote_batch *batch, tote_type output_type);

/* Checks a fused backward step. */
void check_backward(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step);

/* Checks the gradient of the ids' weights, and returns it. */
tote_view check_weight_gradient(model *m, const tote_batch *batch, tote_view gradient,
                                const tote_step *step, tote_view wanted);

/* Checks that a batch's gradient is added to a dense array. */
void check_dense_gradient(model *m, const tote_batch *batch, tote_view gradient,
                          const tote_step *step);

/* Checks the norm of each table's gradient. */
void check_norms(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step);

/* Makes a batch's sparse gradient, checks it, and applies it. */
void check_split_step(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step);

/* Checks every call that takes a batch, with a random gradient. The output and the gradient have
 * type `type`. */
void check_every_call(model *m, const tote_batch *batch, tote_type type, const tote_step *step);

/* Adds a batch's gradient to a sparse gradient on the device, and to the reference's gradient. */
void accumulate(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step,
                const tote_sparse *sparse);

/* Checks that a sparse gradient, from entry `first` on, is the reference's gradient in ascending
 * order of rows. */
void check_sparse(const model *m, const tote_sparse *sparse, int64_t first);

/* Applies a sparse gradient on the device and the reference's gradient in the reference, and
 * compares the tables. Then it clears the reference's gradient. */
void check_apply(model *m, const tote_sparse *sparse, const tote_step *step);

/* Checks that the weights, the state and the count of updates have the bits that they had when
 * last seen. */
void check_unchanged(model *m);

/* Quantizing. These comparisons are exact, and a format needs no struct_size. */

/* Returns an array's elements as floats. */
float *floats_of(tote_view array);

/* Returns random rows that differ in centre and spread. */
tote_view random_rows(tote_type type, int64_t rows, int64_t width);

/* Checks that two arrays have the same bytes. `row_bytes` only places a difference in the
 * message. */
void check_bytes(const char *what, tote_view actual, tote_view expected, int64_t row_bytes);

/* Checks that an element is `expected`, rounded to FP32 and then to the array's type. */
void check_rounded(tote_view actual, int64_t index, double expected);

/* Quantizes on the device and returns the result. It checks only the result's size and guards. */
tote_view quantized(tote_format format, tote_view values);

/* Quantizes on the device, compares the bytes with the reference's, and returns them. */
tote_view check_quantize(tote_format format, tote_view values);

/* Dequantizes on the device, compares the values with the reference's, and returns them. */
tote_view check_dequantize(tote_format format, tote_view encoded, tote_type type);

/* Checks that a lookup's BYTE output is the reference's encoding of its FP32 output, which is
 * checked too. */
void check_byte_forward(model *m, const tote_batch *batch);

#endif

/* These tests check the limits in docs/limits.md. A size just past a limit must be refused before
 * any work is done, so the cases run with little memory and CPU time to spend, and with arrays
 * that cannot be read. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "stored.h"

#define POWER(n) (INT64_C(1) << (n))
#define NOWHERE ((void *)4096)
#define UNREADABLE(type, count) ((tote_view){NOWHERE, count, type})
#define UNWRITABLE(type, count) ((tote_buffer){NOWHERE, count, type})
#define REFUSED(call, ...) FAILS(call, TOTE_INVALID_ARGUMENT, __VA_ARGS__)
#define SIZED(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

enum { SPARE_BYTES = 32 << 20, SPARE_SECONDS = 3 };

static const int RESOURCES[] = {RLIMIT_AS, RLIMIT_CPU};

static void lift_caps(tote_context *owner, void *earlier) {
  (void)owner;
  for (int i = 0; i < COUNT(RESOURCES); i++) setrlimit(RESOURCES[i], (struct rlimit *)earlier + i);
}

/* Limits memory and CPU time until the case ends. A call that takes too long ends the process with
 * SIGXCPU. */
static void set_caps(void) {
  char text[64] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
  const rlim_t caps[] = {strtoull(text, NULL, 10) * sysconf(_SC_PAGESIZE) + SPARE_BYTES,
                         clock() / CLOCKS_PER_SEC + SPARE_SECONDS};
  struct rlimit *earlier = host_array(COUNT(RESOURCES), sizeof *earlier);
  for (int i = 0; i < COUNT(RESOURCES); i++) CHECK(!getrlimit(RESOURCES[i], earlier + i));
  defer(lift_caps, earlier);
  for (int i = !on_cpu(); i < COUNT(RESOURCES); i++) /* a GPU's runtime maps memory as it likes */
    if (caps[i] < earlier[i].rlim_cur)
      CHECK(!setrlimit(RESOURCES[i], &(struct rlimit){caps[i], earlier[i].rlim_max}));
}

static tote_status create(tote_embedding_options options) {
  tote_embedding *embedding = NULL;
  options.struct_size = sizeof options;
  const tote_status status = tote_embedding_create(context(), &options, &embedding);
  tote_embedding_destroy(embedding);
  return status;
}

#define CREATE(...) create((tote_embedding_options){__VA_ARGS__})

CASE(limits, of_embeddings) {
  set_caps();
  const tote_table_options small = TABLE(.rows = 1, .width = 1);
  const tote_table_options cached =
      TABLE(.rows = POWER(37), .width = 1, .placement = TOTE_PLACE_CACHED);
  REFUSED(CREATE(.tables = NOWHERE, .table_count = POWER(20) + 1), "table_count", "1048576");
  REFUSED(CREATE(TABLES(small), .feature_tables = NOWHERE, .feature_count = POWER(20) + 1),
          "feature_count", "1048576");
  REFUSED(CREATE(TABLES(TABLE(.rows = 1, .width = POWER(20) + 1))), "width", "1048576");
  OK(CREATE(TABLES(TABLE(.rows = POWER(54), .width = 1))));
  REFUSED(CREATE(TABLES(TABLE(.rows = POWER(54) + 1, .width = 1))), "2^56");
  REFUSED(CREATE(TABLES(small), .row_alignment = 8192), "row_alignment", "4096");
  REFUSED(CREATE(TABLES(cached), .cache_load_factor = 1), "2^36");
  REFUSED(CREATE(TABLES(cached), .cache_bytes = 1024), "1 in 2^26");
  REFUSED(CREATE(TABLES(cached), .cache_batches = POWER(20) + 1), "cache_batches", "1048576");
  tote_context *none = NULL;
  REFUSED(tote_context_create(SIZED(tote_context_options, .threads = 4097), &none), "4096");
}

CASE(limits, of_batches) {
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 1))});
  const int64_t past = 2000000001;
  const tote_batch batches[] = {
      batch_of(UNREADABLE(TOTE_INT64, past), UNREADABLE(TOTE_INT64, 2)),
      batch_of(UNREADABLE(TOTE_INT64, 1), UNREADABLE(TOTE_INT64, past + 1)),
      *SIZED(tote_batch, .offsets = UNREADABLE(TOTE_INT64, 2), .batch_sizes = NOWHERE,
             .batch_size_count = past)};
  const tote_step *step = SIZED(tote_step, .learning_rate = 1);
  const tote_embedding *e = s.embedding;
  set_caps();
  for (const tote_batch *b = batches; b < batches + COUNT(batches); b++) {
    const tote_view gradient = UNREADABLE(TOTE_FP32, b->offsets.count - 1);
    const tote_buffer output = UNWRITABLE(TOTE_FP32, gradient.count);
    REFUSED(tote_embedding_forward(context(), e, s.tables, b, &output), "count is 200000000");
    REFUSED(tote_embedding_prefetch(context(), e, s.tables, b), "count is 200000000");
    REFUSED(tote_embedding_backward(context(), e, s.tables, b, &gradient, step),
            "count is 200000000");
  }
  tote_sparse *list = SIZED(tote_sparse, .rows = UNWRITABLE(TOTE_INT64, past));
  REFUSED(tote_embedding_apply(context(), e, s.tables, list, step), "2000000000");
  REFUSED(tote_sparse_alloc(context(), e, past, list), "2000000000");
  REFUSED(tote_tables_write(context(), e, s.tables, 0, 0, &UNREADABLE(TOTE_INT32, past),
                            &UNREADABLE(TOTE_FP32, past)),
          "2000000000");
}

CASE(limits, of_outputs) {
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.width = POWER(20)))});
  int64_t sizes[40], count = 0;
  for (int i = 0; i < COUNT(sizes); i++) sizes[i] = TOTE_MAX_IDS;
  const tote_batch *batch = SIZED(tote_batch, .offsets = UNREADABLE(TOTE_INT64, 2),
                                  .batch_sizes = sizes, .batch_size_count = COUNT(sizes));
  set_caps();
  REFUSED(tote_embedding_output_count(s.embedding, batch, &count), "2^56");
}

CASE(limits, of_operators) {
  const tote_view indices = UNREADABLE(TOTE_INT64, POWER(31));
  const tote_view floats = UNREADABLE(TOTE_FP32, POWER(31));
  const tote_buffer longs = UNWRITABLE(TOTE_INT64, POWER(31)), one = UNWRITABLE(TOTE_FP32, 1);
  const tote_segments bag = {upload(ARRAY(TOTE_INT64, 0x1p31)), TOTE_LENGTHS};
  const tote_table_ids *batch = SIZED(tote_table_ids, .bags = bag, .ids = indices,
                                      .first_rows = upload(ARRAY(TOTE_INT64, 0, 1)));
  tote_context *on = context();
  int64_t bytes = 0;
  set_caps();
  REFUSED(tote_format_row_bytes(SIZED(tote_format, .width = POWER(28) + 1), &bytes), "268435456");
  REFUSED(
      tote_format_row_bytes(
          SIZED(tote_format, .width = 1, .parts = NOWHERE, .part_count = POWER(20) + 1), &bytes),
      "1048576");
  REFUSED(tote_jagged_to_dense(on, SIZED(tote_jagged, .levels = NOWHERE, .level_count = 6), &floats,
                               &one),
          "from 1 to 5");
  REFUSED(tote_select_rows(on, SIZED(tote_row_selection, .width = POWER(30) + 1), &floats, &one),
          "1073741824");
  REFUSED(
      tote_select_rows_gradient(on, SIZED(tote_row_selection, .indices = indices), &floats, &one),
      "2^31 - 1");
  REFUSED(tote_unary_lookup_gradient(on, batch, 1, &UNREADABLE(TOTE_FP32, 1), &one), "2^31 - 1");
  REFUSED(tote_unique_ids(on, batch,
                          SIZED(tote_distinct, .ids = longs, .inverse = longs,
                                .lengths = UNWRITABLE(TOTE_INT64, 1),
                                .offsets = UNWRITABLE(TOTE_INT64, 2))),
          "2^31 - 1");
  const tote_bucketed *bucketed = SIZED(tote_bucketed, .ids = longs);
  REFUSED(tote_bucketize(on, SIZED(tote_bucketing, .buckets = POWER(31)), bucketed), "2147483647");
  REFUSED(tote_bucketize(on, SIZED(tote_bucketing, .buckets = 1, .ids = indices), bucketed),
          "2147483647");
  REFUSED(tote_zero(on, &UNWRITABLE(TOTE_BYTE, POWER(56) + 1)), "count is");
}

/* Each call has a huge count of empty items, over which no loop may run. */
CASE(limits, empty_arrays_take_no_time) {
  const tote_view none = {0};
  const tote_buffer nothing = {0};
  set_caps();
  OK(tote_unary_lookup_gradient(context(), SIZED(tote_table_ids, .ids = none), INT32_MAX, &none,
                                &nothing));
  OK(tote_cumsum(context(), TOTE_ENDS, POWER(56), &none, &nothing));
  OK(tote_permute_columns(context(), SIZED(tote_column_order, .rows = POWER(56)), &none, &nothing));
  OK(tote_regroup(context(), SIZED(tote_regrouping, .rows = POWER(56)), &none, 1, &nothing, 1));
}

CASE(limits, of_files) {
  const char *path = scratch_path("large");
  const int64_t length = 100000001;
  write_file(path, (tote_view){(int64_t[]){length, '{'}, 2, TOTE_INT64});
  CHECK(!truncate(path, 8 + length));
  char deep[200] = "";
  snprintf(deep, sizeof deep, "{\"__metadata__\":{\"a\":%s}}",
           (char *)memset(host_array(34, 1), '[', 33));
  const char *nested = plain_file(deep, (tote_view){0});
  tote_checkpoint *none = NULL;
  set_caps();
  FAILS(tote_checkpoint_open(path, &none), TOTE_BAD_FILE, "limit of 100000000");
  FAILS(tote_checkpoint_open(nested, &none), TOTE_BAD_FILE, "32 levels");
}

CASE(limits, a_header_that_could_not_be_read_is_not_made) {
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 1))});
  const char *name = memset(host_array(50000001, 1), 'x', 50000000), *path = scratch_path("model");
  set_caps();
  REFUSED(tote_checkpoint_save(context(), s.embedding, s.tables, path,
                               SIZED(tote_save_options, .names = &name, .name_count = 1)),
          "limit of 100000000");
  CHECK_EQUAL(scratch_file_count(), 0);
}

CASE(limits, memory_that_is_not_there_is_an_error) {
#ifdef TOTE_SANITIZED
  skip("a sanitizer ends the process when it cannot allocate");
#endif
  if (!on_cpu()) skip("the cap binds the host's memory");
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 1))});
  const int64_t count = POWER(23);
  const tote_batch batch = batch_of(tote_view_of(large_buffer(TOTE_INT32, count, false)),
                                    ARRAY(TOTE_INT32, 0, (double)count));
  const tote_view gradient = ARRAY(TOTE_FP32, 1);
  use_context(new_context((tote_context_options){.threads = 1}));
  tote_buffer buffer;
  set_caps();
  FAILS(tote_alloc(context(), TOTE_BYTE, POWER(30), &buffer), TOTE_OUT_OF_MEMORY, "1073741824");
  FAILS(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient,
                                SIZED(tote_step, .learning_rate = 1)),
        TOTE_OUT_OF_MEMORY, "smaller");
  CHECK_EQUAL(element(download(s.tables->updates), 0), 0);
}

/* Takes one step on row 0 of each table, which must then hold -1 throughout. */
static void check_trains(int64_t count, int64_t width) {
  tote_table_options *tables = host_array(count, sizeof *tables);
  for (int64_t t = 0; t < count; t++) tables[t] = TABLE(.rows = 1, .width = width);
  const stored s = zeroed_tables(
      *SIZED(tote_embedding_options, .tables = tables, .table_count = count, .table_alignment = 1));
  const tote_batch host = single_id_bags(constant_array(TOTE_INT32, count, 0));
  const inputs in = upload_inputs(&host, constant_array(TOTE_FP32, count * width, 1), NULL);
  OK(tote_embedding_backward(context(), s.embedding, s.tables, &in.batch, &in.gradient,
                             SIZED(tote_step, .learning_rate = 1)));
  CHECK(same_bits(look_up(s, ARRAY(TOTE_INT32, 0)), constant_array(TOTE_FP32, count * width, -1)));
}

CASE(limits, the_most_tables_and_the_widest_row_train) {
  if (is_small()) skip("it is too large");
  check_trains(TOTE_MAX_TABLES, 1);
  check_trains(1, TOTE_MAX_WIDTH);
}

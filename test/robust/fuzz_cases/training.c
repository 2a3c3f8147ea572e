/* These fuzz cases cover the calls that take a batch or a sparse gradient. */
#include "embedding.h"

typedef struct drawn {
  const tote_batch *batch;
  int64_t ids, rows, outputs; /* `rows` are those of the output */
} drawn;

static int64_t draw_id(const setup *s, int64_t id_count) {
  if (s->options.bad_ids != TOTE_BAD_IDS_FAIL && one_in(10)) return id_count + few();
  return id_count && !one_in(10) ? random_below(id_count) : -1;
}

static drawn draw_batch(const setup *s) {
  const tote_embedding_options *o = &s->options;
  const bool pools = o->pooling != TOTE_POOL_NONE, by_rank = pools && o->feature_count && one_in(3);
  const int64_t ranks = by_rank ? 1 + few() : 1, slices = o->feature_count * ranks;
  const int64_t samples = many() / (1 + o->tables->width / 64), unbagged = few() / 4;
  int64_t *sizes = host_array(slices, sizeof *sizes), count = 0;
  for (int64_t i = 0; i < slices; i++) count += sizes[i] = by_rank ? few() : samples;
  const segmentation bags = random_segmentation(count);
  drawn d = {.ids = unbagged + bags.total};
  int64_t *ids = host_array(d.ids, sizeof *ids), *offsets = host_array(count + 1, sizeof *offsets);
  offsets[0] = unbagged;
  for (int64_t i = 0, bag = 0; i < slices; i++) {
    const int64_t id_count = table_of(s->valid, o->feature_tables[i / ranks]).id_count;
    for (const int64_t end = bag + sizes[i]; bag < end; bag++) {
      offsets[bag + 1] = offsets[bag] + bags.lengths[bag];
      for (int64_t at = offsets[bag]; at < offsets[bag + 1]; at++)
        ids[at] = draw_id(s, id_count < INT32_MAX ? id_count : 99);
    }
  }
  tote_batch batch = batch_of(indices_of(ids, d.ids), indices_of(offsets, count + 1));
  if (by_rank) batch.batch_sizes = sizes, batch.batch_size_count = slices;
  OK(tote_embedding_output_count(s->valid.embedding, &batch, &d.outputs));
  d.rows = !d.outputs ? 0 : pools ? count : d.ids;

  batch.ids = input(batch.ids);
  batch.offsets = input(batch.offsets);
  if (pools && one_in(2)) batch.weights = input(numbers(TOTE_FP32, d.ids));
  if (o->pooling == TOTE_POOL_MEAN && one_in(2)) batch.divisors = input(numbers(TOTE_FP32, count));
  if (by_rank) batch.batch_sizes = pointer(content((tote_view){sizes, slices, TOTE_INT64}).data);
  batch.batch_size_count = list_length(batch.batch_size_count);
  if (one_in(4)) batch.bad_id_count = output(TOTE_INT64, 1);
  d.batch = GIVEN(batch);
  return d;
}

FUZZ_CASE(forward, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_ANYTHING), false);
  const drawn d = draw_batch(&s);
  const tote_buffer result =
      one_in(5) ? output(TOTE_BYTE, d.outputs + 8 * d.rows) : output(PICK(FLOAT_TYPES), d.outputs);
  TRY(tote_embedding_forward(pointer(tested_context()), s.embedding, s.tables, d.batch,
                             pointer(&result)));
}

FUZZ_CASE(prefetch, SAME_INTEGERS) {
  const setup s = set_up(draw_options(one_in(2) ? FOR_CACHING : FOR_ANYTHING), false);
  const drawn d = draw_batch(&s);
  TRY(tote_embedding_prefetch(pointer(tested_context()), s.embedding, s.tables, d.batch));
}

FUZZ_CASE(backward, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_TRAINING), true);
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_step *step = step_given(&s);
  if (one_in(4)) tote_context_trim(pointer(tested_context()));
  TRY(tote_embedding_backward(pointer(tested_context()), s.embedding, s.tables, d.batch,
                              pointer(&gradient), step));
}

FUZZ_CASE(max_counter, SAME_INTEGERS) {
  tote_embedding_options options = draw_options(FOR_TRAINING);
  options.optimizer = TOTE_COUNTER_ADAGRAD;
  const setup s = set_up(options, false);
  float largest = 0;
  TRY(tote_tables_max_counter(pointer(tested_context()), s.embedding, s.tables, pointer(&largest)));
}

FUZZ_CASE(weight_gradient, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_WEIGHTS), false);
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_view wanted = input(random_array(TOTE_BYTE, s.options.feature_count, 0, 3));
  const tote_step *step = one_in(2) ? step_given(&s) : NULL;
  const tote_buffer result = output(TOTE_FP32, d.ids);
  TRY(tote_embedding_weight_gradient(pointer(tested_context()), s.embedding, s.tables, d.batch,
                                     pointer(&gradient), step, pointer(&wanted), pointer(&result)));
}

/* For a call that takes no tables. */
static setup plan_only(void) {
  setup s = {.options = draw_options(FOR_TRAINING)};
  s.valid = zeroed_tables(s.options);
  s.embedding = pointer(s.valid.embedding);
  return s;
}

static tote_buffer watched_array(tote_view host, bool writes) {
  const tote_buffer whole = upload_writable(content(host));
  watch(whole, writes);
  return buffer_struct(whole);
}

FUZZ_CASE(dense_gradient, SAME_INTEGERS) {
  const setup s = plan_only();
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_step *step = one_in(2) ? step_given(&s) : NULL;
  const tote_buffer dense = watched_array(numbers(TOTE_FP32, info_of(s.valid).dense_count), true);
  TRY(tote_embedding_dense_gradient(pointer(tested_context()), s.embedding, d.batch,
                                    pointer(&gradient), step, pointer(&dense)));
}

FUZZ_CASE(write_dense_gradient, SAME_INTEGERS) {
  const setup s = plan_only();
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_step *step = one_in(2) ? step_given(&s) : NULL;
  const tote_buffer dense = output(TOTE_FP32, info_of(s.valid).dense_count);
  TRY(tote_embedding_write_dense_gradient(pointer(tested_context()), s.embedding, d.batch,
                                          pointer(&gradient), step, pointer(&dense)));
}

FUZZ_CASE(gradient_norms, SAME_INTEGERS) {
  const setup s = plan_only();
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_step *step = one_in(2) ? step_given(&s) : NULL;
  const tote_buffer norms = output(TOTE_FP32, s.options.table_count);
  TRY(tote_embedding_gradient_norms(pointer(tested_context()), s.embedding, d.batch,
                                    pointer(&gradient), step, pointer(&norms)));
}

/* With `used` entries, and room for the distinct rows of `more`. */
static const tote_sparse *draw_sparse_grad(const setup *s, int64_t used, int64_t more,
                                           bool writes) {
  const tote_embedding_info info = info_of(s->valid);
  const int64_t capacity = used + (more < info.total_rows ? more : info.total_rows);
  int64_t *rows = draw_below(info.total_rows + 1, capacity);
  for (int64_t i = 0; i < capacity; i++) rows[i]--;
  tote_sparse sparse = {.rows = watched_array((tote_view){rows, capacity, TOTE_INT64}, writes)};
  sparse.values = watched_array(numbers(TOTE_FP32, capacity * info.max_width), writes);
  sparse.count = watched_array(ARRAY(TOTE_INT64, (double)used), writes);
  return GIVEN(sparse);
}

FUZZ_CASE(gradient, SAME_INTEGERS) {
  const setup s = plan_only();
  const drawn d = draw_batch(&s);
  const tote_view gradient = input(numbers(PICK(FLOAT_TYPES), d.outputs));
  const tote_step *step = one_in(2) ? step_given(&s) : NULL;
  const tote_sparse *sparse = draw_sparse_grad(&s, few(), d.ids, true);
  TRY(tote_embedding_gradient(pointer(tested_context()), s.embedding, d.batch, pointer(&gradient),
                              step, sparse));
}

FUZZ_CASE(coalesce, SAME_INTEGERS) {
  const setup s = plan_only();
  const int64_t used = many();
  const tote_sparse *from = draw_sparse_grad(&s, used, few(), false);
  const tote_sparse *to = draw_sparse_grad(&s, few(), used, true);
  TRY(tote_embedding_coalesce(pointer(tested_context()), s.embedding, from, number(0) ? from : to));
}

FUZZ_CASE(apply, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_TRAINING), true);
  const int64_t used = many();
  const tote_sparse *sparse = draw_sparse_grad(&s, used, few(), false);
  const tote_step *step = step_given(&s);
  TRY(tote_embedding_apply(pointer(tested_context()), s.embedding, s.tables, sparse, step));
}

FUZZ_CASE(sparse_alloc, SAME_INTEGERS) {
  const setup s = plan_only();
  const int64_t capacity = many();
  tote_sparse *sparse = GIVEN((tote_sparse){0});
  TRY(tote_sparse_alloc(pointer(tested_context()), s.embedding, number(capacity), sparse));
  if (succeeded()) tote_sparse_free(tested_context(), sparse);
}

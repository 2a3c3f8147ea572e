/* These fuzz cases cover creating embeddings and tables, and reading and writing their rows. */
#include "embedding.h"

static bool serves(const tote_embedding_options *o, purpose wanted) {
  bool trains = true;
  for (int64_t t = 0; t < o->table_count; t++)
    trains &= !o->tables[t].remap && reference_is_trainable(o->tables[t].type);
  if (wanted == FOR_PRUNING) return o->tables->remap;
  if (wanted == FOR_WEIGHTS) return trains && o->pooling != TOTE_POOL_NONE;
  return trains || wanted != FOR_TRAINING;
}

static const tote_feature_options *draw_features(const tote_embedding_options *o) {
  tote_feature_options *features = host_array(o->feature_count, sizeof *features);
  for (int64_t f = 0; f < o->feature_count; f++) {
    const int64_t rows = o->tables[o->feature_tables[f]].rows;
    const bool padded = rows && one_in(2);
    const bool any_pooling = f && o->pooling != TOTE_POOL_NONE;
    features[f] =
        (tote_feature_options){sizeof *features, any_pooling ? PICK(POOLINGS) : o->pooling, padded,
                               padded ? random_below(rows) : 0};
  }
  return features;
}

tote_embedding_options draw_options(purpose wanted) {
  const tote_placement far[] = {TOTE_PLACE_MANAGED, TOTE_PLACE_CACHED, TOTE_PLACE_FILE};
  const tote_placement place = wanted == FOR_CACHING ? TOTE_PLACE_CACHED
                               : one_in(4)           ? far[random_below(on_cpu() ? 3 : 2)]
                                                     : TOTE_PLACE_DEVICE;
  tote_embedding_options o;
  do {
    o = place ? placed_options(place) : random_options();
  } while (!serves(&o, wanted));
  if (place) return o;
  tote_table_options *tables = (tote_table_options *)o.tables;
  const int64_t wide = one_in(6) ? 8 << random_below(7) : 0, more = one_in(6) ? many() : 0;
  for (int64_t t = 0; t < o.table_count; t++) {
    if (wide) tables[t].width = wide + (o.pooling != TOTE_POOL_NONE) * (few() / 4);
    if (!wide) tables[t].rows += more;
    if (tables[t].type == TOTE_BF16 && one_in(3)) tables[t].type = TOTE_TRAINED_INT8;
    if (tables[t].remap) tables[t].id_count += more;
  }
  if (one_in(3)) o.features = draw_features(&o);
  if (wanted != FOR_PRUNING && one_in(30)) o.table_count = o.feature_count = 0;
  return o;
}

const tote_embedding_options *options_given(tote_embedding_options o) {
  const int64_t table_count = o.table_count;
  tote_table_options *tables = host_array(o.table_count, sizeof *tables);
  for (int64_t t = 0; t < o.table_count; t++) {
    const tote_table_options *valid = &o.tables[t];
    tables[t] = TABLE(.rows = number(valid->rows), .width = number(valid->width),
                      .type = NUMBER(valid->type), .exponent_bits = NUMBER(valid->exponent_bits),
                      .exponent_bias = NUMBER(valid->exponent_bias), .remap = NUMBER(valid->remap),
                      .id_count = number(valid->id_count), .placement = NUMBER(valid->placement));
  }
  o.tables = given(tables, o.table_count, sizeof *tables);
  o.table_count = list_length(o.table_count);
  o.feature_tables =
      pointer(content((tote_view){o.feature_tables, o.feature_count, TOTE_INT32}).data);
  if (o.features) {
    /* Mutations may leave out the list of features, and each table then has one. */
    const int64_t count = o.feature_count + table_count;
    tote_feature_options *features = host_array(count, sizeof *features);
    for (int64_t f = 0; f < o.feature_count; f++)
      features[f] = (tote_feature_options){sizeof *features, NUMBER(o.features[f].pooling),
                                           NUMBER(o.features[f].has_padding),
                                           number(o.features[f].padding_id)};
    o.features = given(features, count, sizeof *features);
  }
  o.feature_count = list_length(o.feature_count);
  o.pooling = NUMBER(o.pooling);
  o.bad_ids = NUMBER(o.bad_ids);
  o.optimizer = NUMBER(o.optimizer);
  o.row_alignment = NUMBER(o.row_alignment);
  o.table_alignment = NUMBER(o.table_alignment);
  o.cache_policy = NUMBER(o.cache_policy);
  o.cache_batches = NUMBER(o.cache_batches);
  o.cache_load_factor = real((float)o.cache_load_factor);
  o.cache_bytes = number(o.cache_bytes);
  return GIVEN(o);
}

/* As a damaged file would leave it. */
static void overwrite(tote_buffer buffer, tote_type type) {
  const tote_buffer whole = {buffer.data, bytes_of(tote_view_of(buffer)) / tote_type_size(type),
                             type};
  if (!whole.count) return;
  const tote_view other = content(download(whole));
  OK(tote_copy(context(), whole.data, other.data, bytes_of(other)));
}

static void fill_cache(stored s) {
  const int64_t bags = 3 * info_of(s).feature_count;
  const tote_batch host = single_id_bags(random_array(TOTE_INT32, bags, 0, 9));
  const tote_batch batch = upload_batch(&host);
  OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
}

setup set_up(tote_embedding_options options, bool writes) {
  setup s = {options, random_tables(options), NULL, NULL};
  if (on_cpu() && one_in(12)) s.valid = map(open_checkpoint(save(s.valid, scratch_path("mapped"))));
  tote_tables t = *s.valid.tables;
  if (t.remap.data != t.weights.data) overwrite(t.remap, TOTE_INT32);
  overwrite(t.updates, TOTE_INT64);
  watch_tables(s.valid, writes);
  if (t.cache.count) fill_cache(s.valid);
  tote_buffer *const buffers[] = {&t.weights,      &t.state[0],     &t.state[1],
                                  &t.remap,        &t.updates,      &t.far_weights,
                                  &t.far_state[0], &t.far_state[1], &t.cache};
  for (size_t i = 0; i < sizeof buffers / sizeof(void *); i++)
    if (buffers[i]->count || one_in(4)) *buffers[i] = buffer_struct(*buffers[i]);
  s.embedding = pointer(s.valid.embedding);
  s.tables = GIVEN(t);
  return s;
}

const tote_step *step_given(const setup *s) {
  tote_step step = {.struct_size = sizeof step};
  OK(tote_step_defaults(s->valid.embedding, &step));
  if (one_in(3)) step.max_gradient = 0.5F, step.max_norm = 1;
  if (one_in(3)) step.loss_scale = 4;
  float *const settings[] = {&step.learning_rate,
                             &step.epsilon,
                             &step.beta1,
                             &step.beta2,
                             &step.momentum,
                             &step.eta,
                             &step.weight_decay,
                             &step.max_gradient,
                             &step.max_norm,
                             &step.loss_scale,
                             &step.initial_accumulator,
                             &step.learning_rate_decay,
                             &step.dampening,
                             &step.counter_halflife,
                             &step.clip_ratio,
                             &step.clip_floor,
                             &step.counter_strength,
                             &step.counter_threshold,
                             &step.max_counter};
  for (int i = 0; i < COUNT(settings); i++) *settings[i] = real(*settings[i]);
  step.decay = NUMBER(0);
  step.nesterov = NUMBER(0);
  const bool counts = s->options.optimizer == TOTE_COUNTER_ADAGRAD;
  step.counter_rate = NUMBER(counts ? random_below(TOTE_COUNTER_RATE_WARM_UP + 1) : 0);
  step.lazy_decay = NUMBER(counts && one_in(2));
  step.counter_start = number(0);
  step.rounding = NUMBER(one_in(2));
  const int64_t tables = s->options.table_count;
  if (one_in(4)) step.table_factors = input(random_array(TOTE_FP32, tables, 0, 2));
  if (one_in(4)) step.gradient_factors = input(random_array(TOTE_FP32, tables, -1, 1));
  if (one_in(4)) step.frozen = input(random_array(TOTE_BYTE, tables, 0, 1.5));
  if (one_in(4)) step.device_learning_rate = input(ARRAY(TOTE_FP32, 0.5));
  if (one_in(4)) step.device_loss_scale = input(ARRAY(TOTE_FP32, 8));
  if (one_in(4)) step.skip = input(ARRAY(TOTE_INT32, one_in(3)));
  if (one_in(4)) step.skipped = output(TOTE_INT32, 1);
  return GIVEN(step);
}

static void free_tables(tote_context *owner, void *tables) {
  (void)owner;
  tote_tables_free(tested_context(), tables);
}

/* Whatever was accepted must work, if it is small enough to try. */
static void use(const tote_embedding *embedding) {
  tote_tables *tables = host_array(1, sizeof *tables);
  const stored s = {embedding, tables};
  const tote_embedding_info info = info_of(s);
  const int64_t sizes[] = {info.weight_bytes, info.far_weight_bytes, info.remap_bytes,
                           info.cache_bytes,  info.dense_count,      info.total_width};
  for (int i = 0; i < COUNT(sizes); i++) {
    CHECK(sizes[i] >= 0);
    if (sizes[i] > 1 << 18) return;
  }
  for (int64_t t = 0; t < info.table_count; t++)
    if (table_of(s, t).placement == TOTE_PLACE_FILE) return;
  tables->struct_size = sizeof *tables;
  OK(tote_tables_alloc(tested_context(), embedding, tables));
  defer(free_tables, tables);
  fill_cache(s);
  look_up(s, ARRAY(TOTE_INT64, -1));
}

FUZZ_CASE(embedding_create, SAME_NOTHING) {
  const tote_embedding_options *options = options_given(draw_options(FOR_ANYTHING));
  tote_embedding *embedding = NULL;
  TRY(tote_embedding_create(pointer(tested_context()), options, pointer(&embedding)));
  CHECK(succeeded() == (embedding != NULL));
  defer(destroy_embedding, embedding);
  if (embedding) use(embedding);
}

FUZZ_CASE(tables_alloc, SAME_INTEGERS) {
  const tote_embedding_options options = draw_options(one_in(2) ? FOR_CACHING : FOR_TRAINING);
  const bool in_file = options.table_count && options.tables->placement == TOTE_PLACE_FILE;
  const stored s = zeroed_tables(options);
  tote_tables *tables = GIVEN((tote_tables){0});
  const char *path = scratch_path("new");
  watch_file(path);
  if (in_file)
    TRY(tote_tables_open(pointer(tested_context()), pointer(s.embedding), path_to(path),
                         TOTE_FILE_CREATE, tables));
  else
    TRY(tote_tables_alloc(pointer(tested_context()), pointer(s.embedding), tables));
  if (succeeded()) defer(free_tables, tables);
}

FUZZ_CASE(embedding_bind, SAME_NOTHING) {
  const stored s = zeroed_tables(draw_options(FOR_ANYTHING));
  const tote_embedding_info info = info_of(s);
  tote_table_arrays *arrays = host_array(info.table_count, sizeof *arrays);
  for (int64_t t = 0; t < info.table_count; t++) {
    const tote_table_info table = table_of(s, t);
    const tote_type type = reference_is_quantized(table.type) ? TOTE_BYTE : table.type;
    tote_buffer *states = host_array(info.states, sizeof *states);
    for (int i = 0; i < info.states; i++)
      states[i] =
          output(TOTE_FP32, table.rows * reference_state_width(info.optimizer, i, table.width));
    arrays[t] = (tote_table_arrays){
        sizeof *arrays, output(type, table.rows * table.row_bytes / tote_type_size(type)),
        number(0), pointer(states)};
  }
  tote_embedding *bound = NULL;
  TRY(tote_embedding_bind(pointer(tested_context()), pointer(s.embedding),
                          given(arrays, info.table_count, sizeof *arrays),
                          list_length(info.table_count), pointer(&bound), GIVEN((tote_tables){0})));
  CHECK(succeeded() == (bound != NULL));
  defer(destroy_embedding, bound);
}

FUZZ_CASE(tables_get_ids, SAME_NOTHING) {
  const setup s = set_up(draw_options(FOR_PRUNING), false);
  const int64_t rows = s.options.tables->rows;
  TRY(tote_tables_get_ids(pointer(tested_context()), s.embedding, s.tables, number(0),
                          pointer(host_array(rows, sizeof(int64_t))), list_length(rows)));
}

FUZZ_CASE(describe, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_CACHING), false);
  switch (random_below(s.valid.tables->cache.count ? 4 : 3)) {
  case 0: TRY(tote_embedding_describe(s.embedding, GIVEN((tote_embedding_info){0}))); break;
  case 1: TRY(tote_step_defaults(s.embedding, GIVEN((tote_step){0}))); break;
  case 2:
    TRY(tote_embedding_describe_table(s.embedding, number(0), GIVEN((tote_table_info){0})));
    break;
  default:
    TRY(tote_cache_describe(pointer(tested_context()), s.embedding, s.tables,
                            GIVEN((tote_cache_info){0})));
  }
}

FUZZ_CASE(describe_state, SAME_INTEGERS) {
  tote_embedding_options options = draw_options(FOR_TRAINING);
  while (!options.table_count || options.optimizer == TOTE_SGD)
    options = draw_options(FOR_TRAINING);
  const stored s = zeroed_tables(options);
  const int64_t table = random_below(options.table_count), state = random_below(info_of(s).states);
  TRY(tote_embedding_describe_state(pointer(s.embedding), number(table), number(state),
                                    GIVEN((tote_state_info){0})));
}

FUZZ_CASE(tables_flush, SAME_INTEGERS) {
  const setup s = set_up(draw_options(one_in(2) ? FOR_CACHING : FOR_ANYTHING), false);
  TRY(tote_tables_flush(pointer(tested_context()), s.embedding, s.tables));
}

FUZZ_CASE(tables_randomize, SAME_BITS) {
  const setup s = set_up(draw_options(FOR_TRAINING), true);
  const int64_t table = random_below(s.options.table_count + 1) - 1;
  TRY(tote_tables_randomize(pointer(tested_context()), s.embedding, s.tables, number(table),
                            (uint64_t)number(7), real(-1), real(1)));
}

static void move_rows(bool writes) {
  tote_embedding_options options = draw_options(FOR_ANYTHING);
  while (!options.table_count) options = draw_options(FOR_ANYTHING);
  const setup s = set_up(options, writes);
  const int64_t index = random_below(options.table_count);
  const tote_table_info table = table_of(s.valid, index);
  const bool named = one_in(2);
  const int64_t first = named ? 0 : random_below(table.rows + 1);
  const int64_t count = named && table.rows ? many() : random_below(table.rows - first + 1);
  const tote_type type = one_in(4) ? TOTE_BYTE : PICK(FLOAT_TYPES);
  const int64_t elements = count * (type == TOTE_BYTE ? table.row_bytes : table.width);
  tote_view rows = {0};
  if (named) rows = input(indices_of(draw_below(table.rows, count), count));
  if (writes) {
    const tote_view values = input(numbers(type, elements));
    TRY(tote_tables_write(pointer(tested_context()), s.embedding, s.tables, number(index),
                          number(first), named ? pointer(&rows) : NULL, pointer(&values)));
  } else {
    const tote_buffer values = output(type, elements);
    TRY(tote_tables_read(pointer(tested_context()), s.embedding, s.tables, number(index),
                         number(first), named ? pointer(&rows) : NULL, pointer(&values)));
  }
}

FUZZ_CASE(tables_write, SAME_INTEGERS) { move_rows(true); }
FUZZ_CASE(tables_read, SAME_BITS) { move_rows(false); }

FUZZ_CASE(tables_set_ids, SAME_BITS) {
  const setup s = set_up(draw_options(FOR_PRUNING), true);
  const int64_t rows = s.options.tables->rows;
  int64_t *ids = host_array(rows, sizeof *ids);
  for (int64_t r = 0; r < rows; r++) ids[r] = one_in(5) ? -1 : r;
  const tote_view mutated = content((tote_view){ids, rows, TOTE_INT64});
  TRY(tote_tables_set_ids(pointer(tested_context()), s.embedding, s.tables, number(0),
                          pointer(mutated.data), list_length(rows)));
}

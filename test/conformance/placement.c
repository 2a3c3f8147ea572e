/* These tests check tables that are in managed memory or behind a cache. */
#include <math.h>

#include "stored.h"

enum { WAYS = 32, WIDTH = 8 };

static tote_cache_info cache_of(stored s) {
  tote_cache_info info = {.struct_size = sizeof info};
  OK(tote_cache_describe(context(), s.embedding, s.tables, &info));
  return info;
}

/* One table, behind a cache of one set. */
static stored one_set(tote_cache_policy policy, int32_t batches) {
  return zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 1000, .width = WIDTH, .placement = TOTE_PLACE_CACHED)),
      .cache_policy = policy, .cache_batches = batches, .cache_bytes = (int64_t)WAYS * WIDTH * 4});
}

/* Names each of `count` rows from `first`, `times` over. */
static tote_batch range_of(int64_t first, int64_t count, int64_t times) {
  const tote_buffer ids = host_buffer(TOTE_INT64, count * times);
  for (int64_t i = 0; i < ids.count; i++) ((int64_t *)ids.data)[i] = first + i % count;
  const tote_batch host = batch_of(tote_view_of(ids), ARRAY(TOTE_INT64, 0, (double)ids.count));
  return upload_batch(&host);
}

static void expect(stored s, tote_batch batch, int64_t hits, int64_t conflicts, int64_t evictions) {
  const tote_cache_info before = cache_of(s);
  OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
  const tote_cache_info after = cache_of(s);
  note("prefetch %d", (int)after.prefetches);
  CHECK_EQUAL(after.prefetches, before.prefetches + 1);
  CHECK_EQUAL(after.lookups - before.lookups, batch.ids.count);
  CHECK_EQUAL(after.hits - before.hits, hits);
  CHECK_EQUAL(after.conflicts - before.conflicts, conflicts);
  CHECK_EQUAL(after.evictions - before.evictions, evictions);
}

CASE(placement, the_cache_changes_no_result) {
  tote_cache_info all = {0};
  for (int seed = 0; seed < sized(40, 12); seed++) {
    reseed(seed);
    const tote_cache_info one = cache_of(
        check_random_calls(placed_options(TOTE_PLACE_CACHED), context(), (int)sized(60, 40)));
    all.hits += one.hits, all.conflicts += one.conflicts, all.evictions += one.evictions;
    release_all();
  }
  CHECK(all.hits && all.conflicts && all.evictions);
}

CASE(placement, managed_memory_changes_no_result) {
  for (int seed = 0; seed < sized(12, 2); seed++) {
    reseed(seed);
    check_random_calls(placed_options(TOTE_PLACE_MANAGED), context(), (int)sized(30, 12));
    release_all();
  }
}

CASE(placement, lru_replaces_the_oldest_rows) {
  const stored s = one_set(TOTE_CACHE_LRU, 1);
  CHECK_EQUAL(cache_of(s).capacity, WAYS);
  expect(s, range_of(0, 16, 9), 0, 0, 0);
  expect(s, range_of(100, 16, 1), 0, 0, 0);
  expect(s, range_of(0, 8, 3), 8, 0, 0);
  expect(s, range_of(200, 8, 1), 0, 0, 8);
  expect(s, range_of(0, 8, 1), 8, 0, 0);
  expect(s, range_of(100, 16, 1), 16, 0, 0);
  expect(s, range_of(8, 8, 1), 0, 0, 8);
  const tote_cache_info info = cache_of(s);
  CHECK(info.misses == 48 && info.lookup_hits == 48);
}

CASE(placement, lfu_keeps_the_most_named_rows) {
  const stored s = one_set(TOTE_CACHE_LFU, 1);
  expect(s, range_of(0, 24, 70), 0, 0, 0);
  expect(s, range_of(100, 8, 2), 0, 0, 0);
  expect(s, range_of(200, 4, 1), 0, 4, 0);
  expect(s, range_of(200, 4, 1), 0, 0, 4); /* now named as often as those that go */
  expect(s, range_of(300, 20, 69), 0, 12, 8);
  expect(s, range_of(0, 24, 1), 24, 0, 0);
}

CASE(placement, rows_of_batches_in_flight_stay) {
  for (int policy = 0; policy < 2; policy++) {
    const stored s = one_set((tote_cache_policy)policy, 0);
    expect(s, range_of(0, 40, 1), 0, 8, 0);
    expect(s, range_of(100, 5, 9), 0, 5, 0);
    expect(s, range_of(200, 5, 9), 0, 0, 5);
  }
}

CASE(placement, only_a_prefetch_changes_what_is_cached) {
  const stored s = one_set(TOTE_CACHE_LRU, 1);
  expect(s, range_of(0, WAYS, 1), 0, 0, 0);
  const tote_batch others = range_of(500, 100, 1);
  const tote_buffer output = device_buffer(TOTE_FP32, WIDTH);
  const tote_view gradient = tote_view_of(output);
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  OK(tote_embedding_forward(context(), s.embedding, s.tables, &others, &output));
  OK(tote_embedding_backward(context(), s.embedding, s.tables, &others, &gradient, &step));
  expect(s, range_of(0, WAYS, 1), WAYS, 0, 0);
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  expect(s, range_of(0, WAYS, 1), 0, 0, 0);
}

CASE(placement, reading_and_saving_need_no_flush) {
  const stored s = one_set(TOTE_CACHE_LRU, 0);
  const tote_batch batch = range_of(0, 1, 1);
  const tote_view gradient = upload(constant_array(TOTE_FP32, WIDTH, -1));
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  const tote_buffer in_table = part_of(s.tables->far_weights, 0, TOTE_FP32, 1);
  const tote_convert_options same = {.struct_size = sizeof same,
                                     .tables =
                                         &(tote_conversion){.struct_size = sizeof(tote_conversion)},
                                     .table_count = 1};
  const char *path = scratch_path("saved");
  for (int n = 1; n <= 4; n++) {
    note("way %d", n);
    OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
    OK(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step));
    /* On a GPU the update really went to the cache alone. */
    CHECK_EQUAL(element(download(in_table), 0), on_cpu() ? n : n - 1);
    if (n == 1) OK(tote_tables_flush(context(), s.embedding, s.tables));
    if (n == 3) save(s, path);
    if (n == 4) OK(tote_convert_and_save(context(), s.embedding, s.tables, &same, path, NULL));
    const tote_checkpoint *file = n > 2 ? open_checkpoint(path) : NULL;
    const tote_view seen = n == 1
                               ? download(in_table)
                               : rows_of(file ? load(file, saved_options(file)) : s, 0, TOTE_FP32);
    CHECK_EQUAL(element(seen, 0), n);
  }
  /* Nor may a load leave old rows in the cache. */
  OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
  OK(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step));
  OK(tote_checkpoint_load(context(), open_checkpoint(path), s.embedding, s.tables));
  CHECK_EQUAL(element(look_up(s, ARRAY(TOTE_INT32, 0)), 0), 4);
}

CASE(placement, a_cache_as_large_as_its_tables_holds_every_row) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 330, .width = 3, .placement = TOTE_PLACE_CACHED)),
      .cache_load_factor = 1});
  expect(s, range_of(0, 330, 1), 0, 0, 0);
  expect(s, range_of(0, 330, 1), 330, 0, 0);
}

CASE(placement, drawing_weights_empties_the_cache_only_for_a_cached_table) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 32, .width = 3, .placement = TOTE_PLACE_CACHED),
             TABLE(.rows = 5, .width = 3)),
      .feature_tables = (int32_t[]){0}, .feature_count = 1, .cache_load_factor = 1});
  expect(s, range_of(0, 32, 1), 0, 0, 0);
  OK(tote_tables_randomize(context(), s.embedding, s.tables, 1, 7, -1, 1));
  expect(s, range_of(0, 32, 1), 32, 0, 0);
  OK(tote_tables_randomize(context(), s.embedding, s.tables, TOTE_ALL_TABLES, 7, -1, 1));
  expect(s, range_of(0, 32, 1), 0, 0, 0);
}

CASE(placement, sizes_and_buffers_follow_the_placements) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 8, .width = 4),
             TABLE(.rows = 16, .width = 4, .placement = TOTE_PLACE_MANAGED),
             TABLE(.rows = 1000, .width = 4, .placement = TOTE_PLACE_CACHED)),
      .optimizer = TOTE_PARTIAL_ROWWISE_ADAM, .table_alignment = 1});
  const tote_embedding_info info = info_of(s);
  CHECK(info.weight_bytes == 128 && info.far_weight_bytes == 16256);
  CHECK(info.state_count[0] == 32 && info.far_state_count[0] == 4064);
  CHECK(info.state_count[1] == 1024 && info.far_state_count[1] == 0);
  const tote_table_info last = table_of(s, 2);
  CHECK(last.placement == TOTE_PLACE_CACHED && last.weight_offset == 256);
  CHECK(last.state_is_far[0] && !last.state_is_far[1]);
  CHECK_EQUAL(cache_of(s).capacity, 224);

  const tote_batch host = single_id_bags(ARRAY(TOTE_INT32, 0, 0, 0)), batch = upload_batch(&host);
  tote_tables lacking = *s.tables;
  lacking.far_weights.count--;
  FAILS(tote_embedding_prefetch(context(), s.embedding, &lacking, &batch), TOTE_INVALID_ARGUMENT,
        "tables.far_weights holds 16255");
  lacking = *s.tables;
  lacking.far_state[0].count--;
  FAILS(tote_embedding_prefetch(context(), s.embedding, &lacking, &batch), TOTE_INVALID_ARGUMENT,
        "tables.far_state[0].count is 4063");
  lacking = *s.tables;
  lacking.cache = (tote_buffer){0};
  FAILS(tote_tables_flush(context(), s.embedding, &lacking), TOTE_INVALID_ARGUMENT,
        "tables.cache holds 0");
}

CASE(placement, a_prefetch_passes_over_bad_ids_but_not_bad_offsets) {
  const stored s = one_set(TOTE_CACHE_LFU, 0);
  const tote_view ids = ARRAY(TOTE_INT64, 3, 1000, -2, -1, 4294967301.0);
  tote_batch host = batch_of(ids, ARRAY(TOTE_INT32, 0, 5)), batch = upload_batch(&host);
  OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
  host = batch_of(ids, ARRAY(TOTE_INT32, 0, 9, 5));
  batch = upload_batch(&host);
  FAILS(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch), TOTE_INVALID_DATA,
        "offsets[1]");
  expect(s, range_of(0, 0, 1), 0, 0, 0);
  const tote_cache_info info = cache_of(s);
  CHECK(info.prefetches == 2 && info.lookups == 1);
}

CASE(placement, a_cache_buffer_of_rubbish_leads_nowhere_wild) {
  const stored s = one_set(TOTE_CACHE_LFU, 1);
  const tote_view rubbish = constant_array(TOTE_BYTE, s.tables->cache.count - 128, 0xee);
  const tote_batch batch = range_of(0, 5, 1);
  OK(tote_copy(context(), (char *)s.tables->cache.data + 128, rubbish.data, rubbish.count));
  OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
  CHECK(same_bits(rows_of(s, 0, TOTE_FP32), constant_array(TOTE_FP32, 1000 * (int64_t)WIDTH, 0)));
}

static void check_refused(tote_embedding_options options, const char *message) {
  tote_embedding *embedding = NULL;
  FAILS(tote_embedding_create(context(), &options, &embedding), TOTE_INVALID_ARGUMENT, message);
}

#define PLACED(where) TABLE(.rows = 100, .width = 4, .placement = (where))
#define REFUSED(message, ...) check_refused((tote_embedding_options){__VA_ARGS__}, message)

CASE(placement, bad_options_are_refused) {
  REFUSED("placement is 4", TABLES(PLACED((tote_placement)4)));
  REFUSED("no table is TOTE_PLACE_CACHED", TABLES(PLACED(TOTE_PLACE_MANAGED)),
          .cache_load_factor = 0.5);
  REFUSED("both in a file and in managed",
          TABLES(PLACED(TOTE_PLACE_FILE), PLACED(TOTE_PLACE_CACHED)));
  REFUSED("cache_policy is 2", TABLES(PLACED(TOTE_PLACE_CACHED)),
          .cache_policy = (tote_cache_policy)2);
  REFUSED("cache_batches is -1", TABLES(PLACED(TOTE_PLACE_CACHED)), .cache_batches = -1);
  REFUSED("cache_load_factor is 1.5", TABLES(PLACED(TOTE_PLACE_CACHED)), .cache_load_factor = 1.5);
  REFUSED("cache_load_factor is nan", TABLES(PLACED(TOTE_PLACE_CACHED)), .cache_load_factor = NAN);
  REFUSED("takes 512", TABLES(PLACED(TOTE_PLACE_CACHED)), .cache_bytes = 511);
  REFUSED("give one of them", TABLES(PLACED(TOTE_PLACE_CACHED)), .cache_bytes = 512,
          .cache_load_factor = 1);
  REFUSED("would hold 32 of",
          TABLES(TABLE(.rows = INT64_C(1) << 40, .width = 4, .placement = TOTE_PLACE_CACHED)),
          .cache_bytes = 512);
  if (!on_cpu()) REFUSED("the context is on a GPU", TABLES(PLACED(TOTE_PLACE_FILE)));

  const stored plain = zeroed_tables((tote_embedding_options){TABLES(PLACED(TOTE_PLACE_DEVICE))});
  FAILS(tote_cache_describe(context(), plain.embedding, plain.tables,
                            &(tote_cache_info){.struct_size = sizeof(tote_cache_info)}),
        TOTE_INVALID_ARGUMENT, "has no cache");
}

static void check_no_room(tote_embedding_options options, const char *message) {
  tote_embedding *embedding = NULL;
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  OK(tote_embedding_create(context(), &options, &embedding));
  adopt(embedding, tables);
  FAILS(tote_tables_alloc(context(), embedding, tables), TOTE_OUT_OF_MEMORY, message);
  CHECK(!tables->updates.data && !tables->far_weights.data);
}

/* The request is refused before it reaches a GPU's runtime, which would grant it. */
CASE(placement, more_managed_memory_than_the_host_has_is_a_status) {
  const tote_embedding_options options = {
      TABLES(TABLE(.rows = INT64_C(1) << 46, .width = 64, .placement = TOTE_PLACE_MANAGED))};
  check_no_room(options, "were wanted");
}

CASE(placement, managed_weights_and_state_count_together) {
  tote_device_info host = {.struct_size = sizeof host};
  OK(tote_device_describe(TOTE_BACKEND_CPU, 0, &host));
  if (!host.free_bytes) skip("this system does not say how much memory is free");
  /* Each of the three buffers would fit, and all are more than the host has. */
  const tote_embedding_options options = {
      TABLES(TABLE(.rows = host.free_bytes / 400, .width = 64, .placement = TOTE_PLACE_MANAGED)),
      .optimizer = TOTE_ADAM};
  check_no_room(options, "managed memory");
}

/* A GPU copies the one in words of 16 bytes and the other in words of 4, through the same lines. */
CASE(placement, dirty_rows_make_way_for_rows_of_another_alignment) {
  enum { ROWS = 32 };
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = ROWS, .width = 32, .placement = TOTE_PLACE_CACHED),
             TABLE(.rows = ROWS, .width = 31, .placement = TOTE_PLACE_CACHED)),
      .cache_batches = 1, .cache_load_factor = 0.5});
  double ids[ROWS];
  for (int r = 0; r < ROWS; r++) ids[r] = r;
  const tote_view gradient = upload(constant_array(TOTE_FP32, 32 + 31, -1));
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  for (int n = 0; n < 4; n++) {
    const tote_batch host =
        batch_of(array_of(TOTE_INT32, ids, ROWS), ARRAY(TOTE_INT32, 0, n % 2 ? 0 : ROWS, ROWS));
    const tote_batch batch = upload_batch(&host);
    OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
    OK(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step));
  }
  CHECK_EQUAL(cache_of(s).evictions, 3 * ROWS);
  for (int t = 0; t < 2; t++)
    CHECK(same_bits(rows_of(s, t, TOTE_FP32), constant_array(TOTE_FP32, ROWS * (32 - t), 2)));
}

/* This program prints the memory traffic of each hot call on the emulator, and checks it against
 * bounds. docs/gpu.md has the method, and traffic.h defines the counts. */
#include <math.h>
#include <stdio.h>

#include "operators.h"
#include "stored.h"
#include "traffic.h"

enum { FEATURES = 2, ROWS = 50000, BAGS = FEATURES * 128, BAG = 20, WIDTH = 128 };

/* Upper bounds on a call's traffic. `requested` and `touched` are multiples of the fewest sectors
 * that the call could move. `busiest` is a multiple of the average block's traffic. */
typedef struct bounds {
  double requested, touched, busiest;
} bounds;

/* Finishes earlier work, and discards its traffic. */
static void begin(void) {
  OK(tote_synchronize(context()));
  simt_take_traffic();
}

/* Prints the traffic since the last count, and checks it. */
static void report(const char *name, int64_t least_bytes, bounds most) {
  const simt_traffic t = simt_take_traffic();
  const double least = (double)least_bytes / 32, busiest = t.busiest / t.average;
  const double requested = (double)t.requested / least, touched = (double)t.touched / least;
  printf("\n  %-28s requested %5.2f  touched %5.2f  bytes a request %4.0f  busiest block %5.2f ",
         name, requested, touched, (double)least_bytes / (double)t.requests, busiest);
  note("%s", name);
  CHECK(requested >= 0.85 * most.requested); /* or some accesses went unseen */
  CHECK(requested <= most.requested && touched <= most.touched && busiest <= most.busiest);
}

/* ---- Lookups */

typedef enum distribution { UNIFORM, SKEWED, ONE_ID, RAGGED } distribution;

typedef struct workload {
  const char *name;
  tote_type type;
  int64_t width;
  distribution distribution;
  bounds most;
  tote_placement placement;
} workload;

typedef struct lookups {
  stored s;
  tote_batch batch;
  tote_buffer output;
  int64_t ids, rows, row_bytes; /* the rows are distinct */
  int64_t batch_bytes;          /* of the ids, the offsets and the output */
} lookups;

/* Returns a random id. Skewed ids fall off with the power 1.15 of their rank, and a prime scatters
 * the ranks. */
static int64_t draw_id(distribution how) {
  if (how != SKEWED) return how == ONE_ID ? 7 : random_below(ROWS);
  return (int64_t)pow(random_between(pow(ROWS, -0.15), 1), -1 / 0.15) * 7919 % ROWS;
}

/* Returns a bag's length. One ragged bag is about as long as all the others together. */
static int64_t draw_length(distribution how, int64_t bag) {
  return how != RAGGED ? BAG : bag == 77 ? BAGS * BAG : random_below(2 * BAG);
}

static lookups new_lookups(const workload *w) {
  const tote_table_options table =
      TABLE(.rows = ROWS, .width = w->width, .type = w->type, .placement = w->placement);
  const tote_optimizer optimizer = w->type <= TOTE_FP16 ? TOTE_ROWWISE_ADAGRAD : 0;
  lookups l = {
      .s = zeroed_tables((tote_embedding_options){TABLES(table, table), .optimizer = optimizer}),
      .output = device_buffer(TOTE_FP32, BAGS * w->width)};
  list ids = zeros(0), lengths = zeros(0);
  bool *named = host_array(FEATURES * ROWS, sizeof *named);
  reseed(0);
  for (int64_t bag = 0; bag < BAGS; bag++) {
    append(&lengths, (double)draw_length(w->distribution, bag));
    for (int64_t i = 0; i < last_of(lengths); i++) {
      append(&ids, (double)draw_id(w->distribution));
      bool *row = named + bag * FEATURES / BAGS * ROWS + last_of(ids);
      l.rows += !*row;
      *row = true;
    }
  }
  l.batch = batch_of(input(TOTE_INT64, ids), input(TOTE_INT64, offsets_of(lengths)));
  l.ids = ids.count;
  l.row_bytes = table_of(l.s, 0).row_bytes;
  l.batch_bytes = 8 * (l.ids + BAGS + 1) + 4 * l.output.count;
  return l;
}

static void count_forward(const char *name, const lookups *l, bounds most) {
  begin();
  OK(tote_embedding_forward(context(), l->s.embedding, l->s.tables, &l->batch, &l->output));
  report(name, l->batch_bytes + l->ids * l->row_bytes, most);
}

/* Each lookup reads a row of the gradient, and each distinct row and its state move twice. */
static void count_backward(const char *name, const lookups *l, bounds most) {
  const tote_view gradient = upload(constant_array(TOTE_FP32, l->output.count, 1));
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 0.1F, .epsilon = 1};
  begin();
  OK(tote_embedding_backward(context(), l->s.embedding, l->s.tables, &l->batch, &gradient, &step));
  report(name, l->ids * (8 + bytes_of(gradient) / BAGS) + 2 * l->rows * (l->row_bytes + 4), most);
}

static void count_each(const workload *all, int64_t count,
                       void (*call)(const char *, const lookups *, bounds)) {
  for (const workload *w = all; w < all + count; w++) {
    const lookups l = new_lookups(w);
    call(w->name, &l, w->most);
    release_all();
  }
}

CASE(counts, forward) {
  const workload all[] = {{"FP32", TOTE_FP32, WIDTH, UNIFORM, .most = {1.1, 1.05, 1.2}},
                          {"FP32, 16 wide", TOTE_FP32, 16, UNIFORM, .most = {1.3, 1.2, 1.25}},
                          {"FP16", TOTE_FP16, WIDTH, UNIFORM, .most = {1.15, 1.1, 1.2}},
                          {"INT8", TOTE_INT8, WIDTH, UNIFORM, .most = {2, 1.3, 1.2}},
                          {"INT4", TOTE_INT4, WIDTH, UNIFORM, .most = {2.9, 1.45, 1.2}},
                          {"FP32, skewed", TOTE_FP32, WIDTH, SKEWED, .most = {1.1, 0.75, 1.2}},
                          {"FP32, one id", TOTE_FP32, WIDTH, ONE_ID, .most = {0.6, 0.15, 1.2}},
                          {"FP32, ragged", TOTE_FP32, WIDTH, RAGGED, .most = {1.1, 1.05, 2}}};
  count_each(all, COUNT(all), count_forward);
}

CASE(counts, backward) {
  const workload all[] = {{"FP32", TOTE_FP32, WIDTH, UNIFORM, .most = {1.2, 1.1, 1.2}},
                          {"FP32, 16 wide", TOTE_FP32, 16, UNIFORM, .most = {2.1, 1.8, 1.2}},
                          {"FP16", TOTE_FP16, WIDTH, UNIFORM, .most = {1.25, 1.15, 1.2}},
                          {"FP32, skewed", TOTE_FP32, WIDTH, SKEWED, .most = {1.25, 1.1, 1.5}},
                          {"FP32, one id", TOTE_FP32, WIDTH, ONE_ID, .most = {0.8, 0.35, 1.3}},
                          {"FP32, ragged", TOTE_FP32, WIDTH, RAGGED, .most = {1.15, 0.95, 1.2}}};
  count_each(all, COUNT(all), count_backward);
}

CASE(counts, weight_gradient) {
  lookups l = new_lookups(&(workload){.width = WIDTH, .distribution = RAGGED});
  const tote_view gradient = upload(constant_array(TOTE_FP32, l.output.count, 1));
  const tote_buffer result = device_buffer(TOTE_FP32, l.ids);
  begin();
  OK(tote_embedding_weight_gradient(context(), l.s.embedding, l.s.tables, &l.batch, &gradient, NULL,
                                    NULL, &result));
  report("FP32, ragged", l.batch_bytes + l.ids * (l.row_bytes + 4), (bounds){1.85, 1.1, 1.2});
}

/* The cache is empty, so each distinct row is read and written once. */
static void count_prefetch(const char *name, const lookups *l, bounds most) {
  begin();
  OK(tote_embedding_prefetch(context(), l->s.embedding, l->s.tables, &l->batch));
  report(name, 8 * l->ids + 2 * l->rows * l->row_bytes, most);
}

CASE(counts, cache) {
  const workload w = {.width = WIDTH, .distribution = SKEWED, .placement = TOTE_PLACE_CACHED};
  const lookups l = new_lookups(&w);
  count_prefetch("prefetch, skewed", &l, (bounds){2.75, 1.5, 1.55});
  count_forward("forward, skewed", &l, (bounds){1.5, 0.95, 1.2});
  count_backward("backward, skewed", &l, (bounds){1.35, 1.15, 1.5});
}

/* ---- Other operators, which read their input once and write their output once */

static void count_codec(const char *name, tote_format format, bounds encoding, bounds decoding) {
  enum { CODED_ROWS = 1024 };
  int64_t row_bytes = 0;
  format.struct_size = sizeof format;
  format.width = WIDTH;
  OK(tote_format_row_bytes(&format, &row_bytes));
  const tote_buffer values = upload_writable(random_rows(TOTE_FP32, CODED_ROWS, WIDTH));
  const tote_buffer bytes = device_buffer(TOTE_BYTE, CODED_ROWS * row_bytes);
  begin();
  OK(tote_quantize(context(), &format, IN(tote_view_of(values)), &bytes));
  report(name, 4 * values.count + bytes.count, encoding);
  OK(tote_dequantize(context(), &format, IN(tote_view_of(bytes)), &values));
  report("  and back", 4 * values.count + bytes.count, decoding);
}

CASE(counts, quantize) {
  count_codec("8 bits", (tote_format){.codec = TOTE_CODEC_8BIT}, (bounds){2.1, 1.05, 1.1},
              (bounds){1.3, 1.05, 1.1});
  count_codec("4 bits", (tote_format){.codec = TOTE_CODEC_NBIT, .bits = 4},
              (bounds){2.2, 1.05, 1.1}, (bounds){1.3, 1.05, 1.1});
}

CASE(counts, layout) {
  enum { SAMPLES = 64, BLOCKS = 32 };
  const tote_view matrix = upload(constant_array(TOTE_FP32, SAMPLES * BLOCKS * WIDTH, 1));
  const tote_buffer output = device_buffer(TOTE_FP32, matrix.count);
  const tote_column_order order = {
      .struct_size = sizeof order,
      .rows = SAMPLES,
      .blocks = segments_in(TOTE_LENGTHS, list_of(constant_array(TOTE_INT64, BLOCKS, WIDTH))),
      .order = input(TOTE_INT64, random_permutation(BLOCKS))};
  begin();
  OK(tote_permute_columns(context(), &order, &matrix, &output));
  report("permute columns", 2 * bytes_of(matrix), (bounds){1.15, 1.1, 1.1});
}

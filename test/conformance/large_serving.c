/* These tests check quantized tables, remaps and codecs past 2^31 bytes. */
#include "fixture.h"

/* Fits every codec here exactly. */
static tote_view exact_row(int64_t width) {
  return with_element(constant_array(TOTE_FP32, width, 1), width - 1, 256);
}

static void check_last_row(table_shape large, serving_shape serving) {
  int64_t last = large.rows - 1, id = serving.remap ? serving.id_count - 1 : last;
  model *m = new_plan(&(model_shape){{large}, .serving = {serving}, .pooling = TOTE_POOL_NONE});
  m->tables.weights = large_buffer(TOTE_BYTE, m->info.weight_bytes, false);
  m->tables.remap = large_buffer(TOTE_BYTE, m->info.remap_bytes, true);
  tote_context *on = context();
  if (serving.remap) OK(tote_tables_set_ids(on, m->embedding, &m->tables, 0, &id, 1));

  tote_view row = exact_row(large.width), values = upload(row);
  tote_view rows = upload(ARRAY(TOTE_INT64, (double)last));
  OK(tote_tables_write(on, m->embedding, &m->tables, 0, 0, &rows, &values));
  tote_view stored = download(part_of(m->tables.weights, last * m->layout[0].row_stride, TOTE_BYTE,
                                      m->layout[0].row_bytes));
  CHECK_EQUAL(element(stored, 3), 0x3C); /* the bias, 1 */
  tote_buffer output = device_buffer(TOTE_FP32, large.width);
  OK(tote_tables_read(on, m->embedding, &m->tables, 0, last, NULL, &output));
  CHECK(same_bits(download(output), row));

  /* The second id has the first one's low bits, and reads as zeros. */
  tote_batch host = single_id_bags(ARRAY(TOTE_INT64, (double)id, (double)(id % (1 << 20))));
  tote_batch batch = upload_batch(&host);
  output = device_buffer(TOTE_FP32, 2 * large.width);
  OK(tote_embedding_forward(on, m->embedding, &m->tables, &batch, &output));
  tote_view both = download(output);
  for (int64_t d = 0; d < both.count; d++)
    CHECK_EQUAL(element(both, d), d < large.width ? element(row, d) : 0);
}

CASE(large_serving, a_table_past_2_to_the_32_bytes) {
  check_last_row((table_shape){(INT64_C(1) << 26) + 9, 128, TOTE_INT4}, (serving_shape){0});
}

CASE(large_serving, rows_past_2_to_the_31) {
  check_last_row((table_shape){(INT64_C(1) << 31) + 9, 3, TOTE_INT2}, (serving_shape){0});
}

CASE(large_serving, pruned_ids_past_2_to_the_32) {
  check_last_row((table_shape){1, 5, TOTE_INT8},
                 (serving_shape){.remap = TOTE_REMAP_HASH, .id_count = (INT64_C(1) << 32) + 9});
}

/* Each instruction set would write gigabytes to test the same addressing. */
static void only_on_the_best_isa(void) {
  if (!on_cpu()) return;
  tote_context *own = context();
  tote_isa isa = context_info().isa;
  use_context(new_context((tote_context_options){.backend = TOTE_BACKEND_CPU}));
  if (context_info().isa != isa) skip("it runs on the best instruction set only");
  use_context(own);
}

CASE(large_serving, a_quantizer_input_and_output_past_2_to_the_31_bytes) {
  only_on_the_best_isa();
  int64_t width = 4096, rows = (INT64_C(1) << 17) + 3, last = 4 * (rows - 1) * width;
  tote_format format = {
      .struct_size = sizeof format, .width = width, .codec = TOTE_CODEC_NBIT, .bits = 2};
  tote_buffer values = large_buffer(TOTE_FP32, rows * width, true);
  tote_buffer encoded = large_buffer(TOTE_BYTE, rows * reference_encoded_bytes(&format), true);
  tote_buffer last_row = part_of(values, last, TOTE_FP32, width);
  tote_view row = exact_row(width), input = tote_view_of(values), bytes = tote_view_of(encoded);
  OK(tote_copy(context(), last_row.data, row.data, bytes_of(row)));
  OK(tote_quantize(context(), &format, &input, &encoded));
  OK(tote_zero(context(), &last_row));
  OK(tote_dequantize(context(), &format, &bytes, &values));
  CHECK(same_bits(download(last_row), row));
  CHECK(same_bits(download(part_of(values, 8 * width, TOTE_FP32, width)),
                  constant_array(TOTE_FP32, width, 0)));

  /* MSFP encodes to FP32, so now it is the encoded rows that are so large. */
  format = (tote_format){
      .struct_size = sizeof format, .width = width, .codec = TOTE_CODEC_MSFP, .bits = 8};
  tote_buffer halves = large_buffer(TOTE_BF16, rows * width, false);
  row = constant_array(TOTE_BF16, width, 3), input = tote_view_of(halves);
  OK(tote_copy(context(), (char *)halves.data + last / 2, row.data, bytes_of(row)));
  OK(tote_quantize(context(), &format, &input, &values));
  CHECK(same_bits(download(last_row), constant_array(TOTE_FP32, width, 3)));
}

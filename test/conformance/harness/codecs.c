/* This file quantizes on the device and in the reference, and compares the two exactly. */
#include <math.h>

#include "fixture.h"

float *floats_of(tote_view array) {
  float *values = host_array(array.count, sizeof *values);
  for (int64_t i = 0; i < array.count; i++) values[i] = (float)element(array, i);
  return values;
}

tote_view random_rows(tote_type type, int64_t rows, int64_t width) {
  const double centres[] = {0, 0, 0, 3, -700}, radii[] = {1, 1, 1e-3, 0.1, 300};
  double *values = host_array(rows * width, sizeof *values);
  for (int64_t r = 0; r < rows; r++) {
    double centre = PICK(centres), radius = PICK(radii), *row = values + r * width;
    for (int64_t d = 0; d < width; d++) row[d] = centre + random_between(-radius, radius);
    /* An extreme in the last column shows a tail that is left out of a minimum or maximum. */
    if (one_in(3)) row[width - 1] = centre + (one_in(2) ? 2 : -2) * radius;
  }
  return array_of(type, values, rows * width);
}

void check_bytes(const char *what, tote_view actual, tote_view expected, int64_t row_bytes) {
  CHECK_EQUAL(bytes_of(actual), bytes_of(expected));
  const uint8_t *a = actual.data, *e = expected.data;
  for (int64_t i = 0; i < bytes_of(actual); i++)
    CHECK_THAT(a[i] == e[i], "%s: byte %lld of %lld in row %lld is 0x%02x, not 0x%02x", what,
               (long long)(i % row_bytes), (long long)row_bytes, (long long)(i / row_bytes), a[i],
               e[i]);
}

void check_rounded(tote_view actual, int64_t index, double expected) {
  double value = element(actual, index), rounded = reference_round(actual.type, (float)expected);
  CHECK_THAT(value == rounded || (isnan(value) && isnan(rounded)), "%s value %lld is %a, not %a",
             tote_type_name(actual.type), (long long)index, value, rounded);
}

/* What the encoded rows must be aligned as. */
static tote_type encoded_type(const tote_format *format) {
  if (format->codec == TOTE_CODEC_BF16) return TOTE_BF16;
  return format->codec == TOTE_CODEC_MSFP ? TOTE_FP32 : TOTE_BYTE;
}

tote_view quantized(tote_format format, tote_view values) {
  format.struct_size = sizeof format;
  int64_t row_bytes = 0, skew = random_below(4) * tote_type_size(encoded_type(&format));
  OK(tote_format_row_bytes(&format, &row_bytes));
  CHECK_EQUAL(row_bytes, reference_encoded_bytes(&format));
  int64_t bytes = values.count / format.width * row_bytes;
  tote_buffer whole = device_buffer(TOTE_BYTE, skew + bytes);
  tote_buffer encoded =
      bytes ? part_of(whole, skew, TOTE_BYTE, bytes) : device_buffer(TOTE_BYTE, 0);
  tote_view input = upload(values);
  OK(tote_quantize(context(), &format, &input, &encoded));
  CHECK(!skew || element(download(whole), skew - 1) == GUARD_BYTE);
  return download(encoded);
}

tote_view check_quantize(tote_format format, tote_view values) {
  tote_view actual = quantized(format, values);
  int64_t row_bytes = reference_encoded_bytes(&format);
  tote_buffer expected = host_buffer(TOTE_BYTE, actual.count);
  const float *floats = floats_of(values);
  for (int64_t r = 0; r < values.count / format.width; r++) {
    uint8_t *row = (uint8_t *)expected.data + r * row_bytes;
    CHECK(reference_encode(&format, floats + r * format.width, row) || format.lenient);
  }
  check_bytes("encoded", actual, tote_view_of(expected), row_bytes);
  return actual;
}

tote_view check_dequantize(tote_format format, tote_view encoded, tote_type type) {
  format.struct_size = sizeof format;
  int64_t row_bytes = reference_encoded_bytes(&format), rows = bytes_of(encoded) / row_bytes;
  tote_type unit = encoded_type(&format);
  tote_view input =
      upload((tote_view){encoded.data, bytes_of(encoded) / tote_type_size(unit), unit});
  tote_buffer output = device_buffer(type, rows * format.width);
  OK(tote_dequantize(context(), &format, &input, &output));
  tote_view actual = download(output);
  float *expected = host_array(format.width, sizeof *expected);
  for (int64_t r = 0; r < rows; r++) {
    reference_decode(&format, (const uint8_t *)encoded.data + r * row_bytes, expected);
    for (int64_t d = 0; d < format.width; d++)
      check_rounded(actual, r * format.width + d, expected[d]);
  }
  return actual;
}

/* A row of zeros of both signs may take either as its minimum or maximum. */
static void ignore_sign_of_zero(uint8_t *expected, const uint8_t *actual) {
  if (!(expected[0] | expected[1] | expected[2] | (expected[3] & 0x7F)))
    expected[3] = actual[3] & 0x80;
}

void check_byte_forward(model *m, const tote_batch *batch) {
  const reference_model *r = &m->reference;
  const float *sums = check_forward(m, batch, TOTE_FP32).data;
  int64_t rows = r->pooling == TOTE_POOL_NONE ? batch->ids.count : batch->offsets.count - 1;
  tote_batch device = upload_batch(batch);
  tote_buffer output = device_buffer(TOTE_BYTE, reference_output_count(r, batch) + 8 * rows);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &device, &output));
  tote_view actual = download(output);

  /* The output is a series of runs, each of one feature's rows. */
  uint8_t *expected = host_array(actual.count, 1);
  int64_t features = r->feature_count, ranks = batch->batch_size_count / features, at = 0;
  for (int64_t run = 0; run < (ranks ? ranks * features : rows); run++) {
    int64_t feature = run % features;
    tote_format format = {.width = r->tables[r->feature_tables[feature]].width};
    int64_t length = ranks ? batch->batch_sizes[feature * ranks + run / features] : 1;
    for (; length--; sums += format.width) {
      CHECK(reference_encode(&format, sums, expected + at));
      at += format.width;
      for (int word = 0; word < 2; word++, at += 4)
        ignore_sign_of_zero(expected + at, (const uint8_t *)actual.data + at);
    }
  }
  check_bytes("output", actual, (tote_view){expected, at, TOTE_BYTE}, at);
}

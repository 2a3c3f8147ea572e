/* These tests compare every codec, in both directions, with the reference's bytes. */
#include <math.h>
#include <string.h>

#include "fixture.h"

static const tote_format FORMATS[] = {
    {.codec = TOTE_CODEC_8BIT},
    {.codec = TOTE_CODEC_NBIT, .bits = 8},
    {.codec = TOTE_CODEC_NBIT, .bits = 4},
    {.codec = TOTE_CODEC_NBIT, .bits = 2},
    {.codec = TOTE_CODEC_NBIT, .bits = 8, .scale_first = 1},
    {.codec = TOTE_CODEC_NBIT, .bits = 4, .scale_first = 1},
    {.codec = TOTE_CODEC_NBIT, .bits = 2, .scale_first = 1},
    {.codec = TOTE_CODEC_HFP8},
    {.codec = TOTE_CODEC_HFP8, .exponent_bits = 5, .exponent_bias = 15, .largest = 500},
    {.codec = TOTE_CODEC_FP8_ROWWISE},
    {.codec = TOTE_CODEC_FP8_ROWWISE, .exponent_bits = 5, .exponent_bias = 31},
    {.codec = TOTE_CODEC_BF16},
    {.codec = TOTE_CODEC_MSFP, .bits = 3, .exponent_bias = 127},
    {.codec = TOTE_CODEC_MSFP, .bits = 7, .exponent_bias = 4, .largest = 256, .group = 5},
    {.codec = TOTE_CODEC_MX4},
    {.codec = TOTE_CODEC_MX4, .group = 6, .rounding = TOTE_MX_CEIL},
};

static void check_both_ways(int index, int64_t rows, int64_t width, tote_type from, tote_type to) {
  note("FORMATS[%d], width %d, from %s to %s", index, (int)width, tote_type_name(from),
       tote_type_name(to));
  tote_format format = FORMATS[index];
  format.width = width;
  format.lenient = one_in(2);
  check_dequantize(format, check_quantize(format, random_rows(from, rows, width)), to);
}

CASE(codecs, every_width_matches_the_reference) {
  const int64_t few[] = {1, 3, 4, 9, 32, 33, 130, 0};
  int step = 0;
  for (int64_t width = 1; width; width = is_small() ? few[step] : next_edge_width(width)) {
    step++;
    for (int f = 0; f < COUNT(FORMATS); f++) {
      place_arrays(one_in(2) ? PLACE_SKEWED : PLACE_AT_END);
      check_both_ways(f, 3, width, FLOAT_TYPES[(step + f) % 3], PICK(FLOAT_TYPES));
      release_all();
    }
  }
}

CASE(codecs, every_type_matches_the_reference) {
  for (int f = 0; f < COUNT(FORMATS); f++)
    for (int t = 0; t < COUNT(FLOAT_TYPES); t++)
      check_both_ways(f, sized(20, 2), 85, FLOAT_TYPES[t], FLOAT_TYPES[t]);
}

CASE(codecs, wide_rows_and_many_rows_match_the_reference) {
  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  for (int f = 0; f < COUNT(FORMATS); f++) {
    if (f % 3 == 0) check_both_ways(f, 2, sized(9001, 1100), PICK(FLOAT_TYPES), PICK(FLOAT_TYPES));
    check_both_ways(f, sized(1201, 37), sized(60, 10), TOTE_FP32, TOTE_FP32);
  }
}

/* The CPU writes this many values past its caches. */
CASE(codecs, streamed_rows_match_the_reference) {
  check_both_ways(2, sized(44000, 5), 144, TOTE_FP32, TOTE_FP32);
}

/* Streamed rows wait in a buffer, and an overflow sends the rest another way. */
CASE(codecs, an_overflow_among_streamed_rows_loses_none) {
  const int64_t rows = sized(50001, 70), width = 127;
  const tote_view values = random_rows(TOTE_FP32, rows, width);
  tote_format format = {.codec = TOTE_CODEC_8BIT, .width = width, .lenient = 1};
  const tote_view expected = check_quantize(format, values);
  const int64_t spoiled = rows / 2 + 5, row_bytes = width + 8;
  const tote_view actual = quantized(format, with_element(values, spoiled * width + 3, INFINITY));
  memcpy((char *)actual.data + spoiled * row_bytes,
         (const char *)expected.data + spoiled * row_bytes, (size_t)row_bytes);
  check_bytes("the other rows", actual, expected, row_bytes);
}

CASE(codecs, no_rows_are_allowed) {
  for (int f = 0; f < COUNT(FORMATS); f++) check_both_ways(f, 0, 8, TOTE_FP32, TOTE_FP16);
}

CASE(codecs, each_column_can_hold_the_extreme) {
  int64_t width = sized(83, 37);
  for (int f = 0; f < COUNT(FORMATS); f += 2 + (f == 6)) {
    note("FORMATS[%d]", f);
    double *values = host_array(width * width, sizeof *values);
    for (int64_t i = 0; i < width * width; i++) values[i] = random_between(-1, 1);
    for (int64_t r = 0; r < width; r++)
      values[r * width + r] = 9, values[r * width + (r + 1) % width] = -2;
    tote_format format = FORMATS[f];
    format.width = width;
    check_quantize(format, array_of(TOTE_FP32, values, width * width));
  }
}

CASE(codecs, each_part_has_its_own_scale) {
  const int64_t parts[] = {1, 16, 3, 70, 8, 33};
  for (int64_t count = 1; count <= COUNT(parts); count++) {
    note("%d parts", (int)count);
    tote_format format = {.parts = parts, .part_count = count};
    for (int64_t p = 0; p < count; p++) format.width += parts[p];
    tote_view values = random_rows(FLOAT_TYPES[count % 3], 5, format.width);
    check_dequantize(format, check_quantize(format, values), FLOAT_TYPES[count / 2 % 3]);
  }
}

CASE(codecs, encoded_rows_may_be_of_any_type) {
  tote_format format = {.struct_size = sizeof format, .width = 8, .codec = TOTE_CODEC_BF16};
  tote_view exact = random_rows(TOTE_BF16, 3, 8), values = upload(exact);
  tote_buffer encoded = device_buffer(TOTE_INT64, 6);
  OK(tote_quantize(context(), &format, &values, &encoded));
  CHECK(same_bits(download(encoded), exact));
  check_dequantize(format, exact, TOTE_FP32);
}

/* Worked out from the formats' definitions, so that the reference is checked too. */
static void check_by_hand(tote_format format, tote_view values, tote_view bytes) {
  note("codec %d, %d bits", format.codec, format.bits);
  format.width = values.count;
  check_bytes("encoded", check_quantize(format, values), bytes, bytes.count);
  check_dequantize(format, bytes, TOTE_FP32);
}

/* Row r has its one +0 in column r, so the last row has none. */
CASE(codecs, the_bias_is_minus_zero_only_if_no_value_is_plus_zero) {
  const int64_t widths[] = {2, 7, 64, 130};
  for (int i = 0; i < 3 * COUNT(widths); i++) {
    const int64_t width = widths[i / 3], rows = width + 1;
    const int32_t bits[] = {0, 4, 2};
    const tote_format format = {
        .width = width, .codec = i % 3 ? TOTE_CODEC_NBIT : TOTE_CODEC_8BIT, .bits = bits[i % 3]};
    double *values = host_array(rows * width, sizeof *values);
    for (int64_t k = 0; k < rows * width; k++) values[k] = k / width == k % width ? 0.0 : -0.0;
    const tote_view encoded = quantized(format, array_of(TOTE_FP32, values, rows * width));
    const int64_t row_bytes = encoded.count / rows;
    for (int64_t r = 0; r < rows; r++) {
      note("row %lld of width %lld", (long long)r, (long long)width);
      const int64_t bias_end = (r + 1) * row_bytes, scale_end = bias_end - (i % 3 ? 2 : 4);
      CHECK_EQUAL((int)element(encoded, bias_end - 1), r == width ? 0x80 : 0);
      CHECK(element(encoded, scale_end - 1) < 0x80);
    }
  }
}

CASE(codecs, known_rows_give_known_bytes) {
  check_by_hand((tote_format){0}, ARRAY(TOTE_FP32, -2, 508, -1, 1, 3),
                ARRAY(TOTE_BYTE, 0, 255, 0, 2, 2, 0, 0, 0, 0x40, 0, 0, 0, 0xC0));
  check_by_hand((tote_format){.codec = TOTE_CODEC_NBIT, .bits = 4},
                ARRAY(TOTE_FP32, 1, 31, 2, 4, 7),
                ARRAY(TOTE_BYTE, 0xF0, 0x20, 3, 0, 0x40, 0, 0x3C));
  check_by_hand((tote_format){.codec = TOTE_CODEC_NBIT, .bits = 2, .scale_first = 1},
                ARRAY(TOTE_FP32, -1, 0, 1, 2, 1.5), ARRAY(TOTE_BYTE, 0, 0x3C, 0, 0xBC, 0xE4, 2));
  check_by_hand((tote_format){.codec = TOTE_CODEC_HFP8},
                ARRAY(TOTE_FP32, 1, -1.125, 0x1p-9, 1000, -0.0),
                ARRAY(TOTE_BYTE, 0x38, 0xB9, 1, 0x77, 0x80));
  check_by_hand((tote_format){.codec = TOTE_CODEC_FP8_ROWWISE}, ARRAY(TOTE_FP32, -1.875, 1),
                ARRAY(TOTE_BYTE, 0xF7, 0x70, 0, 0, 0, 0, 0, 0x3F, 0, 0, 0, 0));
  check_by_hand((tote_format){.codec = TOTE_CODEC_BF16}, ARRAY(TOTE_FP32, 1 + 0x1p-8, -1 - 0x1p-8),
                ARRAY(TOTE_BYTE, 0x81, 0x3F, 0x81, 0xBF));
  check_by_hand((tote_format){.codec = TOTE_CODEC_MSFP, .bits = 2, .exponent_bias = 127},
                ARRAY(TOTE_FP32, 5, -2.5), ARRAY(TOTE_BYTE, 0, 0, 0xA0, 0x40, 0, 0, 0, 0xC0));
  check_by_hand((tote_format){.codec = TOTE_CODEC_MX4, .group = 4},
                ARRAY(TOTE_FP32, 12, -1, 5, 0, 1), ARRAY(TOTE_BYTE, 0x97, 5, 128, 6, 0, 125));
}

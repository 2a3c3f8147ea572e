/* These tests give the codecs the values at which they tend to go wrong: ties, extremes, constant
 * rows, infinities and NaNs. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "fixture.h"

typedef struct list {
  double *values;
  int64_t count;
} list;

static list new_list(int64_t capacity) { return (list){host_array(capacity, sizeof(double)), 0}; }
static tote_view list_array(list l) { return array_of(TOTE_FP32, l.values, l.count); }

/* Adds three values: this one and its neighbours in FP32. */
static void add_around(list *l, double value) {
  l->values[l->count++] = nextafterf((float)value, -INFINITY);
  l->values[l->count++] = value;
  l->values[l->count++] = nextafterf((float)value, INFINITY);
}

static tote_view every_byte(void) {
  tote_buffer bytes = host_buffer(TOTE_BYTE, 256);
  for (int i = 0; i < 256; i++) ((uint8_t *)bytes.data)[i] = (uint8_t)i;
  return tote_view_of(bytes);
}

CASE(codec_values, every_8_bit_float_and_tie_converts_exactly) {
  const int32_t biases[] = {-32, 0, 7, 15, 100};
  for (int32_t bits = 1; bits <= 6; bits++) {
    for (int b = 0; b < COUNT(biases); b++) {
      if (is_small() && (bits + b) % 5) continue;
      note("%d exponent bits, bias %d", bits, biases[b]);
      tote_format format = {.width = 256,
                            .codec = TOTE_CODEC_HFP8,
                            .exponent_bits = bits,
                            .exponent_bias = biases[b]};
      check_dequantize(format, every_byte(), FLOAT_TYPES[1 + b % 2]);
      tote_view grid = check_dequantize(format, every_byte(), TOTE_FP32);
      list l = new_list(3 * 256);
      for (int code = 0; code < 256; code++) {
        double value = element(grid, code);
        add_around(&l, code % 128 == 127 ? 2 * value : (value + element(grid, code + 1)) / 2);
      }
      check_quantize(format, list_array(l));
      format.largest = (float)element(grid, 127);
      check_quantize(format, list_array(l));
      CHECK(same_bits(check_quantize(format, grid), every_byte()));
    }
  }
}

CASE(codec_values, integer_codes_round_ties_to_even) {
  for (int32_t bits = 2; bits <= 16; bits *= 2) {
    note("%d bits, where 16 stands for 8BIT", bits);
    tote_format format = {.codec = TOTE_CODEC_NBIT, .bits = bits};
    if (bits == 16) format = (tote_format){.codec = TOTE_CODEC_8BIT};
    int top = bits == 16 ? 255 : (1 << bits) - 1;
    /* Dividing by most of these scales gives other codes than multiplying by their reciprocals. */
    const double scales[] = {1, 3, 7, 0.6875, 41};
    list l = new_list(COUNT(scales) * (3 * top + 2));
    for (int s = 0; s < COUNT(scales); s++) {
      l.values[l.count++] = 0;
      l.values[l.count++] = top * scales[s];
      for (int code = 0; code < top; code++) add_around(&l, (code + 0.5) * scales[s]);
    }
    format.width = 3 * top + 2;
    check_dequantize(format, check_quantize(format, list_array(l)), TOTE_FP32);
  }
}

CASE(codec_values, bf16_rounds_ties_away_from_zero) {
  list l = new_list(3 << 16);
  for (int64_t code = 0; code < 1 << 16; code += sized(3, 61)) {
    double value = reference_load(TOTE_BF16, &(uint16_t){(uint16_t)code}, 0);
    if (isfinite(value))
      add_around(&l, value + copysign(reference_spacing(TOTE_BF16, value) / 2, value));
  }
  tote_format format = {.width = l.count, .codec = TOTE_CODEC_BF16, .lenient = 1};
  check_dequantize(format, check_quantize(format, list_array(l)), TOTE_FP32);
}

CASE(codec_values, msfp_rounds_to_its_group_at_every_precision) {
  const int32_t bits[] = {0, 1, 4, 21, 22}, biases[] = {0, 3, 100};
  const double scales[] = {1, 0x1p-90, 0x1p60};
  for (int i = 0; i < COUNT(bits) * COUNT(biases); i++) {
    tote_format format = {
        .width = 32, .codec = TOTE_CODEC_MSFP, .bits = bits[i / 3], .exponent_bias = biases[i % 3]};
    note("%d bits, bias %d", format.bits, format.exponent_bias);
    list l = new_list(32 * COUNT(scales));
    for (; l.count < 32 * COUNT(scales); l.count++) /* multiples of 1/32, so many are ties */
      l.values[l.count] = (double)(random_below(129) - 64) / 32 * scales[l.count / 32];
    check_quantize(format, list_array(l));
  }
}

CASE(codec_values, every_mx4_code_and_tie_converts_exactly) {
  tote_buffer codes = host_buffer(TOTE_BYTE, 9 * 253);
  for (int64_t i = 0; i < codes.count; i++) /* codes 0 to 15, under each exponent byte */
    ((uint8_t *)codes.data)[i] = (uint8_t)(i % 9 < 8 ? 0x10 + i % 9 * 0x22 : i / 9);
  tote_format format = {.width = 16 * 11, .codec = TOTE_CODEC_MX4, .group = 16};
  for (int t = 0; t < COUNT(FLOAT_TYPES); t++)
    check_dequantize(format, tote_view_of(codes), FLOAT_TYPES[t]);

  const double ties[] = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6.5};
  const int exponents[] = {-140, -129, -127, -126, -20, 0, 124, 125};
  list l = new_list(6 * COUNT(ties) * COUNT(exponents));
  for (int e = 0; e < COUNT(exponents); e++)
    for (int i = 0; i < 2 * COUNT(ties); i++)
      add_around(&l, ldexp(i % 2 ? -ties[i / 2] : ties[i / 2], exponents[e]));
  format.width = format.group = 6 * COUNT(ties);
  check_quantize(format, list_array(l));
}

CASE(codec_values, mx4_rounds_its_exponent_as_asked) {
  const double significands[] = {1, 1.25, 1.4142135, 1.5, 1.75}, scales[] = {0x1p-126, 1, -0x1p127};
  list l = new_list(3 * COUNT(significands) * COUNT(scales));
  for (int i = 0; i < COUNT(significands) * COUNT(scales); i++)
    add_around(&l, significands[i / 3] * scales[i % 3]);
  tote_view by_mode = ARRAY(TOTE_FP32, 4, 4.5, 6, 7.5);
  const uint8_t exponents[][4] = {[TOTE_MX_EVEN] = {127, 127, 127, 128},
                                  [TOTE_MX_FLOOR] = {127, 127, 127, 127},
                                  [TOTE_MX_CEIL] = {127, 128, 128, 128},
                                  [TOTE_MX_NEAREST] = {127, 127, 128, 128}};
  for (tote_mx_rounding rounding = 0; rounding < COUNT(exponents); rounding++) {
    note("rounding %d", rounding);
    tote_format format = {.width = 1, .codec = TOTE_CODEC_MX4, .rounding = rounding};
    check_quantize(format, list_array(l));
    tote_view encoded = check_quantize(format, by_mode);
    for (int r = 0; r < 4; r++) CHECK_EQUAL(element(encoded, 17 * r + 16), exponents[rounding][r]);
  }
}

/* 22 random bits are added to the fraction: 1.75 goes up half of the time, and 1.5 never. */
CASE(codec_values, stochastic_mx4_follows_its_seed) {
  int64_t rows = sized(20000, 200), ups = 0;
  tote_format format = {
      .width = 4, .codec = TOTE_CODEC_MX4, .group = 2, .rounding = TOTE_MX_STOCHASTIC, .seed = 5};
  const float row[] = {-7, 2, 1, 6};
  tote_buffer values = host_buffer(TOTE_FP32, 4 * rows);
  for (int64_t r = 0; r < rows; r++) memcpy((float *)values.data + 4 * r, row, sizeof row);
  tote_view encoded = quantized(format, tote_view_of(values));
  for (int64_t g = 0; g < 2 * rows; g++) {
    int exponent = (int)element(encoded, 2 * g + 1) - 127;
    CHECK(exponent == 0 || (exponent == 1 && g % 2 == 0));
    ups += exponent;
    uint8_t codes = 0;
    reference_mx4_group(row + g % 2 * 2, 2, exponent, &codes);
    CHECK_EQUAL(element(encoded, 2 * g), codes);
  }
  CHECK_NEAR(ups, (double)rows / 2, 2.5 * sqrt((double)rows));

  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  CHECK(same_bits(quantized(format, tote_view_of(values)), encoded));
  format.seed++;
  CHECK(!same_bits(quantized(format, tote_view_of(values)), encoded));
}

static const tote_format SCALED[] = {{.codec = TOTE_CODEC_8BIT},
                                     {.codec = TOTE_CODEC_NBIT, .bits = 8},
                                     {.codec = TOTE_CODEC_NBIT, .bits = 4},
                                     {.codec = TOTE_CODEC_NBIT, .bits = 2}};

CASE(codec_values, a_constant_row_decodes_to_its_constant) {
  const double constants[] = {0, 1, 1e-3, -0.1, 0.3, 1e-7, 2049, -65504};
  for (int f = 0; f < 2 * COUNT(SCALED); f++) {
    double range = f % 2 ? 1e-9 : 0;
    note("SCALED[%d], a range of %g", f / 2, range);
    tote_format format = SCALED[f / 2];
    format.width = 19;
    list l = new_list(19 * COUNT(constants));
    for (; l.count < 19 * COUNT(constants); l.count++)
      l.values[l.count] = constants[l.count / 19] + (double)(l.count % 2) * range;
    tote_view decoded = check_dequantize(format, check_quantize(format, list_array(l)), TOTE_FP32);
    tote_type bias = format.bits ? TOTE_FP16 : TOTE_FP32;
    for (int64_t i = 0; i < l.count; i++)
      CHECK_NEAR(element(decoded, i), l.values[i], reference_spacing(bias, l.values[i]) + range);
  }
}

static const tote_format EACH_CODEC[] = {
    {.codec = TOTE_CODEC_8BIT}, {.codec = TOTE_CODEC_NBIT, .bits = 4},
    {.codec = TOTE_CODEC_HFP8}, {.codec = TOTE_CODEC_FP8_ROWWISE},
    {.codec = TOTE_CODEC_BF16}, {.codec = TOTE_CODEC_MSFP, .bits = 3},
    {.codec = TOTE_CODEC_MX4}};

CASE(codec_values, zeros_and_tiny_rows_match_the_reference) {
  for (int f = 0; f < COUNT(EACH_CODEC); f++) {
    note("EACH_CODEC[%d]", f);
    tote_format format = EACH_CODEC[f];
    format.width = 3;
    tote_view values = ARRAY(TOTE_FP32, 0, 0, 0, 1e-42, 3e-42, 2e-39, -1e-30, 2e-30, 1e-31, 1e-6,
                             2e-6, 4e-6, -6e4, 6e4, 1);
    check_dequantize(format, check_quantize(format, values), TOTE_FP32);
  }
}

/* Row 2 of `values` is at fault. Leniency lets it through, and spoils no other row. */
static void check_refused_row(tote_format format, tote_view values) {
  format.struct_size = sizeof format;
  int64_t row_bytes = reference_encoded_bytes(&format), rows = values.count / format.width;
  tote_view input = upload(values);
  tote_buffer output = device_buffer(TOTE_BYTE, rows * row_bytes);
  FAILS(tote_quantize(context(), &format, &input, &output), TOTE_INVALID_DATA, "row 2");

  format.lenient = 1;
  const uint8_t *actual = quantized(format, values).data;
  uint8_t *expected = host_array(row_bytes, 1);
  const float *floats = floats_of(values);
  for (int64_t r = 0; r < rows; r++)
    if (reference_encode(&format, floats + r * format.width, expected))
      CHECK(!memcmp(actual + r * row_bytes, expected, (size_t)row_bytes));
}

CASE(codec_values, a_row_that_is_not_finite_is_named) {
  const double spoilers[] = {NAN, INFINITY, -INFINITY};
  const int64_t columns[] = {0, 17, 34};
  for (int f = 0; f < COUNT(EACH_CODEC); f++) {
    for (int i = 0; i < 9; i += (int)sized(1, 4)) {
      note("EACH_CODEC[%d], %g in column %d", f, spoilers[i / 3], (int)columns[i % 3]);
      tote_format format = EACH_CODEC[f];
      format.width = 35;
      tote_view values = random_rows(PICK(FLOAT_TYPES), 4, 35);
      check_refused_row(format, with_element(values, 70 + columns[i % 3], spoilers[i / 3]));
    }
  }
}

CASE(codec_values, the_first_of_many_bad_rows_is_named) {
  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  tote_view values = constant_array(TOTE_FP32, 16 * sized(8000, 100), 1);
  for (int64_t i = 2 * 16; i < values.count; i += values.count / 7)
    values = with_element(values, i, NAN);
  check_refused_row((tote_format){.width = 16}, values);
}

CASE(codec_values, a_scale_or_bias_that_overflows_is_named) {
  tote_format format = {.width = 4, .codec = TOTE_CODEC_NBIT, .bits = 4};
  tote_view wide = ARRAY(TOTE_FP32, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1e6, 2e6, 3e6);
  check_refused_row(format, wide);
  format.bits = 8; /* whose scale fits */
  check_quantize(format, wide);
  check_quantize(format, ARRAY(TOTE_FP32, -65519, 0, 0, 0));
  check_refused_row(format, with_element(wide, 8, -65520));
  check_refused_row((tote_format){.width = 2}, ARRAY(TOTE_FP32, 0, FLT_MAX, 0, 1, -3e38, 3e38));
}

CASE(codec_values, lenient_small_floats_carry_infinities_as_defined) {
  tote_format format = {.width = 3, .codec = TOTE_CODEC_HFP8, .lenient = 1};
  tote_view values = ARRAY(TOTE_FP32, INFINITY, -INFINITY, NAN);
  CHECK(same_bits(check_quantize(format, values), ARRAY(TOTE_BYTE, 0x77, 0xF7, 0x77)));
  format.codec = TOTE_CODEC_BF16;
  check_dequantize(format, check_quantize(format, values), TOTE_FP32);
}

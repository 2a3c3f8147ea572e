/* A JSON reader that takes values one at a time, in place, with no allocation. After its first
 * fault every read gives nothing and every loop ends, so callers check once, at the end. */
#ifndef TOTE_CHECKPOINT_JSON_H
#define TOTE_CHECKPOINT_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "checkpoint/json_string.h"

typedef struct tote_json {
  char *at;             /* in text that ends with a NUL, and that reading overwrites */
  const char *expected; /* NULL, or what the first fault should have been */
} tote_json;

void tote_json_expect(tote_json *json, bool met, const char *expected);

/* Steps over a literal such as "null", if it comes next. */
bool tote_json_take(tote_json *json, const char *word);

/* Each is NULL or false past the last member. The caller reads one value for each. */
const char *tote_json_key(tote_json *json, bool first);
bool tote_json_item(tote_json *json, bool first);

const char *tote_json_text(tote_json *json); /* valid UTF-8 */
uint64_t tote_json_unsigned(tote_json *json);
int64_t tote_json_integer(tote_json *json, int64_t low, int64_t high);
float tote_json_float(tote_json *json);
void tote_json_skip(tote_json *json);
void tote_json_end(tote_json *json, const char *end);

/* Text that grows, from zeroed. It stands in for open_memstream, which in glibc drops what it has
 * no memory for without a sign. */
typedef struct tote_text {
  char *data;
  size_t size, room;
  bool failed; /* for want of memory; all later writes do nothing */
} tote_text;

void tote_print(tote_text *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Writes what goes between the quotes of a string. */
void tote_json_escape(tote_text *out, const char *text);

/* Writes a finite number so that it reads back the same. */
void tote_json_write_float(tote_text *out, float value);

#endif

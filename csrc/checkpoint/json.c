/* This file reads JSON in place, and writes JSON strings and numbers into a growing buffer. */
#include "checkpoint/json.h"

#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32 };
static const char DIGITS[] = "0123456789";

void tote_json_expect(tote_json *json, bool met, const char *expected) {
  if (!met && !json->expected) json->expected = expected;
}

/* Skips white space and returns the next character, or NUL after an error. */
static char peek(tote_json *json) {
  if (json->expected) return 0;
  json->at += strspn(json->at, " \t\r\n");
  return *json->at;
}

bool tote_json_accept(tote_json *json, const char *word) {
  if (peek(json) != *word || strncmp(json->at, word, strlen(word))) return false;
  json->at += strlen(word);
  return true;
}

const char *tote_json_key(tote_json *json, bool first) {
  if (first) tote_json_expect(json, tote_json_accept(json, "{"), "an object");
  if (tote_json_accept(json, "}")) return NULL;
  if (!first) tote_json_expect(json, tote_json_accept(json, ","), "a comma or a closing brace");
  const char *key = tote_json_text(json);
  tote_json_expect(json, tote_json_accept(json, ":"), "a colon");
  return json->expected ? NULL : key;
}

bool tote_json_item(tote_json *json, bool first) {
  if (first) tote_json_expect(json, tote_json_accept(json, "["), "a list");
  if (tote_json_accept(json, "]")) return false;
  if (!first) tote_json_expect(json, tote_json_accept(json, ","), "a comma or a closing bracket");
  return !json->expected;
}

/* Returns the UTF-16 code unit of the \uXXXX escape that starts at `at`, or 0 if there is none. */
static uint32_t escaped_unit(const char *at) {
  char digits[5] = "";
  if (strncmp(at, "\\u", 2)) return 0;
  memcpy(digits, at + 2, strnlen(at + 2, 4));
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (uint32_t)strtoul(digits, NULL, 16) : 0;
}

/* Reads an escape, and writes its character at `to`. Returns that character's length. */
static int unescape(tote_json *json, char *to) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = memchr(letters, json->at[1], sizeof letters - 1);
  uint32_t code = letter ? (uint32_t)meanings[letter - letters] : escaped_unit(json->at);
  int taken = letter ? 2 : 6;
  if (code >> 10 == 0xd800 >> 10 && escaped_unit(json->at + 6) >> 10 == 0xdc00 >> 10) {
    code = 0x10000 + (code % 1024 << 10) + escaped_unit(json->at + 6) % 1024;
    taken = 12;
  }
  tote_json_expect(json, code && !tote_is_surrogate(code),
                   "the escape of a character other than NUL");
  if (json->expected) return 0;
  json->at += taken;
  const int length = tote_utf8_encoded_length(code);
  for (int i = length - 1; i > 0; i--, code >>= 6) to[i] = (char)(0x80 | code % 64);
  to[0] = (char)(length == 1 ? code : 0xf00u >> length | code);
  return length;
}

/* Reads a string and unescapes it in place. A C string cannot hold an escaped NUL, so that is an
 * error unless `drops_nul` is set, as it is for strings that are only skipped. */
static const char *read_string(tote_json *json, bool drops_nul) {
  tote_json_expect(json, tote_json_accept(json, "\""), "a string");
  char *text = json->at, *to = text;
  while (!json->expected && *json->at != '"') {
    if (*json->at == '\\') {
      if (drops_nul && !strncmp(json->at, "\\u0000", 6))
        json->at += 6;
      else
        to += unescape(json, to);
      continue;
    }
    int length = (uint8_t)*json->at < ' ' ? 0 : tote_utf8_length(json->at);
    tote_json_expect(json, length, "UTF-8 text or a closing quote");
    while (length--) *to++ = *json->at++;
  }
  if (json->expected) return "";
  json->at++;
  *to = 0;
  return text;
}

const char *tote_json_text(tote_json *json) { return read_string(json, false); }

/* Returns the number of digits in the integer at `at`. JSON allows no digit after a leading
 * zero. */
static size_t whole_length(const char *at) { return *at == '0' ? 1 : strspn(at, DIGITS); }

static uint64_t read_digits(tote_json *json, char *from, uint64_t most) {
  char *end = from + whole_length(from);
  uint64_t value = 0;
  bool fits = end > from && !(*end && strchr(".eE", *end));
  for (; from < end && fits; from++)
    fits = !__builtin_mul_overflow(value, 10, &value) &&
           !__builtin_add_overflow(value, *from - '0', &value);
  tote_json_expect(json, fits && value <= most, "a whole number within its range");
  if (json->expected) return 0;
  json->at = end;
  return value;
}

uint64_t tote_json_unsigned(tote_json *json) {
  (void)peek(json);
  return read_digits(json, json->at, UINT64_MAX);
}

int64_t tote_json_integer(tote_json *json, int64_t low, int64_t high) {
  if (peek(json) == '-') return (int64_t)-read_digits(json, json->at + 1, -(uint64_t)low);
  return (int64_t)read_digits(json, json->at, (uint64_t)high);
}

/* Switches this thread to the C locale and returns the previous one, which may have a decimal
 * comma. Making the C locale allocates nothing. */
static locale_t use_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }

static void restore_locale(locale_t before) { freelocale(uselocale(before)); }

/* Consumes a number and returns where it starts, or "0" after an error. */
static const char *number_text(tote_json *json) {
  const bool negative = peek(json) == '-';
  char *start = json->at, *at = start + negative;
  size_t digits = whole_length(at);
  if (digits && at[digits] == '.') {
    at += digits + 1;
    digits = strspn(at, DIGITS);
  }
  if (digits && (at[digits] == 'e' || at[digits] == 'E')) {
    at += digits + 1;
    at += *at == '+' || *at == '-';
    digits = strspn(at, DIGITS);
  }
  tote_json_expect(json, digits, "a value");
  if (json->expected) return "0";
  json->at = at + digits;
  return start;
}

float tote_json_float(tote_json *json) {
  const locale_t before = use_c_locale();
  const float value = strtof(number_text(json), NULL);
  restore_locale(before);
  return value;
}

double tote_json_double(tote_json *json) {
  const locale_t before = use_c_locale();
  const double value = strtod(number_text(json), NULL);
  restore_locale(before);
  return value;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it */
static void skip(tote_json *json, int depth) {
  tote_json_expect(json, depth <= MAX_DEPTH, "no more than 32 levels of nesting");
  const char next = peek(json);
  if (next == '{')
    for (bool first = true; tote_json_key(json, first); first = false) skip(json, depth + 1);
  else if (next == '[')
    for (bool first = true; tote_json_item(json, first); first = false) skip(json, depth + 1);
  else if (next == '"')
    (void)read_string(json, true);
  else if (!tote_json_accept(json, "true") && !tote_json_accept(json, "false") &&
           !tote_json_accept(json, "null"))
    (void)number_text(json);
}

void tote_json_skip(tote_json *json) { skip(json, 1); }

void tote_json_end(tote_json *json, const char *end) {
  (void)peek(json);
  tote_json_expect(json, json->at == end, "the end");
}

void tote_print(tote_text *out, const char *format, ...) {
  while (!out->failed) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(out->data ? out->data + out->size : NULL, out->room - out->size,
                                 format, arguments);
    va_end(arguments);
    const size_t size = out->size + (size_t)length;
    if (length >= 0 && size < out->room) {
      out->size = size;
      return;
    }
    char *grown = length < 0 ? NULL : realloc(out->data, 2 * size + 256);
    if (grown) out->data = grown, out->room = 2 * size + 256;
    out->failed = !grown;
  }
}

/* A header has thousands of short pieces, so those that fit are not formatted. */
static void append_bytes(void *text, const char *bytes, int count) {
  tote_text *out = text;
  if (out->failed || out->size + (size_t)count >= out->room) {
    tote_print(out, "%.*s", count, bytes);
    return;
  }
  memcpy(out->data + out->size, bytes, (size_t)count);
  out->size += (size_t)count;
  out->data[out->size] = 0;
}

void tote_json_escape(tote_text *out, const char *text) {
  tote_json_escape_to(append_bytes, out, text, TOTE_ESCAPE_SHORT);
}

void tote_json_write_float(tote_text *out, float value) {
  char text[32];
  const locale_t before = use_c_locale();
  for (int digits = 6; digits <= 9; digits++) {
    (void)snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtof(text, NULL) == value) break;
  }
  restore_locale(before);
  tote_print(out, "%s", text);
}

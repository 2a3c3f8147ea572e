/* This file lays out JSON on standard output: brackets, commas and indentation. */
#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "checkpoint/json_string.h"

static void write_bytes(void *stream, const char *bytes, int count) {
  fwrite(bytes, 1, (size_t)count, stream);
}

static void write_string(const char *text) {
  putchar('"');
  tote_json_escape_to(write_bytes, stdout, text, TOTE_ESCAPE_UNICODE);
  putchar('"');
}

static void start_line(const json_writer *json) {
  if (!json->on_one_line) printf("\n%*s", 2 * json->depth, "");
}

static void write_key(json_writer *json, const char *key) {
  if (json->has_members) putchar(',');
  if (json->depth) start_line(json);
  if (key) printf("\"%s\": ", key);
  json->has_members = true;
}

static void open_with(json_writer *json, const char *key, char bracket) {
  write_key(json, key);
  putchar(bracket);
  json->depth++;
  json->has_members = false;
}

static void close_with(json_writer *json, char bracket) {
  json->depth--;
  if (json->has_members) start_line(json);
  putchar(bracket);
  json->has_members = json->depth > 0;
  if (!json->depth) putchar('\n');
}

void json_open(json_writer *json, const char *key) { open_with(json, key, '{'); }

void json_close(json_writer *json) { close_with(json, '}'); }

void json_open_list(json_writer *json, const char *key) { open_with(json, key, '['); }

void json_close_list(json_writer *json) { close_with(json, ']'); }

void json_text(json_writer *json, const char *key, const char *value) {
  write_key(json, key);
  if (value)
    write_string(value);
  else
    fputs("null", stdout);
}

void json_real(json_writer *json, const char *key, double value) {
  write_key(json, key);
  if (isfinite(value))
    printf("%.12g", value);
  else
    fputs("null", stdout);
}

void json_integer(json_writer *json, const char *key, int64_t value) {
  write_key(json, key);
  printf("%" PRId64, value);
}

void json_bool(json_writer *json, const char *key, bool value) {
  write_key(json, key);
  fputs(value ? "true" : "false", stdout);
}

/* This header declares a writer that prints one JSON object on standard output.
 *
 * Each function that takes a `key` adds a member to the innermost open object. The key is NULL for
 * the outermost object and for the items of a list, and is printed without escaping. */
#ifndef TOTE_TERMINAL_JSON_H
#define TOTE_TERMINAL_JSON_H

#include <stdbool.h>
#include <stdint.h>

typedef struct json_writer {
  bool on_one_line; /* else each member has a line */
  int depth;
  bool has_members;
} json_writer;

/* Opens an object. */
void json_open(json_writer *json, const char *key);

/* Closes the innermost object. Closing the outermost one ends the line. */
void json_close(json_writer *json);

/* Opens a list. */
void json_open_list(json_writer *json, const char *key);

/* Closes the innermost list. */
void json_close_list(json_writer *json);

/* Writes a string, or null if `value` is NULL. Messages can quote paths and environment variables,
 * so the text need not be UTF-8: each invalid byte becomes U+FFFD. */
void json_text(json_writer *json, const char *key, const char *value);

/* Writes a number with 12 significant digits, or null if it is not finite. */
void json_real(json_writer *json, const char *key, double value);

/* Writes a whole number. */
void json_integer(json_writer *json, const char *key, int64_t value);

/* Writes true or false. */
void json_bool(json_writer *json, const char *key, bool value);

#endif

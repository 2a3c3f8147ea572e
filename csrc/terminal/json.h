/* Writes one JSON object to standard output. */
#ifndef TOTE_TERMINAL_JSON_H
#define TOTE_TERMINAL_JSON_H

#include <stdbool.h>
#include <stdint.h>

typedef struct json_writer {
  bool on_one_line; /* else each member has a line */
  int depth;
  bool has_members;
} json_writer;

/* The key is NULL for the outermost object, and for the members of a list. */
void json_open(json_writer *json, const char *key);
void json_close(json_writer *json);
void json_open_list(json_writer *json, const char *key);
void json_close_list(json_writer *json);

void json_text(json_writer *json, const char *key, const char *value); /* NULL is null */
void json_real(json_writer *json, const char *key, double value);      /* null unless finite */
void json_integer(json_writer *json, const char *key, int64_t value);
void json_bool(json_writer *json, const char *key, bool value);

#endif

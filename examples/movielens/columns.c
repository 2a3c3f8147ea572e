/* Picks named columns out of the fields and rows that libcsv parses. */
#include "columns.h"

#include <csv.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "support.h"

typedef struct reader {
  column_row row;
  void (*visit)(const column_row *row, void *argument);
  void *argument;
  int64_t positions[MAX_COLUMNS]; /* Each counts from 1, and is 0 until the header names it. */
  int64_t header_fields, row_fields;
  int64_t last_row_line;
  bool row_has_text;
} reader;

static void on_field(void *data, size_t size, void *argument) {
  reader *r = argument;
  const char *text = data;
  if (strlen(text) != size)
    fail("%s holds zero bytes, as UTF-16 and workbooks do; save it as CSV UTF-8", r->row.path);
  r->row_fields++;
  r->row_has_text |= size > 0;
  for (int column = 0; r->row.names[column]; column++) {
    if (!r->header_fields && strcasecmp(text, r->row.names[column]) == 0) {
      if (r->positions[column])
        fail("%s:%" PRId64 ": 2 columns are named %s; keep one", r->row.path, r->row.line,
             r->row.names[column]);
      r->positions[column] = r->row_fields;
    }
    if (r->positions[column] == r->row_fields)
      r->row.fields[column] = memcpy(allocate((int64_t)size + 1, 1), text, size);
  }
}

static void require_columns(const reader *r) {
  for (int column = 0; r->row.names[column]; column++)
    if (!r->positions[column])
      fail("%s:%" PRId64 ": found no column named %s; start the file with a row that names its "
           "columns, with commas between them",
           r->row.path, r->row.line, r->row.names[column]);
}

static void on_row_end(int terminator, void *argument) {
  (void)terminator;
  reader *r = argument;
  if (r->row_has_text && !r->header_fields) {
    require_columns(r);
    r->header_fields = r->row_fields;
  } else if (r->row_has_text) {
    /* With any other count there is no telling which field belongs to which column. */
    if (r->row_fields != r->header_fields)
      fail("%s:%" PRId64 ": the row has %" PRId64 " fields and the header has %" PRId64
           "; give it one for each column, with quotes around any that holds a comma",
           r->row.path, r->row.line, r->row_fields, r->header_fields);
    r->visit(&r->row, r->argument);
  }
  for (int column = 0; column < MAX_COLUMNS; column++) {
    free(r->row.fields[column]);
    r->row.fields[column] = NULL;
  }
  r->row_fields = 0;
  r->row_has_text = false;
  r->last_row_line = r->row.line;
}

static _Noreturn void reject_quotes(const reader *r) {
  fail("%s:%" PRId64 ": a quote is misplaced or not closed; put quotes around the whole field, and "
       "write a \" inside it as \"\"",
       r->row.path, r->last_row_line + 1);
}

void columns_read(const char *path, const char *const *names,
                  void (*visit)(const column_row *row, void *argument), void *argument) {
  FILE *stream = fopen(path, "rb");
  if (!stream) fail("cannot read %s: %s", path, strerror(errno));
  reader r = {.row = {.path = path, .names = names, .line = 1}, visit, argument};
  struct csv_parser parser;
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_APPEND_NULL | CSV_REPALL_NL);

  /* The parser gets a line at a time, so that messages can name the line. */
  char *line = NULL;
  size_t capacity = 0;
  for (ssize_t length; (length = getline(&line, &capacity, stream)) > 0;) {
    const size_t bom = r.row.line == 1 && strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    const size_t size = (size_t)length - bom;
    if (csv_parse(&parser, line + bom, size, on_field, on_row_end, &r) != size) reject_quotes(&r);
    r.row.line += line[length - 1] == '\n';
  }
  if (ferror(stream)) fail("cannot read %s: %s", path, strerror(errno));
  if (csv_fini(&parser, on_field, on_row_end, &r) != 0) reject_quotes(&r);
  require_columns(&r);
  csv_free(&parser);
  free(line);
  fclose(stream);
}

void column_reject(const column_row *row, int column, const char *advice) {
  fail("%s:%" PRId64 ": %s is \"%.80s\"; %s", row->path, row->line, row->names[column],
       row->fields[column], advice);
}

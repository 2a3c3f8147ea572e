#include "csv.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "support.h"

enum { MAX_FIELDS = 256, MAX_NOTES = 20 /* rows above the header */ };

struct csv {
  const char *path;
  const char *const *columns;
  int place[MAX_FIELDS]; /* of each wanted column in a row */
  int header_count;
  char separator;

  char *text, *unquoted; /* the file, and its fields at the same positions */
  const char *next;
  int64_t next_line;

  char *fields[MAX_FIELDS];
  int field_count;
  int64_t line;
  const char *fault; /* in the row just read, or NULL */
};

/* Returns the file without its byte-order mark, and with "\n" for every kind of line end. */
static char *read_text(const char *path) {
  struct stat status;
  FILE *stream = fopen(path, "rb");
  if (!stream || stat(path, &status)) fail("cannot read %s: %s", path, strerror(errno));
  char *text = allocate(status.st_size + 1, 1);
  size_t size = fread(text, 1, (size_t)status.st_size, stream);
  if (ferror(stream)) fail("cannot read %s: %s", path, strerror(errno));
  fclose(stream);
  if (strlen(text) != size)
    fail("%s holds zero bytes, as UTF-16, workbooks and archives do; save it as CSV UTF-8", path);

  char *to = text;
  for (const char *from = text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3); *from; from++)
    if (from[0] != '\r' || from[1] != '\n') *to++ = *from == '\r' ? '\n' : *from;
  *to = '\0';
  return text;
}

static bool ends_field(const csv *file, char c) { return !c || c == '\n' || c == file->separator; }

static bool is_padding(const csv *file, char c) {
  return (c == ' ' || c == '\t') && c != file->separator;
}

static void skip_padding(csv *file) {
  while (is_padding(file, *file->next)) file->next++;
}

/* Copies the inside of a quoted field to `to`, and returns where the copy ends. */
static char *read_quoted(csv *file, char *to) {
  const char *from = file->next + 1;
  for (; *from && (from[0] != '"' || from[1] == '"'); from++) {
    if (*from == '"') from++;
    if (*from == '\n') file->next_line++;
    *to++ = *from;
  }
  file->next = *from ? from + 1 : from;
  skip_padding(file);
  if (!*from || !ends_field(file, *file->next))
    file->fault = "a quoted field is not closed; end it with \", and write a \" inside it as \"\"";
  return to;
}

static char *read_field(csv *file) {
  skip_padding(file);
  char *field = file->unquoted + (file->next - file->text), *end = field;
  if (*file->next == '"') end = read_quoted(file, end);
  while (!ends_field(file, *file->next)) *end++ = *file->next++;
  while (end > field && isspace((unsigned char)end[-1])) end--;
  *end = '\0';
  while (isspace((unsigned char)*field)) field++;
  return field;
}

/* Reads the next row that is not blank. */
static bool read_row(csv *file) {
  while (*file->next) {
    bool blank = true;
    file->line = file->next_line;
    file->field_count = 0;
    file->fault = NULL;
    for (char end = file->separator; end == file->separator;) {
      char *field = read_field(file);
      if (*field) blank = false;
      if (file->field_count < MAX_FIELDS) file->fields[file->field_count++] = field;
      end = *file->next;
      if (end) file->next++;
    }
    file->next_line++;
    if (!blank || file->fault) return true;
  }
  return false;
}

/* "userId", "user_id" and "User ID" are one name. */
static bool same_name(const char *a, const char *b) {
  for (;; a++, b++) {
    a += strspn(a, " _-");
    b += strspn(b, " _-");
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
    if (!*a) return true;
  }
}

/* Takes the row as the header, and returns the number of the first column that it lacks. */
static int match_header(csv *file) {
  int column = 0;
  for (; file->columns[column]; column++) {
    int matches = 0;
    for (int i = 0; i < file->field_count; i++) {
      if (!same_name(file->fields[i], file->columns[column])) continue;
      file->place[column] = i;
      matches++;
    }
    if (matches == 0) break;
    if (matches > 1)
      fail("%s:%" PRId64 ": %d columns are named %s; keep one", file->path, file->line, matches,
           file->columns[column]);
  }
  file->header_count = file->field_count;
  return column;
}

/* The separator is the one with which an early row names every column. */
static void find_header(csv *file) {
  int lacking = 0;
  for (const char *separator = ",;\t"; *separator; separator++) {
    file->separator = *separator;
    file->next = file->text;
    file->next_line = 1;
    for (int row = 0; row <= MAX_NOTES && read_row(file); row++) {
      int column = match_header(file);
      if (!file->columns[column]) return;
      if (column > lacking) lacking = column;
    }
  }
  int length = (int)strcspn(file->text, "\n");
  fail("%s:1: found no column named %s in \"%.*s\"; start the file with a row that names its "
       "columns, with commas between them",
       file->path, file->columns[lacking], length < 80 ? length : 80, file->text);
}

csv *csv_open(const char *path, const char *const *columns) {
  csv *file = allocate(1, sizeof *file);
  file->path = path;
  file->columns = columns;
  file->text = read_text(path);
  file->unquoted = allocate((int64_t)strlen(file->text) + 1, 1);
  find_header(file);
  return file;
}

void csv_close(csv *file) {
  free(file->text);
  free(file->unquoted);
  free(file);
}

int64_t csv_max_rows(const csv *file) {
  int64_t rows = 1;
  for (const char *c = file->text; *c; c++) rows += *c == '\n';
  return rows;
}

bool csv_next(csv *file) {
  if (!read_row(file)) return false;
  if (file->fault) fail("%s:%" PRId64 ": %s", file->path, file->line, file->fault);
  /* With any other count there is no telling which field belongs to which column. */
  if (file->field_count != file->header_count)
    fail("%s:%" PRId64 ": the row that starts with \"%.40s\" has %d fields and the header has %d; "
         "give it one for each column, with quotes around any that holds a '%c'",
         file->path, file->line, file->fields[0], file->field_count, file->header_count,
         file->separator);
  return true;
}

int64_t csv_line(const csv *file) { return file->line; }

char *csv_field(const csv *file, int column) { return file->fields[file->place[column]]; }

void csv_reject(const csv *file, int column, const char *advice) {
  fail("%s:%" PRId64 ": %s is \"%.80s\"; %s", file->path, file->line, file->columns[column],
       csv_field(file, column), advice);
}

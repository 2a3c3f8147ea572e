/* Reads named columns of a CSV file that has commas between its fields and a header row first. */
#ifndef MOVIELENS_COLUMNS_H
#define MOVIELENS_COLUMNS_H

#include <stdint.h>

enum { MAX_COLUMNS = 3 };

/* Holds the wanted fields of a row, without their quotes and outer spaces. */
typedef struct column_row {
  const char *path;
  const char *const *names;
  int64_t line; /* The row ends on this line. */
  char *fields[MAX_COLUMNS];
} column_row;

/* Calls `visit` for each row that is not blank, with its fields in the order of `names`, which ends
 * with NULL. The fields last until `visit` returns. A malformed file stops the program. */
void columns_read(const char *path, const char *const *names,
                  void (*visit)(const column_row *row, void *argument), void *argument);

/* Stops the program with the file, line, column and value, and then `advice`. */
_Noreturn void column_reject(const column_row *row, int column, const char *advice);

#endif

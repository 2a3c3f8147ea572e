/* Reads named columns of a CSV file as editors and spreadsheets save it: any line ends, a
 * byte-order mark, commas, semicolons or tabs, quoted fields, blank rows, and a title row. */
#ifndef MOVIELENS_CSV_H
#define MOVIELENS_CSV_H

#include <stdbool.h>
#include <stdint.h>

typedef struct csv csv;

/* `columns` ends with NULL. A column's place in that list is its number in the calls below. */
csv *csv_open(const char *path, const char *const *columns);
void csv_close(csv *file);

/* The file has no more rows than this. */
int64_t csv_max_rows(const csv *file);

/* Moves to the next row; false at the end. */
bool csv_next(csv *file);

/* The line on which the row starts. */
int64_t csv_line(const csv *file);

/* A field without its quotes and outer spaces. It lasts until csv_close. */
char *csv_field(const csv *file, int column);

/* Stops the program with the file, line, column and value, then `advice`. */
_Noreturn void csv_reject(const csv *file, int column, const char *advice);

#endif

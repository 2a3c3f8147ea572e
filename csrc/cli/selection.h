/* Which tensors of a file `tote quantize` converts, which it copies, and which it leaves out. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "file.h"

/* The values of a flag that may be repeated. */
typedef struct text_list {
  const char **values;
  int count;
} text_list;

typedef struct selection {
  table_file file;
  bool *converts; /* for each table. A checkpoint of Tote's may have some that keep their type. */
  const char **omitted; /* the optimizer state among the file's other tensors */
  int64_t omitted_count;
} selection;

/* Tells whether a name is the pattern itself, or matches it as a shell's wildcards would. */
bool matches(const char *pattern, const char *name);

/* Opens a file, given the values of --table and --copy. */
selection select_tensors(const char *path, text_list tables, text_list copies);
void free_selection(selection *chosen);

#endif

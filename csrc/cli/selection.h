/* This header declares how `tote quantize` decides which tensors of a file it converts, which it
 * copies, and which it leaves out. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "file.h"

/* Holds the values of a flag that may be repeated. */
typedef struct text_list {
  const char **values;
  int count;
} text_list;

typedef struct selection {
  checkpoint_file file;
  bool *converts; /* for each table. A checkpoint of Tote's may have some that keep their type. */
  const char **omitted; /* the optimizer state among the file's other tensors */
  int64_t omitted_count;
} selection;

/* Tells whether a name is the pattern itself, or matches it as a shell's wildcards would. */
bool matches(const char *pattern, const char *name);

/* Opens a file and sorts its tensors, given the values of --table and --copy. Exits if a pattern
 * matches nothing or no table is left. */
selection select_tensors(const char *path, text_list tables, text_list copies);

/* Closes the file and frees the selection. */
void free_selection(selection *chosen);

#endif

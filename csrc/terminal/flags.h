/* A parser for flags as Python's click reads them: `--name value` or `--name=value`, in any order,
 * with the last of a repeated flag counting. Unlike getopt_long it takes no abbreviations, which a
 * later flag could make ambiguous. */
#ifndef TOTE_TERMINAL_FLAGS_H
#define TOTE_TERMINAL_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

/* Exactly one of on, off, integer, real, choice and text is set. A name with no dash, such as
 * "FILE", is an operand: a text that must be given, in its turn among the other operands. */
typedef struct command_flag {
  const char *name;
  const char *help;
  bool *on, *off;
  int64_t *integer;
  double *real;
  double least, most; /* of an integer or a real */
  int *choice;
  const char *(*choice_name)(int choice); /* NULL after the last */
  const char **text;
  int *text_count; /* if set, every value is kept, and `text` has room for all the arguments */
  bool given;
} command_flag;

typedef struct command_flags {
  command_flag *list;
  int count;
} command_flags;

/* Stores each flag's value. With --help it prints `usage` and the flags, and exits. */
void flags_parse(command_flags flags, const char *usage, int count, char **arguments);

/* Checks and stores one value, as flags_parse does. */
void flag_store(const command_flag *flag, const char *value);

bool flag_given(command_flags flags, const char *name);

void flags_refuse_together(command_flags flags, const char *first, const char *second);

/* A choice_name for tote_backend. */
const char *backend_choice(int choice);

#endif

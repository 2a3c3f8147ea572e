/* This header declares a parser that reads flags as Python's click does: `--name value` or
 * `--name=value`, in any order, with the last of a repeated flag counting. Unlike getopt_long it
 * accepts no abbreviations, which a later flag could make ambiguous. */
#ifndef TOTE_TERMINAL_FLAGS_H
#define TOTE_TERMINAL_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

/* Describes one flag, and where its value goes. Exactly one of on, off, integer, real, choice and
 * text is set. A name with no dash, such as "FILE", is a required positional argument; those are
 * filled in the order listed. */
typedef struct command_flag {
  const char *name;
  const char *help;
  bool *on, *off;
  int64_t *integer;
  double *real;
  double least, most; /* the range of an integer or a real */
  int *choice;
  const char *(*choice_name)(int choice); /* returns NULL after the last choice */
  const char **text;
  int *text_count; /* if set, every value is kept, and `text` has room for all the arguments */
  bool given;
} command_flag;

typedef struct command_flags {
  command_flag *list;
  int count;
} command_flags;

/* Parses the arguments and stores each flag's value, or exits with status 2. With --help it prints
 * `usage` and the flags, and exits. */
void flags_parse(command_flags flags, const char *usage, int count, char **arguments);

/* Checks and stores one value, as flags_parse does. */
void flag_store(const command_flag *flag, const char *value);

/* Returns whether the named flag was on the command line. */
bool flag_given(command_flags flags, const char *name);

/* Exits with status 2 if both named flags were given. */
void flags_refuse_together(command_flags flags, const char *first, const char *second);

/* Returns the name of a tote_backend, or NULL after the last. It serves as a choice_name. */
const char *backend_choice(int choice);

#endif

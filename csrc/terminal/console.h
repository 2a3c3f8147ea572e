/* This header declares how commands report errors and progress, all on standard error, and how
 * they exit on failure. */
#ifndef TOTE_TERMINAL_CONSOLE_H
#define TOTE_TERMINAL_CONSOLE_H

#include <stdbool.h>
#include <stdio.h>

#include "tote/tote.h"

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Each program defines this name, which starts every message. */
extern const char program_name[];

/* Prints a message and carries on. */
PRINTF_LIKE void note(const char *format, ...);

/* Prints a message and exits with status 2, which means that the command line is wrong. */
PRINTF_LIKE _Noreturn void refuse(const char *format, ...);

/* Prints a message and exits with status 1. */
PRINTF_LIKE _Noreturn void fail(const char *format, ...);

/* Fails with the library's message unless the status is TOTE_OK. */
void require(tote_status status);

/* Returns zeroed host memory, to be freed with free(). Fails if there is none. */
void *allocate(int64_t count, size_t size);

/* Flushes standard output, and fails if it could not be written, as on a full disk. */
void flush_output(void);

/* Returns whether a stream is a terminal that can move its cursor. */
bool is_terminal(FILE *stream);

/* Draws a progress bar if standard error is a terminal. Otherwise it prints `stage` once, when
 * `done` is 0. */
void progress(const char *stage, int64_t done, int64_t total);

/* Takes the bar off the screen. */
void progress_end(void);

#endif

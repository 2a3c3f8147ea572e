/* Messages and progress, all on standard error, and the ways that the program gives up. */
#ifndef TOTE_TERMINAL_CONSOLE_H
#define TOTE_TERMINAL_CONSOLE_H

#include <stdbool.h>
#include <stdio.h>

#include "tote/tote.h"

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Each program defines it. It starts every message. */
extern const char program_name[];

PRINTF_LIKE void note(const char *format, ...);

/* Exits with status 2: the command line is wrong. */
PRINTF_LIKE _Noreturn void refuse(const char *format, ...);

/* Exits with status 1. */
PRINTF_LIKE _Noreturn void fail(const char *format, ...);

/* Fails with the library's message unless the status is TOTE_OK. */
void require(tote_status status);

/* Zeroed host memory, for free(); it fails if there is none. */
void *allocate(int64_t count, size_t size);

/* Fails if standard output could not be written, as on a full disk. */
void flush_output(void);

/* Is it a terminal that can move its cursor? */
bool is_terminal(FILE *stream);

/* A bar on a terminal; elsewhere one line, when `done` is 0. */
void progress(const char *stage, int64_t done, int64_t total);

/* Takes the bar off the screen. */
void progress_end(void);

#endif

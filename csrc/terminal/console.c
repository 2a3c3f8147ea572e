/* This file prints messages and progress bars on standard error. */
#include "console.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool is_terminal(FILE *stream) {
  const char *terminal = getenv("TERM");
  return isatty(fileno(stream)) && !(terminal && !strcmp(terminal, "dumb"));
}

void progress(const char *stage, int64_t done, int64_t total) {
  static const char bar[] = "########################";
  const int length = (int)strlen(bar);
  if (is_terminal(stderr))
    fprintf(stderr, "\r[%-*.*s] %s\033[K", length, (int)(length * done / total), bar, stage);
  else if (done == 0)
    fprintf(stderr, "%s\n", stage);
}

void progress_end(void) {
  if (is_terminal(stderr)) fputs("\r\033[K", stderr);
}

static void say(const char *format, va_list arguments) {
  progress_end();
  fprintf(stderr, "%s: ", program_name);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
}

#define SAY(format)                                                                                \
  do {                                                                                             \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    say(format, arguments);                                                                        \
    va_end(arguments);                                                                             \
  } while (0)

/* Exits without running exit handlers, so that a sanitizer does not report what is still allocated
 * as a leak. */
static _Noreturn void stop(int status) {
  fflush(stdout);
  _Exit(status);
}

void note(const char *format, ...) { SAY(format); }

void refuse(const char *format, ...) {
  SAY(format);
  stop(2);
}

void fail(const char *format, ...) {
  SAY(format);
  stop(1);
}

void require(tote_status status) {
  if (status != TOTE_OK) fail("%s", tote_last_error());
}

void flush_output(void) {
  if (fflush(stdout) != 0 || ferror(stdout)) fail("could not write to standard output");
}

void *allocate(int64_t count, size_t size) {
  void *memory = calloc(count > 0 ? (size_t)count : 1, size);
  if (!memory) fail("out of host memory for %.0f bytes", (double)count * (double)size);
  return memory;
}

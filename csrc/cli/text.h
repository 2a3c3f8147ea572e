/* This header prints untrusted text from drivers, files and the library, so that it cannot send
 * escape codes to the terminal or forge a line of output. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <stdbool.h>
#include <stdio.h>

/* Returns `text`, or NULL if it is empty. */
static inline const char *text_or_null(const char *text) { return *text ? text : NULL; }

/* Prints `start`, then the text with a ? for each control character. NULL is "unknown". */
static inline void print_text(const char *start, const char *text) {
  fputs(start, stdout);
  for (const unsigned char *c = (const unsigned char *)(text ? text : "unknown"); *c; c++) {
    const bool is_wide_control = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
    putchar(*c < ' ' || *c == 0x7f || is_wide_control ? '?' : *c);
    c += is_wide_control;
  }
}

/* Does what print_text does, and ends the line. */
static inline void print_line(const char *start, const char *text) {
  print_text(start, text);
  putchar('\n');
}

#endif

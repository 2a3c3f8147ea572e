/* Text from drivers, files and the library, which must not steer the terminal or forge a line. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <stdbool.h>
#include <stdio.h>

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

static inline void print_line(const char *start, const char *text) {
  print_text(start, text);
  putchar('\n');
}

#endif

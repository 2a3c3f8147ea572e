/* This header validates UTF-8 and escapes JSON strings, for checkpoint headers and for the JSON
 * that commands print (terminal/json.c). It is all inline because the commands can link only
 * against what libtote exports. */
#ifndef TOTE_CHECKPOINT_JSON_STRING_H
#define TOTE_CHECKPOINT_JSON_STRING_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Returns whether a code point is half of a UTF-16 surrogate pair, which UTF-8 may not encode. */
static inline bool tote_is_surrogate(uint32_t code) { return code >= 0xd800 && code < 0xe000; }

/* Returns the number of bytes in the UTF-8 encoding of a code point. */
static inline int tote_utf8_encoded_length(uint32_t code) {
  return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

/* Returns the number of bytes in the character that starts at `text`, or 0 if it is not valid
 * UTF-8. It never reads past a NUL. */
static inline int tote_utf8_length(const char *text) {
  const uint8_t *bytes = (const uint8_t *)text;
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 0;
  const int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
  uint32_t code = bytes[0] & (0x7fu >> length);
  for (int i = 1; i < length; i++) {
    if (bytes[i] >> 6 != 2) return 0;
    code = code << 6 | (bytes[i] & 0x3fu);
  }
  const bool is_shortest = tote_utf8_encoded_length(code) == length;
  return is_shortest && !tote_is_surrogate(code) && code <= 0x10ffff ? length : 0;
}

/* Returns the number of bytes at the start of `text` that a JSON string can hold unescaped. */
static inline int tote_json_unescaped_length(const char *text) {
  const char *end = text;
  while ((uint8_t)*end >= ' ' && *end != '"' && *end != '\\' && tote_utf8_length(end))
    end += tote_utf8_length(end);
  return (int)(end - text);
}

/* JSON has two spellings for a quote or a backslash inside a string. */
typedef enum tote_escape_style {
  TOTE_ESCAPE_SHORT,  /* a backslash and the character */
  TOTE_ESCAPE_UNICODE /* a backslash, a "u" and four hex digits, as for control characters */
} tote_escape_style;

/* Appends `count` bytes to `destination`. */
typedef void tote_byte_sink(void *destination, const char *bytes, int count);

/* Writes `text` to `sink` as the inside of a JSON string, without the surrounding quotes. Each byte
 * that is not valid UTF-8 becomes the replacement character, U+FFFD. */
static inline void tote_json_escape_to(tote_byte_sink *sink, void *destination, const char *text,
                                       tote_escape_style style) {
  while (*text) {
    const int unescaped = tote_json_unescaped_length(text);
    if (unescaped) {
      sink(destination, text, unescaped);
      text += unescaped;
      continue;
    }
    const unsigned byte = (uint8_t)*text++;
    const bool is_short = style == TOTE_ESCAPE_SHORT && (byte == '"' || byte == '\\');
    char escape[8] = {'\\', (char)byte};
    const int length =
        is_short ? 2 : snprintf(escape, sizeof escape, "\\u%04x", byte < 0x80 ? byte : 0xfffd);
    sink(destination, escape, length);
  }
}

#endif

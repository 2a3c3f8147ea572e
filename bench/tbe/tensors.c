/* Flattens torch.save's pickle into tokens, among which a tensor always has this form:
 *   storage type, member name, device, storage length, MARK, STORAGE,
 *   first element, sizes..., MARK, strides..., MARK */
#include "tensors.h"

#include <stdlib.h>
#include <string.h>

#include "archive.h"

#define MOST_ELEMENTS (UINT64_C(1) << 56) /* Their bytes can be counted without overflow. */

enum { MOST_TOKENS = 256, MOST_RANK = 2 };

typedef struct token {
  enum { MARK, TEXT, NUMBER, STORAGE } kind; /* MARK is any structure, such as a tuple's end. */
  file_span text;
  uint64_t number;
} token;

typedef struct pickle {
  file_span rest;
  token tokens[MOST_TOKENS], memo[MOST_TOKENS];
  int count, memo_count;
} pickle;

static _Noreturn void unexpected(const char *path) {
  fail("%s must hold a tuple (indices, offsets, lengths) of tensors", path);
}

static void push(pickle *p, token next) {
  if (p->count == MOST_TOKENS) unexpected(p->rest.path);
  p->tokens[p->count++] = next;
}

static uint64_t take(pickle *p, uint64_t size) { return span_take_number(&p->rest, size); }

static token number(uint64_t value) { return (token){.kind = NUMBER, .number = value}; }

static token text(pickle *p, uint64_t size) {
  return (token){.kind = TEXT, .text = span_take(&p->rest, size)};
}

static token line(pickle *p) {
  file_span ahead = p->rest;
  while (span_take_number(&ahead, 1) != '\n') continue;
  const token result = text(p, p->rest.size - ahead.size - 1);
  p->rest = ahead;
  return result;
}

/* Python numbers what it remembers in order. */
static void remember(pickle *p, uint64_t index) {
  if (!p->count || index != (uint64_t)p->memo_count || index == MOST_TOKENS)
    unexpected(p->rest.path);
  p->memo[p->memo_count++] = p->tokens[p->count - 1];
}

static token recall(const pickle *p, uint64_t index) {
  if (index >= (uint64_t)p->memo_count) unexpected(p->rest.path);
  return p->memo[index];
}

/* Reads one operation, named as in Python's pickletools. Returns false after the last. */
static bool advance(pickle *p) {
  const uint64_t code = take(p, 1);
  switch (code) {
  case '.': return false;                                 /* STOP */
  case 0x80: take(p, 1); break;                           /* PROTO */
  case 0x95: take(p, 8); break;                           /* FRAME */
  case 'K': push(p, number(take(p, 1))); break;           /* BININT1 */
  case 'M': push(p, number(take(p, 2))); break;           /* BININT2 */
  case 'J': push(p, number(take(p, 4))); break;           /* BININT */
  case 0x8a: push(p, number(take(p, take(p, 1)))); break; /* LONG1 */
  case 'X': push(p, text(p, take(p, 4))); break;          /* BINUNICODE */
  case 0x8c: push(p, text(p, take(p, 1))); break;         /* SHORT_BINUNICODE */
  case 'c': line(p), push(p, line(p)); break;             /* GLOBAL: a module and a name */
  case 0x93: break;                                       /* STACK_GLOBAL: the name is last */
  case 'q': remember(p, take(p, 1)); break;               /* BINPUT */
  case 0x94: remember(p, (uint64_t)p->memo_count); break; /* MEMOIZE */
  case 'h': push(p, recall(p, take(p, 1))); break;        /* BINGET */
  case 'Q': push(p, (token){.kind = STORAGE}); break;     /* BINPERSID */
  default:
    /* The rest build tuples, lists, calls, None and False. */
    if (!code || !strchr("()t\x85\x86\x87]aeRN\x89", (int)code)) unexpected(p->rest.path);
    push(p, (token){.kind = MARK});
  }
  return true;
}

static bool is_text(token t, const char *expected) {
  return t.kind == TEXT && t.text.size == strlen(expected) &&
         !memcmp(t.text.data, expected, t.text.size);
}

static saved_tensor tensor_from(const char *path, const pickle *p, int storage) {
  if (storage < 5 || storage + 2 * MOST_RANK + 3 >= p->count) unexpected(path);
  const token type = p->tokens[storage - 5], member = p->tokens[storage - 4];
  const token *first = &p->tokens[storage + 1], *sizes = first + 1;
  saved_tensor tensor = {0};
  while (tensor.rank < MOST_RANK && sizes[tensor.rank].kind == NUMBER) tensor.rank++;
  if (!tensor.rank || member.kind != TEXT || member.text.size > 20) unexpected(path);
  const uint64_t count = sizes[tensor.rank - 1].number;
  if (count > MOST_ELEMENTS || first->number > MOST_ELEMENTS) unexpected(path);
  tensor.count = (int64_t)count;
  const uint64_t size = is_text(type, "LongStorage") ? 8 : is_text(type, "IntStorage") ? 4 : 0;
  if (!size || tensor.rank > 1 || (count > 1 && sizes[2].number != 1)) return tensor;

  tensor.element_size = (int64_t)size;
  char name[32];
  snprintf(name, sizeof name, "data/%.*s", (int)member.text.size, member.text.data);
  const file_span bytes = archive_read(path, name);
  tensor.storage = (void *)bytes.data;
  tensor.elements = span_part(bytes, first->number * size, count * size);
  return tensor;
}

void tensors_read(const char *path, saved_tensor *tensors, int most) {
  const file_span bytes = archive_read(path, "data.pkl");
  pickle p = {.rest = bytes};
  while (advance(&p)) continue;
  int count = 0;
  for (int i = 0; i < p.count && count < most; i++)
    if (p.tokens[i].kind == STORAGE) tensors[count++] = tensor_from(path, &p, i);
  free((void *)bytes.data);
}

int64_t tensor_at(const saved_tensor *tensor, int64_t index) {
  const uint64_t size = (uint64_t)tensor->element_size;
  file_span element = span_part(tensor->elements, (uint64_t)index * size, size);
  const uint64_t bits = span_take_number(&element, size);
  return size == 4 ? (int32_t)bits : (int64_t)bits;
}

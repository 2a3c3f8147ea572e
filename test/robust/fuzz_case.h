/* A scene draws the valid arguments of one call and makes it. Each argument passes through one of
 * the functions below, which the fuzzer can tell to spoil it. None lies about memory: an array that
 * grows is allocated at its new size.
 *
 * Every scene is two cases: fuzz/NAME and allocations/NAME. */
#ifndef TOTE_TEST_FUZZ_CASE_H
#define TOTE_TEST_FUZZ_CASE_H

#include "stored.h"

/* What must be the same on every back end. */
typedef enum agreement {
  SAME_NOTHING,
  SAME_INTEGERS, /* whether the call is refused, and its results of INT32 and INT64 */
  SAME_BITS      /* and all other results */
} agreement;

void fuzz(void (*fuzz_case)(void), agreement across);
void fail_each_allocation(void (*fuzz_case)(void));

#define FUZZ_CASE(name, across)                                                                    \
  static void fuzz_case_##name(void);                                                              \
  CASE(fuzz, name) { fuzz(fuzz_case_##name, across); }                                             \
  CASE(allocations, name) { fail_each_allocation(fuzz_case_##name); }                              \
  static void fuzz_case_##name(void)

/* ---- The call (trial.c) */

/* The context for the call, and for freeing what it made. All else uses context(). */
tote_context *subject(void);

/* Makes the call, which is tried again if an allocation was made to fail. */
#define TRY(call)                                                                                  \
  do {                                                                                             \
    begin_call();                                                                                  \
  } while (end_call(call))
void begin_call(void);
bool end_call(tote_status status);
bool succeeded(void);

/* A refused call must leave these as they are now, and so must any call unless it `writes`. */
void watch(tote_buffer buffer, bool writes);
void watch_tables(stored s, bool writes);
void watch_file(const char *path); /* which need not exist */

/* Counts a buffer among the call's results. */
void add_result(tote_buffer buffer);

/* ---- Arguments (mutate.c) */

int64_t number(int64_t value);
#define NUMBER(value) ((int32_t)number(value))
float real(float value);
void *pointer(const void *valid);
const char *path_to(const char *valid);

/* The length of a list in host memory, which never grows by an amount that a call could believe. */
int64_t listed(int64_t count);

/* A struct that starts with its struct_size, which this sets; and an array of such structs. */
void *given(const void *structs, int64_t count, size_t size);
#define GIVEN(value) given(&(value), 1, sizeof(value))

tote_view input(tote_view host);
tote_buffer output(tote_type type, int64_t count);
tote_view content(tote_view host);   /* spoils elements alone, and stays in host memory */
tote_buffer lent(tote_buffer whole); /* spoils the struct alone */

/* ---- Shapes (shapes.c) */

int64_t few(void);       /* 0 to 4 */
int64_t many(void);      /* mostly as few, but at times enough for several blocks and threads */
int64_t any_width(void); /* 1 or more */
tote_type any_type(void);
tote_view numbers(tote_type type, int64_t count);
tote_view indices_of(const int64_t *values, int64_t count);
int64_t *draw_below(int64_t limit, int64_t count);

/* A factor of 1 may be given as 0. */
int64_t factor(int64_t value);

typedef struct cut {
  int64_t count, total;
  int64_t *lengths;
} cut;

cut random_cut(int64_t count);
tote_segments segments_as(cut c, tote_form form);
tote_segments segments_of(cut c);

#endif

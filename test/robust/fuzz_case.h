/* This header declares what a fuzz case is written with. A fuzz case draws valid arguments for one
 * call of the C API, and makes the call. Each argument passes through one of the functions below,
 * which either return it as it is or, when the fuzzer says so, mutate it. No mutation lies about
 * memory: an array that grows is allocated at its new size.
 *
 * Every fuzz case becomes two test cases: fuzz/NAME (see fuzz.c) and allocations/NAME (see
 * allocations.c). */
#ifndef TOTE_TEST_FUZZ_CASE_H
#define TOTE_TEST_FUZZ_CASE_H

#include "stored.h"

/* Says how much of a call's outcome must be the same on every back end. */
typedef enum agreement {
  SAME_NOTHING,
  SAME_INTEGERS, /* whether the call is refused, and its results of INT32 and INT64 */
  SAME_BITS      /* and all other results */
} agreement;

/* Runs a fuzz case with valid and with mutated arguments. */
void fuzz(void (*fuzz_case)(void), agreement across);

/* Runs a fuzz case once for each allocation of its call, and makes that allocation fail. */
void fail_each_allocation(void (*fuzz_case)(void));

/* Defines a fuzz case, whose body follows. */
#define FUZZ_CASE(name, across)                                                                    \
  static void fuzz_case_##name(void);                                                              \
  CASE(fuzz, name) { fuzz(fuzz_case_##name, across); }                                             \
  CASE(allocations, name) { fail_each_allocation(fuzz_case_##name); }                              \
  static void fuzz_case_##name(void)

/* ---- The call (fuzz_run.c) */

/* Returns the context for the call under test, and for freeing what that call made. All setup uses
 * context(). */
tote_context *tested_context(void);

/* Makes the call under test and checks its outcome. It repeats the call if an allocation was made
 * to fail. */
#define TRY(call)                                                                                  \
  do {                                                                                             \
    begin_call();                                                                                  \
  } while (end_call(call))
void begin_call(void);
bool end_call(tote_status status);

/* Returns whether the call under test succeeded. */
bool succeeded(void);

/* Records a buffer's contents. A refused call must leave them unchanged, and so must a successful
 * one unless `writes` is set. */
void watch(tote_buffer buffer, bool writes);

/* Does what watch does for every buffer of a set of tables. */
void watch_tables(stored s, bool writes);

/* Records a file, which need not exist. A refused call must leave it unchanged and add no
 * other. */
void watch_file(const char *path);

/* Adds a buffer to the results that are compared between runs. */
void add_result(tote_buffer buffer);

/* ---- Arguments (mutate.c) */

/* Returns `value`, or as a mutation a nearby or extreme integer. */
int64_t number(int64_t value);
#define NUMBER(value) ((int32_t)number(value))

/* Returns `value`, or as a mutation a special float such as NaN. */
float real(float value);

/* Returns `valid`, or as a mutation NULL. */
void *pointer(const void *valid);

/* Returns `valid`, or as a mutation a path that cannot be used. */
const char *path_to(const char *valid);

/* Returns the length of a list in host memory. A mutation makes it smaller or impossibly large,
 * and never larger by an amount that a call could believe. */
int64_t list_length(int64_t count);

/* Returns a copy of `count` structs that start with a struct_size, which this sets. A mutation
 * returns NULL, a newer header's layout, or a wrong struct_size. */
void *given(const void *structs, int64_t count, size_t size);
#define GIVEN(value) given(&(value), 1, sizeof(value))

/* Uploads an input array. A mutation changes its length, its type, its elements or its struct. */
tote_view input(tote_view host);

/* Allocates an output array, and adds it to the results. A mutation changes its length, its type
 * or its struct. */
tote_buffer output(tote_type type, int64_t count);

/* Returns an array that stays in host memory. A mutation changes only elements, in a copy. */
tote_view content(tote_view host);

/* Returns a buffer that exists already. A mutation changes only its pointer, count or type. */
tote_buffer buffer_struct(tote_buffer whole);

/* ---- Shapes (shapes.c) */

/* Returns a count from 0 to 4. */
int64_t few(void);

/* Returns a count that is mostly small, but at times enough for several blocks and threads. */
int64_t many(void);

/* Returns a row width of 1 or more. */
int64_t any_width(void);

/* Returns a type that an array can have. */
tote_type any_type(void);

/* Returns a host array of random values that suit its type. */
tote_view numbers(tote_type type, int64_t count);

/* Returns `values` as a host array of INT32 or INT64, chosen at random. */
tote_view indices_of(const int64_t *values, int64_t count);

/* Returns `count` random numbers from 0 to below `limit`. */
int64_t *draw_below(int64_t limit, int64_t count);

/* Does what number does, for a factor whose value of 1 may also be given as 0. */
int64_t factor(int64_t value);

/* Holds the lengths of `count` segments, which add up to `total`. */
typedef struct segmentation {
  int64_t count, total;
  int64_t *lengths;
} segmentation;

/* Returns `count` segments, most of them short. */
segmentation random_segmentation(int64_t count);

/* Uploads a segmentation in the given form, as an argument that may be mutated. */
tote_segments segments_as(segmentation c, tote_form form);

/* Does what segments_as does, in a random form. */
tote_segments segments_of(segmentation c);

#endif

/* What the cases for the layout, sparse-feature and jagged operators share. Their references are
 * plain loops over lists of doubles, which hold every value that the cases use exactly. */
#ifndef TOTE_TEST_OPERATORS_H
#define TOTE_TEST_OPERATORS_H

#include "harness.h"

typedef struct list {
  double *at;
  int64_t count, capacity;
} list;

#define LIST(...) list_of(ARRAY(TOTE_INT64, __VA_ARGS__))

list list_of(tote_view host);
list zeros(int64_t count);
void append(list *to, double value);
void append_range(list *to, list from, int64_t first, int64_t count);

/* Whole numbers from `low` to `high`. */
list random_list(int64_t count, int64_t low, int64_t high);
list random_permutation(int64_t count);
/* About `usual` each, with runs of empty segments and a few very long ones. */
list random_lengths(int64_t count, int64_t usual);
list offsets_of(list lengths);

static inline int64_t get(list from, int64_t index) {
  CHECK(from.at && index >= 0 && index < from.count);
  return (int64_t)from.at[index];
}
static inline int64_t last_of(list from) { return get(from, from.count - 1); }

/* Starts the next of some random trials, the last few of which are large enough for threads and
 * for several tiles. False after the last. */
bool next_trial(int *trial);
/* From 0 to `few`; in a large trial, near `many`. */
int64_t trial_size(int64_t few, int64_t many);

tote_type any_int(void);
tote_type any_float(void);
tote_type any_type(void);

/* On the device. */
tote_view input(tote_type type, list values);
tote_segments segments_in(tote_form form, list lengths);
tote_segments any_segments(list lengths);
#define INTS(...) upload(ARRAY(TOTE_INT32, __VA_ARGS__))
#define LONGS(...) upload(ARRAY(TOTE_INT64, __VA_ARGS__))
#define FLOATS(...) upload(ARRAY(TOTE_FP32, __VA_ARGS__))

/* Pointers to copies, for calls. */
#define IN(view) ((tote_view[]){view})
#define OUT(type, count) ((tote_buffer[]){device_buffer(type, count)})

/* The buffer holds the list, rounded to its type. Elements past the list were not written. */
void check_list_at(const char *file, int line, const char *what, tote_buffer actual, list expected);
#define CHECK_LIST(actual, expected) check_list_at(__FILE__, __LINE__, #actual, actual, expected)

#endif

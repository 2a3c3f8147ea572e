/* This header declares the kernels of one instruction set, and their arguments. Their source is in
 * kernels/, and the build instantiates it for each set from the lists in codegen/. A kernel runs on
 * one thread and knows nothing of tasks. */
#ifndef TOTE_CPU_KERNELS_H
#define TOTE_CPU_KERNELS_H

#include "core/jobs.h"
#include "variants.h"

enum { TOTE_LEAST_VECTOR = 4 }; /* floats in the narrowest vector */
enum { TOTE_LINE = 64 };        /* bytes in a cache line, and in the widest vector */

/* A bag range is the work of one kernel call, and lies within one slice. `first` and `end` count
 * bags when pooling, and otherwise positions in the ids. */
typedef struct tote_bag_range {
  const tote_lookup *lookup;
  const tote_table *table;
  tote_slice slice;
  int64_t first, end;
  bool prefetched; /* Its first rows have been prefetched already. */
} tote_bag_range;

/* A tile is some columns of a row, few enough to be summed in registers. */
typedef struct tote_tile {
  int column, width;
} tote_tile;

/* A term is one lookup's part in its row's gradient: `scale` times row `source` of a gradient. */
typedef struct tote_term {
  uint32_t source;
  float scale;
} tote_term;

/* An item is what the radix sort moves, with `row` as its key. In the backward pass it is one
 * lookup. */
typedef struct tote_sort_item {
  int64_t row;
  tote_term term;
} tote_sort_item;

/* A run is all the items that have one row. It starts where the run before it ends. */
typedef struct tote_run {
  int64_t row, end;
} tote_run;

/* These are one table's items, run by run, and what is needed to sum them. A long run is divided
 * from its start into blocks of equal length, which are summed beforehand. So a hot row spreads
 * over threads, while the order of its additions depends on the data alone. */
typedef struct tote_sorted_lookups {
  const tote_backward_job *job;
  const tote_table *table;
  const tote_sort_item *items; /* or NULL if they were grouped, which keeps only their terms */
  tote_term *first_term;
  int64_t term_stride; /* in bytes */
  int64_t count;
  const float *gradient;
  int64_t gradient_stride;
  bool gradient_is_far; /* too large to stay in this core's cache */
  int tile_width;       /* the table's tote_tile_width */
  int64_t block;        /* the items in a block */
  /* The sum of the block that starts at item i is row i / block, of tote_padded_width. */
  float *block_sums;
  tote_update update;
  int64_t first_entry; /* in the sparse gradient that its rows are appended to */
} tote_sorted_lookups;

/* Returns the term of an item, given the first. */
TOTE_INLINE tote_term *tote_term_at(tote_term *first, int64_t stride, int64_t item) {
  return (tote_term *)((char *)first + item * stride);
}

/* Points sorted lookups at whole items. */
static inline void tote_set_items(tote_sorted_lookups *sorted, tote_sort_item *items) {
  sorted->items = items;
  sorted->first_term = items ? &items->term : NULL;
  sorted->term_stride = sizeof *items;
}

/* These are the runs that one task reduces. */
typedef struct tote_runs {
  const tote_run *runs;
  int64_t count;
  int64_t first_item;
  int64_t first_entry;
  float *buffer; /* an aligned row of tote_padded_width */
} tote_runs;

/* Returns a width rounded up to whole cache lines of floats. */
static inline int64_t tote_padded_width(int64_t width) {
  return tote_round_up(width, TOTE_LINE / sizeof(float));
}

/* Returns the floats from one row of a packed gradient to the next. Rows that were a multiple of
 * 1 KiB apart would put a tile of columns in only a few sets of the caches. */
static inline int64_t tote_packed_stride(int64_t width) {
  return width % 256 ? width : tote_padded_width(width + 1);
}

/* This selects groups [first, end) of a quantize job, numbered through all its rows. Only those are
 * processed whose row of the bytes has (row & mask) == match. */
typedef struct tote_quant_range {
  int64_t first, end;
  int64_t mask, match;
} tote_quant_range;

/* Returns whether a job takes the faster path of the integer codecs, which finds the scales of many
 * rows at once. */
TOTE_INLINE bool tote_scales_many_rows_at_once(const tote_quantize_job *job) {
  return job->scheme <= TOTE_SCHEME_INT2 && job->value_type == TOTE_FP32 && job->groups == 1 &&
         !tote_searches(job->scheme, job);
}

/* Returns whether the kernel fills in a job's measures as it encodes. Otherwise they take a second
 * call, with TOTE_MEASURE. */
TOTE_INLINE bool tote_measures_while_encoding(const tote_quantize_job *job) {
  return job->measures && tote_scales_many_rows_at_once(job) && job->scheme != TOTE_SCHEME_8BIT &&
         !job->lenient;
}

/* Does a job's action on some groups, and stops at the first fault. */
typedef tote_fault tote_quantize_kernel(const tote_quantize_job *job, tote_quant_range groups);

/* Pools one tile of each bag of a range. Like all kernels that read ids, it returns how many were
 * bad. */
typedef int64_t tote_pool_kernel(const tote_bag_range *range, tote_tile tile,
                                 const tote_buffer *output);

/* Copies each id's row to the output, without pooling. */
typedef int64_t tote_gather_kernel(const tote_bag_range *range, const tote_buffer *output);

/* Sets one tile of `sum` to the sum of the gradients of items [first, end). */
typedef void tote_sum_kernel(const tote_sorted_lookups *sorted, int64_t first, int64_t end,
                             tote_tile tile, float *sum);

/* Sums each run, and passes the sum to one kind of sink. */
typedef void tote_reduce_kernel(const tote_sorted_lookups *sorted, const tote_runs *runs);

/* Each of these kernels is compiled for one size of tile or row. The last index is its count of
 * vectors, less one. */
typedef struct tote_fixed_kernels {
  tote_pool_kernel *pool[TOTE_TYPE_COUNT][TOTE_MAX_TILE_VECTORS];
  tote_sum_kernel *sum[TOTE_MAX_TILE_VECTORS];
  tote_reduce_kernel *update[TOTE_OPTIMIZER_COUNT][TOTE_ROW_TYPE_COUNT]
                            [TOTE_MAX_FIXED_WIDTH / TOTE_LEAST_VECTOR]; /* or NULL */
} tote_fixed_kernels;

#define TOTE_OR_WIDTH_IS(fixed) || width == (fixed)
TOTE_INLINE bool tote_is_fixed_width(int width) {
  return false TOTE_EACH_FIXED_WIDTH(TOTE_OR_WIDTH_IS);
}

/* These are all the kernels of one instruction set. Each is described where kernels/ defines it. */
typedef struct tote_kernels {
  int vector; /* floats in a vector */
  const tote_fixed_kernels *fixed;
  const struct tote_primitive_kernels *primitives; /* cpu/primitives.h */
  tote_gather_kernel *gather[TOTE_TYPE_COUNT];
  tote_quantize_kernel *quantize[TOTE_SCHEME_COUNT];
  tote_pool_kernel *pool_trained;
  tote_reduce_kernel *update[TOTE_OPTIMIZER_COUNT][TOTE_ROW_TYPE_COUNT]; /* or NULL */
  tote_reduce_kernel *update_any, *append, *add_to_dense, *square;
  void (*scatter)(const tote_sorted_lookups *unsorted, float *sums, int64_t stride);
  void (*sum_items)(const tote_sorted_lookups *sorted, int64_t first, int64_t end, float *sum);
  int64_t (*weight_gradient)(const tote_bag_range *range, const tote_weight_gradient_job *job,
                             float *buffer);
  void (*prefetch_first_rows)(const tote_bag_range *range, int64_t first,
                              int64_t end); /* positions */
  void (*pack)(tote_view gradient, int64_t start, int64_t stride, int64_t rows, int width,
               tote_clip clip, float *to);
  void (*randomize)(const tote_randomize_job *job, int64_t first, int64_t end);
  int64_t (*count_bad_ids)(tote_view ids, int64_t first, int64_t end, int64_t rows);
  bool (*any_decrease)(tote_view offsets, int64_t first, int64_t end);
  bool (*any_overflow)(tote_view values, int64_t first, int64_t end);
} tote_kernels;

extern const tote_kernels tote_kernels_portable, tote_kernels_avx2, tote_kernels_avx512,
    tote_kernels_neon;

/* Returns the columns in each tile of a row but the last. Tiles are about equal, since a narrow
 * last one would pay for a whole pass over the ids. */
TOTE_INLINE int tote_tile_width(int width, int vector) {
  const int most = TOTE_MAX_TILE_VECTORS * vector;
  if (width <= most) return width;
  return (int)tote_padded_width(tote_divide_up(width, tote_divide_up(width, most)));
}

#endif

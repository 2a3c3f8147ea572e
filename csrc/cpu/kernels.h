/* The kernels of one instruction set. Their source is in kernels/; the build instantiates it, once
 * for each set, from the list in codegen/. Kernels run on one thread and know nothing of tasks. */
#ifndef TOTE_CPU_KERNELS_H
#define TOTE_CPU_KERNELS_H

#include "core/jobs.h"
#include "variants.h"

enum { TOTE_LEAST_VECTOR = 4 }; /* floats in the narrowest vector */
enum { TOTE_LINE = 64 };        /* bytes in a cache line, and in the widest vector */

/* Some of one slice: bags when pooling, else positions in the ids. */
typedef struct tote_bag_range {
  const tote_lookup *lookup;
  const tote_table *table;
  tote_slice slice;
  int64_t first, end;
  bool prefetched; /* its first rows */
} tote_bag_range;

/* Some columns of a row, few enough to be summed in registers. */
typedef struct tote_tile {
  int column, width;
} tote_tile;

/* One lookup on the way back: `scale` times row `source` of a gradient belongs to `row`. */
typedef struct tote_item {
  int64_t row;
  uint32_t source;
  float scale;
} tote_item;

/* Sorted items with one row. A run starts where the one before it ends. */
typedef struct tote_run {
  int64_t row, end;
} tote_run;

/* One table's sorted items, and what is needed to sum them. The items are also cut into blocks of
 * one length. A block that lies within one run is summed ahead, so that a hot row spreads over
 * threads while the order of its additions depends on the data alone. */
typedef struct tote_sorted_lookups {
  const tote_backward_job *job;
  const tote_table *table;
  const tote_item *items;
  int64_t count;
  const float *gradient;
  int64_t gradient_stride;
  bool gradient_is_far; /* too large to stay in this core's cache */
  int64_t block;
  float *block_sums; /* rows of tote_padded_width */
  tote_update update;
  int64_t first_entry; /* in the list that its rows are appended to */
} tote_sorted_lookups;

typedef struct tote_runs {
  const tote_run *runs;
  int64_t count;
  int64_t first_item;
  int64_t first_entry;
  float *buffer; /* two aligned rows of tote_padded_width */
} tote_runs;

static inline int64_t tote_padded_width(int64_t width) {
  return tote_round_up(width, TOTE_LINE / sizeof(float));
}

/* Some groups of a coding job: those in a range whose row of bytes has `match` under `mask`. */
typedef struct tote_quant_range {
  int64_t first, end;
  int64_t mask, match;
} tote_quant_range;

/* Stops at the first fault. */
typedef tote_fault tote_quantize_kernel(const tote_quantize_job *job, tote_quant_range groups);

/* Kernels that read ids return how many were bad. */
typedef int64_t tote_pool_kernel(const tote_bag_range *part, tote_tile tile,
                                 const tote_buffer *output);
typedef int64_t tote_gather_kernel(const tote_bag_range *part, const tote_buffer *output);
typedef void tote_sum_kernel(const tote_sorted_lookups *group, int64_t first, int64_t end,
                             tote_tile tile, float *sum);
typedef void tote_reduce_kernel(const tote_sorted_lookups *group, const tote_runs *runs);

/* Kernels for one size of row each. Tiles are indexed by their count of vectors, less one. */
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

/* Whether a type's fixed updates take rows that end inside a vector. */
TOTE_INLINE bool tote_updates_tails(tote_type type) { return type == TOTE_FP32; }

typedef struct tote_kernels {
  int vector; /* floats in a vector */
  const tote_fixed_kernels *fixed;
  const struct tote_primitive_kernels *primitives; /* cpu/primitives.h */
  tote_gather_kernel *gather[TOTE_TYPE_COUNT];
  tote_quantize_kernel *code[TOTE_SCHEME_COUNT];
  tote_reduce_kernel *update[TOTE_OPTIMIZER_COUNT][TOTE_ROW_TYPE_COUNT];
  tote_reduce_kernel *append, *add_to_dense, *square;
  void (*sum_items)(const tote_sorted_lookups *group, int64_t first, int64_t end, float *sum);
  int64_t (*weight_gradient)(const tote_bag_range *part, const tote_weight_gradient_job *job,
                             float *buffer);
  void (*prefetch_first_rows)(const tote_bag_range *part, int64_t first,
                              int64_t end); /* positions */
  /* Copies `rows` rows of a gradient, clipped, to contiguous FP32. */
  void (*pack)(tote_view gradient, int64_t start, int64_t stride, int64_t rows, int width,
               tote_clip clip, float *to);
  void (*randomize)(const tote_randomize_job *job, int64_t first, int64_t end);
  int64_t (*count_bad_ids)(tote_view ids, int64_t first, int64_t end, int64_t rows);
  bool (*any_decrease)(tote_view offsets, int64_t first, int64_t end);
  bool (*any_overflow)(tote_view values, int64_t first, int64_t end);
} tote_kernels;

extern const tote_kernels tote_kernels_portable, tote_kernels_avx2, tote_kernels_avx512,
    tote_kernels_neon;

/* The columns in each tile but the last. Tiles are about equal, since a narrow last one would pay
 * for a whole pass over the ids. */
TOTE_INLINE int tote_tile_width(int width, int vector) {
  const int most = TOTE_MAX_TILE_VECTORS * vector;
  if (width <= most) return width;
  return (int)tote_padded_width(tote_divide_up(width, tote_divide_up(width, most)));
}

#endif

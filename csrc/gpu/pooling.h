/* This file pools one window: up to 32 bags of one table, whose rows the warp has already found.
 *
 * Finding a row (validating its id, remapping it, searching the cache) is one lane's work for each
 * id, and is the same for every type. forward.cu does that, and stages the result in shared memory.
 * The loops here only load and add. They need no shuffles, so the size of a subwarp can be chosen
 * at run time at no cost, and each table gets as many lanes as its own width needs.
 *
 * The template argument Loader loads and decodes a lane's columns of one row, and Sum accumulates
 * them. Both come from row_loaders.h. */
#ifndef TOTE_GPU_POOLING_H
#define TOTE_GPU_POOLING_H

#include "gpu/placement.h"
#include "gpu/row_loaders.h"
#include "variants.h"

enum { TOTE_WINDOW_IDS = 256 }; /* the most ids in a window */

/* One bag of a window, in shared memory. */
struct alignas(16) tote_staged_bag {
  int64_t output; /* in bytes from the window's output */
  float factor;
  uint16_t begin, end; /* among the window's ids; both are PADDING if it has none */
};

/* A warp's shared memory: a window's bags, and the row address and weight of each of its ids. An id
 * with no row gets a row of zeros and a weight of 0. So does the extra entry at index PADDING,
 * which fills up a bag's last round of loads. That keeps branches out from between the loads. */
struct tote_staged_window {
  enum { PADDING = TOTE_WINDOW_IDS };
  tote_staged_bag bags[TOTE_WARP];
  const char *rows[TOTE_WINDOW_IDS + 1];
  float weights[TOTE_WINDOW_IDS + 1];
};

/* The facts that all bags of a window share. */
struct tote_window {
  int bag_count;
  bool has_single_rows; /* No bag has more than one id. */
  char *output;
  tote_type output_type;
  bool output_is_aligned; /* Every bag's output can be written in whole vectors. */
};

/* Stores this lane's columns of a bag's output. value(i) gives the lane's i-th vector. */
template <typename Loader, typename Value>
TOTE_DEVICE void tote_store_bag(const tote_window &window, const tote_staged_bag &bag,
                                tote_lane_columns columns, Value value) {
  const auto store = [&](tote_type type, bool whole) {
    TOTE_UNROLL for (int i = 0; i < Loader::LOAD_VECTORS * Loader::LOADS; i++) {
      const int column =
          columns.of(i / Loader::LOAD_VECTORS) + i % Loader::LOAD_VECTORS * TOTE_VECTOR;
      tote_store(type, window.output + bag.output, {column, columns.width - column, whole},
                 value(i));
    }
  };
  if (window.output_type == TOTE_FP32 && window.output_is_aligned)
    store(TOTE_FP32, true);
  else
    store(window.output_type, window.output_is_aligned);
}

/* Divides the warp into subwarps that suit `width`, and calls visit(subwarps, columns) for each
 * range of columns that a subwarp can hold at once. Only wide rows need more than one call. */
template <typename Loader, typename Pass>
TOTE_DEVICE void tote_each_column_range(int width, Pass visit) {
  constexpr int LOAD_COLUMNS = Loader::LOAD_VECTORS * TOTE_VECTOR;
  const tote_subwarps subwarps = tote_subwarps_for(width, Loader::LOADS * LOAD_COLUMNS);
  const int step = subwarps.lanes * LOAD_COLUMNS;
  TOTE_ROLLED for (int first = tote_lane(subwarps.lanes) * LOAD_COLUMNS; first < width;
                   first += step * Loader::LOADS) {
    visit(subwarps, tote_lane_columns{first, step, width});
  }
}

/* Pools a window's bags. A subwarp takes a bag at a time, and loads several of its rows at once. */
template <typename Loader, typename Sum>
TOTE_DEVICE void tote_pool_bags(const tote_table &table, const tote_window &window,
                                const tote_staged_window &staged) {
  const tote_minifloat fp8 = table.fp8;
  tote_each_column_range<Loader>(table.width, [&](tote_subwarps subwarps,
                                                  tote_lane_columns columns) {
    Loader loaders[Sum::IN_FLIGHT] = {};
    TOTE_ROLLED for (int b = subwarps.own; b < window.bag_count; b += subwarps.count) {
      const int end = staged.bags[b].end;
      Sum sum;
      /* Adds the rows of entries at, at + 1, ..., with padding in place of any from `count` on. */
      const auto add_rows = [&](int at, int count) {
        const auto entry = [&](int u) {
          return u == 0 || u < count ? at + u : int{staged.PADDING};
        };
        TOTE_UNROLL for (int u = 0; u < Sum::IN_FLIGHT; u++) {
          loaders[u].load(tote_in_global_memory(staged.rows[entry(u)]), columns, table);
        }
        TOTE_UNROLL for (int u = 0; u < Sum::IN_FLIGHT; u++)
            sum.add(loaders[u], staged.weights[entry(u)], fp8);
      };
      int at = staged.bags[b].begin;
      TOTE_ROLLED for (; at + Sum::IN_FLIGHT <= end; at += Sum::IN_FLIGHT)
          add_rows(at, Sum::IN_FLIGHT);
      if (at < end) add_rows(at, end - at);
      const tote_staged_bag bag = staged.bags[b];
      tote_store_bag<Loader>(window, bag, columns, [&](int i) { return sum.total(i, bag.factor); });
    }
  });
}

/* Pools a window in which no bag has more than one id, which is a scaled copy. A subwarp loads the
 * rows of up to two bags at once. */
template <typename Loader>
TOTE_DEVICE void tote_copy_single_rows(const tote_table &table, const tote_window &window,
                                       const tote_staged_window &staged) {
  constexpr int IN_FLIGHT =
      Loader::LOAD_VECTORS * Loader::LOADS > 2 ? 1 : 2; /* Either makes four vectors. */
  const tote_minifloat fp8 = table.fp8;
  tote_each_column_range<Loader>(
      table.width, [&](tote_subwarps subwarps, tote_lane_columns columns) {
        Loader loaders[IN_FLIGHT] = {};
        TOTE_ROLLED for (int first = subwarps.own * IN_FLIGHT; first < window.bag_count;
                         first += IN_FLIGHT * subwarps.count) {
          TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
            loaders[u].load(tote_in_global_memory(staged.rows[staged.bags[first + u].begin]),
                            columns, table);
          }
          TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
            if (u > 0 && first + u >= window.bag_count) break;
            const tote_staged_bag bag = staged.bags[first + u];
            const float factor = staged.weights[bag.begin] * bag.factor;
            tote_store_bag<Loader>(window, bag, columns,
                                   [&](int i) { return loaders[u].decode(i, fp8) * factor; });
          }
        }
      });
}

/* Pools a window of an aligned table of type TYPE, with the fastest loop that applies. */
template <tote_type TYPE>
TOTE_DEVICE void tote_pool_aligned(const tote_lookup &lookup, const tote_table &table,
                                   const tote_window &window, const tote_staged_window &staged) {
  using Loader = std::conditional_t<tote_is_float(TYPE), tote_float_loader<TYPE, true>,
                                    tote_quantized_loader<TYPE>>;
  if (window.has_single_rows) return tote_copy_single_rows<Loader>(table, window, staged);
  if constexpr (tote_is_scaled(TYPE)) {
    if (!lookup.bags.weights)
      return tote_pool_bags<Loader, tote_quantized_sum<Loader>>(table, window, staged);
  }
  tote_pool_bags<Loader, tote_weighted_sum<Loader>>(table, window, staged);
}

/* This stands in place of a type, for the kernel that takes tables of any type and alignment. */
enum { TOTE_MIXED_TYPES = -1 };

/* Pools a window. The table is aligned and of type KIND, unless KIND is TOTE_MIXED_TYPES, in which
 * case its loop is chosen at run time. */
template <int KIND>
TOTE_DEVICE void tote_pool_window(const tote_lookup &lookup, const tote_table &table,
                                  const tote_window &window, const tote_staged_window &staged) {
  if constexpr (KIND != TOTE_MIXED_TYPES) {
    tote_pool_aligned<static_cast<tote_type>(KIND)>(lookup, table, window, staged);
  } else if (tote_has_aligned_rows(lookup.storage, table)) {
#define TOTE_POOL(TYPE)                                                                            \
  if (table.type == (TYPE)) return tote_pool_aligned<TYPE>(lookup, table, window, staged);
    TOTE_EACH_ROW_TYPE(TOTE_POOL)
    TOTE_EACH_QUANTIZED_TYPE(TOTE_POOL)
#undef TOTE_POOL
  } else {
    const auto pool_as = [&](auto loader) {
      using Loader = decltype(loader);
      tote_pool_bags<Loader, tote_weighted_sum<Loader>>(table, window, staged);
    };
#define TOTE_POOL(TYPE)                                                                            \
  if (table.type == (TYPE)) return pool_as(tote_float_loader<TYPE, false>());
    TOTE_EACH_ROW_TYPE(TOTE_POOL)
#undef TOTE_POOL
    pool_as(tote_unaligned_quantized_loader());
  }
}

#endif

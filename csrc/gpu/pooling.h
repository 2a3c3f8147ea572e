/* Pooling a window: up to 32 bags of one table, whose rows a warp has already found.
 *
 * Finding a row (checking its id, remapping it, searching the cache) is one lane's work for each
 * id, and is the same for every type. Its result is staged in shared memory. The loops here then
 * only load and add. They need no shuffles, so the lanes of a subwarp cost nothing to choose at run
 * time, and each table gets as many as its own width needs. */
#ifndef TOTE_GPU_POOLING_H
#define TOTE_GPU_POOLING_H

#include "gpu/placement.h"
#include "gpu/row_part.h"
#include "variants.h"

enum { TOTE_WINDOW_IDS = 256 };

struct alignas(16) tote_staged_bag {
  int64_t output; /* in bytes from the window's output */
  float factor;
  uint16_t begin, end; /* among the window's ids; both are PADDING if it has none */
};

/* A warp's shared memory. An id with no row has the row of zeros and no weight, and so has one
 * entry more, which pads bags. That keeps branches out from between the loads. */
struct tote_staged_window {
  enum { PADDING = TOTE_WINDOW_IDS };
  tote_staged_bag bags[TOTE_WARP];
  const char *rows[TOTE_WINDOW_IDS + 1];
  float weights[TOTE_WINDOW_IDS + 1];
};

/* What is the same for all bags of a window. */
struct tote_window {
  int bag_count;
  bool has_single_rows; /* No bag has more than one id. */
  char *output;
  tote_type output_type;
  bool output_is_aligned; /* Every bag's output can be written in whole vectors. */
};

/* Writes value(i) for each of the vectors that a lane holds. */
template <typename Part, typename Value>
TOTE_DEVICE void tote_store_bag(const tote_window &window, const tote_staged_bag &bag,
                                tote_part_columns columns, Value value) {
  const auto store = [&](tote_type type, bool whole) {
    TOTE_UNROLL for (int i = 0; i < Part::RUN * Part::LOADS; i++) {
      const int column = columns.of(i / Part::RUN) + i % Part::RUN * TOTE_VECTOR;
      tote_store(type, window.output + bag.output, {column, columns.width - column, whole},
                 value(i));
    }
  };
  if (window.output_type == TOTE_FP32 && window.output_is_aligned)
    store(TOTE_FP32, true);
  else
    store(window.output_type, window.output_is_aligned);
}

/* Calls pass(subwarps, columns) for each range of columns that a subwarp can hold at once. */
template <typename Part, typename Pass> TOTE_DEVICE void tote_each_pass(int width, Pass pass) {
  constexpr int LOAD_COLUMNS = Part::RUN * TOTE_VECTOR;
  const tote_subwarps subwarps = tote_subwarps_for(width, Part::LOADS * LOAD_COLUMNS);
  const int step = subwarps.lanes * LOAD_COLUMNS;
  TOTE_ROLLED for (int first = tote_lane(subwarps.lanes) * LOAD_COLUMNS; first < width;
                   first += step * Part::LOADS) {
    pass(subwarps, tote_part_columns{first, step, width});
  }
}

/* A subwarp takes a bag at a time, and loads several of its rows at once. */
template <typename Part, typename Sum>
TOTE_DEVICE void tote_pool_bags(const tote_table &table, const tote_window &window,
                                const tote_staged_window &staged) {
  const tote_minifloat fp8 = table.fp8;
  tote_each_pass<Part>(table.width, [&](tote_subwarps subwarps, tote_part_columns columns) {
    Part parts[Sum::IN_FLIGHT] = {};
    TOTE_ROLLED for (int b = subwarps.own; b < window.bag_count; b += subwarps.count) {
      const int end = staged.bags[b].end;
      Sum sum;
      /* Adds the rows of entries at, at + 1, ..., with padding in place of any from `count` on. */
      const auto add_rows = [&](int at, int count) {
        const auto entry = [&](int u) {
          return u == 0 || u < count ? at + u : int{staged.PADDING};
        };
        TOTE_UNROLL for (int u = 0; u < Sum::IN_FLIGHT; u++) {
          parts[u].load(tote_in_global_memory(staged.rows[entry(u)]), columns, table);
        }
        TOTE_UNROLL for (int u = 0; u < Sum::IN_FLIGHT; u++)
            sum.add(parts[u], staged.weights[entry(u)], fp8);
      };
      int at = staged.bags[b].begin;
      TOTE_ROLLED for (; at + Sum::IN_FLIGHT <= end; at += Sum::IN_FLIGHT)
          add_rows(at, Sum::IN_FLIGHT);
      if (at < end) add_rows(at, end - at);
      const tote_staged_bag bag = staged.bags[b];
      tote_store_bag<Part>(window, bag, columns, [&](int i) { return sum.total(i, bag.factor); });
    }
  });
}

/* Where no bag has more than one id, a subwarp loads the rows of several bags at once. */
template <typename Part>
TOTE_DEVICE void tote_copy_single_rows(const tote_table &table, const tote_window &window,
                                       const tote_staged_window &staged) {
  constexpr int IN_FLIGHT = Part::RUN * Part::LOADS > 2 ? 1 : 2; /* Either makes four vectors. */
  const tote_minifloat fp8 = table.fp8;
  tote_each_pass<Part>(table.width, [&](tote_subwarps subwarps, tote_part_columns columns) {
    Part parts[IN_FLIGHT] = {};
    TOTE_ROLLED for (int first = subwarps.own * IN_FLIGHT; first < window.bag_count;
                     first += IN_FLIGHT * subwarps.count) {
      TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
        parts[u].load(tote_in_global_memory(staged.rows[staged.bags[first + u].begin]), columns,
                      table);
      }
      TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
        if (u > 0 && first + u >= window.bag_count) break;
        const tote_staged_bag bag = staged.bags[first + u];
        const float factor = staged.weights[bag.begin] * bag.factor;
        tote_store_bag<Part>(window, bag, columns,
                             [&](int i) { return parts[u].decode(i, fp8) * factor; });
      }
    }
  });
}

template <tote_type TYPE>
TOTE_DEVICE void tote_pool_aligned(const tote_lookup &lookup, const tote_table &table,
                                   const tote_window &window, const tote_staged_window &staged) {
  using Part =
      std::conditional_t<(TYPE < TOTE_FP8), tote_float_part<TYPE, true>, tote_code_part<TYPE>>;
  if (window.has_single_rows) return tote_copy_single_rows<Part>(table, window, staged);
  if constexpr (TYPE >= TOTE_INT8) {
    if (!lookup.bags.weights)
      return tote_pool_bags<Part, tote_code_sum<Part>>(table, window, staged);
  }
  tote_pool_bags<Part, tote_weighted_sum<Part>>(table, window, staged);
}

/* In place of a type, for the kernel that takes tables of any types and alignments. */
enum { TOTE_MIXED_TYPES = -1 };

/* Pools a window of a table that is aligned and of type KIND, unless that is TOTE_MIXED_TYPES. */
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
    const auto pool_as = [&](auto part) {
      using Part = decltype(part);
      tote_pool_bags<Part, tote_weighted_sum<Part>>(table, window, staged);
    };
#define TOTE_POOL(TYPE)                                                                            \
  if (table.type == (TYPE)) return pool_as(tote_float_part<TYPE, false>());
    TOTE_EACH_ROW_TYPE(TOTE_POOL)
#undef TOTE_POOL
    pool_as(tote_unaligned_code_part());
  }
}

#endif

/* This file has the sinks of a backward pass. A sink takes the summed gradient of one row, and
 * updates the row with it, writes it out as a gradient, or records its squared norm.
 *
 * `reduce` calls every sink in the same way:
 *   1. The warp constructs a sink for each table that it meets and that the sink `accepts`.
 *   2. The lane that holds a run's first key calls `locate`, which returns where the sum goes.
 *   3. A subwarp calls `preload`, which starts to load what is already there.
 *   4. It sums the run while those loads are in flight, and calls `write` with the sum. A long
 *      run, or one with carries, has already been summed by the whole warp.
 *
 * All subwarps of a warp call `preload` and `write` together; those with no run pass an idle
 * fragment. A row whose sum is in scratch memory gets `prefetch` and `write_unloaded` in their
 * place. */
#ifndef TOTE_GPU_SINKS_H
#define TOTE_GPU_SINKS_H

#include "gpu/backward.h"
#include "gpu/placement.h"
#include "gpu/row_loaders.h"
#include "common/changes.h"
#include "common/counters.h"

/* Where a run's sum goes. */
struct tote_target {
  char *row;
  tote_states state;
  int64_t number; /* of the row in its table */

  /* Returns a copy whose pointers the compiler knows to be to global memory. */
  TOTE_METHOD tote_target in_global_memory() const {
    tote_target known = {tote_in_global_memory(row), {}, number};
    TOTE_EACH_STATE (s) known.state.at[s] = tote_in_global_memory(state.at[s]);
    return known;
  }
};

/* This stands in place of an optimizer, for a kernel that reads the plan's at run time. */
enum { TOTE_ANY_OPTIMIZER = -1 };

/* This sink runs the optimizer (common/optimizers.h) on each row. It accepts the tables whose
 * weights are of type Element: float, or uint16_t for FP16 and BF16. A lane holds SLOTS vectors. */
template <int OPTIMIZER, typename Element, int SLOTS = TOTE_VEC_SLOTS> class tote_optimizer_sink {
  static constexpr bool IS_FP32 = std::is_same_v<Element, float>;

public:
  /* A row's weights and state in a lane's registers. */
  struct preloaded {
    tote_packed<Element> weights[SLOTS];
    vf state[TOTE_LOADED_STATES][SLOTS];
  };

  TOTE_METHOD static bool accepts(const tote_backward_job &, const tote_table &table) {
    return IS_FP32 ? table.type == TOTE_FP32 : table.type == TOTE_FP16 || table.type == TOTE_BF16;
  }

  /* Puts the table's settings in shared memory, which leaves the registers to its rows. */
  TOTE_METHOD tote_optimizer_sink(const tote_backward_pass &backward_pass, int table)
      : pass(backward_pass), is_bf16(pass.job.lookup.plan.tables[table].type == TOTE_BF16) {
    if (tote_warp_lane() == 0)
      tote_warp_shared<tote_update>() =
          tote_update_of(optimizer(), &pass.job.step, pass.step_status->progress, table);
  }

  /* Returns the addresses of a row's weights and state. If the row is in the cache, that is the
   * copy to update, and its line is marked dirty. The row is marked for the next delta too. */
  TOTE_METHOD tote_target locate(const tote_table &table, int64_t number, int /* index */) const {
    const tote_lookup &lookup = pass.job.lookup;
    const tote_storage own = tote_storage_for(&lookup.storage, &table);
    const tote_row row =
        tote_row_at(optimizer(), type(), {table.width, 0, 0, false}, &own, &table, number);
    const int64_t line = tote_line_of(lookup, table, number);
    if (line >= 0) *tote_cache_dirty(&lookup.plan.cache, own.cache, line) = 1;
    tote_mark_row(tote_marks_of(&lookup.storage, &table), number);
    return {tote_row_address(lookup, table, number, line), row.state, number};
  }

  /* Starts to bring a row that is too wide for registers into the L2 cache. */
  TOTE_METHOD void prefetch(const tote_target &target, tote_row_fragment fragment) const {
    tote_prefetch_row(target.row, fragment.width * tote_float_size(type()));
    TOTE_EACH_STATE (s) {
      tote_prefetch_row(target.state.at[s], tote_state_width(optimizer(), s, fragment.width) * 4);
    }
  }

  TOTE_METHOD preloaded preload(const tote_target &target, tote_row_fragment fragment) const {
    preloaded x = {};
    TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
      x.weights[i] = tote_load_packed(reinterpret_cast<const Element *>(target.row),
                                      tote_vec_slot_at(fragment, i));
    }
    TOTE_UNROLL for (int s = 0; s < TOTE_LOADED_STATES; s++) {
      const tote_state_shape shape = tote_traits_of(optimizer()).state[s];
      if (shape == TOTE_PER_ROW) x.state[s][0].at[0] = *target.state.at[s];
      TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
        if (shape == TOTE_PER_WEIGHT)
          x.state[s][i] = tote_load_floats(target.state.at[s], tote_vec_slot_at(fragment, i));
      }
    }
    return x;
  }

  TOTE_METHOD void write(const tote_target &target, tote_row_fragment fragment, preloaded x,
                         vf *sum) const {
    vf weights[SLOTS];
    TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
      if constexpr (IS_FP32)
        weights[i] = tote_bit_cast<vf>(x.weights[i]);
      else
        weights[i] = tote_widen(type(), tote_bit_cast<vh>(x.weights[i]));
    }
    const tote_row row = {
        target.row, target.state, type(), fragment, true, weights, {x.state[0], x.state[1]}, false};
    tote_update_row(optimizer(), &row, target.number, &tote_warp_shared<tote_update>(), sum);
  }

  TOTE_METHOD void write_unloaded(const tote_target &target, tote_row_fragment fragment,
                                  vf *sum) const {
    const tote_row row = {target.row, target.state, type(), fragment, false, nullptr, {}, false};
    tote_update_row(optimizer(), &row, target.number, &tote_warp_shared<tote_update>(), sum);
  }

private:
  const tote_backward_pass &pass;
  bool is_bf16;

  TOTE_METHOD tote_type type() const {
    return IS_FP32 ? TOTE_FP32 : is_bf16 ? TOTE_BF16 : TOTE_FP16;
  }

  TOTE_METHOD tote_optimizer optimizer() const {
    if constexpr (OPTIMIZER == TOTE_ANY_OPTIMIZER)
      return pass.job.lookup.plan.optimizer;
    else
      return static_cast<tote_optimizer>(OPTIMIZER);
  }
};

/* This sink runs the general update (common/counters.h) on each row of the tables that need it. It
 * finds rows as the sink above does, but loads nothing ahead. */
class tote_general_sink : public tote_optimizer_sink<TOTE_ANY_OPTIMIZER, float> {
public:
  struct preloaded {};

  TOTE_METHOD static bool accepts(const tote_backward_job &job, const tote_table &table) {
    return tote_needs_general_update(job.lookup.plan.optimizer, table.type);
  }

  TOTE_METHOD tote_general_sink(const tote_backward_pass &backward_pass, int table)
      : tote_optimizer_sink(backward_pass, table), job(backward_pass.job),
        table_type(job.lookup.plan.tables[table].type) {}

  TOTE_METHOD void prefetch(const tote_target &target, tote_row_fragment fragment) const {
    tote_prefetch_row(target.row, tote_row_bytes(table_type, fragment.width));
  }

  TOTE_METHOD preloaded preload(const tote_target &, tote_row_fragment) const { return {}; }

  TOTE_METHOD void write(const tote_target &target, tote_row_fragment fragment, preloaded,
                         vf *sum) const {
    write_unloaded(target, fragment, sum);
  }

  TOTE_METHOD void write_unloaded(const tote_target &target, tote_row_fragment fragment,
                                  vf *sum) const {
    const tote_row row = {target.row, target.state, table_type, fragment,
                          false,      nullptr,      {},         false};
    tote_update_any_row(job.lookup.plan.optimizer, row, target.number, &job.step,
                        &tote_warp_shared<tote_update>(), sum);
  }

private:
  const tote_backward_job &job;
  tote_type table_type;
};

/* This sink appends each row to a sparse gradient, or adds it to a dense one. */
class tote_gradient_sink {
public:
  struct preloaded {
    vf values[TOTE_VEC_SLOTS];
  };

  TOTE_METHOD static bool accepts(const tote_backward_job &, const tote_table &) { return true; }

  TOTE_METHOD tote_gradient_sink(const tote_backward_pass &backward_pass, int /* table */)
      : pass(backward_pass) {}

  /* Returns the address of a row's gradient. For a sparse one, it also writes the row's number. */
  TOTE_METHOD tote_target locate(const tote_table &table, int64_t number, int index) const {
    const tote_backward_job &job = pass.job;
    if (is_dense())
      return {reinterpret_cast<char *>(job.dense + table.dense_offset + number * table.width),
              {},
              number};
    const int64_t entry = pass.step_status->first_entry + tote_ranks(pass)[index];
    job.to.rows[entry] = table.first_row + number;
    return {
        reinterpret_cast<char *>(job.to.values + entry * job.lookup.plan.max_width), {}, number};
  }

  TOTE_METHOD void prefetch(const tote_target &target, tote_row_fragment fragment) const {
    if (is_dense()) tote_prefetch_row(target.row, fragment.width * INT64_C(4));
  }

  TOTE_METHOD preloaded preload(const tote_target &target, tote_row_fragment fragment) const {
    preloaded x = {};
    TOTE_UNROLL for (int i = 0; i < TOTE_VEC_SLOTS; i++) x.values[i] =
        load_existing(target, fragment, i);
    return x;
  }

  TOTE_METHOD void write(const tote_target &target, tote_row_fragment fragment, preloaded x,
                         vf *sum) const {
    store_row(target, fragment, [&](int i) { return x.values[i] + sum[i]; });
  }

  TOTE_METHOD void write_unloaded(const tote_target &target, tote_row_fragment fragment,
                                  vf *sum) const {
    store_row(target, fragment, [&](int i) { return load_existing(target, fragment, i) + sum[i]; });
  }

private:
  const tote_backward_pass &pass;

  TOTE_METHOD bool is_dense() const { return pass.job.sink == TOTE_SINK_DENSE; }

  /* Stores value(i) in each of the lane's vectors. A sparse gradient's row is then padded with
   * zeros to the widest table's width. */
  template <typename Value>
  TOTE_METHOD void store_row(const tote_target &target, tote_row_fragment fragment,
                             Value value) const {
    auto *row = reinterpret_cast<float *>(target.row);
    TOTE_EACH_VEC_SLOT (i, fragment)
      tote_store_floats(row, tote_vec_slot_at(fragment, i), value(i));
    if (is_dense() || fragment.idle) return;
    TOTE_ROLLED for (int column = fragment.width + tote_lane(fragment.lanes);
                     column < pass.job.lookup.plan.max_width; column += fragment.lanes) {
      row[column] = 0.0f;
    }
  }

  /* Returns the vector that the sum is added to: the dense gradient's, or zeros. */
  TOTE_METHOD vf load_existing(const tote_target &target, tote_row_fragment fragment, int i) const {
    if (!is_dense()) return vf_set(0.0f);
    return tote_load_floats(reinterpret_cast<const float *>(target.row),
                            tote_vec_slot_at(fragment, i));
  }
};

/* This sink writes the squared norm of each run's sum to tote_squares. */
class tote_norm_sink {
public:
  struct preloaded {};

  TOTE_METHOD static bool accepts(const tote_backward_job &, const tote_table &) { return true; }

  TOTE_METHOD tote_norm_sink(const tote_backward_pass &backward_pass, int /* table */)
      : pass(backward_pass) {}

  TOTE_METHOD tote_target locate(const tote_table &, int64_t number, int index) const {
    return {reinterpret_cast<char *>(tote_squares(pass) + index), {}, number};
  }

  TOTE_METHOD void prefetch(const tote_target &, tote_row_fragment) const {}

  TOTE_METHOD preloaded preload(const tote_target &, tote_row_fragment) const { return {}; }

  TOTE_METHOD void write(const tote_target &target, tote_row_fragment fragment, preloaded,
                         vf *sum) const {
    write_unloaded(target, fragment, sum);
  }

  TOTE_METHOD void write_unloaded(const tote_target &target, tote_row_fragment fragment,
                                  vf *sum) const {
    const float squares = tote_sum_of_squares(fragment, sum);
    if (tote_row_fragment_leads(fragment)) *reinterpret_cast<float *>(target.row) = squares;
  }

private:
  const tote_backward_pass &pass;
};

/* Returns whether everything that the job's sink reads and writes for a table's rows is aligned for
 * whole vectors. */
TOTE_INLINE bool tote_has_aligned_targets(const tote_backward_job &job, const tote_table &table) {
  if (table.width % TOTE_VECTOR) return false;
  if (job.sink == TOTE_SINK_NORMS) return true;
  if (job.sink == TOTE_SINK_DENSE)
    return tote_holds_vectors(job.dense + table.dense_offset, TOTE_FP32);
  if (job.sink == TOTE_SINK_SPARSE)
    return tote_holds_vectors(job.to.values, TOTE_FP32) &&
           job.lookup.plan.max_width % TOTE_VECTOR == 0;
  const tote_storage own = tote_storage_for(&job.lookup.storage, &table);
  const tote_traits traits = tote_traits_of(job.lookup.plan.optimizer);
  bool aligned = tote_has_aligned_rows(job.lookup.storage, table);
  TOTE_EACH_STATE (s) {
    aligned &= traits.state[s] != TOTE_PER_WEIGHT ||
               tote_holds_vectors(own.state[s] + table.state_offset[s], TOTE_FP32);
  }
  return aligned;
}

#endif

/* This file ends a backward pass that computes the norm of each table's gradient. It adds the runs'
 * squared norms in two launches, in an order that depends on the data alone. */
#include "gpu/backward.h"

/* Returns, in all lanes of a warp, the sum of value(i) for i in [first, end). */
template <typename Value> TOTE_DEVICE float warp_total(int64_t first, int64_t end, Value value) {
  double own = 0;
  for (int64_t i = first + tote_warp_lane(); i < end; i += TOTE_WARP) own += value(i);
  auto sum = static_cast<float>(own);
  for (int mask = TOTE_WARP / 2; mask > 0; mask /= 2) sum += tote_shuffle_xor(sum, mask, TOTE_WARP);
  return sum;
}

/* Writes norm_partials. A table's sorted keys are split into equal ranges; a warp takes one range
 * and adds the squared norms of the runs that start in it, with a lane for each key. */
TOTE_KERNEL sum_squares(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const tote_plan &plan = pass.job.lookup.plan;
  const int64_t partials = tote_norm_partials(pass);
  const auto first_key_from = [&](int64_t row) -> int64_t {
    return tote_warp_search(0, static_cast<int>(pass.pairs.count),
                            [&](int index) { return tote_pair_key(pass.pairs, index) >= row; });
  };
  if (!pass.step_status->proceed) return;
  TOTE_EACH_ITEM (item, plan.table_count * partials, TOTE_WARP) {
    const tote_table &table = plan.tables[item / partials];
    const int64_t first = first_key_from(table.first_row), partial = item % partials;
    const int64_t count = first_key_from(table.first_row + table.rows) - first;
    const float sum = warp_total(first + count * partial / partials,
                                 first + count * (partial + 1) / partials, [&](int64_t i) {
                                   return tote_key_at(pass, i) != tote_key_at(pass, i - 1)
                                              ? tote_squares(pass)[i]
                                              : 0.0f;
                                 });
    if (tote_warp_lane() == 0) pass.norm_partials[item] = sum;
  }
}

/* Writes each table's norm, the square root of the sum of its partial sums. A warp takes a table,
 * and a lane a partial sum. A pass that failed has no right norms, so they are NaN. */
TOTE_KERNEL write_norms(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const int64_t partials = tote_norm_partials(pass);
  TOTE_EACH_ITEM (table, pass.job.lookup.plan.table_count, TOTE_WARP) {
    const float sum = warp_total(table * partials, (table + 1) * partials, [&](int64_t i) {
      return pass.step_status->proceed ? pass.norm_partials[i] : NAN;
    });
    if (tote_warp_lane() == 0) pass.job.norms[table] = sqrtf(sum);
  }
}

tote_status tote_gpu_finish_norms(tote_context *context, const tote_backward_pass &pass) {
  const int64_t tables = pass.job.lookup.plan.table_count;
  TOTE_TRY(tote_launch(context, sum_squares,
                       tote_blocks(tables * tote_norm_partials(pass), TOTE_WARP), pass));
  return tote_launch(context, write_norms, tote_blocks(tables, TOTE_WARP), pass);
}

/* These tests check the repair of a batch's bad ids and offsets in place. */
#include "operators.h"

static tote_buffer writable(tote_type type, list values) {
  return upload_writable(array_of(type, values.at, values.count));
}

CASE(repair, moves_offsets_and_zeroes_bad_indices) {
  const tote_batch_bounds bounds = {sizeof bounds, .rows = INTS(3, 5)};
  const tote_buffer indices = writable(TOTE_INT64, LIST(2, 3, -1, 4, -2, 5, 0x1p32));
  const tote_buffer offsets = writable(TOTE_INT32, LIST(-4, 3, 2, 9, 6));
  const tote_buffer faults = device_buffer(TOTE_INT64, 1);
  OK(tote_repair_batch(context(), &bounds, &indices, &offsets, &faults));
  CHECK_LIST(offsets, LIST(0, 3, 3, 7, 7));
  CHECK_LIST(indices, LIST(2, 0, -1, 4, 0, 0, 0));
  CHECK_LIST(faults, LIST(4 + 4));
  OK(tote_repair_batch(context(), &bounds, &indices, &offsets, &faults));
  CHECK_LIST(faults, LIST(0));
}

CASE(repair, of_random_batches) {
  for (int trial = 0; next_trial(&trial);) {
    const list sizes = random_list(1 + trial_size(4, 9), 0, trial_size(5, 3000));
    const list first_bags = offsets_of(sizes), rows = random_list(sizes.count, -1, 9);
    const list ends = offsets_of(random_lengths(last_of(first_bags), 3));
    const list ids = random_list(last_of(ends), -2, 9);
    const tote_buffer indices = writable(any_int(), ids);
    for (int64_t i = 2; trial % 2 && i < ends.count - 1; i++)
      if (one_in(trial % 4 == 1 ? 500 : 5)) ends.at[i] += (double)(random_below(9) - 4);
    const tote_buffer offsets = writable(any_int(), ends), faults = device_buffer(any_int(), 1);

    double count = 0;
    for (int64_t i = 1; i < ends.count; i++) {
      const double given = ends.at[i];
      if (ends.at[i] > (double)ids.count) ends.at[i] = (double)ids.count;
      if (ends.at[i] < ends.at[i - 1]) ends.at[i] = ends.at[i - 1];
      count += ends.at[i] != given;
    }
    for (int64_t f = 0; f < rows.count; f++) {
      for (int64_t i = get(ends, get(first_bags, f)); i < get(ends, get(first_bags, f + 1)); i++) {
        if (rows.at[f] < 0 || (ids.at[i] >= -1 && ids.at[i] < rows.at[f])) continue;
        ids.at[i] = 0;
        count++;
      }
    }
    const tote_batch_bounds bounds = {sizeof bounds, input(any_int(), rows),
                                      input(any_int(), first_bags), 0};
    OK(tote_repair_batch(context(), &bounds, &indices, &offsets, &faults));
    CHECK_LIST(offsets, ends);
    CHECK_LIST(indices, ids);
    CHECK_LIST(faults, LIST(count));
  }
}

CASE(repair, a_check_names_the_first_fault_and_changes_nothing) {
  tote_batch_bounds bounds = {sizeof bounds, .rows = INTS(3, 5), .check_only = 1};
  const list ids = LIST(9, 2, 5, 7), ends = LIST(1, 2, 4), falling = LIST(3, 2, 4);
  const tote_buffer indices = writable(TOTE_INT32, ids), offsets = writable(TOTE_INT64, ends);
  const tote_buffer bad_offsets = writable(TOTE_INT64, falling);
  FAILS(tote_repair_batch(context(), &bounds, &indices, &offsets, NULL), TOTE_INVALID_DATA,
        "indices[2] is 5", "below the 5 rows");
  FAILS(tote_repair_batch(context(), &bounds, &indices, &bad_offsets, NULL), TOTE_INVALID_DATA,
        "offsets[1] is 2, less than the 3");
  bounds.check_only = 0;
  bounds.first_bags = INTS(0, 3, 3);
  FAILS(tote_repair_batch(context(), &bounds, &indices, &bad_offsets, NULL), TOTE_INVALID_DATA,
        "bounds.first_bags[", "is 3");
  CHECK_LIST(indices, ids);
  CHECK_LIST(bad_offsets, falling);
  bounds = (tote_batch_bounds){sizeof bounds, .rows = INTS(3, 5, 1)};
  FAILS(tote_repair_batch(context(), &bounds, &indices, &offsets, NULL), TOTE_INVALID_ARGUMENT,
        "multiple of the 3 features");
}

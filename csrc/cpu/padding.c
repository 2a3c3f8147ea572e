/* The pass that turns a padded batch into a plain one; see common/padding.h. */
#include "cpu/cpu.h"

static const tote_feature *feature_of(const tote_bag_range *part) {
  return &part->lookup->plan.features[part->slice.feature];
}

/* Copies a part's ids with -1 for padding. The type is an argument so that it can be a constant. */
TOTE_INLINE void mask_ids_as(tote_type type, const tote_unpadded *arrays,
                             const tote_bag_range *part) {
  const tote_view from = {part->lookup->bags.ids.data, arrays->ids.count, type};
  const tote_buffer to = {arrays->ids.data, arrays->ids.count, type};
  const int64_t masked = tote_masked_id(arrays, feature_of(part)), end = part->end;
  for (int64_t p = part->first; p < end; p++) {
    const int64_t id = tote_int_at(from, p);
    tote_set_int(to, p, id | -(int64_t)(id == masked));
  }
}

static int64_t mask_ids(const void *argument, const tote_bag_range *part, int32_t worker) {
  (void)worker;
  const tote_unpadded *arrays = argument;
  if (arrays->ids.type == TOTE_INT32)
    mask_ids_as(TOTE_INT32, arrays, part);
  else
    mask_ids_as(TOTE_INT64, arrays, part);
  return 0;
}

static int64_t find_divisors(const void *argument, const tote_bag_range *part, int32_t worker) {
  (void)worker;
  float *divisors = ((const tote_unpadded *)argument)->divisors.data;
  const tote_bags bags = part->lookup->bags;
  const tote_feature feature = *feature_of(part);
  for (int64_t bag = part->first; bag < part->end; bag++)
    divisors[bag] = tote_bag_divisor(&feature, &bags, bag, tote_offset(&bags, bag),
                                     tote_offset(&bags, bag + 1));
  return 0;
}

void tote_cpu_unpad(const tote_context *context, const tote_unpadded *arrays, tote_lookup *lookup) {
  if (arrays->ids.count)
    (void)tote_cpu_visit_bag_ranges(context, lookup, TOTE_BY_POSITION, 1, mask_ids, arrays);
  if (arrays->divisors.count)
    (void)tote_cpu_visit_bag_ranges(context, lookup, TOTE_BY_BAG, 1, find_divisors, arrays);
  tote_use_unpadded(&lookup->bags, arrays);
}

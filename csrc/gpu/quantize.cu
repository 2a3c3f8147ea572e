/* Encoding, decoding and measuring rows. A group of lanes takes one group of values. */
#include "gpu/kernel.h"
#include "gpu/sort.h"
#include "common/codecs.h"

/* With several vectors for each lane, fewer lanes repeat the work on a group's scale. */
enum { VECTORS_PER_LANE = 4 };

struct coding {
  tote_quantize_job job;
  tote_reporter reporter;
  int lanes;
  tote_pairs sorted; /* the job's rows by their row of bytes, where one may be written twice */
};

TOTE_KERNEL check_rows(TOTE_ARGUMENT(coding) c) {
  TOTE_EACH_ITEM (r, c.job.rows, 1) {
    const bool bad = tote_faulted(c.reporter, tote_byte_row_fault(&c.job, r));
    if (c.sorted.count) tote_set_pair(c.sorted, r, bad ? 0 : tote_byte_row(&c.job, r), r);
  }
}

template <tote_scheme SCHEME> TOTE_KERNEL code(TOTE_ARGUMENT(coding) c) {
  if (tote_is_cancelled(c.reporter, c.lanes)) return;
  const tote_quantize_job &job = c.job;
  TOTE_EACH_ITEM (n, job.rows * job.groups, c.lanes) {
    int64_t row = job.groups == 1 ? n : n / job.groups;
    const int64_t group = n - row * job.groups;
    if (c.sorted.count && job.action == TOTE_ENCODE) {
      /* The sort is stable, so the last of equal keys is the last write. */
      if (row + 1 < job.rows && tote_pair_key(c.sorted, row) == tote_pair_key(c.sorted, row + 1))
        continue;
      row = c.sorted.values[0][row];
    }
    const tote_unit_place place = tote_place_of(&job, row, group);
    tote_row_fragment fragment =
        tote_row_fragment_of(place.width, c.lanes, place.values, job.value_type);
    if (!tote_scheme_bits(SCHEME))
      fragment.whole =
          fragment.whole && tote_holds_vectors(place.bytes, tote_scheme_type(SCHEME, &job));
    if (tote_code(SCHEME, &job, place, fragment) != 0.0f && tote_row_fragment_leads(fragment))
      atomicMax(&c.reporter.state->first_refused, ~static_cast<unsigned long long>(place.number));
  }
}

/* Encodes or decodes one row, with every load of a lane issued before the first is needed. The
 * arguments before `job` are constants in the caller. */
TOTE_DEVICE float code_row(tote_scheme scheme, tote_action action, tote_type type,
                           tote_quantize_job job, int64_t row, int lanes) {
  job.action = action;
  job.value_type = type;
  /* These change nothing, but let the compiler drop the code for unaligned rows. */
  job.group &= ~3;
  job.group_bytes &= ~3;
  auto *bytes =
      static_cast<uint8_t *>(__builtin_assume_aligned(job.bytes + row * job.byte_stride, 4));
  const tote_unit_place place = {job.values + row * job.value_stride, bytes, row, row, job.group};
  const tote_row_fragment fragment = {place.width, VECTORS_PER_LANE, lanes, true};
  if (action == TOTE_ENCODE) return tote_encode(scheme, &job, place, fragment);
  const tote_scaling scaling = tote_scaling_of(scheme, &job, place.bytes);
  vf values[VECTORS_PER_LANE];
  TOTE_EACH_VEC_SLOT (i, fragment)
    values[i] = tote_decode(scheme, &job, place.bytes, scaling, tote_vec_slot_at(fragment, i));
  TOTE_EACH_VEC_SLOT (i, fragment)
    tote_store(type, place.values, tote_vec_slot_at(fragment, i), values[i]);
  return 0.0f;
}

/* The common case of `code`: whole rows of aligned vectors in order, to or from integers. A group
 * of lanes takes one row. */
template <tote_scheme SCHEME, tote_action ACTION>
TOTE_KERNEL_OF(4)
code_rows(TOTE_ARGUMENT(coding) c) {
  const tote_type type = c.job.value_type;
  TOTE_EACH_ITEM (row, c.job.rows, c.lanes) {
    const float refused =
        type == TOTE_FP32   ? code_row(SCHEME, ACTION, TOTE_FP32, c.job, row, c.lanes)
        : type == TOTE_FP16 ? code_row(SCHEME, ACTION, TOTE_FP16, c.job, row, c.lanes)
                            : code_row(SCHEME, ACTION, TOTE_BF16, c.job, row, c.lanes);
    if (refused != 0.0f && tote_lane(c.lanes) == 0)
      atomicMax(&c.reporter.state->first_refused, ~static_cast<unsigned long long>(row));
  }
}

/* Groups run in any order, so the first that was refused is known only afterwards. */
TOTE_KERNEL report_refusal(TOTE_ARGUMENT(coding) c) {
  const unsigned long long first = c.reporter.state->first_refused;
  if (!first || tote_subwarp_index(c.lanes) > 0) return;
  const int64_t number = static_cast<int64_t>(~first), row = number / c.job.groups;
  const tote_unit_place place = tote_place_of(&c.job, row, number % c.job.groups);
  const tote_row_fragment fragment =
      tote_row_fragment_of(place.width, c.lanes, place.values, c.job.value_type);
  const float magnitude = tote_magnitude(tote_range_in(c.job.value_type, place.values, fragment));
  if (tote_row_fragment_leads(fragment))
    tote_faulted(c.reporter, tote_value_fault(&c.job, row, magnitude));
}

static bool may_refuse(const tote_quantize_job &job) {
  return (job.action == TOTE_ENCODE || job.action == TOTE_CHECK) && !job.lenient;
}

using kernel = void (*)(coding);

/* Tells whether code_rows can do the job. */
static bool has_plain_rows(const tote_quantize_job &job) {
  const auto bytes = reinterpret_cast<int64_t>(job.bytes) | job.byte_stride | job.group_bytes;
  return job.scheme <= TOTE_SCHEME_INT2 && job.action <= TOTE_DECODE && !job.all_or_nothing &&
         !job.value_rows && !job.byte_rows.count && job.groups == 1 && bytes % 4 == 0 &&
         job.group % TOTE_VECTOR == 0 && job.group <= 32 * VECTORS_PER_LANE * TOTE_VECTOR &&
         tote_holds_vectors(job.values, job.value_type) &&
         tote_holds_vectors(job.values + job.value_stride, job.value_type);
}

template <tote_scheme SCHEME> static kernel kernel_for(const tote_quantize_job &job) {
  if constexpr (SCHEME <= TOTE_SCHEME_INT2) {
    if (has_plain_rows(job))
      return job.action == TOTE_ENCODE ? code_rows<SCHEME, TOTE_ENCODE>
                                       : code_rows<SCHEME, TOTE_DECODE>;
  }
  return code<SCHEME>;
}

static tote_status launch_code(tote_context *context, coding c, tote_action action) {
#define CHOOSER(name) kernel_for<TOTE_SCHEME_##name>,
  static kernel (*const choosers[])(const tote_quantize_job &) = {TOTE_EACH_SCHEME(CHOOSER)};
  c.job.action = action;
  TOTE_TRY(tote_launch(context, choosers[c.job.scheme](c.job),
                       tote_blocks(c.job.rows * c.job.groups, c.lanes), c));
  return may_refuse(c.job) ? tote_launch(context, report_refusal, 1, c) : TOTE_OK;
}

static tote_status check_and_sort_rows(tote_context *context, coding *c) {
  if (c->job.action == TOTE_ENCODE) {
    TOTE_TRY(tote_gpu_size_pairs(context, c->job.rows, c->job.byte_row_count - 1, &c->sorted));
    TOTE_TRY(tote_lay_out(context, [&](tote_arena *arena) {
      tote_place_pairs(&c->sorted, tote_arena_alloc, arena);
    }));
  }
  TOTE_TRY(tote_launch(context, check_rows, tote_blocks(c->job.rows), *c));
  return tote_gpu_sort(context, &c->sorted);
}

tote_status tote_gpu_quantize(tote_context *context, const tote_quantize_job *job) {
  const int lanes = tote_lanes_for(tote_divide_up(job->group, TOTE_VECTOR * VECTORS_PER_LANE));
  coding c = {*job, tote_gpu_of(context)->reporter, lanes, {}};
  if (may_refuse(*job) || !has_plain_rows(*job)) TOTE_TRY(tote_gpu_begin(context));
  if (job->byte_rows.count) TOTE_TRY(check_and_sort_rows(context, &c));
  if (job->all_or_nothing) TOTE_TRY(launch_code(context, c, TOTE_CHECK));
  return launch_code(context, c, job->action);
}

/* This file encodes, decodes and measures rows; common/codecs.h has the arithmetic. A group is the
 * values that share a quantization scale, which is often a whole row. A subwarp takes one group. No
 * kernel here uses shared memory. */
#include "gpu/kernel.h"
#include "gpu/sort.h"
#include "common/codecs.h"

/* With several vectors for each lane, fewer lanes repeat the work on a group's scale. */
enum { VECTORS_PER_LANE = 4 };

struct quantize_args {
  tote_quantize_job job;
  tote_reporter reporter;
  int lanes;
  tote_pairs sorted; /* the job's rows by destination, if two may have the same one */
};

/* Validates byte_rows and, for an encoding, writes them as keys to sort. A thread takes a row. */
TOTE_KERNEL check_rows(TOTE_ARGUMENT(quantize_args) args) {
  TOTE_EACH_ITEM (r, args.job.rows, 1) {
    const bool bad = tote_faulted(args.reporter, tote_byte_row_fault(&args.job, r));
    if (args.sorted.count) tote_set_pair(args.sorted, r, bad ? 0 : tote_byte_row(&args.job, r), r);
  }
}

/* Does the job's action on every group, in any layout and alignment. A subwarp takes a group, and a
 * lane some of its vectors. The first group that cannot be encoded is recorded in first_refused. */
template <tote_scheme SCHEME> TOTE_KERNEL quantize_groups(TOTE_ARGUMENT(quantize_args) args) {
  if (tote_is_cancelled(args.reporter, args.lanes)) return;
  const tote_quantize_job &job = args.job;
  TOTE_EACH_ITEM (n, job.rows * job.groups, args.lanes) {
    int64_t row = job.groups == 1 ? n : n / job.groups;
    const int64_t group = n - row * job.groups;
    if (args.sorted.count && job.action == TOTE_ENCODE) {
      /* The sort is stable, so the last of equal keys is the last write. */
      if (row + 1 < job.rows &&
          tote_pair_key(args.sorted, row) == tote_pair_key(args.sorted, row + 1))
        continue;
      row = args.sorted.values[0][row];
    }
    const tote_group_place place = tote_place_of(&job, row, group);
    tote_row_fragment fragment =
        tote_row_fragment_of(place.width, args.lanes, place.values, job.value_type);
    if (!tote_scheme_bits(SCHEME))
      fragment.whole =
          fragment.whole && tote_holds_vectors(place.bytes, tote_scheme_type(SCHEME, &job));
    if (tote_quantize_group(SCHEME, &job, place, fragment) != 0.0f &&
        tote_row_fragment_leads(fragment))
      atomicMax(&args.reporter.state->first_refused,
                ~static_cast<unsigned long long>(place.number));
  }
}

/* Encodes or decodes one row, with every load of a lane issued before the first is needed. The
 * arguments before `job` are constants in the caller. */
TOTE_DEVICE float quantize_row(tote_scheme scheme, tote_action action, tote_type type,
                               tote_quantize_job job, int64_t row, int lanes) {
  job.action = action;
  job.value_type = type;
  /* These change nothing, but let the compiler drop the code for searches and unaligned rows. */
  job.search = false;
  job.group &= ~3;
  job.group_bytes &= ~3;
  auto *bytes =
      static_cast<uint8_t *>(__builtin_assume_aligned(job.bytes + row * job.byte_stride, 4));
  const tote_group_place place = {job.values + row * job.value_stride, bytes, row, row, job.group};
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

/* Encodes or decodes rows in the common case: integer codes, one group in a row, aligned vectors,
 * and rows in order. A subwarp takes a row, and a lane up to VECTORS_PER_LANE of its vectors. */
template <tote_scheme SCHEME, tote_action ACTION>
TOTE_KERNEL_OF(4)
quantize_rows(TOTE_ARGUMENT(quantize_args) args) {
  const tote_type type = args.job.value_type;
  TOTE_EACH_ITEM (row, args.job.rows, args.lanes) {
    const float refused =
        type == TOTE_FP32   ? quantize_row(SCHEME, ACTION, TOTE_FP32, args.job, row, args.lanes)
        : type == TOTE_FP16 ? quantize_row(SCHEME, ACTION, TOTE_FP16, args.job, row, args.lanes)
                            : quantize_row(SCHEME, ACTION, TOTE_BF16, args.job, row, args.lanes);
    if (refused != 0.0f && tote_lane(args.lanes) == 0)
      atomicMax(&args.reporter.state->first_refused, ~static_cast<unsigned long long>(row));
  }
}

/* Reports the first group that could not be encoded, with its largest magnitude. Groups run in any
 * order, so it is known only after their kernel. The grid is one block, whose first subwarp reads
 * that group again. */
TOTE_KERNEL report_refusal(TOTE_ARGUMENT(quantize_args) args) {
  const unsigned long long first = args.reporter.state->first_refused;
  if (!first || tote_subwarp_index(args.lanes) > 0) return;
  const int64_t number = static_cast<int64_t>(~first), row = number / args.job.groups;
  const tote_group_place place = tote_place_of(&args.job, row, number % args.job.groups);
  const tote_row_fragment fragment =
      tote_row_fragment_of(place.width, args.lanes, place.values, args.job.value_type);
  const float magnitude =
      tote_magnitude(tote_range_in(args.job.value_type, place.values, fragment));
  if (tote_row_fragment_leads(fragment))
    tote_faulted(args.reporter, tote_value_fault(&args.job, row, magnitude));
}

/* Returns whether the job fails on values that it cannot encode. */
static bool may_refuse(const tote_quantize_job &job) {
  return (job.action == TOTE_ENCODE || job.action == TOTE_CHECK) && !job.lenient;
}

using quantize_kernel = void (*)(quantize_args);

/* Returns whether quantize_rows can do the job. */
static bool has_plain_rows(const tote_quantize_job &job) {
  const auto bytes = reinterpret_cast<int64_t>(job.bytes) | job.byte_stride | job.group_bytes;
  return job.scheme <= TOTE_SCHEME_INT2 && job.action <= TOTE_DECODE && !job.all_or_nothing &&
         !tote_searches(job.scheme, &job) && !job.value_rows && !job.byte_rows.count &&
         job.groups == 1 && bytes % 4 == 0 && job.group % TOTE_VECTOR == 0 &&
         job.group <= 32 * VECTORS_PER_LANE * TOTE_VECTOR &&
         tote_holds_vectors(job.values, job.value_type) &&
         tote_holds_vectors(job.values + job.value_stride, job.value_type);
}

template <tote_scheme SCHEME> static quantize_kernel kernel_for(const tote_quantize_job &job) {
  if constexpr (SCHEME <= TOTE_SCHEME_INT2) {
    if (has_plain_rows(job))
      return job.action == TOTE_ENCODE ? quantize_rows<SCHEME, TOTE_ENCODE>
                                       : quantize_rows<SCHEME, TOTE_DECODE>;
  }
  return quantize_groups<SCHEME>;
}

/* Queues the kernel for one action, and then report_refusal if the action can fail. */
static tote_status launch_quantize(tote_context *context, quantize_args args, tote_action action) {
#define CHOOSER(name) kernel_for<TOTE_SCHEME_##name>,
  static quantize_kernel (*const choosers[])(const tote_quantize_job &) = {
      TOTE_EACH_SCHEME(CHOOSER)};
  args.job.action = action;
  TOTE_TRY(tote_launch(context, choosers[args.job.scheme](args.job),
                       tote_blocks(args.job.rows * args.job.groups, args.lanes), args));
  return may_refuse(args.job) ? tote_launch(context, report_refusal, 1, args) : TOTE_OK;
}

/* Queues the validation of byte_rows. An encoding also sorts them, so that only the last of several
 * writes to one row is made. */
static tote_status check_and_sort_rows(tote_context *context, quantize_args *args) {
  if (args->job.action == TOTE_ENCODE && !args->job.has_distinct_rows) {
    TOTE_TRY(tote_gpu_size_pairs(args->job.rows, args->job.byte_row_count - 1, &args->sorted));
    TOTE_TRY(tote_lay_out(context, [&](tote_arena *arena) {
      tote_place_pairs(&args->sorted, tote_arena_alloc, arena);
    }));
  }
  TOTE_TRY(tote_launch(context, check_rows, tote_blocks(args->job.rows), *args));
  return tote_gpu_sort(context, &args->sorted);
}

/* Queues the kernels of a job's own action. */
static tote_status enqueue_action(tote_context *context, const tote_quantize_job *job) {
  /* A search divides its candidates among the lanes, and not the columns. */
  const int lanes =
      tote_searches(job->scheme, job)
          ? TOTE_CANDIDATES / TOTE_VECTOR
          : tote_lanes_for(tote_divide_up(job->group, TOTE_VECTOR * VECTORS_PER_LANE));
  quantize_args args = {*job, tote_gpu_of(context)->reporter, lanes, {}};
  if (may_refuse(*job) || !has_plain_rows(*job)) TOTE_TRY(tote_gpu_begin(context));
  if (job->byte_rows.count) TOTE_TRY(check_and_sort_rows(context, &args));
  if (job->all_or_nothing) TOTE_TRY(launch_quantize(context, args, TOTE_CHECK));
  return launch_quantize(context, args, job->action);
}

tote_status tote_gpu_quantize(tote_context *context, const tote_quantize_job *job) {
  TOTE_TRY(enqueue_action(context, job));
  if (job->action != TOTE_ENCODE || !job->measures) return TOTE_OK;
  tote_quantize_job measuring = *job;
  measuring.action = TOTE_MEASURE;
  return enqueue_action(context, &measuring);
}

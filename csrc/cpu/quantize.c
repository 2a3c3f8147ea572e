/* This file divides a quantize job among threads. */
#include "cpu/cpu.h"

/* Searching for ranges, or measuring, costs about this many times as much as encoding a value. */
enum { SEARCH_COST = 32, MEASURE_COST = 2 };

typedef struct quantize_args {
  tote_quantize_kernel *kernel;
  tote_quantize_job job;
  int64_t owners;
} quantize_args;

/* Encodes rows [first, end) a few at a time, and measures those while they are in the first-level
 * cache. Returns 1 if it found a fault. */
static int64_t encode_and_measure(const quantize_args *args, int64_t first, int64_t end) {
  enum { VALUES_AT_ONCE = 4096 };
  tote_quantize_job measuring = args->job;
  measuring.action = TOTE_MEASURE;
  for (const int64_t most = tote_divide_up(VALUES_AT_ONCE, measuring.width); first < end;
       first += most) {
    const tote_quant_range rows = {.first = first, .end = tote_min(first + most, end)};
    if (args->kernel(&args->job, rows).kind != TOTE_FAULT_NONE) return 1;
    (void)args->kernel(&measuring, rows);
  }
  return 0;
}

/* Runs the kernel on groups [first, end), and returns 1 if it found a fault. */
static int64_t quantize_range(const void *argument, int64_t first, int64_t end) {
  const quantize_args *args = argument;
  if (args->job.action == TOTE_ENCODE && args->job.measures &&
      !tote_measures_while_encoding(&args->job))
    return encode_and_measure(args, first, end);
  return args->kernel(&args->job, (tote_quant_range){.first = first, .end = end}).kind !=
         TOTE_FAULT_NONE;
}

/* Writes the table rows whose low bits equal `owner`. Each row thus has one owner, which goes
 * through the job in order, so the last write to a row wins. */
static void write_own_rows(void *argument, int64_t owner, int32_t worker) {
  (void)worker;
  const quantize_args *args = argument;
  (void)args->kernel(&args->job, (tote_quant_range){0, args->job.rows * args->job.groups,
                                                    args->owners - 1, owner});
}

/* Does one action on the whole job. Returns false after recording a fault, which is that of the
 * first bad row whatever the number of threads. */
static bool run(tote_context *context, quantize_args args, tote_action action) {
  const int64_t groups = args.job.rows * args.job.groups;
  args.job.action = action;
  const int64_t cost = (tote_searches(args.job.scheme, &args.job) ? SEARCH_COST : 1) +
                       (args.job.measures ? MEASURE_COST : 0);
  if (!tote_parallel_sum(&context->thread_pool, groups, args.job.rows * args.job.width * cost,
                         quantize_range, &args))
    return true;
  args.job.action = TOTE_CHECK;
  return !tote_cpu_faulted(context, args.kernel(&args.job, (tote_quant_range){.end = groups}));
}

tote_status tote_cpu_quantize(tote_context *context, const tote_quantize_job *job) {
  quantize_args args = {tote_kernels_of(context)->quantize[job->scheme], *job, 1};
  for (int64_t r = 0; r < job->byte_rows.count; r++)
    if (tote_cpu_faulted(context, tote_byte_row_fault(job, r))) return TOTE_OK;
  if (job->all_or_nothing && !run(context, args, TOTE_CHECK)) return TOTE_OK;
  if (job->action != TOTE_ENCODE || !job->byte_rows.count || job->has_distinct_rows) {
    (void)run(context, args, job->action);
    return TOTE_OK;
  }
  const int64_t tasks = tote_task_count(&context->thread_pool, job->rows * job->width);
  while (args.owners < tote_min(tasks, context->thread_pool.threads)) args.owners *= 2;
  tote_parallel_for(&context->thread_pool, args.owners, write_own_rows, &args);
  return TOTE_OK;
}

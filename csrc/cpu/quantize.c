/* Shares a coding job among threads. */
#include "cpu/cpu.h"

typedef struct coding {
  tote_quantize_kernel *kernel;
  tote_quantize_job job;
  int64_t owners;
} coding;

static int64_t code_range(const void *argument, int64_t first, int64_t end) {
  const coding *c = argument;
  return c->kernel(&c->job, (tote_quant_range){.first = first, .end = end}).kind != TOTE_FAULT_NONE;
}

/* Each row of a table has one owner, who goes through the job in order, so the last write wins. */
static void write_own_rows(void *argument, int64_t owner, int32_t worker) {
  (void)worker;
  const coding *c = argument;
  (void)c->kernel(&c->job,
                  (tote_quant_range){0, c->job.rows * c->job.groups, c->owners - 1, owner});
}

/* False after recording a fault, which is that of the first row whatever the threads. */
static bool run(tote_context *context, coding c, tote_action action) {
  const int64_t groups = c.job.rows * c.job.groups;
  c.job.action = action;
  if (!tote_parallel_sum(&context->thread_pool, groups, c.job.rows * c.job.width, code_range, &c))
    return true;
  c.job.action = TOTE_CHECK;
  return !tote_cpu_faulted(context, c.kernel(&c.job, (tote_quant_range){.end = groups}));
}

tote_status tote_cpu_quantize(tote_context *context, const tote_quantize_job *job) {
  coding c = {tote_kernels_of(context)->code[job->scheme], *job, 1};
  for (int64_t r = 0; r < job->byte_rows.count; r++)
    if (tote_cpu_faulted(context, tote_byte_row_fault(job, r))) return TOTE_OK;
  if (job->all_or_nothing && !run(context, c, TOTE_CHECK)) return TOTE_OK;
  if (job->action != TOTE_ENCODE || !job->byte_rows.count) {
    (void)run(context, c, job->action);
    return TOTE_OK;
  }
  const int64_t tasks = tote_task_count(&context->thread_pool, job->rows * job->width);
  while (c.owners < tote_min(tasks, context->thread_pool.threads)) c.owners *= 2;
  tote_parallel_for(&context->thread_pool, c.owners, write_own_rows, &c);
  return TOTE_OK;
}

/* Training or serving, with the tables in the device's own memory. */
#include "check.h"
#include "console.h"
#include "report.h"
#include "subcommands.h"

typedef struct timed_job {
  const char *name;
  bool forward, backward;
  bench_model *model;
} timed_job;

static double prepare(void *argument, int slot) {
  const timed_job *job = argument;
  model_draw(job->model, slot);
  return (job->forward ? model_forward_bytes(job->model) : 0) +
         (job->backward ? model_backward_bytes(job->model) : 0);
}

static void run(void *argument, int slot) {
  const timed_job *job = argument;
  if (job->forward) model_forward(job->model, slot);
  if (job->backward) model_backward(job->model, slot);
}

void run_device(const bench_options *options) {
  bench_workload workload = workload_create(options);
  bench_machine machine = machine_open(options);
  bench_model model = model_plan(&workload, &machine);
  machine_measure_bandwidth(&machine, model.info.weight_bytes);
  model_allocate(&model, &machine);
  const int64_t checked_values = check_model(&model);

  timed_job jobs[] = {{"forward", true, false, &model},
                      {"backward", false, true, &model},
                      {"step", true, true, &model}};
  bench_timing timings[COUNT_OF(jobs)];
  const int count = options->serving ? 1 : COUNT_OF(jobs);
  for (int i = 0; i < count; i++)
    timings[i] =
        timing_measure(&machine, options, &(bench_call){jobs[i].name, &jobs[i], prepare, run});
  report_print(&(bench_report){.machine = &machine,
                               .workload = &workload,
                               .weight_bytes = model.info.weight_bytes,
                               .checked_values = checked_values,
                               .timings = timings,
                               .timing_count = count});
  model_destroy(&model);
  machine_close(&machine);
  workload_destroy(&workload);
}

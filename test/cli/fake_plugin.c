/* This library stands in for a GPU plug-in. Its devices compute on the CPU, and each can be given
 * a defect. */
#include <math.h>
#include <signal.h>
#include <string.h>

#include "build_id.h"
#include "core/backend.h"
#include "settings.h"

static const tote_host *core;

static const char *get(int device, const char *key) { return setting(BACKEND, device, key); }

static bool has_defect(const tote_context *context, const char *name) {
  return !strcmp(get(context->options.device, "DEFECT"), name);
}

static tote_context *cpu_of(tote_context *context) { return context->state; }

#define ON_CPU(function, context, ...)                                                             \
  cpu_of(context)->backend->function(cpu_of(context), __VA_ARGS__)

static tote_status count_devices(int32_t *count) {
  puts("a runtime's own logging");
  fflush(stdout);
  *count = (int32_t)number(get(WHOLE_LIBRARY, "COUNT"));
  return *count ? TOTE_OK : core->fail(TOTE_UNAVAILABLE, "there is no driver");
}

static tote_status describe(int32_t device, tote_device_info *info) {
  snprintf(info->name, sizeof info->name, "%s", get(device, "NAME"));
  snprintf(info->architecture, sizeof info->architecture, "sm_90");
  snprintf(info->bus_id, sizeof info->bus_id, "%04llx:%02llx:00.0", number(get(device, "DOMAIN")),
           number(get(device, "BUS")));
  info->total_bytes = number(get(device, "TOTAL"));
  info->free_bytes = number(get(device, "FREE"));
  return TOTE_OK;
}

static tote_status open_context(tote_context *context) {
  if (has_defect(context, "too old")) return core->fail(TOTE_UNAVAILABLE, "the card is too old");
  if (has_defect(context, "dies")) raise(SIGKILL);
  const tote_context_options options = {.struct_size = sizeof options, .backend = TOTE_BACKEND_CPU};
  tote_context *cpu = NULL;
  TOTE_TRY(tote_context_create(&options, &cpu));
  context->state = cpu;
  context->report = cpu->report;
  return TOTE_OK;
}

static void close_context(tote_context *context) { tote_context_destroy(cpu_of(context)); }

static tote_status synchronize(tote_context *context) {
  if (has_defect(context, "forgets faults")) *context->report = (tote_report){0};
  return TOTE_OK;
}

static tote_status wait_for_device(tote_context *context) {
  (void)context; /* Each job was done before its call returned. */
  return TOTE_OK;
}

static tote_status allocate(int32_t device, int64_t bytes, void **data) {
  *data = aligned_alloc(64, (size_t)tote_round_up(bytes, 64));
  return *data ? TOTE_OK : core->fail(TOTE_OUT_OF_MEMORY, "device %d is full", device);
}

static void release(int32_t device, void *data, int64_t bytes) {
  (void)device, (void)bytes;
  free(data);
}

static tote_status copy(tote_context *context, void *to, const void *from, int64_t bytes) {
  return ON_CPU(copy, context, to, from, bytes);
}

static tote_status zero(tote_context *context, void *data, int64_t bytes) {
  return ON_CPU(zero, context, data, bytes);
}

static tote_status randomize(tote_context *context, const tote_randomize_job *job) {
  return ON_CPU(randomize, context, job);
}

static tote_status forward(tote_context *context, const tote_forward_job *job) {
  if (has_defect(context, "launch fails")) return core->fail(TOTE_DEVICE_ERROR, "launch failed");
  TOTE_TRY(ON_CPU(forward, context, job));
  if (job->output.type != TOTE_FP32) return TOTE_OK;
  float *last = (float *)job->output.data + job->output.count - 1;
  if (has_defect(context, "one output off")) *last += 0.01f;
  if (has_defect(context, "one output nan")) *last = NAN;
  return TOTE_OK;
}

static tote_status backward(tote_context *context, const tote_backward_job *job) {
  if (has_defect(context, "no backward")) return TOTE_OK;
  tote_backward_job changed = *job;
  if (has_defect(context, "rate off")) changed.step.learning_rate *= 1.01f;
  TOTE_TRY(ON_CPU(backward, context, &changed));
  return synchronize(context);
}

static tote_status weight_gradient(tote_context *context, const tote_weight_gradient_job *job) {
  return has_defect(context, "no backward") ? TOTE_OK : ON_CPU(weight_gradient, context, job);
}

static tote_status quantize(tote_context *context, const tote_quantize_job *job) {
  return ON_CPU(quantize, context, job);
}

const tote_backend_table *tote_plugin(const tote_host *host) {
  static tote_backend_table table = {TOTE_BUILD_ID,
                                     sizeof table,
                                     count_devices,
                                     describe,
                                     open_context,
                                     close_context,
                                     synchronize,
                                     allocate,
                                     release,
                                     false,
                                     copy,
                                     zero,
                                     .randomize = randomize,
                                     .forward = forward,
                                     .backward = backward,
                                     .weight_gradient = weight_gradient,
                                     .quantize = quantize,
                                     .wait_for_device = wait_for_device};
  core = host;
  if (*get(WHOLE_LIBRARY, "VERSION")) table.version = get(WHOLE_LIBRARY, "VERSION");
  return &table;
}

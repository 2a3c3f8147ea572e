/* This file builds one list of GPUs from the probe's devices and NVML's, matching them by PCI bus
 * address. */
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "console.h"
#include "text.h"

/* Rewrites a PCI address as Linux writes it. CUDA's 0000:3B:00.0 and NVML's 00000000:3B:00.0 both
 * become 0000:3b:00.0. The result is "" if the text is no address. */
static void normalize_bus_id(const char *text, char result[32]) {
  static const char after[] = "::."; /* and its terminator */
  unsigned fields[4];
  result[0] = '\0';
  for (int i = 0; i < 4; i++) {
    char *end = NULL;
    fields[i] = (unsigned)strtoul(text, &end, 16);
    if (end == text || *end != after[i]) return;
    text = end + 1;
  }
  snprintf(result, 32, "%04x:%02x:%02x.%x", fields[0], fields[1] & 0xff, fields[2] & 0xff,
           fields[3] & 0xf);
}

static int64_t find_in_nvml(const nvml_state *nvml, const char *bus_id) {
  for (int i = 0; *bus_id && i < nvml->count; i++) {
    char other[32];
    normalize_bus_id(nvml->gpus[i].bus_id, other);
    if (!strcmp(bus_id, other)) return i;
  }
  return UNKNOWN;
}

static void add_from_nvml(const nvml_state *nvml, survey_gpu *gpu) {
  const nvml_gpu *source = &nvml->gpus[gpu->nvml_index];
  if (!gpu->name) gpu->name = text_or_null(source->name);
  if (source->fault) gpu->failure = source->fault;
  gpu->uuid = text_or_null(source->uuid);
  gpu->driver = text_or_null(nvml->driver);
  gpu->is_partitioned = source->is_partitioned;
  gpu->readings.utilization = source->readings.utilization;
  gpu->readings.temperature = source->readings.temperature;
  /* Under MIG, CUDA's device is one instance, while NVML's memory is that of the whole card. */
  const bool is_instance = gpu->is_partitioned && gpu->device != UNKNOWN;
  if (is_instance || source->readings.total_bytes == UNKNOWN) return;
  gpu->readings.total_bytes = source->readings.total_bytes;
  gpu->readings.free_bytes = source->readings.free_bytes;
}

static void list_devices(survey *s, const probed_backend *backend) {
  for (int32_t i = 0; i < backend->count; i++) {
    const probed_device *device = &backend->devices[i];
    survey_gpu *gpu = &s->gpus[s->count++];
    *gpu = (survey_gpu){.backend = backend->backend,
                        .device = i,
                        .nvml_index = UNKNOWN,
                        .failure = text_or_null(device->failure),
                        .readings = NO_READINGS};
    if (!device->is_described) continue;
    gpu->name = text_or_null(device->info.name);
    gpu->architecture = text_or_null(device->info.architecture);
    gpu->readings.total_bytes = device->info.total_bytes;
    gpu->readings.free_bytes = device->info.free_bytes;
    normalize_bus_id(device->info.bus_id, gpu->bus_id);
    if (gpu->backend == TOTE_BACKEND_CUDA) gpu->nvml_index = find_in_nvml(&s->nvml, gpu->bus_id);
    if (gpu->nvml_index != UNKNOWN) add_from_nvml(&s->nvml, gpu);
  }
}

/* Appends the GPUs that NVML sees and CUDA does not. The list must hold only CUDA's devices so
 * far. */
static void list_rest_of_nvml(survey *s) {
  const probed_backend *cuda = &s->probe->backends[PROBE_CUDA];
  const char *reason = cuda->count ? "CUDA does not see it; check CUDA_VISIBLE_DEVICES"
                                   : "CUDA does not see it; the cuda back end says why";
  for (int i = 0; i < cuda->count; i++)
    if (s->gpus[i].nvml_index == UNKNOWN)
      reason = "CUDA does not see it, or it is one of the cuda devices that NVML has no match for";

  for (int index = 0; index < s->nvml.count; index++) {
    bool is_listed = false;
    for (int i = 0; i < cuda->count; i++) is_listed |= s->gpus[i].nvml_index == index;
    if (is_listed) continue;
    survey_gpu *gpu = &s->gpus[s->count++];
    *gpu = (survey_gpu){.backend = TOTE_BACKEND_CUDA,
                        .device = UNKNOWN,
                        .nvml_index = index,
                        .failure = reason,
                        .readings = NO_READINGS};
    normalize_bus_id(s->nvml.gpus[index].bus_id, gpu->bus_id);
    add_from_nvml(&s->nvml, gpu);
  }
}

static void list_gpus(survey *s) {
  s->count = 0;
  list_devices(s, &s->probe->backends[PROBE_CUDA]);
  list_rest_of_nvml(s);
  list_devices(s, &s->probe->backends[PROBE_HIP]);
}

void survey_open(survey *s, bool needs_nvml) {
  /* NVIDIA's stub of NVML, or a runtime's logging, may write to standard output and corrupt the
   * report, so it points to standard error meanwhile. */
  const int output = dup(STDOUT_FILENO);
  if (output < 0) fail("could not write to standard output");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  nvml_open(&s->nvml);
  fflush(stdout);
  if (needs_nvml && *s->nvml.failure)
    fail("telling how busy a GPU is takes NVIDIA's NVML: %s", s->nvml.failure);
  s->probe = probe_run();
  dup2(output, STDOUT_FILENO);
  close(output);
  s->gpus = allocate(s->nvml.count + 2 * PROBE_MAX_DEVICES, sizeof *s->gpus);
  list_gpus(s);
}

void survey_refresh(survey *s) {
  nvml_read(&s->nvml);
  for (probed_backend *b = s->probe->backends; b < s->probe->backends + PROBE_BACKENDS; b++)
    for (int i = 0; i < b->count; i++) b->devices[i].info.free_bytes = UNKNOWN; /* now stale */
  list_gpus(s);
}

void survey_close(survey *s) {
  free(s->gpus);
  probe_free(s->probe);
  nvml_close(&s->nvml);
}

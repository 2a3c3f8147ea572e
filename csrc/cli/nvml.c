/* This file loads NVML with dlopen and reads each GPU's identity, memory, utilization and
 * temperature. */
#include "nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"

/* The declarations that Tote needs from NVML are repeated here, so that building needs no CUDA
 * toolkit. */
enum {
  NVML_SUCCESS = 0,
  NVML_NO_PERMISSION = 4,
  NVML_INSUFFICIENT_POWER = 8,
  NVML_DRIVER_NOT_LOADED = 9,
  NVML_FUNCTION_NOT_FOUND = 13,
  NVML_GPU_IS_LOST = 15,
  NVML_RESET_REQUIRED = 16,
  NVML_OPERATING_SYSTEM = 17,
  NVML_VERSION_MISMATCH = 18
};
enum { NVML_CORE_SENSOR = 0, NVML_MIG_ENABLED = 1 };

typedef struct nvml_pci {
  char short_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
} nvml_pci;

typedef struct nvml_memory {
  unsigned long long total, free, used;
} nvml_memory;

typedef struct nvml_utilization {
  unsigned gpu, memory;
} nvml_utilization;

static struct {
  int (*init)(void);
  int (*shutdown)(void);
  int (*count)(unsigned *count);
  int (*handle)(unsigned index, void **gpu);
  int (*pci)(void *gpu, nvml_pci *pci);
  const char *(*error_text)(int status);
  /* The rest are optional: without one, only the field that it fills is unknown. */
  int (*driver)(char *text, unsigned size);
  int (*name)(void *gpu, char *text, unsigned size);
  int (*uuid)(void *gpu, char *text, unsigned size);
  int (*mig_mode)(void *gpu, unsigned *current, unsigned *pending);
  int (*memory)(void *gpu, nvml_memory *memory);
  int (*utilization)(void *gpu, nvml_utilization *utilization);
  int (*temperature)(void *gpu, int sensor, unsigned *celsius);
} api;

static const struct {
  const char *name;
  void *slot;
  bool needed;
} symbols[] = {
    {"nvmlInit_v2", (void *)&api.init, true},
    {"nvmlShutdown", (void *)&api.shutdown, true},
    {"nvmlDeviceGetCount_v2", (void *)&api.count, true},
    {"nvmlDeviceGetHandleByIndex_v2", (void *)&api.handle, true},
    {"nvmlDeviceGetPciInfo_v3", (void *)&api.pci, true},
    {"nvmlErrorString", (void *)&api.error_text, true},
    {"nvmlSystemGetDriverVersion", (void *)&api.driver, false},
    {"nvmlDeviceGetName", (void *)&api.name, false},
    {"nvmlDeviceGetUUID", (void *)&api.uuid, false},
    {"nvmlDeviceGetMigMode", (void *)&api.mig_mode, false},
    {"nvmlDeviceGetMemoryInfo", (void *)&api.memory, false},
    {"nvmlDeviceGetUtilizationRates", (void *)&api.utilization, false},
    {"nvmlDeviceGetTemperature", (void *)&api.temperature, false},
};

#define CALL(function, ...) (api.function ? api.function(__VA_ARGS__) : NVML_FUNCTION_NOT_FOUND)

static const char *explain(int status) {
  switch (status) {
  case NVML_DRIVER_NOT_LOADED:
    return "the NVIDIA driver is not loaded; if this machine has a GPU, run `modprobe nvidia`";
  case NVML_VERSION_MISMATCH:
    return "the loaded driver and its libraries differ in version; reboot to finish the upgrade";
  case NVML_NO_PERMISSION:
  case NVML_OPERATING_SYSTEM:
    return "no permission; ask the scheduler for a GPU, or check the mode of /dev/nvidia*";
  case NVML_GPU_IS_LOST: return "the GPU has fallen off the bus; see `dmesg`, and reboot";
  case NVML_RESET_REQUIRED: return "the GPU needs a reset; ask the machine's administrator";
  case NVML_INSUFFICIENT_POWER: return "the GPU lacks power; check its cables";
  default: return api.error_text(status);
  }
}

static bool load(nvml_state *nvml) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    snprintf(nvml->failure, REASON_SIZE, "%s; it comes with the NVIDIA driver", dlerror());
    return false;
  }
  for (int i = 0; i < COUNT_OF(symbols); i++) {
    void *function = dlsym(library, symbols[i].name);
    if (!function && symbols[i].needed) {
      snprintf(nvml->failure, REASON_SIZE, "libnvidia-ml.so.1 lacks %s; update the NVIDIA driver",
               symbols[i].name);
      return false;
    }
    memcpy(symbols[i].slot, (const void *)&function, sizeof function);
  }
  return true;
}

/* Returns whether a query succeeded. Most failures lose only one field, but two mean that the GPU
 * itself is gone, and are recorded as its fault. */
static bool query_succeeded(nvml_gpu *gpu, int status) {
  if (status == NVML_GPU_IS_LOST || status == NVML_RESET_REQUIRED) gpu->fault = explain(status);
  return status == NVML_SUCCESS;
}

/* Terminates a string that NVML wrote, or empties it if the query failed. */
static void end_text(char *text, size_t size, bool is_valid) { text[is_valid ? size - 1 : 0] = 0; }

static void identify(nvml_gpu *gpu, unsigned index) {
  const int status = api.handle(index, &gpu->handle);
  if (status != NVML_SUCCESS) {
    *gpu = (nvml_gpu){.fault = explain(status)};
    return;
  }
  nvml_pci pci = {0};
  if (query_succeeded(gpu, api.pci(gpu->handle, &pci)))
    memcpy(gpu->bus_id, pci.bus_id, sizeof gpu->bus_id - 1);
  end_text(gpu->name, sizeof gpu->name,
           query_succeeded(gpu, CALL(name, gpu->handle, gpu->name, sizeof gpu->name)));
  end_text(gpu->uuid, sizeof gpu->uuid,
           query_succeeded(gpu, CALL(uuid, gpu->handle, gpu->uuid, sizeof gpu->uuid)));
  unsigned mode = 0, pending = 0;
  gpu->is_partitioned = query_succeeded(gpu, CALL(mig_mode, gpu->handle, &mode, &pending)) &&
                        mode == NVML_MIG_ENABLED;
}

static void take_readings(nvml_gpu *gpu) {
  gpu->readings = NO_READINGS;
  if (!gpu->handle) return;
  gpu->fault = NULL;
  nvml_memory memory = {0};
  if (query_succeeded(gpu, CALL(memory, gpu->handle, &memory)) && memory.free <= memory.total &&
      memory.total <= INT64_MAX) {
    gpu->readings.total_bytes = (int64_t)memory.total;
    gpu->readings.free_bytes = (int64_t)memory.free;
  }
  nvml_utilization utilization = {0};
  if (query_succeeded(gpu, CALL(utilization, gpu->handle, &utilization)) && utilization.gpu <= 100)
    gpu->readings.utilization = utilization.gpu;
  unsigned celsius = 0;
  if (query_succeeded(gpu, CALL(temperature, gpu->handle, NVML_CORE_SENSOR, &celsius)))
    gpu->readings.temperature = celsius;
}

void nvml_read(nvml_state *nvml) {
  for (int i = 0; i < nvml->count; i++) take_readings(&nvml->gpus[i]);
}

void nvml_open(nvml_state *nvml) {
  *nvml = (nvml_state){0};
  if (!load(nvml)) return;
  unsigned count = 0;
  int status = api.init();
  if (status == NVML_SUCCESS) {
    status = api.count(&count);
    if (status != NVML_SUCCESS) api.shutdown();
  }
  if (status != NVML_SUCCESS) {
    snprintf(nvml->failure, REASON_SIZE, "%s (NVML error %d)", explain(status), status);
    return;
  }
  end_text(nvml->driver, sizeof nvml->driver,
           CALL(driver, nvml->driver, sizeof nvml->driver) == NVML_SUCCESS);
  nvml->gpus = allocate(count, sizeof *nvml->gpus);
  nvml->count = (int)count;
  for (unsigned i = 0; i < count; i++) identify(&nvml->gpus[i], i);
  nvml_read(nvml);
}

void nvml_close(nvml_state *nvml) {
  if (!*nvml->failure) api.shutdown();
  free(nvml->gpus);
}

/* This library stands in for libnvidia-ml.so.1, following NVIDIA's NVML API Reference. A setting
 * of "!N" makes its query fail with code N. With AGE 1 it lacks the MIG query, and with AGE 2 also
 * the current PCI query. */
#include <stdbool.h>
#include <string.h>

#include "settings.h"

/* With NVIDIA's header, the compiler checks each signature and NVIDIA's layouts are the ones used.
 */
#ifdef WITH_NVIDIA_HEADER
#include <nvml.h>
#else
typedef int nvmlReturn_t, nvmlTemperatureSensors_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct {
  char busIdLegacy[16];
  unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
  char busId[32];
} nvmlPciInfo_t;
typedef struct {
  unsigned long long total, free, used;
} nvmlMemory_t;
typedef struct {
  unsigned gpu, memory;
} nvmlUtilization_t;
enum {
  NVML_SUCCESS = 0,
  NVML_ERROR_UNINITIALIZED = 1,
  NVML_ERROR_INVALID_ARGUMENT = 2,
  NVML_ERROR_NOT_SUPPORTED = 3,
  NVML_ERROR_NO_PERMISSION = 4,
  NVML_ERROR_INSUFFICIENT_SIZE = 7,
  NVML_TEMPERATURE_GPU = 0
};
#endif

struct nvmlDevice_st {
  int polls;
};

static struct nvmlDevice_st gpus[16];
static int users;

static const char *get(nvmlDevice_t gpu, const char *key) {
  return setting("NVML", gpu ? (int)(gpu - gpus) : WHOLE_LIBRARY, key);
}

static nvmlReturn_t planned(const char *value) {
  return (nvmlReturn_t)(*value == '!' ? number(value + 1) : 0);
}

static nvmlReturn_t outcome(const char *value) {
  return users ? planned(value) : NVML_ERROR_UNINITIALIZED;
}

/* A failed query leaves rubbish, since nothing promises otherwise. */
static nvmlReturn_t give_number(const char *value, unsigned *result) {
  *result = outcome(value) ? 77 : (unsigned)number(value);
  return outcome(value);
}

static nvmlReturn_t give_text(const char *value, char *result, unsigned size) {
  memset(result, '#', size);
  if (outcome(value)) return outcome(value);
  if (strlen(value) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  snprintf(result, size, "%s", value);
  return NVML_SUCCESS;
}

static bool has_mig(nvmlDevice_t gpu) { return number(get(gpu, "MIG")) == 1; }

nvmlReturn_t nvmlInit_v2(void) {
  puts("a warning, as NVIDIA's stub library prints one");
  const nvmlReturn_t status = planned(get(NULL, "INIT"));
  users += !status;
  return status;
}

nvmlReturn_t nvmlShutdown(void) {
  if (!users) return NVML_ERROR_UNINITIALIZED;
  users--;
  return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return result ? "NVML's own words" : "Success"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
  return give_text(get(NULL, "DRIVER"), version, length);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount) {
  return give_number(get(NULL, "COUNT"), deviceCount);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  if (index >= number(get(NULL, "COUNT"))) return NVML_ERROR_INVALID_ARGUMENT;
  *device = &gpus[index];
  return outcome(get(*device, "HANDLE"));
}

#if AGE < 2
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  *pci = (nvmlPciInfo_t){.domain = (unsigned)number(get(device, "DOMAIN"))};
  const nvmlReturn_t status = give_number(get(device, "BUS"), &pci->bus);
  snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:00.0", pci->domain, pci->bus);
  return status;
}
#endif

#if AGE < 1
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *currentMode,
                                  unsigned *pendingMode) {
  *pendingMode = !has_mig(device);
  return give_number(get(device, "MIG"), currentMode);
}
#endif

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
  return give_text(get(device, "NAME"), name, length);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
  return give_text(get(device, "UUID"), uuid, length);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  memory->total = (unsigned long long)number(get(device, "TOTAL"));
  memory->free = (unsigned long long)number(get(device, "FREE"));
  memory->used = memory->total - memory->free;
  if (has_mig(device) && !*get(NULL, "PRIVILEGED")) return NVML_ERROR_NO_PERMISSION;
  return outcome(get(device, "FREE"));
}

/* The setting is a list with commas: one value for each poll, and the last for all the rest. */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
  const char *value = get(device, "UTILIZATION");
  for (int i = device->polls++; i && strchr(value, ','); i--) value = strchr(value, ',') + 1;
  utilization->memory = 99;
  return has_mig(device) ? NVML_ERROR_NOT_SUPPORTED : give_number(value, &utilization->gpu);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType,
                                      unsigned *temp) {
  if (sensorType != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return give_number(get(device, "TEMPERATURE"), temp);
}

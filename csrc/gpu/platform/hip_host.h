/* This file has the parts of device.cu that are specific to HIP. */
#ifndef TOTE_GPU_PLATFORM_HIP_HOST_H
#define TOTE_GPU_PLATFORM_HIP_HOST_H

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/gpu.h"

#define TOTE_ARCHITECTURE_SETTING "PYTORCH_ROCM_ARCH"

#ifndef TOTE_TOPOLOGY
#define TOTE_TOPOLOGY "/sys/class/kfd/kfd/topology/nodes/*/properties"
#endif

using tote_properties = hipDeviceProp_t;

/* Returns the architecture of a node in the driver's topology, such as 90010 for gfx90a, or 0 for a
 * CPU. */
static int tote_read_node(const char *path) {
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  static const char key[] = "gfx_target_version ";
  int version = 0;
  for (char line[128]; fgets(line, sizeof line, file);)
    if (strncmp(line, key, sizeof key - 1) == 0)
      version = static_cast<int>(strtol(line + sizeof key - 1, nullptr, 10));
  (void)fclose(file);
  return version;
}

/* Fails if the build has no code for one of the machine's GPUs. The runtime of ROCm 5 aborts the
 * process when it starts and any visible GPU lacks code, as the one in a desktop's CPU may. So this
 * asks the Linux driver first. That lists hidden GPUs too, so a user who has chosen among them is
 * trusted to have chosen one with code. */
static tote_status tote_check_topology() {
  if (getenv("HSA_OVERRIDE_GFX_VERSION") || strstr(TOTE_ARCHITECTURES, "generic")) return TOTE_OK;
  char lacking[32] = "";
  bool has_code = false;
  glob_t nodes = {};
  (void)glob(TOTE_TOPOLOGY, 0, nullptr, &nodes);
  for (size_t i = 0; i < nodes.gl_pathc; i++) {
    const int version = tote_read_node(nodes.gl_pathv[i]);
    if (version <= 0) continue;
    char name[sizeof lacking];
    (void)snprintf(name, sizeof name, "gfx%d%x%x", version / 10000, version / 100 % 100,
                   version % 100);
    if (strstr(TOTE_ARCHITECTURES, name))
      has_code = true;
    else
      memcpy(lacking, name, sizeof name);
  }
  globfree(&nodes);
  const bool chosen = getenv("HIP_VISIBLE_DEVICES") || getenv("ROCR_VISIBLE_DEVICES") ||
                      getenv("CUDA_VISIBLE_DEVICES");
  if (!lacking[0] || (has_code && chosen)) return TOTE_OK;
  return tote_core->fail(TOTE_UNAVAILABLE,
                         "an AMD GPU is %s, and Tote was compiled for " TOTE_ARCHITECTURES
                         "; rebuild it with that card in " TOTE_ARCHITECTURE_SETTING "%s",
                         lacking, has_code ? ", or leave it out of HIP_VISIBLE_DEVICES" : "");
}

/* Counts the GPUs. If there are none, it fails with the likely cause and its remedy. */
static tote_status tote_count_devices(int *count) {
  TOTE_TRY(tote_check_topology());
  const hipError_t error = hipGetDeviceCount(count);
  if (error == hipSuccess && *count > 0) return TOTE_OK;
  (void)hipGetLastError();
  if (error == hipSuccess || error == hipErrorNoDevice)
    return tote_core->fail(TOTE_UNAVAILABLE,
                           "no AMD GPU or no driver was found; check rocminfo, HIP_VISIBLE_DEVICES "
                           "and your access to /dev/kfd");
  return tote_core->fail(TOTE_UNAVAILABLE, "the AMD driver cannot start: %s; check rocminfo",
                         hipGetErrorName(error));
}

/* Returns whether an error means that the build has no code for the GPU. */
static bool tote_means_no_code(hipError_t error) {
  return error == hipErrorNoBinaryForGpu || error == hipErrorInvalidDeviceFunction;
}

/* Returns whether an error leaves the whole process unable to use the GPU. */
static bool tote_is_sticky(hipError_t error) {
  return error == hipErrorIllegalAddress || error == hipErrorLaunchFailure ||
         error == hipErrorAssert;
}

/* Writes the name of a GPU's architecture, such as "gfx90a" for "gfx90a:sramecc+:xnack-". */
static void tote_name_architecture(const tote_properties *card, char *name, size_t size) {
  (void)snprintf(name, size, "%.*s", static_cast<int>(strcspn(card->gcnArchName, ":")),
                 card->gcnArchName);
}

/* Gets the thread's current device, for tote_set_current to restore. Setting a device allocates
 * nothing on it under HIP, so its number is enough. */
static hipError_t tote_get_current(tote_current *current) { return hipGetDevice(current); }
static void tote_set_current(tote_current current) { (void)hipSetDevice(current); }

/* Finds the device that a stream belongs to. */
static hipError_t tote_device_of_stream(hipStream_t stream, int *device) {
  if (stream == hipStreamPerThread) return hipGetDevice(device);
  *device = hipGetStreamDeviceId(stream);
  return *device >= 0 ? hipSuccess : hipErrorInvalidHandle;
}

#endif

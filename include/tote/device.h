/* This header lists and describes the devices that Tote can run on. */
#ifndef TOTE_DEVICE_H
#define TOTE_DEVICE_H

#include "tote/base.h"

/* A back end is a kind of device. The first two values ask Tote to choose one. */
typedef enum tote_backend {
  TOTE_BACKEND_AUTO = 0, /* a GPU if one is usable, else the CPU */
  TOTE_BACKEND_GPU = 1,  /* CUDA or else HIP; an error if neither is usable */
  TOTE_BACKEND_CPU = 2,
  TOTE_BACKEND_CUDA = 3,
  TOTE_BACKEND_HIP = 4
} tote_backend;

/* Returns "auto", "gpu", "cpu", "cuda" or "hip", or "unknown" for any other value. */
TOTE_API const char *tote_backend_name(tote_backend backend);

/* Counts a back end's visible devices. If there are none, the count is 0, the status is
 * TOTE_UNAVAILABLE, and tote_last_error gives the reason. Here and in tote_device_describe, AUTO
 * and GPU stand for the first of CUDA, HIP and (for AUTO) the CPU that has a device. */
TOTE_API tote_status tote_device_count(tote_backend backend, int32_t *count);

/* This struct receives the result of tote_device_describe. */
typedef struct tote_device_info {
  size_t struct_size;
  char name[256];
  char architecture[32]; /* "sm_90", "gfx90a", "x86_64" */
  char bus_id[32];       /* a GPU's PCI address, which also names it in NVML; "" for the CPU */
  int32_t compute_major; /* a GPU's compute capability */
  int32_t compute_minor;
  int64_t total_bytes;
  int64_t free_bytes;
  int64_t cache_bytes; /* the last-level cache; 0 if unknown */
} tote_device_info;

/* Fills in `info` with a device's name, architecture and memory. Devices are numbered from 0.
 * Describing a GPU starts the runtime on it, in order to learn its free memory. */
TOTE_API tote_status tote_device_describe(tote_backend backend, int32_t device,
                                          tote_device_info *info);

#endif

/* This header declares the probe, which finds out what libtote says of each back end and device by
 * creating a context on each. */
#ifndef CLI_PROBE_H
#define CLI_PROBE_H

#include "core/plugin_path.h"
#include "nvml.h"
#include "tote/tote.h"

enum { PROBE_CPU, PROBE_CUDA, PROBE_HIP, PROBE_BACKENDS };
enum { PROBE_MAX_DEVICES = 256 };

typedef struct probed_device {
  bool is_described;
  tote_device_info info;
  char failure[REASON_SIZE]; /* why no context can be created on it, or "" */
} probed_device;

typedef struct probed_backend {
  tote_backend backend;
  char plugin[TOTE_PLUGIN_PATH_SIZE]; /* where it is or would be; "" for the CPU */
  bool is_built, is_loaded;
  char failure[REASON_SIZE]; /* why no device is usable, or "" */
  int32_t count;
  probed_device devices[PROBE_MAX_DEVICES];
} probed_backend;

typedef struct probe {
  probed_backend backends[PROBE_BACKENDS];
  tote_isa isa; /* these two are the CPU's, if it is usable */
  int32_t threads;
  const char *default_backend; /* what a default context uses; NULL if creating one fails */
} probe;

/* Probes every back end and device. When it returns, this process holds nothing on any GPU. */
probe *probe_run(void);

/* Frees the result of probe_run. */
void probe_free(probe *found);

#endif

/* This header declares the queries of NVML, NVIDIA's management library, which is loaded at run
 * time. Unlike CUDA, it starts nothing on a GPU. */
#ifndef CLI_NVML_H
#define CLI_NVML_H

#include <stdbool.h>
#include <stdint.h>

enum { UNKNOWN = -1, REASON_SIZE = 1024 };

/* Holds a GPU's current readings. Each is UNKNOWN if it could not be read. */
typedef struct gpu_readings {
  int64_t total_bytes, free_bytes;
  int64_t utilization; /* percent */
  int64_t temperature; /* Celsius */
} gpu_readings;

#define NO_READINGS ((gpu_readings){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN})

/* Describes one GPU as NVML sees it. A string that could not be read is empty. */
typedef struct nvml_gpu {
  void *handle;
  char name[96], uuid[96], bus_id[32];
  bool is_partitioned; /* by MIG */
  gpu_readings readings;
  const char *fault; /* why NVML cannot reach it, or NULL */
} nvml_gpu;

typedef struct nvml_state {
  char failure[REASON_SIZE]; /* why there is no NVML, or "" */
  char driver[80];
  nvml_gpu *gpus; /* in NVML's order, which is not CUDA's */
  int count;
} nvml_state;

/* Loads NVML, lists the GPUs and takes their readings. If that fails, `nvml->failure` says why. */
void nvml_open(nvml_state *nvml);

/* Takes the readings again. */
void nvml_read(nvml_state *nvml);

/* Shuts NVML down and frees the list of GPUs. */
void nvml_close(nvml_state *nvml);

#endif

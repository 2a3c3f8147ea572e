/* The machine as `tote info` sees it: the library's devices, joined with NVML's. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include "probe.h"

/* A number that is not known is UNKNOWN, and such a text is NULL. */
typedef struct survey_gpu {
  tote_backend backend;
  int64_t device, nvml_index;
  const char *name, *architecture, *uuid, *driver;
  char bus_id[32];     /* as Linux writes it, or "" */
  const char *failure; /* why it is not usable, or NULL */
  bool is_partitioned;
  gpu_readings readings;
} survey_gpu;

typedef struct survey {
  nvml_state nvml;
  probe *probe;
  survey_gpu *gpus; /* CUDA's in its order, then those that only NVML sees, then HIP's */
  int count;
} survey;

/* NVML comes first, so that its readings show no trace of the probe. With `needs_nvml`, the lack
 * of it is a failure, and no GPU is disturbed. */
void survey_open(survey *s, bool needs_nvml);

/* Takes fresh readings, without opening any GPU again. */
void survey_refresh(survey *s);

void survey_close(survey *s);

/* report.c */
enum { LABEL_SIZE = 32 };
/* "cuda:0", or "nvml:2" for a GPU that only NVML sees. */
const char *survey_label(const survey_gpu *gpu, char text[LABEL_SIZE]);
void survey_print_backends(const survey *s);
void survey_print_gpus(const survey *s);
void survey_print_json(const survey *s, bool on_one_line);

/* pick.c: prints the UUIDs of the least busy usable GPUs, or fails. It reorders s->gpus. */
void survey_pick(survey *s, int64_t wanted);

#endif

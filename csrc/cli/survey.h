/* This header declares the survey that `tote info` prints: the devices that libtote sees, joined
 * with those that NVML sees. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include "probe.h"

/* Describes one GPU. An unknown number is UNKNOWN, and an unknown string is NULL. */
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

/* Surveys the machine. It reads NVML first, so that the readings show no trace of the probe. With
 * `needs_nvml`, it exits before touching any GPU if NVML is missing. */
void survey_open(survey *s, bool needs_nvml);

/* Takes fresh readings, without opening any GPU again. */
void survey_refresh(survey *s);

/* Frees a survey. */
void survey_close(survey *s);

/* ---- report.c */

enum { LABEL_SIZE = 32 };

/* Writes and returns a GPU's label: "cuda:0", or "nvml:2" for a GPU that only NVML sees. */
const char *survey_label(const survey_gpu *gpu, char text[LABEL_SIZE]);

/* Prints the version, and a line for each back end and for NVML. */
void survey_print_backends(const survey *s);

/* Prints a table of the GPUs. */
void survey_print_gpus(const survey *s);

/* Prints the whole survey as one JSON object. */
void survey_print_json(const survey *s, bool on_one_line);

/* Prints the UUIDs of the `wanted` least busy usable GPUs, or exits if there are too few. It
 * reorders s->gpus. It is in pick.c. */
void survey_pick(survey *s, int64_t wanted);

#endif

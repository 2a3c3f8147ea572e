/* This file gives the memory traffic of kernels, in the build of the plug-in that counts it. */
#ifndef TOTE_SIMT_TRAFFIC_H
#define TOTE_SIMT_TRAFFIC_H

#include "tote/base.h"

/* A sector is 32 aligned bytes of device memory. A request is one load or store of a warp. */
typedef struct simt_traffic {
  int64_t requests;
  int64_t requested; /* the sectors of each request, added up */
  int64_t touched;   /* the same, less those that the warp has read, or written, before */
  /* The sectors that each launch's busiest block requests, and its average block, added up. */
  double busiest, average;
} simt_traffic;

/* Returns the traffic of the kernels that have run since the last call. */
TOTE_API simt_traffic simt_take_traffic(void);

#endif

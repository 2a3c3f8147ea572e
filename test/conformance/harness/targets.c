/* This file lists the back ends and instruction sets that the conformance suite runs on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

int list_targets(target targets[MAX_TARGETS]) {
  const char *name = getenv("TOTE_TEST_BACKEND");
  int count = 0;
  if (!name || !*name || !strcmp(name, "cpu")) {
#if defined(__aarch64__)
    const tote_isa isas[] = {TOTE_ISA_PORTABLE, TOTE_ISA_NEON};
#else
    const tote_isa isas[] = {TOTE_ISA_PORTABLE, TOTE_ISA_AVX2, TOTE_ISA_AVX512};
#endif
    for (; count < COUNT(isas); count++)
      targets[count] = (target){tote_isa_name(isas[count]), TOTE_BACKEND_CPU, isas[count]};
    return count;
  }
  const tote_backend gpus[] = {TOTE_BACKEND_CUDA, TOTE_BACKEND_HIP, TOTE_BACKEND_GPU};
  for (int i = 0; i < COUNT(gpus); i++)
    if (!strcmp(name, tote_backend_name(gpus[i])))
      targets[count++] = (target){name, gpus[i], TOTE_ISA_AUTO};
  if (!count) fprintf(stderr, "TOTE_TEST_BACKEND is \"%s\"; use cpu, cuda, hip or gpu\n", name);
  return count;
}

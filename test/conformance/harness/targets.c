/* What the conformance suite runs on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

int list_targets(target targets[MAX_TARGETS]) {
  const char *name = getenv("TOTE_TEST_BACKEND");
  int count = 0;
  if (!name || !*name || !strcmp(name, "cpu")) {
    for (tote_isa isa = TOTE_ISA_PORTABLE; isa <= TOTE_ISA_AVX512; isa++)
      targets[count++] = (target){tote_isa_name(isa), TOTE_BACKEND_CPU, isa};
    return count;
  }
  const tote_backend gpus[] = {TOTE_BACKEND_CUDA, TOTE_BACKEND_HIP, TOTE_BACKEND_GPU};
  for (int i = 0; i < COUNT(gpus); i++)
    if (!strcmp(name, tote_backend_name(gpus[i])))
      targets[count++] = (target){name, gpus[i], TOTE_ISA_AUTO};
  if (!count) fprintf(stderr, "TOTE_TEST_BACKEND is \"%s\"; use cpu, cuda, hip or gpu\n", name);
  return count;
}

/* The kernel that encodes, decodes or measures rows. */
#ifndef TOTE_CPU_KERNELS_CODING_H
#define TOTE_CPU_KERNELS_CODING_H

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"
#include "rules/codecs.h"

TOTE_RULE tote_fault code_groups(tote_scheme scheme, tote_action action, tote_type type,
                                 const tote_coding_job *shared, tote_groups groups) {
  /* A copy, which the compiler knows that no store can change. */
  tote_coding_job job = *shared;
  job.scheme = scheme;
  job.action = action;
  job.value_type = type;
  int64_t row = groups.first / job.groups, group = groups.first % job.groups;
  for (int64_t n = groups.first; n < groups.end; n++) {
    if ((tote_byte_row(&job, row) & groups.mask) == groups.match) {
      const tote_unit_place place = tote_place_of(&job, row, group);
      const float refused = tote_code(scheme, &job, place, tote_span_of(place.width));
      if (TOTE_UNLIKELY(refused != 0.0f)) return tote_value_fault(shared, row, refused);
    }
    if (++group == job.groups) {
      group = 0;
      row++;
    }
  }
  return tote_no_fault();
}

TOTE_RULE tote_fault code(tote_scheme scheme, const tote_coding_job *job, tote_groups groups) {
  const bool common = scheme <= TOTE_SCHEME_INT2 && job->value_type == TOTE_FP32;
  if (common && job->action == TOTE_ENCODE)
    return code_groups(scheme, TOTE_ENCODE, TOTE_FP32, job, groups);
  if (common && job->action == TOTE_DECODE)
    return code_groups(scheme, TOTE_DECODE, TOTE_FP32, job, groups);
  return code_groups(scheme, job->action, job->value_type, job, groups);
}

#endif

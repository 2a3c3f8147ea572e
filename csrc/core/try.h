/* Defines the macro with which a function passes a failure up to its caller. */
#ifndef TOTE_CORE_TRY_H
#define TOTE_CORE_TRY_H

#include "tote/base.h"

/* Evaluates `call`, and returns its status from the enclosing function unless that is TOTE_OK. */
#define TOTE_TRY(call)                                                                             \
  do {                                                                                             \
    const tote_status tote_tried = (call);                                                         \
    if (tote_tried != TOTE_OK) return tote_tried;                                                  \
  } while (0)

#endif

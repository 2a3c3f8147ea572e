/* This header lets one tensor, the holder, stand for a list of tensors in many calls. PyTorch
 * converts each tensor of a list argument several times, which takes longer than a small lookup.
 *
 * A holder refers to the tensors themselves, and not to their memory. So each call sees the
 * storage, shape and type that they have at that time. */
#ifndef TOTE_TORCH_HELD_H
#define TOTE_TORCH_HELD_H

#include "call.h"

/* Returns the tensors of a holder that the operator `hold` has made. */
tensors held_by(call *c, const tensor *holder);

#endif

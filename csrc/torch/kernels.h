/* This header has what the kernels of FBGEMM's operators need beyond those of Tote's own. */
#ifndef TOTE_TORCH_SHARED_KERNELS_H
#define TOTE_TORCH_SHARED_KERNELS_H

#include "torch_kernels.h"

/* Does what op_quantize() does, but gives the encoded rows this dtype. */
tensor *quantize_as(call *c, int32_t dtype, quantize_args a);

/* Does what op_select_segments() does, but writes into those of its results that are given. */
tuple select_segments_into(call *c, select_segments_args a, tuple given);

/* Does what op_dense_to_jagged() does, and also adds `second`, which is shaped as `a.dense`. */
tensor *dense_to_jagged_plus(call *c, dense_to_jagged_args a, tensor *second);

/* Returns the elements of some tensors of one dtype, one after another. */
tensor *joined(call *c, tensors parts);

#endif

/* Finds the tensors in a file that torch.save wrote. It reads the pickle, and runs none of it. */
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include "archive.h"
#include "tote/tote.h"

typedef struct saved_tensor {
  int rank;
  int64_t count;        /* along the last dimension */
  int64_t element_size; /* 0 unless it is a contiguous run of int32 or int64 */
  file_span elements;
} saved_tensor;

/* Reads up to `most` tensors from the start of the saved tuple or list. */
void tensors_read(file_span archive, saved_tensor *tensors, int most);

int64_t tensor_at(const saved_tensor *tensor, int64_t index);

#endif

/* Finds the tensors in a file that torch.save wrote. It reads the pickle, and runs none of it. */
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include "span.h"
#include "tote/tote.h"

typedef struct saved_tensor {
  int rank;
  int64_t count;        /* This is the size of the last dimension. */
  int64_t element_size; /* It is 0 unless the tensor is a contiguous run of int32 or int64. */
  file_span elements;
  void *storage; /* It holds the elements, and the caller frees it. */
} saved_tensor;

/* Reads up to `most` tensors from the start of the saved tuple or list. */
void tensors_read(const char *path, saved_tensor *tensors, int most);

int64_t tensor_at(const saved_tensor *tensor, int64_t index);

#endif

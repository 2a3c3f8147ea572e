/* Times cuDNN's tensor transform as a peer for the uniform recat. */
#include <cudnn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "console.h"

static void require_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN: %s", cudnnGetErrorString(status));
}

static void require_equal(tote_context *context, tote_buffer ours, tote_buffer theirs) {
  const int64_t bytes = ours.count * tote_type_size(ours.type);
  char *host = allocate(bytes, 2);
  require(tote_copy(context, host, ours.data, bytes));
  require(tote_copy(context, host + bytes, theirs.data, bytes));
  if (memcmp(host, host + bytes, (size_t)bytes)) fail("the recats of Tote and cuDNN differ");
  free(host);
}

void time_cudnn_recat(bench_trial *trial, tote_view input, tote_buffer expected) {
  if (input.count > INT_MAX) {
    note("cuDNN is not timed, as it takes fewer than 2^31 elements");
    return;
  }
  /* It starts on the first device and the default stream, as the context does. */
  cudnnHandle_t handle;
  const cudnnStatus_t started = cudnnCreate(&handle);
  if (started != CUDNN_STATUS_SUCCESS) {
    note("cuDNN is not timed, as it cannot start: %s", cudnnGetErrorString(started));
    return;
  }
  const int ranks = (int)trial->ranks, batch = (int)trial->batch;
  const int columns = (int)input.count / ranks / batch;
  cudnnTensorDescriptor_t from, to;
  require_cudnn(cudnnCreateTensorDescriptor(&from));
  require_cudnn(cudnnCreateTensorDescriptor(&to));
  require_cudnn(cudnnSetTensor4dDescriptorEx(from, CUDNN_DATA_FLOAT, ranks, batch, 1, columns,
                                             columns, ranks * columns, columns, 1));
  require_cudnn(cudnnSetTensor4dDescriptorEx(to, CUDNN_DATA_FLOAT, ranks, batch, 1, columns,
                                             batch * columns, columns, columns, 1));
  tote_buffer output;
  require(tote_alloc(trial->context, TOTE_FP32, input.count, &output));
  const float one = 1, zero = 0;
  while (trial_next(trial, &trial->cudnn))
    require_cudnn(cudnnTransformTensor(handle, &one, from, input.data, &zero, to, output.data));
  require_equal(trial->context, expected, output);

  tote_free(trial->context, &output);
  cudnnDestroyTensorDescriptor(from);
  cudnnDestroyTensorDescriptor(to);
  cudnnDestroy(handle);
}

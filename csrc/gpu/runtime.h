/* This file declares what the files that call the CUDA or HIP runtime share. Kernels need only
 * gpu.h. */
#ifndef TOTE_GPU_RUNTIME_H
#define TOTE_GPU_RUNTIME_H

#include "gpu/gpu.h"

using tote_error = TOTE_GPU(Error_t);
using tote_stream = TOTE_GPU(Stream_t);

/* Returns a context's stream. The handle 1, StreamLegacy, is another name for NULL, and becomes
 * NULL here because parts of HIP take it for an address. */
static inline tote_stream tote_stream_of(const tote_context *context) {
  void *stream = context->options.stream;
  return static_cast<tote_stream>(reinterpret_cast<uintptr_t>(stream) == 1 ? nullptr : stream);
}

/* Returns TOTE_OK if `error` is a success. Otherwise it returns `status`, with a message that
 * begins "could not <action>". */
tote_status tote_gpu_check(tote_error error, const char *action,
                           tote_status status = TOTE_DEVICE_ERROR);

/* Makes a device current while it lives, and then leaves the thread as it was found. */
class tote_device_scope {
public:
  explicit tote_device_scope(int device);
  ~tote_device_scope();
  tote_device_scope(const tote_device_scope &) = delete;
  tote_device_scope &operator=(const tote_device_scope &) = delete;

  bool entered() const { return error == TOTE_GPU(Success); }
  tote_status check(tote_status status = TOTE_DEVICE_ERROR) const {
    return tote_gpu_check(error, "use the GPU", status);
  }

private:
  tote_current previous{};
  TOTE_GPU(StreamCaptureMode) capture_mode = TOTE_GPU(StreamCaptureModeRelaxed);
  tote_error error;
  bool restores;
};

/* Calls `function` with the device of a context or a pipeline current. It wraps the entries of the
 * back end's tables. */
template <auto function, typename Owner, typename... Arguments>
tote_status tote_on_device(Owner *owner, Arguments... arguments) {
  const tote_context *context = nullptr;
  if constexpr (std::is_same_v<Owner, tote_context>)
    context = owner;
  else
    context = owner->context;
  const tote_device_scope scope(context->options.device);
  TOTE_TRY(scope.check());
  return function(owner, arguments...);
}

/* Allocates device memory. If there is too little, the message says how much would fit. */
tote_status tote_gpu_allocate(int32_t device, int64_t bytes, void **data);
/* Frees device or managed memory, after the device's work has finished. */
void tote_gpu_release(int32_t device, void *data, int64_t bytes);
/* Allocates managed memory that stays on the host, and that the device reads in place. */
tote_status tote_gpu_allocate_managed(int32_t device, int64_t bytes, void **data);

/* Creates the fence that orders the calls on one cache (cache_fence.cu). */
tote_status tote_gpu_create_cache_fence(int32_t device, void **cache_fence);
/* Destroys a fence. */
void tote_gpu_destroy_cache_fence(int32_t device, void *cache_fence);
/* Locks the fence, and makes the context's stream wait for the last call that signalled it. */
tote_status tote_gpu_fence_wait(tote_context *context, void *cache_fence);
/* Marks the end of this call's work, and unlocks the fence. Returns `status`, which is the call's,
 * unless that is TOTE_OK and the marking fails. */
tote_status tote_gpu_fence_signal(tote_context *context, void *cache_fence, tote_status status);

/* Counts the GPUs, or fails with the reason why there are none. */
tote_status tote_gpu_count(int32_t *count);
/* Fills in a GPU's name, architecture and memory. */
tote_status tote_gpu_describe(int32_t device, tote_device_info *info);
/* Checks that this build can run on the context's device, which must be current, and that the
 * context's stream belongs to that device. It also counts the device's multiprocessors. */
tote_status tote_gpu_check_device(const tote_context *context, int *multiprocessors);

#endif

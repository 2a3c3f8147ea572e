/* What the files that talk to the GPU's runtime share. Kernels need only gpu.h. */
#ifndef TOTE_GPU_RUNTIME_H
#define TOTE_GPU_RUNTIME_H

#include "gpu/gpu.h"

using tote_error = TOTE_GPU(Error_t);
using tote_stream = TOTE_GPU(Stream_t);

/* The handle 1, StreamLegacy, is another name for NULL. Parts of HIP take it for an address. */
static inline tote_stream tote_stream_of(const tote_context *context) {
  void *stream = context->options.stream;
  return static_cast<tote_stream>(reinterpret_cast<uintptr_t>(stream) == 1 ? nullptr : stream);
}

/* TOTE_OK, or `status` with a message that begins "could not <action>". */
tote_status tote_gpu_check(tote_error error, const char *action,
                           tote_status status = TOTE_DEVICE_ERROR);

/* Makes a device current, and leaves the thread as it was found. */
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

/* An entry of a table, which runs `function` with the device of a context or a chain current. */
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

/* memory.cu */
tote_status tote_gpu_allocate(int32_t device, int64_t bytes, void **data);
void tote_gpu_release(int32_t device, void *data, int64_t bytes);
tote_status tote_gpu_allocate_managed(int32_t device, int64_t bytes, void **data);

/* cache_fence.cu */
tote_status tote_gpu_create_cache_fence(int32_t device, void **cache_fence);
void tote_gpu_destroy_cache_fence(int32_t device, void *cache_fence);
/* Work queued between these two follows that of the turn before. The second passes `status` on. */
tote_status tote_gpu_fence_wait(tote_context *context, void *cache_fence);
tote_status tote_gpu_fence_signal(tote_context *context, void *cache_fence, tote_status status);

/* device.cu */
tote_status tote_gpu_count(int32_t *count);
tote_status tote_gpu_describe(int32_t device, tote_device_info *info);
/* Can this build run on the context's device, which is current, and is the stream that device's? */
tote_status tote_gpu_check_device(const tote_context *context, int *multiprocessors);

#endif

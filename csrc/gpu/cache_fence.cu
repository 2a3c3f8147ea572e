/* This file keeps the calls on one cache in order, across streams and threads. Each call waits for
 * an event that the call before it recorded, and holds a mutex while it queues its work. */
#include <pthread.h>
#include <stdlib.h>

#include "gpu/runtime.h"

struct fence_state {
  pthread_mutex_t lock;
  TOTE_GPU(Event_t) done; /* recorded after the latest call's work */
};

tote_status tote_gpu_create_cache_fence(int32_t device, void **cache_fence) {
  const tote_device_scope scope(device);
  TOTE_TRY(scope.check());
  auto *fence = static_cast<fence_state *>(calloc(1, sizeof(fence_state)));
  if (!fence)
    return tote_core->fail(TOTE_OUT_OF_MEMORY,
                           "no host memory for a cache; free some and try again");
  const tote_status status =
      tote_gpu_check(TOTE_GPU(EventCreateWithFlags)(&fence->done, TOTE_GPU(EventDisableTiming)),
                     "create an event");
  if (status != TOTE_OK) {
    free(fence);
    return status;
  }
  (void)pthread_mutex_init(&fence->lock, nullptr);
  *cache_fence = fence;
  return TOTE_OK;
}

void tote_gpu_destroy_cache_fence(int32_t device, void *cache_fence) {
  const tote_device_scope scope(device);
  auto *fence = static_cast<fence_state *>(cache_fence);
  if (!scope.entered() || TOTE_GPU(EventDestroy)(fence->done) != TOTE_GPU(Success))
    (void)TOTE_GPU(GetLastError)();
  (void)pthread_mutex_destroy(&fence->lock);
  free(fence);
}

tote_status tote_gpu_fence_wait(tote_context *context, void *cache_fence) {
  auto *fence = static_cast<fence_state *>(cache_fence);
  (void)pthread_mutex_lock(&fence->lock);
  const tote_status status = tote_gpu_check(
      TOTE_GPU(StreamWaitEvent)(tote_stream_of(context), fence->done, 0), "wait for the cache");
  if (status != TOTE_OK) (void)pthread_mutex_unlock(&fence->lock);
  return status;
}

tote_status tote_gpu_fence_signal(tote_context *context, void *cache_fence, tote_status status) {
  auto *fence = static_cast<fence_state *>(cache_fence);
  const tote_error error = TOTE_GPU(EventRecord)(fence->done, tote_stream_of(context));
  (void)pthread_mutex_unlock(&fence->lock);
  return status == TOTE_OK ? tote_gpu_check(error, "record an event") : status;
}

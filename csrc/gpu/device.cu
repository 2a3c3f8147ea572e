/* This file finds GPUs, says why one cannot be used, and makes one current. */
#include "gpu/runtime.h"

#ifdef TOTE_PLATFORM_HIP
#include "gpu/platform/hip_host.h"
#else
#include "gpu/platform/cuda_host.h"
#endif

tote_status tote_gpu_check(tote_error error, const char *action, tote_status status) {
  if (error == TOTE_GPU(Success)) return TOTE_OK;
  /* Clear the error, or it would pass for the failure of a later call, or of the application. */
  (void)TOTE_GPU(GetLastError)();
  return tote_core->fail(status, "could not %s: %s (%s)%s", action, TOTE_GPU(GetErrorString)(error),
                         TOTE_GPU(GetErrorName)(error),
                         tote_is_sticky(error)
                             ? "; some earlier kernel of this process failed, and the process "
                               "must restart. Check that every array is in this GPU's memory"
                         : error == TOTE_GPU(ErrorMemoryAllocation) ? "; free some and try again"
                                                                    : "");
}

/* The scope also relaxes the thread's capture mode. In the default mode, an allocation or a wait
 * here would break a graph that the application is capturing on some other stream, even in another
 * thread. */
tote_device_scope::tote_device_scope(int device)
    : error(tote_get_current(&previous)), restores(error == TOTE_GPU(Success)) {
  if (restores) error = TOTE_GPU(SetDevice)(device);
  if (entered()) (void)TOTE_GPU(ThreadExchangeStreamCaptureMode)(&capture_mode);
}

tote_device_scope::~tote_device_scope() {
  if (entered()) (void)TOTE_GPU(ThreadExchangeStreamCaptureMode)(&capture_mode);
  if (restores) tote_set_current(previous);
}

tote_status tote_gpu_count(int32_t *count) {
  int found = 0;
  TOTE_TRY(tote_count_devices(&found));
  *count = found;
  return TOTE_OK;
}

static tote_status get_properties(int device, tote_properties *card) {
  return tote_gpu_check(TOTE_GPU(GetDeviceProperties)(card, device), "describe the GPU",
                        TOTE_UNAVAILABLE);
}

tote_status tote_gpu_describe(int32_t device, tote_device_info *info) {
  tote_properties card;
  TOTE_TRY(get_properties(device, &card));
  (void)snprintf(info->name, sizeof info->name, "%s", card.name);
  tote_name_architecture(&card, info->architecture, sizeof info->architecture);
  TOTE_TRY(tote_gpu_check(TOTE_GPU(DeviceGetPCIBusId)(info->bus_id, sizeof info->bus_id, device),
                          "find the GPU's bus address"));
  info->compute_major = card.major;
  info->compute_minor = card.minor;
  info->total_bytes = static_cast<int64_t>(card.totalGlobalMem);
  info->cache_bytes = card.l2CacheSize;

  /* A GPU that is full, or that another process holds exclusively, has no memory to offer. */
  const tote_device_scope scope(device);
  size_t free_bytes = 0, total_bytes = 0;
  if (!scope.entered() || TOTE_GPU(MemGetInfo)(&free_bytes, &total_bytes) != TOTE_GPU(Success)) {
    (void)TOTE_GPU(GetLastError)();
    free_bytes = 0;
  }
  info->free_bytes = static_cast<int64_t>(free_bytes);
  return TOTE_OK;
}

/* This kernel does nothing and is never launched. check_code only loads it. */
static __global__ void probe() {}

/* Checks that the build has code for a GPU. The runtime knows best which machine code or PTX suits
 * it, so this has the runtime load a kernel. */
static tote_status check_code(int device, const tote_properties *card) {
  TOTE_GPU(FuncAttributes) attributes;
  const tote_error error =
      TOTE_GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void *>(probe));
  if (!tote_means_no_code(error))
    return tote_gpu_check(error, "load Tote's kernels", TOTE_UNAVAILABLE);
  (void)TOTE_GPU(GetLastError)();
  char architecture[32];
  tote_name_architecture(card, architecture, sizeof architecture);
  if (card->major < 7)
    return tote_core->fail(TOTE_UNAVAILABLE,
                           "GPU %d (%s, %s) is too old; Tote needs compute capability 7.0 or later",
                           device, card->name, architecture);
  return tote_core->fail(TOTE_UNAVAILABLE,
                         "GPU %d (%s) is %s, and Tote was compiled for " TOTE_ARCHITECTURES
                         " (%s); rebuild it with that card in " TOTE_ARCHITECTURE_SETTING
                         ", and a toolkit that supports it",
                         device, card->name, architecture, TOTE_GPU(GetErrorName)(error));
}

/* Checks that the context's stream belongs to its device. */
static tote_status check_stream(const tote_context *context) {
  if (!tote_stream_of(context)) return TOTE_OK;
  int owner = 0;
  TOTE_TRY(tote_gpu_check(tote_device_of_stream(tote_stream_of(context), &owner),
                          "use options.stream", TOTE_INVALID_ARGUMENT));
  if (owner == context->options.device) return TOTE_OK;
  return tote_core->fail(TOTE_INVALID_ARGUMENT,
                         "options.stream belongs to GPU %d, but options.device is %d; create the "
                         "stream while that device is current",
                         owner, context->options.device);
}

tote_status tote_gpu_check_device(const tote_context *context, int *multiprocessors) {
  tote_properties card;
  TOTE_TRY(get_properties(context->options.device, &card));
  *multiprocessors = card.multiProcessorCount;
  TOTE_TRY(check_code(context->options.device, &card));
  return check_stream(context);
}

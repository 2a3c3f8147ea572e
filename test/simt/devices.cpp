/* This file emulates the devices, each thread's current device, and errors. Two environment
 * variables cause failures. SIMT_CARD, such as 61, makes the devices GPUs of that compute
 * capability, for which the build has no code. SIMT_MISALIGNED acts as if an earlier kernel had
 * failed on a misaligned address. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <utility>

#include "emulator.h"

namespace simt {
namespace {

std::recursive_mutex mutex;
thread_local int current = -1;
thread_local Error last_error = SIMT(Success);

Error check_device(int device) {
  return device >= 0 && device < DEVICES ? SIMT(Success) : failed(SIMT(ErrorInvalidDevice));
}

} // namespace

Usage used;

Lock::Lock() : lock_guard(mutex) {}

Usage usage() {
  const Lock lock;
  return used;
}

int current_device() {
  if (current < 0) (void)SIMT(SetDevice)(0);
  return current;
}

Error failed(Error error) { return last_error = error; }

void stop(const char *format, ...) { /* NOLINT(cert-dcl50-cpp): printf's formats get checked */
  va_list arguments;
  va_start(arguments, format);
  fputs("SIMT emulator: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  abort();
}

} // namespace simt

using namespace simt;

Error SIMT(GetLastError)() { return std::exchange(last_error, SIMT(Success)); }

const char *SIMT(GetErrorName)(Error error) {
#define NAME_OF(name) SIMT_LINE(SIMT(name)),
  static const char *const names[] = {SIMT_EACH_ERROR(NAME_OF)};
  return names[error];
}

const char *SIMT(GetErrorString)(Error /* error */) { return "the emulator refused"; }

Error SIMT(GetDeviceCount)(int *count) {
  *count = DEVICES;
  return SIMT(Success);
}

Error SIMT(GetDevice)(int *device) {
  *device = current < 0 ? 0 : current;
  return SIMT(Success);
}

Error SIMT(SetDevice)(int device) {
  const Lock lock;
  SIMT_TRY(check_device(device));
  current = device;
  used.selections[device]++;
  return SIMT(Success);
}

Error SIMT(GetDeviceProperties)(Properties *card, int device) {
  SIMT_TRY(check_device(device));
  const char *other = getenv("SIMT_CARD");
  const int capability = other ? static_cast<int>(strtol(other, nullptr, 10)) : 90;
  *card = {"SIMT emulator, warp " SIMT_LINE(SIMT_WARP),
           "gfx90a:xnack-",
           DEVICE_BYTES,
           capability / 10,
           capability % 10,
           1 << 20,
           2};
  return SIMT(Success);
}

Error SIMT(DeviceGetPCIBusId)(char *id, int size, int device) {
  SIMT_TRY(check_device(device));
  snprintf(id, size, "0000:%02X:00.0", device + 1);
  return SIMT(Success);
}

Error SIMT(FuncGetAttributes)(SIMT(FuncAttributes) * /* attributes */, const void * /* kernel */) {
  if (getenv("SIMT_MISALIGNED")) return failed(SIMT(ErrorMisalignedAddress));
  return getenv("SIMT_CARD") ? failed(SIMT(ErrorNoKernelImageForDevice)) : SIMT(Success);
}

#ifdef TOTE_PLATFORM_HIP

int hipGetStreamDeviceId(hipStream_t stream) {
  const Lock lock;
  return device_of(stream);
}

#else

/* A driver's context is the address of its device's count in `used`. */

extern "C" SIMT_API int cuCtxGetCurrent(int64_t **context) {
  *context = current < 0 ? nullptr : &used.selections[current];
  return 0;
}

extern "C" SIMT_API int cuCtxSetCurrent(const int64_t *context) {
  current = context ? static_cast<int>(context - used.selections) : -1;
  return 0;
}

extern "C" SIMT_API int cuStreamGetCtx(cudaStream_t stream, int64_t **context) {
  const Lock lock;
  if (device_of(stream) < 0) return 400;
  *context = &used.selections[device_of(stream)];
  return 0;
}

cudaError_t cudaDriverGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

#endif

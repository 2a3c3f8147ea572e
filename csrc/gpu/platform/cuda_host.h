/* This file has the parts of device.cu that are specific to CUDA. */
#ifndef TOTE_GPU_PLATFORM_CUDA_HOST_H
#define TOTE_GPU_PLATFORM_CUDA_HOST_H

#include <dlfcn.h>
#include <stdio.h>

#include <initializer_list>

#include "gpu/gpu.h"

#define TOTE_ARCHITECTURE_SETTING "CMAKE_CUDA_ARCHITECTURES"

#ifndef TOTE_DRIVER
#define TOTE_DRIVER "libcuda.so.1"
#endif

using tote_properties = cudaDeviceProp;

/* Counts the GPUs. If there are none, it fails with the likely cause and its remedy. */
static tote_status tote_count_devices(int *count) {
  const cudaError_t error = cudaGetDeviceCount(count);
  if (error == cudaSuccess && *count > 0) return TOTE_OK;
  (void)cudaGetLastError();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess) driver = 0;
  if (error == cudaErrorStubLibrary)
    return tote_core->fail(TOTE_UNAVAILABLE, "libcuda.so.1 is the toolkit's stub, not a driver; "
                                             "take its `stubs` folder out of LD_LIBRARY_PATH");
  if (error == cudaErrorInsufficientDriver && driver == 0)
    return tote_core->fail(TOTE_UNAVAILABLE,
                           "no NVIDIA driver is installed (libcuda.so.1 was not found); use a "
                           "machine with a GPU, or give the container access to one");
  if (error == cudaErrorInsufficientDriver)
    return tote_core->fail(TOTE_UNAVAILABLE,
                           "the NVIDIA driver is too old: it supports CUDA %d.%d, and Tote was "
                           "built with %d.%d; update it, or rebuild Tote with an older toolkit",
                           driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                           CUDART_VERSION % 1000 / 10);
  if (error == cudaSuccess || error == cudaErrorNoDevice)
    return tote_core->fail(TOTE_UNAVAILABLE, "the NVIDIA driver sees no GPU; check nvidia-smi, "
                                             "CUDA_VISIBLE_DEVICES and what the job asked for");
  return tote_core->fail(TOTE_UNAVAILABLE,
                         "the NVIDIA driver cannot start: %s (%s); check nvidia-smi, and do not "
                         "fork a process that has used CUDA",
                         cudaGetErrorString(error), cudaGetErrorName(error));
}

/* Returns whether an error means that the build has no code for the GPU. */
static bool tote_means_no_code(cudaError_t error) {
  return error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
         error == cudaErrorUnsupportedPtxVersion;
}

/* Returns whether an error leaves the whole process unable to use the GPU. */
static bool tote_is_sticky(cudaError_t error) {
  for (const cudaError_t sticky :
       {cudaErrorIllegalAddress, cudaErrorMisalignedAddress, cudaErrorInvalidAddressSpace,
        cudaErrorIllegalInstruction, cudaErrorInvalidPc, cudaErrorHardwareStackError,
        cudaErrorLaunchFailure, cudaErrorLaunchTimeout, cudaErrorAssert})
    if (error == sticky) return true;
  return false;
}

/* Writes the name of a GPU's architecture, such as "sm_90". */
static void tote_name_architecture(const tote_properties *card, char *name, size_t size) {
  (void)snprintf(name, size, "sm_%d%d", card->major, card->minor);
}

/* Returns a function of the driver, which counting the devices has loaded, or NULL. Before CUDA
 * 12.5, the runtime's own way to ask fails under a driver of an earlier minor version, on which all
 * else works. */
template <typename Function> static Function *tote_driver_function(const char *name) {
  void *driver = dlopen(TOTE_DRIVER, RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Function *>(driver ? dlsym(driver, name) : nullptr);
}

/* Gets the thread's current driver context, for tote_set_current to restore. A device's number
 * would not do: a thread with no context reads as device 0, and setting that number again would
 * start a context, of hundreds of megabytes, on a GPU that may be another job's. */
static cudaError_t tote_get_current(tote_current *current) {
  static auto *const get = tote_driver_function<int(void **)>("cuCtxGetCurrent");
  return get && get(current) == 0 ? cudaSuccess : cudaErrorInitializationError;
}

static void tote_set_current(tote_current current) {
  static auto *const set = tote_driver_function<int(void *)>("cuCtxSetCurrent");
  if (set) (void)set(current);
}

/* Finds the device that a stream belongs to. cudaStreamGetDevice came only with CUDA 12.8, and
 * would invalidate a graph capture. */
static cudaError_t tote_device_of_stream(cudaStream_t stream, int *device) {
  static auto *const get = tote_driver_function<int(cudaStream_t, void **)>("cuStreamGetCtx");
  tote_current current = nullptr, owner = nullptr;
  if (tote_get_current(&current) != cudaSuccess || !get || get(stream, &owner) != 0)
    return cudaErrorInvalidResourceHandle;
  if (owner == current) return cudaGetDevice(device);
  tote_set_current(owner);
  const cudaError_t error = cudaGetDevice(device);
  tote_set_current(current);
  return error;
}

#endif

/* This file allocates, frees and fills device memory, and the managed memory of tables that are
 * kept on the host. */
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/runtime.h"

tote_status tote_gpu_allocate(int32_t device, int64_t bytes, void **data) {
  const tote_device_scope scope(device);
  TOTE_TRY(scope.check());
  const tote_error error = TOTE_GPU(Malloc)(data, static_cast<size_t>(bytes));
  if (error == TOTE_GPU(Success)) return TOTE_OK;
  *data = nullptr;
  if (error != TOTE_GPU(ErrorMemoryAllocation)) return tote_gpu_check(error, "allocate memory");
  (void)TOTE_GPU(GetLastError)();
  size_t free_bytes = 0, total_bytes = 0;
  TOTE_TRY(tote_gpu_check(TOTE_GPU(MemGetInfo)(&free_bytes, &total_bytes), "allocate memory",
                          TOTE_OUT_OF_MEMORY));
  const double gib = 1 << 30;
  return tote_core->fail(
      TOTE_OUT_OF_MEMORY,
      "GPU %d is out of memory: %" PRId64 " bytes (%.2f GiB) were wanted, and at most "
      "%zu (%.2f GiB) of its %.2f GiB would fit; use fewer rows, TOTE_PLACE_CACHED, 16-bit tables, "
      "a row-wise optimizer or a smaller batch",
      device, bytes, static_cast<double>(bytes) / gib, free_bytes,
      static_cast<double>(free_bytes) / gib, static_cast<double>(total_bytes) / gib);
}

/* Both runtimes wait for the device's work before they free. */
void tote_gpu_release(int32_t device, void *data, int64_t /* bytes */) {
  const tote_device_scope scope(device);
  if (!scope.entered() || TOTE_GPU(Free)(data) != TOTE_GPU(Success)) (void)TOTE_GPU(GetLastError)();
}

/* Advises the runtime to keep managed memory on the host and map it for the GPU, so that a lookup
 * moves one row and faults in no page. Where the system takes no advice, as under WSL, the memory
 * still works. */
static void advise(void *data, size_t bytes, int device) {
#if defined(CUDART_VERSION) && CUDART_VERSION >= 13000
  const cudaMemLocation host = {cudaMemLocationTypeHost, 0},
                        gpu = {cudaMemLocationTypeDevice, device};
#else
  const int host = TOTE_GPU(CpuDeviceId), gpu = device;
#endif
  (void)TOTE_GPU(MemAdvise)(data, bytes, TOTE_GPU(MemAdviseSetPreferredLocation), host);
  (void)TOTE_GPU(MemAdvise)(data, bytes, TOTE_GPU(MemAdviseSetAccessedBy), gpu);
  (void)TOTE_GPU(GetLastError)();
  /* A fork, as for a data loader, would undo the GPU's mapping. */
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = -reinterpret_cast<uintptr_t>(data) % page;
  if (bytes > lead)
    (void)madvise(static_cast<char *>(data) + lead, (bytes - lead) / page * page, MADV_DONTFORK);
}

tote_status tote_gpu_allocate_managed(int32_t device, int64_t bytes, void **data) {
  const tote_device_scope scope(device);
  TOTE_TRY(scope.check());
  const auto size = static_cast<size_t>(bytes);
  void *made = nullptr;
  const tote_error error = TOTE_GPU(MallocManaged)(&made, size, TOTE_GPU(MemAttachGlobal));
  TOTE_TRY(tote_gpu_check(error, "allocate managed memory",
                          error == TOTE_GPU(ErrorMemoryAllocation) ? TOTE_OUT_OF_MEMORY
                                                                   : TOTE_DEVICE_ERROR));
  advise(made, size, device);
  *data = made;
  return TOTE_OK;
}

tote_status tote_gpu_fill(tote_context *context, void *data, int byte, int64_t bytes) {
  if (bytes == 0) return TOTE_OK;
  return tote_gpu_check(
      TOTE_GPU(MemsetAsync)(data, byte, static_cast<size_t>(bytes), tote_stream_of(context)),
      "fill memory");
}

tote_status tote_gpu_zero(tote_context *context, void *data, int64_t bytes) {
  return tote_gpu_fill(context, data, 0, bytes);
}

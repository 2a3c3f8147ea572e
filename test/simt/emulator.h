/* This file declares what the SIMT emulator's files share. The emulator stands in for the CUDA or
 * HIP runtime, so that the GPU back end's own sources run on a CPU. It stops on mistakes that a GPU
 * would let pass. */
#ifndef TOTE_SIMT_EMULATOR_H
#define TOTE_SIMT_EMULATOR_H

#include <mutex>

#ifdef TOTE_PLATFORM_HIP
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#define SIMT_TRY(expression)                                                                       \
  do {                                                                                             \
    if (const simt::Error error = (expression)) return error;                                      \
  } while (0)

namespace simt {

constexpr size_t DEVICE_BYTES = size_t{4} << 30;

/* devices.cpp */

/* Holds the emulator's one mutex. Every call of the runtime takes it. */
struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock();
};

extern Usage used;
/* Returns the thread's device. It starts device 0 if there is none, as the real runtimes do. */
int current_device();
/* Returns `error`, and keeps it for GetLastError. */
Error failed(Error error);

/* Prints a message and aborts. It is for mistakes that a GPU would make in silence. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void stop(const char *format, ...);

/* memory.cpp */

/* Returns the device that an address belongs to, or -1 for the host. */
int owner_of(const void *address);

/* Unprotects device memory while it lives. At all other times, touching that memory faults. */
class Access {
public:
  explicit Access(int device);
  Access(const void *data, size_t bytes); /* does nothing for host memory */
  ~Access();
  Access(const Access &) = delete;
  Access &operator=(const Access &) = delete;

private:
  char *start = nullptr;
  size_t size = 0;
};

/* Makes each pointer to the host's memory in a kernel's argument fault if it is followed. */
void poison_host_pointers(void *argument, size_t bytes);

/* streams.cpp */

/* Returns a stream's device, or -1 if the pointer is not a stream. */
int device_of(const Stream *stream);
/* Runs all the work that is queued on a device. */
void finish_device(int device);

/* Returns an error, and invalidates the capture, if a capture forbids allocating and freeing
 * now. */
Error check_unsafe_call();

/* threads.cpp */

enum { MAX_THREADS = 1024 }; /* in a block */

/* Returns whether a kernel is running. */
bool in_kernel();
extern void (*after_block)(); /* if set, called after each block has run */

} // namespace simt

#endif

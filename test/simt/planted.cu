/* This program makes mistakes for the emulator to catch. `planted NAME` makes one, and `planted
 * NAME fixed` does the same work correctly. Each kernel runs as one block, in which a thread takes
 * one element of `data`. */
#include <stdio.h>
#include <stdlib.h>

#include <string>

#include "gpu/kernel.h"

namespace {

struct work {
  float *data; /* TOTE_BLOCK of them */
  bool faulty;
};

/* Writes one element past the end of a global array. */
TOTE_KERNEL overrun(work w) { w.data[threadIdx.x + w.faulty] = 1; }

/* Writes one element past the end of an array in shared memory. */
TOTE_KERNEL shared_overrun(work w) {
  __shared__ float values[TOTE_BLOCK];
  values[threadIdx.x + w.faulty] = 1;
  __syncthreads();
  w.data[threadIdx.x] = values[threadIdx.x];
}

/* Loads a vector from a misaligned address, in thread 0. */
TOTE_KERNEL misaligned(work w) {
  if (threadIdx.x == 0) w.data[0] = tote_load_floats(w.data + w.faulty, {4, 4, true}).at[0];
}

/* Reads another thread's element of shared memory with no barrier. Threads that ran in the order of
 * their numbers would get this right. */
TOTE_KERNEL barrier(work w) {
  __shared__ float values[TOTE_BLOCK];
  values[threadIdx.x] = 1;
  if (!w.faulty) __syncthreads();
  w.data[threadIdx.x] = values[threadIdx.x / 2];
}

/* Has the lanes of a subwarp of 8 call two different shuffles. */
TOTE_KERNEL divergent(work w) {
  if (w.faulty && threadIdx.x % 8 == 3)
    w.data[threadIdx.x] = tote_shuffle(1.0f, 0, 8);
  else
    w.data[threadIdx.x] = tote_shuffle(1.0f, 1, 8);
}

/* Shuffles in a subwarp of 8, half of which has exited. */
TOTE_KERNEL exited(work w) {
  if (threadIdx.x >= (w.faulty ? 20 : 24)) return;
  w.data[threadIdx.x] = tote_shuffle_xor(1.0f, 4, 8);
}

/* Writes ones, correctly. The mistakes are in its launches. */
TOTE_KERNEL fill(work w) { w.data[threadIdx.x] = 1; }

void check(simt::Error error) {
  if (!error) return;
  fprintf(stderr, "%s\n", TOTE_GPU(GetErrorName)(error));
  _Exit(1);
}

void launch(void (*kernel)(work), work w, unsigned blocks = 1, unsigned threads = TOTE_BLOCK) {
  void *argument = &w;
  check(TOTE_GPU(LaunchKernel)(simt::address_of(kernel), blocks, threads, &argument, 0, nullptr));
}

void misuse_capture(const std::string &name, bool faulty) {
  TOTE_GPU(Stream_t) stream = nullptr;
  TOTE_GPU(Graph_t) graph = nullptr;
  void *data = nullptr;
  check(TOTE_GPU(StreamCreateWithFlags)(&stream, TOTE_GPU(StreamNonBlocking)));
  if (faulty) check(TOTE_GPU(StreamBeginCapture)(stream, TOTE_GPU(StreamCaptureModeGlobal)));
  (void)(name == "captured_wait" ? TOTE_GPU(StreamSynchronize)(stream)
                                 : TOTE_GPU(Malloc)(&data, 4));
  if (faulty) check(TOTE_GPU(StreamEndCapture)(stream, &graph));
}

} // namespace

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  float host[TOTE_BLOCK];
  for (float &x : host) x = 1;
  void *data = nullptr;
  check(TOTE_GPU(Malloc)(&data, sizeof host));
  check(TOTE_GPU(MemcpyAsync)(data, host, sizeof host, TOTE_GPU(MemcpyDefault), nullptr));
  const work w = {static_cast<float *>(data), argc < 3};

  if (name == "overrun") launch(overrun, w);
  if (name == "shared_overrun") launch(shared_overrun, w);
  if (name == "misaligned") launch(misaligned, w);
  if (name == "barrier") launch(barrier, w);
  if (name == "divergent") launch(divergent, w);
  if (name == "exited") launch(exited, w);
  if (name == "host_pointer") launch(fill, {w.faulty ? host : w.data, false});
  if (name == "host_read") printf("%g\n", w.faulty ? w.data[0] : host[0]);
  if (name == "empty_grid") launch(fill, w, !w.faulty);
  if (name == "large_block") launch(exited, {w.data, false}, 1, 1024 + w.faulty);
  if (name == "captured_wait" || name == "captured_allocation") misuse_capture(name, w.faulty);

  check(TOTE_GPU(MemcpyAsync)(host, data, sizeof host, TOTE_GPU(MemcpyDefault), nullptr));
  for (const float x : host)
    if (x != 1) return fputs("a wrong result\n", stderr), 1;
  return 0;
}

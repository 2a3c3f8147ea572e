/* This file implements runtime.h with the CUDA or HIP runtime, or with the emulator's. */
#include "runtime.h"

#include "gpu/platform/platform.h"

using stream_t = TOTE_GPU(Stream_t);
using graph_t = TOTE_GPU(GraphExec_t);

static bool ok(TOTE_GPU(Error_t) error) { return error == TOTE_GPU(Success); }

int runtime_device() {
  int device = 0;
  return ok(TOTE_GPU(GetDevice)(&device)) ? device : -1;
}

bool runtime_set_device(int device) { return ok(TOTE_GPU(SetDevice)(device)); }

/* The stream does not synchronize with the default stream, so work that strays there shows. */
void *runtime_new_stream() {
  stream_t stream = nullptr;
  return ok(TOTE_GPU(StreamCreateWithFlags)(&stream, TOTE_GPU(StreamNonBlocking))) ? stream
                                                                                   : nullptr;
}

void runtime_free_stream(void *stream) {
  (void)TOTE_GPU(StreamDestroy)(static_cast<stream_t>(stream));
}

bool runtime_begin_capture(void *stream) {
  return ok(TOTE_GPU(StreamBeginCapture)(static_cast<stream_t>(stream),
                                         TOTE_GPU(StreamCaptureModeGlobal)));
}

void *runtime_end_capture(void *stream) {
  TOTE_GPU(Graph_t) captured = nullptr;
  if (!ok(TOTE_GPU(StreamEndCapture)(static_cast<stream_t>(stream), &captured))) return nullptr;
  graph_t graph = nullptr;
  const bool made = ok(TOTE_GPU(GraphInstantiateWithFlags)(&graph, captured, 0));
  (void)TOTE_GPU(GraphDestroy)(captured);
  return made ? graph : nullptr;
}

bool runtime_replay(void *graph, void *stream) {
  return ok(TOTE_GPU(GraphLaunch)(static_cast<graph_t>(graph), static_cast<stream_t>(stream)));
}

void runtime_free_graph(void *graph) {
  (void)TOTE_GPU(GraphExecDestroy)(static_cast<graph_t>(graph));
}

runtime_usage runtime_used() {
#ifdef SIMT
  const simt::Usage usage = simt::usage();
  return {usage.allocations, usage.waits, usage.selections[0], usage.kept_on_host,
          usage.mapped_for_device};
#else
  return {};
#endif
}

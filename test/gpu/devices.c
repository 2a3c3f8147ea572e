/* These cases test the use of several devices, and running out of device memory. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fixture.h"
#include "runtime.h"

static void need_two_devices(void) {
  int32_t count = 0;
  OK(tote_device_count(context_info().backend, &count));
  if (count < 2) skip("only one GPU is visible");
}

static tote_device_info describe(int32_t device) {
  tote_device_info info = {.struct_size = sizeof info};
  OK(tote_device_describe(context_info().backend, device, &info));
  return info;
}

static void check_a_small_model(void) {
  model *m = new_model(&(model_shape){.tables = {{30, 8, TOTE_FP32}}});
  const tote_batch batch = random_batch(m, (batch_shape){20, 1, 4, .weights = true});
  const tote_step step = plain_step(m);
  check_every_call(m, &batch, TOTE_FP32, &step);
}

CASE(devices, the_current_device_is_restored) {
  need_two_devices();
  for (int own = 1; own >= 0; own--) {
    CHECK(runtime_set_device(own));
    use_context(new_context((tote_context_options){.device = 1 - own}));
    check_a_small_model();
    CHECK(strcmp(describe(0).bus_id, describe(1).bus_id));
    release_all();
    CHECK_EQUAL(runtime_device(), own);
  }
}

static void *use_device_1(void *backend) {
  const tote_context_options options = {sizeof options, *(tote_backend *)backend, .device = 1};
  tote_context *on = NULL;
  tote_buffer buffer = {0};
  const bool worked =
      !tote_context_create(&options, &on) && !tote_alloc(on, TOTE_FP32, 100, &buffer);
  tote_free(on, &buffer);
  tote_context_destroy(on);
  return worked ? backend : NULL;
}

CASE(devices, a_new_thread_starts_nothing_on_device_0) {
  tote_backend backend = context_info().backend;
  if (!on_emulator()) skip("only the emulator counts calls");
  if (backend == TOTE_BACKEND_HIP) skip("choosing a device starts nothing under HIP");
  const int64_t before = runtime_used().uses_of_device_0;
  pthread_t thread;
  void *worked = NULL;
  CHECK(!pthread_create(&thread, NULL, use_device_1, &backend));
  CHECK(!pthread_join(thread, &worked) && worked);
  CHECK_EQUAL(runtime_used().uses_of_device_0, before);
}

CASE(devices, another_devices_stream_is_refused) {
  need_two_devices();
  CHECK(runtime_set_device(0));
  void *stream = runtime_new_stream();
  const tote_context_options options = {sizeof options, context_info().backend, 1,
                                        .stream = stream};
  tote_context *made = NULL;
  const tote_status status = tote_context_create(&options, &made);
  runtime_free_stream(stream);
  FAILS(status, TOTE_INVALID_ARGUMENT, "options.stream belongs to GPU 0", "options.device is 1");
}

CASE(devices, the_legacy_stream_is_the_default_one) {
  use_context(new_context((tote_context_options){.stream = (void *)1}));
  check_a_small_model();
}

CASE(devices, running_out_of_memory_says_what_was_wanted_and_what_would_fit) {
  const tote_device_info device = describe(0);
  CHECK(device.compute_major >= 7 && device.free_bytes > 0);
  char wanted[64];
  snprintf(wanted, sizeof wanted, "%lld bytes", 2LL * device.total_bytes);
  tote_buffer buffer;
  FAILS(tote_alloc(context(), TOTE_FP16, device.total_bytes, &buffer), TOTE_OUT_OF_MEMORY, wanted,
        "at most ", "would fit");
  const int64_t fits = strtoll(strstr(tote_last_error(), "at most ") + 8, NULL, 10);
  /* Other processes may share a real card. */
  CHECK(on_emulator() ? fits == device.free_bytes : fits > 0 && fits < device.total_bytes);
  CHECK(!buffer.data && context_info().held_bytes == 0);

  check_a_small_model(); /* the failure is not taken for a later call's */
}

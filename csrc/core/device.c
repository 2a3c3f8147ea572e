/* Chooses among the back ends, and counts and describes their devices. */
#include <stdio.h>
#include <string.h>

#include "core/context.h"

static bool allows(tote_backend choice, tote_backend backend) {
  return choice == TOTE_BACKEND_AUTO || choice == backend ||
         (choice == TOTE_BACKEND_GPU && backend != TOTE_BACKEND_CPU);
}

tote_status tote_try_backends(tote_backend choice, tote_attempt *attempt, void *user,
                              char *reasons) {
  static const tote_backend order[] = {TOTE_BACKEND_CUDA, TOTE_BACKEND_HIP, TOTE_BACKEND_CPU};
  TOTE_TRY(tote_check_range("backend", (int)choice, TOTE_BACKEND_AUTO, TOTE_BACKEND_HIP));
  /* Skipping a back end is not a failure of the call, so on success the thread's earlier message is
   * restored. */
  char before[TOTE_MESSAGE_SIZE];
  (void)snprintf(before, sizeof before, "%s", tote_last_error());
  reasons[0] = '\0';
  for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
    if (!allows(choice, order[i])) continue;
    const tote_backend_table *table = NULL;
    tote_status status = tote_load_backend(order[i], &table);
    if (status == TOTE_OK) status = attempt(order[i], table, user);
    if (status == TOTE_OK) return tote_fail(TOTE_OK, "%s", before);
    if (status != TOTE_UNAVAILABLE || choice == order[i]) return status;
    const size_t used = strlen(reasons);
    (void)snprintf(reasons + used, TOTE_MESSAGE_SIZE - used, "%s%s: %s", used ? ". " : "",
                   tote_backend_name(order[i]), tote_last_error());
  }
  return tote_fail(TOTE_UNAVAILABLE, "%s", reasons);
}

tote_status tote_check_device(tote_backend backend, const tote_backend_table *table,
                              int32_t device) {
  int32_t count = 0;
  TOTE_TRY(table->count(&count));
  TOTE_REQUIRE(device >= 0 && device < count,
               "device is %d, but the %s back end has %d visible; use a number below that", device,
               tote_backend_name(backend), count);
  return TOTE_OK;
}

static tote_status count_devices(tote_backend backend, const tote_backend_table *table,
                                 void *count) {
  (void)backend;
  return table->count(count);
}

tote_status tote_device_count(tote_backend backend, int32_t *count) {
  TOTE_REQUIRE_POINTER(count);
  *count = 0;
  char reasons[TOTE_MESSAGE_SIZE];
  return tote_try_backends(backend, count_devices, count, reasons);
}

typedef struct device_query {
  int32_t device;
  tote_device_info info;
} device_query;

static tote_status describe_device(tote_backend backend, const tote_backend_table *table,
                                   void *user) {
  device_query *query = user;
  TOTE_TRY(tote_check_device(backend, table, query->device));
  return table->describe(query->device, &query->info);
}

tote_status tote_device_describe(tote_backend backend, int32_t device, tote_device_info *info) {
  TOTE_REQUIRE_POINTER(info);
  device_query query = {.device = device};
  char reasons[TOTE_MESSAGE_SIZE];
  TOTE_TRY(tote_try_backends(backend, describe_device, &query, reasons));
  return tote_write_struct("info", &query.info, sizeof query.info, info,
                           TOTE_SIZE_THROUGH(tote_device_info, cache_bytes));
}

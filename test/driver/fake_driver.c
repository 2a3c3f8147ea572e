/* This library is a libcuda.so.1 that cannot start, written from the CUDA Driver API's reference.
 * FAKE_VERSION is the CUDA version that it supports, and FAKE_ERROR is what cuInit returns. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, STUB_LIBRARY = 34 };

static int setting(const char *name) {
  const char *value = getenv(name);
  return value ? (int)strtol(value, NULL, 10) : 0;
}

int cuInit(unsigned flags) {
  (void)flags;
  return setting("FAKE_ERROR");
}

int cuDriverGetVersion(int *version) {
  if (setting("FAKE_ERROR") == STUB_LIBRARY) return STUB_LIBRARY;
  *version = setting("FAKE_VERSION");
  return SUCCESS;
}

/* What every other function returns until cuInit has succeeded. */
static int not_initialized(void) { return NOT_INITIALIZED; }

int cuGetProcAddress_v2(const char *name, void (**function)(void), int version, uint64_t flags,
                        int *found) {
  (void)version, (void)flags;
  if (found) *found = 0;
  if (!strcmp(name, "cuInit"))
    *function = (void (*)(void))cuInit;
  else if (!strcmp(name, "cuDriverGetVersion"))
    *function = (void (*)(void))cuDriverGetVersion;
  else if (!strcmp(name, "cuGetProcAddress"))
    *function = (void (*)(void))cuGetProcAddress_v2;
  else
    *function = (void (*)(void))not_initialized;
  return SUCCESS;
}

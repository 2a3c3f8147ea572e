/* This header reads the settings of the fake plug-in and the fake NVML. They are environment
 * variables such as FAKE_NVML_0_NAME, which machine.py sets. */
#ifndef TEST_CLI_SETTINGS_H
#define TEST_CLI_SETTINGS_H

#include <stdio.h>
#include <stdlib.h>

enum { WHOLE_LIBRARY = -1 };

/* Returns a setting of one GPU or of the WHOLE_LIBRARY, or "" if it is not set. */
static inline const char *setting(const char *library, int gpu, const char *key) {
  char name[64];
  if (gpu == WHOLE_LIBRARY)
    snprintf(name, sizeof name, "FAKE_%s_%s", library, key);
  else
    snprintf(name, sizeof name, "FAKE_%s_%d_%s", library, gpu, key);
  const char *value = getenv(name);
  return value ? value : "";
}

static inline long long number(const char *text) { return strtoll(text, NULL, 10); }

#endif

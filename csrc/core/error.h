/* The calling thread's error message. */
#ifndef TOTE_CORE_ERROR_H
#define TOTE_CORE_ERROR_H

#include <inttypes.h>

#include "core/backend.h"
#include "common/names.h"

enum { TOTE_MESSAGE_SIZE = 1024 };

/* Sets the message, which may quote the one before it, and returns `status`. */
tote_status tote_fail_with(tote_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A macro, so that static analysis sees which status comes back. */
#define tote_fail(status, ...) ((void)tote_fail_with(status, __VA_ARGS__), (status))

#define TOTE_REQUIRE(condition, ...)                                                               \
  do {                                                                                             \
    if (!(condition)) return tote_fail(TOTE_INVALID_ARGUMENT, __VA_ARGS__);                        \
  } while (0)

#define TOTE_REQUIRE_POINTER(name) TOTE_REQUIRE(name, #name " is NULL; pass a valid pointer")

/* Passes a status on. If it is a failure, the message gains which entry of a list it is about. */
tote_status tote_fail_in_entry(tote_status status, int64_t entry);

const char *tote_name_text(tote_name name);

/* Words a fault that a back end found. */
tote_status tote_fail_on(const tote_fault *fault);

#endif

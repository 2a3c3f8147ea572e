/* Declares the functions that set the calling thread's error message, which tote_last_error
 * returns. */
#ifndef TOTE_CORE_ERROR_H
#define TOTE_CORE_ERROR_H

#include <inttypes.h>

#include "core/backend.h"
#include "common/names.h"

enum { TOTE_MESSAGE_SIZE = 1024 };

/* Sets the message as printf would, and returns `status`. The arguments may include the previous
 * message. */
tote_status tote_fail_with(tote_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Calls tote_fail_with. It is a macro so that static analysis sees which status comes back. */
#define tote_fail(status, ...) ((void)tote_fail_with(status, __VA_ARGS__), (status))

/* Returns TOTE_INVALID_ARGUMENT from the enclosing function, with a message, unless `condition`
 * holds. */
#define TOTE_REQUIRE(condition, ...)                                                               \
  do {                                                                                             \
    if (!(condition)) return tote_fail(TOTE_INVALID_ARGUMENT, __VA_ARGS__);                        \
  } while (0)

/* Does the same if the argument `name` is NULL. */
#define TOTE_REQUIRE_POINTER(name) TOTE_REQUIRE(name, #name " is NULL; pass a valid pointer")

/* Returns `status`. If that is a failure, it prefixes the message with the index of the list entry
 * that it is about. */
tote_status tote_fail_in_entry(tote_status status, int64_t entry);

/* Returns the text by which messages call an array; see common/names.h. */
const char *tote_name_text(tote_name name);

/* Turns a fault that a back end found into a message, and returns the matching status. */
tote_status tote_fail_on_fault(const tote_fault *fault);

#endif

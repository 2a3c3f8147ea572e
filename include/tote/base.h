/* This header defines the statuses, element types and arrays that all the others use, and states
 * the conventions of the API.
 *
 * A struct that begins with `struct_size` can gain fields in later releases. Initialize it as
 * `tote_x x = {.struct_size = sizeof x}`, even if a call is going to fill it in. In C++, write
 * `tote_x x{}; x.struct_size = sizeof x;`. Each field's default is zero, unless its comment says
 * otherwise. Other structs never change. An enum can gain values.
 *
 * Unless a comment says otherwise, a pointer may not be NULL, and a call keeps none of the caller's
 * structs or host arrays after it returns. Device arrays must last until the call's work is done.
 * An array that a call writes may not overlap any other that it reads or writes. A call that fails
 * leaves nothing to free, and sets the handle that it would have returned to NULL. */
#ifndef TOTE_BASE_H
#define TOTE_BASE_H

#include <stddef.h>
#include <stdint.h>

/* These give the version of the headers. The number is for use in #if, and is 10000 * major + 100 *
 * minor + patch. */
#define TOTE_VERSION "0.2.0"
#define TOTE_VERSION_NUMBER 200

#ifdef __cplusplus
#define TOTE_API extern "C" __attribute__((visibility("default")))
#else
#define TOTE_API __attribute__((visibility("default")))
#endif

/* A status is the result of a call. Anything but TOTE_OK is a failure, which tote_last_error
 * explains. */
typedef enum tote_status {
  TOTE_OK = 0,
  TOTE_INVALID_ARGUMENT = 1, /* a pointer, size, type or option is wrong */
  TOTE_INVALID_DATA = 2,     /* an id, an offset or another value inside an array is wrong */
  TOTE_TOO_SMALL = 3,        /* a result whose size depends on the data did not fit */
  TOTE_OUT_OF_MEMORY = 4,
  TOTE_UNAVAILABLE = 5,  /* the back end, device or instruction set asked for cannot be used */
  TOTE_DEVICE_ERROR = 6, /* the GPU runtime reported a failure */
  TOTE_IO_ERROR = 7,     /* the system could not open, read or write a file */
  TOTE_BAD_FILE = 8,     /* a file is truncated, inconsistent, damaged or too new */
  TOTE_NO_FILE = 9       /* the file to open does not exist; a missing shard is a TOTE_IO_ERROR */
} tote_status;

/* Returns the message of the calling thread's latest failed call, or "" if none has failed. The
 * text is valid until the thread's next call. Its wording may change between releases. */
TOTE_API const char *tote_last_error(void);

/* Returns the version of the loaded library, which may be newer than TOTE_VERSION. */
TOTE_API const char *tote_version(void);

/* A type describes the elements of an array, or the format of a table's rows. */
typedef enum tote_type {
  TOTE_FP32 = 0,
  TOTE_FP16 = 1,
  TOTE_BF16 = 2,
  TOTE_INT32 = 3,
  TOTE_INT64 = 4,
  TOTE_BYTE = 5,
  /* The next four are formats of quantized rows, for tables only. See docs/quantization.md. */
  TOTE_FP8 = 6,
  TOTE_INT8 = 7, /* INT8, INT4 and INT2: an FP16 scale and bias, then codes of that many bits */
  TOTE_INT4 = 8,
  TOTE_INT2 = 9,
  TOTE_FP64 = 10, /* for operators that move data, and the few sums that say so; not for tables */
  /* These quantized rows can be trained. Each has 8-bit codes, and then an FP32 scale and bias. */
  TOTE_TRAINED_INT8 = 11
} tote_type;

/* Returns a type's name, such as "fp32" or "int64", or "unknown" for a value that is not a type. */
TOTE_API const char *tote_type_name(tote_type type);

/* Returns the size of one element in bytes, or 0 for a quantized or unknown type. */
TOTE_API int64_t tote_type_size(tote_type type);

/* A buffer is an array that calls may write. It has `count` contiguous elements on the context's
 * device, aligned to the element's size. To leave out an optional array, leave its struct
 * zeroed. */
typedef struct tote_buffer {
  void *data;
  int64_t count;
  tote_type type;
} tote_buffer;

/* A view is like a buffer, but calls only read it. */
typedef struct tote_view {
  const void *data;
  int64_t count;
  tote_type type;
} tote_view;

/* Returns a view of a buffer, to pass it as an input. */
static inline tote_view tote_view_of(tote_buffer buffer) {
  tote_view view = {buffer.data, buffer.count, buffer.type};
  return view;
}

#endif

/* These fuzz cases cover the calls of tote/context.h, tote/device.h and tote/memory.h. */
#include "fuzz_case.h"

FUZZ_CASE(context_create, SAME_NOTHING) {
  const tote_context_info info = context_info();
  const tote_context_options options = {.backend = NUMBER(info.backend),
                                        .device = NUMBER(0),
                                        .isa = NUMBER(info.isa),
                                        .threads = NUMBER(0)};
  tote_context *made = NULL;
  TRY(tote_context_create(GIVEN(options), pointer(&made)));
  CHECK(succeeded() == (made != NULL));
  tote_context_destroy(made);
}

FUZZ_CASE(device_describe, SAME_NOTHING) {
  const tote_backend backend = context_info().backend;
  int32_t count = 0;
  switch (random_below(3)) {
  case 0: TRY(tote_device_count(NUMBER(backend), pointer(&count))); break;
  case 1:
    TRY(tote_context_describe(pointer(tested_context()), GIVEN((tote_context_info){0})));
    break;
  default: TRY(tote_device_describe(NUMBER(backend), NUMBER(0), GIVEN((tote_device_info){0})));
  }
}

FUZZ_CASE(alloc, SAME_INTEGERS) {
  const tote_type type = any_type();
  const int64_t count = one_in(2) ? many() : 1 << 18;
  tote_buffer buffer = {0};
  TRY(tote_alloc(pointer(tested_context()), NUMBER(type), number(count), pointer(&buffer)));
  CHECK(succeeded() || !buffer.data);
  tote_free(tested_context(), &buffer);
}

FUZZ_CASE(copy, SAME_BITS) {
  const tote_view from = numbers(TOTE_BYTE, 1 + many());
  const tote_buffer to = device_buffer(TOTE_BYTE, from.count);
  watch(to, true);
  TRY(tote_copy(pointer(tested_context()), pointer(to.data), pointer(from.data),
                list_length(from.count)));
}

FUZZ_CASE(zero, SAME_BITS) {
  const tote_type type = any_type();
  const tote_buffer buffer = output(type, many());
  TRY(tote_zero(pointer(tested_context()), pointer(&buffer)));
}

/* This program prints the back end that Tote chooses and why, and then what a caller who insists
 * on a GPU is told. */
#include <stdio.h>

#include "tote/tote.h"

int main(void) {
  tote_context *context = NULL;
  tote_context_info info = {.struct_size = sizeof info};
  if (tote_context_create(NULL, &context) || tote_context_describe(context, &info)) {
    fprintf(stderr, "%s\n", tote_last_error());
    return 1;
  }
  printf("%s\n%s\n", tote_backend_name(info.backend), info.fallback_reason);
  tote_context_destroy(context);

  const tote_context_options options = {.struct_size = sizeof options, .backend = TOTE_BACKEND_GPU};
  const tote_status status = tote_context_create(&options, &context);
  printf("%s\n", status == TOTE_UNAVAILABLE ? tote_last_error() : "");
  tote_context_destroy(context);
  return status != TOTE_OK && status != TOTE_UNAVAILABLE;
}

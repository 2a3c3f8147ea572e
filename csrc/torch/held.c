/* This file implements held.h. */
#include "held.h"

#include <stdlib.h>

#include "torch_kernels.h"

/* A holder's bytes are this struct. */
typedef struct held_list {
  const void *self; /* its own address, which tells it from a copy and from other bytes */
  int64_t count;
  handle at[];
} held_list;

static void delete_list(void *data, void *unused) {
  (void)unused;
  held_list *list = data;
  for (int64_t i = 0; i < list->count; i++) torch.aoti_torch_delete_tensor_object(list->at[i]);
  free(list);
}

tensor *op_hold(call *c, hold_args a) {
  held_list *list = calloc(1, sizeof *list + (size_t)a.tables.count * sizeof *list->at);
  const int64_t bytes = sizeof *list, stride = 1;
  handle made = NULL;
  if (!list || torch.torch_from_blob(list, 1, &bytes, &stride, 0, torch.uint8, torch.cpu, -1, &made,
                                     torch.strided, NULL, 0, delete_list, NULL))
    fail(c, TOTE_OUT_OF_MEMORY, "out of memory for a list of tensors");
  tensor *holder = adopt(c, made, "a result");
  list->self = list;
  for (; list->count < a.tables.count; list->count++)
    list->at[list->count] = share(c, a.tables.at[list->count]);
  return holder;
}

tensors held_by(call *c, const tensor *holder) {
  const held_list *list = holder->data;
  const bool fits = holder->device.type == torch.cpu && holder->is_packed &&
                    holder->count == sizeof *list && (uintptr_t)list % sizeof list->self == 0;
  REQUIRE(c, fits && list->self == list, "%s holds no tensors; pass the result of hold()",
          holder->name);
  tensor *each = SCRATCH(c, tensor, list->count), **pointers = SCRATCH(c, tensor *, list->count);
  for (int64_t i = 0; i < list->count; i++) {
    each[i] = (tensor){.handle = list->at[i], .name = "tables"};
    describe(c, pointers[i] = &each[i]);
  }
  return (tensors){list->count, pointers};
}

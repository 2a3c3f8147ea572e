/* Allocates and frees the buffers that are handed to the caller, and remembers which context each
 * came from.
 *
 * Tables are shared between contexts, so the one that frees a buffer is often not the one that
 * allocated it, and may have another allocator or device. A buffer therefore always goes back to
 * its owner, whose struct lasts until its last buffer has. */
#include <search.h>
#include <stdlib.h>

#include "core/context.h"
#include "core/list_locks.h"

typedef struct block {
  uintptr_t key; /* the address with its bits inverted, so that leak checkers still see a leak */
  int64_t bytes;
  bool is_managed;
  tote_context *owner;
  /* A caller's allocator may itself call tote_alloc, and then two blocks have one address. This is
   * the earlier one, which is freed second. */
  struct block *inner;
} block;

static void *blocks; /* a tree of <search.h> */

static int compare_keys(const void *a, const void *b) {
  const uintptr_t first = ((const block *)a)->key, second = ((const block *)b)->key;
  return (first > second) - (first < second);
}

static void release_block(const block *b, void *data) {
  if (b->is_managed)
    b->owner->backend->release(b->owner->options.device, data, b->bytes);
  else
    tote_release(b->owner, data, b->bytes);
}

/* Records a block, and returns false if there is no memory for the record. */
static bool remember(block made) {
  block *record = malloc(sizeof *record);
  if (!record) return false;
  *record = made;
  tote_lock_list(TOTE_LIST_BUFFERS);
  block **found = tsearch(record, &blocks, compare_keys);
  if (found && *found != record) {
    record->inner = *found;
    *found = record;
  }
  tote_unlock_list(TOTE_LIST_BUFFERS);
  if (!found)
    free(record);
  else
    __atomic_add_fetch(&made.owner->references, 1, __ATOMIC_RELAXED);
  return found;
}

/* Removes the record of the block at an address and returns it, or NULL if there is none. */
static block *forget(const void *data) {
  const block wanted = {.key = ~(uintptr_t)data};
  tote_lock_list(TOTE_LIST_BUFFERS);
  block **found = tfind(&wanted, &blocks, compare_keys);
  block *record = found ? *found : NULL;
  if (record && record->inner)
    *found = record->inner;
  else if (record)
    (void)tdelete(&wanted, &blocks, compare_keys);
  tote_unlock_list(TOTE_LIST_BUFFERS);
  return record;
}

tote_status tote_allocate_buffer(tote_context *context, tote_type type, int64_t count,
                                 bool is_managed, tote_buffer *buffer) {
  const tote_backend_table *backend = context->backend;
  block made = {.bytes = count * tote_type_size(type), .is_managed = is_managed, .owner = context};
  *buffer = (tote_buffer){.type = type};
  if (made.bytes == 0) return TOTE_OK;
  void *data = NULL;
  TOTE_TRY(is_managed ? backend->allocate_managed(context->options.device, made.bytes, &data)
                      : tote_allocate(context, made.bytes, &data));
  made.key = ~(uintptr_t)data;
  const bool is_zeroed = backend->allocates_zeros && (is_managed || !context->options.allocate);
  tote_status status = is_zeroed ? TOTE_OK : backend->zero(context, data, made.bytes);
  if (status == TOTE_OK && !remember(made))
    status = tote_fail(TOTE_OUT_OF_MEMORY, "no host memory for a buffer's record; free some");
  if (status == TOTE_OK)
    *buffer = (tote_buffer){data, count, type};
  else
    release_block(&made, data);
  return status;
}

tote_status tote_alloc(tote_context *context, tote_type type, int64_t count, tote_buffer *buffer) {
  TOTE_REQUIRE_POINTER(buffer);
  *buffer = (tote_buffer){0};
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(tote_check_type("", type, TOTE_ANY_TYPE));
  TOTE_REQUIRE(count >= 0, "count is %" PRId64 "; it must be 0 or more", count);
  int64_t bytes = 0;
  if (!tote_add_product(&bytes, count, tote_type_size(type)))
    return tote_fail(TOTE_OUT_OF_MEMORY,
                     "count is %" PRId64 ", more elements than any memory holds; ask for fewer",
                     count);
  return tote_allocate_buffer(context, type, count, false, buffer);
}

void tote_free(tote_context *context, tote_buffer *buffer) {
  if (!context || !buffer) return;
  block *record = buffer->data ? forget(buffer->data) : NULL;
  if (record) {
    release_block(record, buffer->data);
    tote_drop_context(record->owner);
    free(record);
  }
  *buffer = (tote_buffer){0};
}

/* An open checkpoint: what it says of itself, and its checksum. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/format.h"

static tote_status open_file(tote_checkpoint *c, const char *path) {
  TOTE_TRY(tote_file_open(path, &c->file, &c->file_bytes));
  c->path = strdup(path);
  return c->path ? tote_read_header(c) : tote_fail_to("open it");
}

tote_status tote_checkpoint_open(const char *path, tote_checkpoint **checkpoint) {
  TOTE_REQUIRE_POINTER(checkpoint);
  *checkpoint = NULL;
  TOTE_REQUIRE_POINTER(path);
  tote_checkpoint *c = calloc(1, sizeof *c);
  const tote_status status = c ? open_file(c, path) : tote_fail_to("open it");
  if (status == TOTE_OK)
    *checkpoint = c;
  else
    tote_checkpoint_close(c);
  return tote_about(path, status);
}

void tote_checkpoint_close(tote_checkpoint *c) {
  if (!c) return;
  tote_unmap_all(c);
  if (c->file >= 0) (void)close(c->file);
  tote_embedding_destroy(c->embedding);
  void *const owned[] = {c->path,
                         c->header,
                         c->tensors,
                         c->tables,
                         c->features,
                         c->offsets,
                         c->contents.names,
                         c->feature_options,
                         (void *)c->contents.metadata,
                         c};
  for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}

tote_status tote_checkpoint_describe(const tote_checkpoint *checkpoint,
                                     tote_checkpoint_info *info) {
  TOTE_REQUIRE_POINTER(checkpoint);
  const tote_checkpoint_info result = {.format = checkpoint->format,
                                       .has_step = checkpoint->contents.step.struct_size != 0,
                                       .file_bytes = checkpoint->file_bytes,
                                       .updates = checkpoint->contents.updates,
                                       .table_count = checkpoint->options.table_count,
                                       .names = checkpoint->contents.names,
                                       .other_tensors = checkpoint->other_tensors,
                                       .metadata = checkpoint->contents.metadata,
                                       .metadata_count = checkpoint->contents.metadata_count};
  return tote_write_struct("info", &result, sizeof result, info,
                           TOTE_SIZE_THROUGH(tote_checkpoint_info, other_tensors));
}

tote_status tote_checkpoint_describe_table(const tote_checkpoint *checkpoint, int64_t table,
                                           tote_table_info *info) {
  TOTE_REQUIRE_POINTER(checkpoint);
  return tote_embedding_describe_table(checkpoint->embedding, table, info);
}

tote_status tote_checkpoint_options(const tote_checkpoint *checkpoint,
                                    tote_embedding_options *options) {
  TOTE_REQUIRE_POINTER(checkpoint);
  return tote_write_struct("options", &checkpoint->options, sizeof checkpoint->options, options,
                           TOTE_LEAST_EMBEDDING_OPTIONS);
}

tote_status tote_checkpoint_step(const tote_checkpoint *checkpoint, tote_step *step) {
  TOTE_REQUIRE_POINTER(checkpoint);
  const tote_step *saved = &checkpoint->contents.step;
  if (!saved->struct_size)
    return tote_about(checkpoint->path,
                      tote_fail(TOTE_INVALID_ARGUMENT, "it holds no step; use tote_step_defaults"));
  return tote_write_struct("step", saved, sizeof *saved, step, TOTE_LEAST_STEP);
}

static tote_status add_hash(int file, int64_t offset, int64_t bytes, char *buffer, uint64_t *sum) {
  tote_hash hash = tote_hash_start((uint64_t)offset);
  for (int64_t done = 0; done < bytes; done += TOTE_CHUNK) {
    const int64_t size = tote_min(TOTE_CHUNK, bytes - done);
    TOTE_TRY(tote_file_read(file, offset + done, buffer, size));
    tote_hash_add(&hash, buffer, size);
  }
  *sum += tote_hash_value(&hash);
  return TOTE_OK;
}

static tote_status verify(const tote_checkpoint *c, char *buffer) {
  TOTE_REQUIRE_IN_FILE(
      c->format, "it has no checksum to verify, since Tote did not write it; leave this check out");
  const int64_t start = tote_min(TOTE_SUMMED_FROM, c->data_start);
  uint64_t sum = 0;
  TOTE_TRY(add_hash(c->file, start, c->data_start - start, buffer, &sum));
  for (const tote_tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
    TOTE_TRY(add_hash(c->file, t->offset, t->bytes, buffer, &sum));
  char prefix[TOTE_PREFIX_BYTES + 1];
  (void)snprintf(prefix, sizeof prefix, TOTE_PREFIX, sum);
  TOTE_TRY(tote_file_read(c->file, 0, buffer, start));
  TOTE_REQUIRE_IN_FILE(start == TOTE_SUMMED_FROM &&
                           !memcmp(buffer + TOTE_LENGTH_BYTES, prefix, TOTE_PREFIX_BYTES),
                       "it does not match its checksum, so it was damaged or changed after it was "
                       "saved" TOTE_RESTORE);
  return TOTE_OK;
}

tote_status tote_checkpoint_verify(const tote_checkpoint *checkpoint) {
  TOTE_REQUIRE_POINTER(checkpoint);
  char *buffer = malloc(TOTE_CHUNK);
  const tote_status status = buffer ? verify(checkpoint, buffer) : tote_fail_to("read it");
  free(buffer);
  return tote_about(checkpoint->path, status);
}

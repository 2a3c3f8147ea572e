/* This file collects what a converted file keeps of its source besides the tables: other tensors,
 * metadata and limits on access. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"

/* Lists the source's other tensors, without those that the options omit. */
static tote_status keep_others(const tote_checkpoint *source, const tote_convert_options *o,
                               tote_inherited *inherited) {
  TOTE_TRY(tote_check_range("options.omitted_count", o->omitted_count, 0, source->other_count));
  TOTE_REQUIRE(o->omitted || !o->omitted_count,
               "options.omitted is NULL but options.omitted_count is %" PRId64
               "; pass the names, or leave both zero",
               o->omitted_count);
  const size_t count = (size_t)source->other_count;
  tote_tensor *others = inherited->others = calloc(count + 1, sizeof *others);
  if (!others) return tote_fail_to("list its tensors");
  memcpy(others, source->others, count * sizeof *others);
  for (int64_t i = 0; i < o->omitted_count; i++) {
    const tote_tensor wanted = {.name = o->omitted[i], .suffix = ""};
    tote_tensor *found =
        wanted.name ? bsearch(&wanted, others, count, sizeof wanted, tote_compare_names) : NULL;
    TOTE_REQUIRE(found, "options.omitted[%" PRId64 "] is \"%.100s\"; use one of its other_names", i,
                 wanted.name ? wanted.name : "(NULL)");
    found->claimed = true;
  }
  for (size_t i = 0; i < count; i++)
    if (!others[i].claimed) others[inherited->other_count++] = others[i];
  return TOTE_OK;
}

/* Merges the caller's metadata with the source's. The caller's value wins if both have a key. */
static tote_status merge_metadata(const tote_checkpoint *source, const tote_convert_options *o,
                                  tote_contents *contents) {
  TOTE_TRY(tote_check_metadata("options", o->metadata, o->metadata_count));
  for (int64_t i = 0; i < o->metadata_count; i++)
    TOTE_TRY(tote_add_metadata(contents, o->metadata[i]));
  for (int64_t i = 0; i < source->contents.metadata_count; i++)
    TOTE_TRY(tote_add_metadata(contents, source->contents.metadata[i]));
  return tote_drop_repeated_keys(contents);
}

static tote_status find_access(const tote_checkpoint *source, tote_file_access *access) {
  TOTE_TRY(tote_restrict_access(access, source->file, true));
  for (int64_t s = 0; s < source->shard_count; s++)
    TOTE_TRY(tote_restrict_access(access, source->shards[s].file, false));
  return TOTE_OK;
}

tote_status tote_inherit(const tote_checkpoint *source, const tote_convert_options *options,
                         tote_inherited *inherited, tote_contents *contents) {
  tote_status status = keep_others(source, options, inherited);
  if (status == TOTE_OK) status = merge_metadata(source, options, contents);
  if (status == TOTE_OK) status = find_access(source, &inherited->access);
  return tote_with_path(source->path, status);
}

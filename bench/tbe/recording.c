/* Checks a recorded batch against the flags, and copies out the chosen tables' bags. */
#include "recording.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "tensors.h"

enum { IDS, OFFSETS, LENGTHS, TENSORS };

/* Counts the file's tables, and fails if the options would cut the batch in the wrong places. */
static int64_t count_tables(const bench_options *options, const saved_tensor *saved) {
  const char *path = options->requests_data_file;
  const int64_t bags = saved[OFFSETS].count - 1, batch_size = options->batch_size;
  if (saved[LENGTHS].rank == 2 && saved[LENGTHS].count != batch_size)
    fail("%s has a batch size of %" PRId64 ", not %" PRId64 "; set --batch-size", path,
         saved[LENGTHS].count, batch_size);
  if (bags < 1 || bags % batch_size ||
      (!options->tables && bags / batch_size != options->num_tables))
    fail("%s has %" PRId64 " offsets; that must be one more than its tables times its batch size, "
         "so set --num-tables and --batch-size",
         path, bags + 1);
  return bags / batch_size;
}

static void check_offsets(const char *path, const saved_tensor *saved) {
  for (int64_t i = 0, before = 0; i < saved[OFFSETS].count; i++) {
    const int64_t offset = tensor_at(&saved[OFFSETS], i);
    if (offset < before || offset > saved[IDS].count)
      fail("in %s, offset %" PRId64 " is %" PRId64 "; it must be from %" PRId64 " to %" PRId64,
           path, i, offset, before, saved[IDS].count);
    before = offset;
  }
}

/* Returns the numbers of the tables to run. The caller frees them. */
static int64_t *choose_tables(const bench_options *options, int64_t available, int64_t *count) {
  const char *text = options->tables;
  int64_t *chosen = allocate(text ? (int64_t)strlen(text) : available, sizeof *chosen);
  if (!text) {
    for (*count = 0; *count < available; ++*count) chosen[*count] = *count;
    return chosen;
  }
  *count = 0;
  do {
    char *end = NULL;
    const int64_t table = strtoll(text, &end, 10);
    const bool is_number = end != text;
    while (isspace((unsigned char)*end)) end++;
    if (!is_number || (*end && *end != ',') || table < 0 || table >= available)
      refuse("--tables is '%s'; it must be numbers from 0 to %" PRId64 ", with commas between them",
             options->tables, available - 1);
    chosen[(*count)++] = table;
    text = *end ? end + 1 : NULL;
  } while (text);
  return chosen;
}

static void copy_offsets(const bench_options *options, const saved_tensor *offsets,
                         const int64_t *chosen, bench_recording *recording) {
  const int64_t batch_size = options->batch_size, bags = recording->table_count * batch_size;
  int64_t *to = recording->offsets = allocate(bags + 1, sizeof *to);
  for (int64_t bag = 0; bag < bags; bag++) {
    const int64_t from = chosen[bag / batch_size] * batch_size + bag % batch_size;
    to[bag + 1] = to[bag] + tensor_at(offsets, from + 1) - tensor_at(offsets, from);
  }
  if (to[bags] < 1 || to[bags] > TOTE_MAX_IDS)
    fail("the tables taken from %s have %" PRId64 " ids; choose --tables that have 1 to %" PRId64,
         options->requests_data_file, to[bags], TOTE_MAX_IDS);
}

static void copy_ids(const bench_options *options, const saved_tensor *saved, const int64_t *chosen,
                     bench_recording *recording) {
  const int64_t batch_size = options->batch_size;
  int64_t *to = recording->ids =
      allocate(recording->offsets[recording->table_count * batch_size], sizeof *to);
  int64_t least = 0, most = 0;
  for (int64_t i = 0; i < recording->table_count; i++) {
    const int64_t end = tensor_at(&saved[OFFSETS], (chosen[i] + 1) * batch_size);
    for (int64_t at = tensor_at(&saved[OFFSETS], chosen[i] * batch_size); at < end; at++) {
      const int64_t id = *to++ = tensor_at(&saved[IDS], at);
      if (id < least) least = id;
      if (id > most) most = id;
    }
  }
  const char *path = options->requests_data_file;
  if (least < 0) fail("%s has the id %" PRId64 "; ids must be 0 or more", path, least);
  if (most >= options->num_embeddings)
    fail("%s has ids up to %" PRId64 "; raise --num-embeddings above that", path, most);
}

bench_recording recording_read(const bench_options *options) {
  const char *path = options->requests_data_file;
  saved_tensor saved[TENSORS] = {0};
  tensors_read(path, saved, TENSORS);
  if (!saved[IDS].element_size || !saved[OFFSETS].element_size)
    fail("%s must start with the indices and the offsets, as two tensors of one dimension, "
         "contiguous and int32 or int64",
         path);

  bench_recording recording = {0};
  int64_t *chosen = choose_tables(options, count_tables(options, saved), &recording.table_count);
  check_offsets(path, saved);
  copy_offsets(options, &saved[OFFSETS], chosen, &recording);
  copy_ids(options, saved, chosen, &recording);
  free(chosen);
  for (int i = 0; i < TENSORS; i++) free(saved[i].storage);
  return recording;
}

void recording_destroy(bench_recording *recording) {
  free(recording->offsets);
  free(recording->ids);
}

/* This file writes checkpoints. It builds the header first, streams the tensors into a new file
 * while hashing them, and writes the header last, once the checksum is known. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"

enum { NAME_SIZE = 16, MIN_HEADER_PER_TABLE = 160 /* bytes of header for a table */ };

#define LEAST_OPTIONS (offsetof(tote_save_options, step) + sizeof(void *))

/* Holds what is needed only while the header is built. */
typedef struct header_builder {
  tote_contents contents;
  const char *options_name; /* what messages call the tote_save_options argument */
  const tote_inherited *inherited;
  tote_metadata *metadata; /* in the order of its keys */
  tote_text revision;      /* the value of its entry among those */
  char (*default_names)[NAME_SIZE];
  tote_tensor *tensors;
  int64_t tensor_count;
} header_builder;

static tote_status check_header_size(size_t bytes) {
  TOTE_REQUIRE(bytes <= TOTE_MAX_HEADER,
               "its header would have %zu bytes or more, above the limit of %d; save fewer tables "
               "in a file, or shorten their names",
               bytes, TOTE_MAX_HEADER);
  return TOTE_OK;
}

static bool is_utf8(const char *text) {
  while (*text && tote_utf8_length(text)) text += tote_utf8_length(text);
  return !*text;
}

static tote_status check_name(const char *options_name, int64_t table, const char *name) {
  TOTE_REQUIRE(name, "%s.names[%" PRId64 "] is NULL; give each table a name", options_name, table);
  TOTE_REQUIRE(is_utf8(name) && strcmp(name, "__metadata__"),
               "%s.names[%" PRId64 "] is \"%.100s\"; use UTF-8 other than \"__metadata__\"",
               options_name, table, name);
  return TOTE_OK;
}

static int compare_keys(const void *a, const void *b) {
  return strcmp(((const tote_metadata *)a)->key, ((const tote_metadata *)b)->key);
}

/* Sorts the caller's entries, and that of the revision, which readers of version 1 take for one of
 * them. */
static tote_status sort_metadata(const tote_metadata *entries, int64_t count,
                                 header_builder *builder) {
  tote_text *revision = &builder->revision;
  tote_write_revision(revision, &builder->contents);
  tote_metadata *sorted = builder->metadata = calloc((size_t)count + 1, sizeof *sorted);
  errno = ENOMEM;
  if (!sorted || revision->failed) return tote_fail_to("write it");
  if (count) memcpy(sorted, entries, (size_t)count * sizeof *sorted);
  if (revision->size) sorted[count++] = (tote_metadata){TOTE_REVISION_KEY, revision->data};
  qsort(sorted, (size_t)count, sizeof *sorted, compare_keys);
  for (int64_t i = 1; i < count; i++)
    TOTE_REQUIRE(compare_keys(&sorted[i - 1], &sorted[i]),
                 "%s.metadata has the key \"%.100s\" twice; give each once", builder->options_name,
                 sorted[i].key);
  builder->contents.metadata = sorted;
  builder->contents.metadata_count = count;
  return TOTE_OK;
}

tote_status tote_check_metadata(const char *options_name, const tote_metadata *entries,
                                int64_t count) {
  char count_name[48];
  (void)snprintf(count_name, sizeof count_name, "%s.metadata_count", options_name);
  TOTE_TRY(tote_check_range(count_name, count, 0, TOTE_MAX_HEADER));
  TOTE_REQUIRE(entries || !count,
               "%s.metadata is NULL but %s is %" PRId64 "; pass the entries, or leave both zero",
               options_name, count_name, count);
  for (int64_t i = 0; i < count; i++) {
    const char *key = entries[i].key, *value = entries[i].value;
    TOTE_REQUIRE(key && value && is_utf8(key) && is_utf8(value),
                 "%s.metadata[%" PRId64 "] has a key or a value that is NULL or not UTF-8; "
                 "encode binary data as text",
                 options_name, i);
    TOTE_REQUIRE(strcmp(key, "tote") && strcmp(key, "tote_format") &&
                     strcmp(key, "tote_checksum") && strcmp(key, TOTE_REVISION_KEY),
                 "%s.metadata[%" PRId64 "].key is \"%s\", which is Tote's own; use another",
                 options_name, i, key);
  }
  return TOTE_OK;
}

/* Validates the caller's options, and fills in the step, the metadata and the tables' names. */
static tote_status read_options(const tote_save_options *given, header_builder *builder) {
  const tote_embedding *embedding = builder->contents.embedding;
  const int64_t count = embedding->plan.table_count;
  tote_save_options options = {0};
  if (given)
    TOTE_TRY(
        tote_read_struct(builder->options_name, given, LEAST_OPTIONS, &options, sizeof options));
  if (options.step && !builder->contents.sources)
    TOTE_TRY(tote_validate_saved_step(embedding, options.step, &builder->contents.step));
  TOTE_TRY(tote_check_metadata(builder->options_name, options.metadata, options.metadata_count));
  TOTE_TRY(sort_metadata(options.metadata, options.metadata_count, builder));
  TOTE_REQUIRE(options.name_count == (options.names ? count : 0),
               "%s.name_count is %" PRId64 "; give a name to each of the %" PRId64
               " tables, or leave %s.names and its count zero",
               builder->options_name, options.name_count, count, builder->options_name);
  size_t least = (size_t)count * MIN_HEADER_PER_TABLE;
  for (int64_t t = 0; t < options.name_count && least <= TOTE_MAX_HEADER; t++)
    if (options.names[t]) least += 2 * strnlen(options.names[t], TOTE_MAX_HEADER);
  TOTE_TRY(check_header_size(least));
  builder->contents.names = calloc((size_t)count + 1, sizeof *builder->contents.names);
  builder->default_names = calloc((size_t)count + 1, NAME_SIZE);
  if (!builder->contents.names || !builder->default_names) return tote_fail_to("write it");
  for (int64_t t = 0; t < count; t++) {
    (void)snprintf(builder->default_names[t], NAME_SIZE, "table%d", (int)t);
    builder->contents.names[t] = options.names ? options.names[t] : builder->default_names[t];
    TOTE_TRY(check_name(builder->options_name, t, builder->contents.names[t]));
  }
  return TOTE_OK;
}

/* Lays out the file, and lists every tensor with its offset. */
static tote_status place_tensors(tote_writer *w, header_builder *builder) {
  const tote_embedding *embedding = builder->contents.embedding;
  const tote_inherited *inherited = builder->inherited;
  TOTE_TRY(tote_lay_out_file(embedding, inherited->others, inherited->other_count, &w->layout));
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
      const tote_tensor_desc desc = tote_tensor_desc_of(embedding, t, kind);
      if (!desc.rank) continue;
      builder->tensors[builder->tensor_count] = tote_tensor_of(&desc, builder->contents.names[t]);
      builder->tensors[builder->tensor_count++].offset = w->layout.table_offsets[t][kind];
    }
  }
  for (int64_t i = 0; i < inherited->other_count; i++) {
    builder->tensors[builder->tensor_count] = inherited->others[i];
    builder->tensors[builder->tensor_count++].offset = w->layout.other_offsets[i];
  }
  return TOTE_OK;
}

static void write_tensor(tote_text *out, const tote_tensor *t) {
  tote_print(out, ",\"");
  tote_json_escape(out, t->name);
  tote_print(out, "%s\":{\"dtype\":\"", t->suffix);
  tote_json_escape(out, t->dtype);
  tote_print(out, "\",\"shape\":");
  if (t->shape_text)
    tote_print(out, "%.*s", t->shape_length, t->shape_text);
  else if (t->rank == 2)
    tote_print(out, "[%" PRId64 ",%" PRId64 "]", t->shape[0], t->shape[1]);
  else
    tote_print(out, "[%" PRId64 "]", t->shape[0]);
  tote_print(out, ",\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", t->offset, t->offset + t->bytes);
}

/* Builds all that precedes the data, padded to TOTE_DATA_ALIGNMENT. It leaves blanks at the start
 * for the length and the checksum. */
static tote_status make_header(tote_writer *w, const header_builder *builder) {
  tote_text contents = {0}, header = {0};
  tote_write_contents(&contents, &builder->contents);
  header.failed = contents.failed;
  tote_print(&header, "%*s\",\"tote_format\":\"%d\",\"tote\":\"", TOTE_CHECKSUM_START, "",
             tote_format_for(&builder->contents));
  if (!contents.failed) tote_json_escape(&header, contents.data);
  free(contents.data);
  for (int64_t i = 0; i < builder->contents.metadata_count; i++) {
    tote_print(&header, "\",\"");
    tote_json_escape(&header, builder->contents.metadata[i].key);
    tote_print(&header, "\":\"");
    tote_json_escape(&header, builder->contents.metadata[i].value);
  }
  tote_print(&header, "\"}");
  for (int64_t i = 0; i < builder->tensor_count; i++) write_tensor(&header, &builder->tensors[i]);
  tote_print(&header, "}%*s", (int)(-(header.size + 1) & (TOTE_DATA_ALIGNMENT - 1)), "");
  w->header = header.data;
  w->header_bytes = header.size;
  errno = ENOMEM;
  if (header.failed) return tote_fail_to("write it");
  return check_header_size(w->header_bytes - TOTE_LENGTH_BYTES);
}

static tote_status start_file(tote_writer *w, const char *path, const tote_save_options *options,
                              header_builder *builder) {
  TOTE_TRY(read_options(options, builder));
  const size_t tables = (size_t)builder->contents.embedding->plan.table_count + 1;
  builder->tensors = calloc(tables * TOTE_TENSOR_KINDS + (size_t)builder->inherited->other_count,
                            sizeof *builder->tensors);
  w->buffer = malloc(TOTE_CHUNK + TOTE_LINE_SLACK);
  if (!builder->tensors || !w->buffer) return tote_fail_to("write it");
  TOTE_TRY(place_tensors(w, builder));
  const tote_tensor *twice = tote_sort_by_name(builder->tensors, builder->tensor_count);
  TOTE_REQUIRE(!twice, "two tensors would be named \"%.100s%s\"; rename a table", twice->name,
               twice->suffix);
  TOTE_TRY(make_header(w, builder));
  w->hash = tote_hash_start(TOTE_CHECKSUM_START);
  tote_hash_add(&w->hash, w->header + TOTE_CHECKSUM_START,
                (int64_t)w->header_bytes - TOTE_CHECKSUM_START);
  return tote_atomic_file_start(&w->output, path, (int64_t)w->header_bytes + w->layout.bytes);
}

tote_status tote_writer_start(tote_writer *writer, const char *path, const tote_contents *contents,
                              const char *options_name, const tote_save_options *options,
                              const tote_inherited *inherited) {
  *writer = (tote_writer){.output = TOTE_NO_ATOMIC_FILE};
  writer->output.access = inherited->access;
  TOTE_REQUIRE(contents->updates >= 0, "tables.updates holds %" PRId64 "; it must be 0 or more",
               contents->updates);
  header_builder builder = {
      .contents = *contents, .options_name = options_name, .inherited = inherited};
  const tote_status status = start_file(writer, path, options, &builder);
  free(builder.contents.names);
  free(builder.metadata);
  free(builder.revision.data);
  free(builder.default_names);
  free(builder.tensors);
  return status;
}

/* Adds the hash of the previous tensor, or of the header, to the checksum, and starts a hash that
 * is seeded with the next tensor's offset in the file. Addition lets tensors come in any order. */
static void start_tensor(tote_writer *w, int64_t offset) {
  w->checksum += tote_hash_value(&w->hash);
  w->at = (int64_t)w->header_bytes + offset;
  w->hash = tote_hash_start((uint64_t)w->at);
}

void tote_writer_seek(tote_writer *w, int64_t table, tote_tensor_kind kind) {
  start_tensor(w, w->layout.table_offsets[table][kind]);
}

void tote_writer_seek_other(tote_writer *w, int64_t index) {
  start_tensor(w, w->layout.other_offsets[index]);
}

/* Returns where the byte at a file offset lies in the writer's buffer. */
static char *buffered_at(const tote_writer *w, int64_t offset) {
  return tote_first_line(w->buffer) + offset % TOTE_CHUNK;
}

/* Writes what the buffer holds. */
static tote_status flush(tote_writer *w) {
  const int64_t first = w->buffered_first, bytes = w->buffered_end - first;
  TOTE_TRY(tote_file_write(w->output.file, first, buffered_at(w, first), bytes));
  tote_write_behind(w->output.file, first, bytes);
  w->buffered_first = w->buffered_end = w->at;
  return TOTE_OK;
}

/* The bytes are copied first, so that those hashed are the very ones written. One thread does that,
 * since others would spin between chunks, on cores that the disk needs. */
tote_status tote_writer_add_bytes(tote_writer *w, const char *from, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    if (w->at != w->buffered_end || w->at % TOTE_CHUNK == 0) TOTE_TRY(flush(w));
    const int64_t count = tote_min(bytes - done, TOTE_CHUNK - w->at % TOTE_CHUNK);
    tote_hash_add(&w->hash, memcpy(buffered_at(w, w->at), from + done, (size_t)count), count);
    w->at += count;
    w->buffered_end = w->at;
    done += count;
  }
  return TOTE_OK;
}

tote_status tote_writer_add_rows(tote_context *context, tote_writer *w,
                                 const tote_tensor_desc *desc, const char *from, int64_t rows) {
  const bool is_as_in_file = context->options.backend == TOTE_BACKEND_CPU &&
                             desc->stride == desc->row_bytes && desc->file_stride == desc->stride;
  TOTE_TRY(tote_reserve_host(context, TOTE_CHUNK_CAPACITY + TOTE_LINE_SLACK));
  char *buffer = tote_first_line(context->host_scratch.data);
  const int64_t most = tote_chunk_rows(tote_max(desc->stride, desc->file_stride));
  for (int64_t done = 0; done < rows; done += most) {
    const int64_t count = tote_min(most, rows - done), bytes = count * desc->file_stride;
    const char *chunk = from + done * desc->stride;
    tote_prefetch_file_rows(desc, chunk, count);
    if (!is_as_in_file) {
      TOTE_TRY(tote_transfer(context, buffer, chunk, count * desc->stride));
      tote_restride(buffer, count, desc->row_bytes, desc->stride, desc->file_stride);
    }
    TOTE_TRY(tote_writer_add_bytes(w, is_as_in_file ? chunk : buffer, bytes));
  }
  return TOTE_OK;
}

/* Fills in the header's length and checksum, writes the header, and commits the file. */
static tote_status finish_file(tote_writer *w) {
  const uint64_t length = w->header_bytes - TOTE_LENGTH_BYTES;
  char prefix[TOTE_PREFIX_BYTES + 1];
  TOTE_TRY(flush(w));
  w->checksum += tote_hash_value(&w->hash);
  (void)snprintf(prefix, sizeof prefix, TOTE_PREFIX, w->checksum);
  memcpy(w->header, &length, sizeof length);
  memcpy(w->header + sizeof length, prefix, TOTE_PREFIX_BYTES);
  TOTE_TRY(tote_file_write(w->output.file, 0, w->header, (int64_t)w->header_bytes));
  return tote_atomic_file_commit(&w->output);
}

tote_status tote_writer_end(tote_writer *w, tote_status status) {
  if (status == TOTE_OK) status = finish_file(w);
  tote_atomic_file_end(&w->output);
  free(w->header);
  free(w->buffer);
  free(w->layout.table_offsets);
  return status;
}

/* Writes the tensors whose rows have one alignment, in the order in which they lie in the file. */
static tote_status write_table_tensors(tote_context *context, tote_writer *writer,
                                       const tote_embedding *embedding, const tote_storage *storage,
                                       int alignment) {
  for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
    for (int64_t t = 0; t < embedding->plan.table_count; t++) {
      const tote_tensor_desc desc = tote_tensor_desc_of(embedding, t, kind);
      if (!desc.rank || tote_alignment_of(desc.file_stride) != alignment) continue;
      tote_writer_seek(writer, t, kind);
      if (kind == TOTE_REMAP && tote_is_keyed(desc.table))
        TOTE_TRY(tote_save_dictionary(context, writer, embedding, storage, t));
      else
        TOTE_TRY(tote_writer_add_rows(context, writer, &desc, tote_tensor_data(storage, &desc),
                                      desc.rows));
    }
  }
  return TOTE_OK;
}

tote_status tote_checkpoint_save(tote_context *context, const tote_embedding *embedding,
                                 const tote_tables *tables, const char *path,
                                 const tote_save_options *options) {
  TOTE_DECLARE_SNAPSHOT(s);
  TOTE_TRY(tote_begin_snapshot(context, embedding, tables, TOTE_FOR_SAVE, &s));
  TOTE_REQUIRE_POINTER(path);
  const tote_contents contents = {.embedding = embedding,
                                  .updates = s.updates,
                                  .revision = s.result,
                                  .starts_chain = s.starts_chain};
  tote_writer writer;
  tote_status status =
      tote_writer_start(&writer, path, &contents, "options", options, &(tote_inherited){0});
  for (int alignment = TOTE_ALIGNMENTS - 1; alignment >= 0 && status == TOTE_OK; alignment--)
    status = write_table_tensors(context, &writer, embedding, &s.storage, alignment);
  status = tote_with_path(path, tote_writer_end(&writer, status));
  if (s.starts_chain) {
    s.kept = tote_first_revision(writer.checksum);
    s.kept.updates = s.storage.updates ? s.updates : -1;
  }
  return tote_end_call(context, tote_end_snapshot(context, &s, status));
}

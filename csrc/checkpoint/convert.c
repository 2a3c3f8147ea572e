/* This file implements the converter, which prunes and quantizes trained tables for serving. It
 * reads rows from tables in memory or from a checkpoint, and writes them to new tables or to a
 * file.
 *
 * It works a chunk of rows at a time, in up to three passes over a table: one to choose an FP8
 * exponent bias, one to rank the rows by L2 norm for pruning, and one to quantize the rows that
 * are kept and measure their error. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "checkpoint/precision.h"
#include "common/dictionary.h"

#define LEAST_REPORT TOTE_SIZE_THROUGH(tote_conversion_report, pruned_norm)

enum { MAX_CHUNK_ROWS = 1 << 15 };

/* Progress is counted in table values. A tensor that is only copied counts as one value for this
 * many bytes. */
enum { BYTES_PER_VALUE = 4 };

/* Holds the device memory for one chunk: its source values, its quantized bytes, the indices of
 * its kept rows, and each row's measurements. */
typedef struct workspace {
  char values[TOTE_CHUNK_CAPACITY], bytes[TOTE_CHUNK_CAPACITY];
  int64_t rows[MAX_CHUNK_ROWS];
  tote_measure measures[MAX_CHUNK_ROWS];
} workspace;

typedef struct converter {
  tote_context *context;
  tote_convert_options options;
  const tote_embedding *from;
  const tote_checkpoint *file; /* if NULL, the rows are in `source` */
  bool read_failed;
  tote_inherited inherited;
  tote_table_options *tables; /* of the result; TOTE_BIAS_FROM_DATA stays until it is known */
  tote_embedding *to;
  tote_writer *writer; /* if NULL, the result goes to `target` */
  tote_storage source, target;
  int64_t updates;
  tote_revision revision; /* of the result */
  int64_t done, total;    /* progress, in values read */
  workspace *device;
  int64_t *rows; /* the host's copies of those on the device */
  tote_measure *measures;
} converter;

static tote_status no_memory(void) {
  return tote_fail(TOTE_OUT_OF_MEMORY, "no host memory for a conversion; free some and try again");
}

static bool is_on_cpu(const converter *c) {
  return c->context->options.backend == TOTE_BACKEND_CPU;
}

static tote_status with_source_path(const converter *c, tote_status status) {
  return c->file ? tote_with_path(c->file->path, status) : status;
}

/* Returns the address of a table's report. The caller's struct_size is the array's stride. */
static void *report_at(const converter *c, int64_t table) {
  return (char *)c->options.reports + (size_t)table * c->options.reports->struct_size;
}

/* Validates the conversion of table `t`, and fills in the options of the resulting table. */
static tote_status read_conversion(const converter *c, int64_t t, tote_table_options *table) {
  char name[48];
  (void)snprintf(name, sizeof name, "options.tables[%" PRId64 "]", t);
  tote_conversion given;
  TOTE_TRY(tote_read_element(name, c->options.tables, t, TOTE_SIZE_THROUGH(tote_conversion, rows),
                             &given, sizeof given));
  const tote_table *from = &c->from->plan.tables[t];
  if (tote_is_quantized(from->type) || tote_is_pruned(from))
    return with_source_path(c, tote_fail(TOTE_INVALID_ARGUMENT,
                                         "table %" PRId64
                                         " is %s already; convert the tables that were trained",
                                         t, tote_is_pruned(from) ? "pruned" : "quantized"));
  TOTE_REQUIRE(!tote_is_keyed(from) || (!given.remap && !given.rows),
               "%s has a remap or rows, but table %" PRId64 " is keyed, and stays so; leave both "
               "zero, and to drop ids use tote_tables_expire",
               name, t);
  TOTE_REQUIRE(given.remap != TOTE_REMAP_KEYED,
               "%s.remap is TOTE_REMAP_KEYED; prune with TOTE_REMAP_ARRAY or TOTE_REMAP_HASH",
               name);
  TOTE_REQUIRE(given.remap || !given.rows,
               "%s.rows is %" PRId64 " but it has no remap; set one, or leave both zero", name,
               given.rows);
  TOTE_REQUIRE(given.rows >= 0 && given.rows <= from->rows,
               "%s.rows is %" PRId64 "; keep from 0 to the table's %" PRId64, name, given.rows,
               from->rows);
  TOTE_REQUIRE((unsigned)given.placement <= TOTE_PLACE_MANAGED && !given.reserved,
               "%s.placement is %d and its reserved %d; use TOTE_PLACE_DEVICE or "
               "TOTE_PLACE_MANAGED, and 0",
               name, (int)given.placement, given.reserved);
  if (given.type == TOTE_FP8 && !given.exponent_bits &&
      (!given.exponent_bias || given.exponent_bias == TOTE_BIAS_FROM_DATA)) {
    given.exponent_bits = TOTE_DEFAULT_FP8_BITS;
    given.exponent_bias = TOTE_BIAS_FROM_DATA;
  }
  *table = tote_table_options_of(from);
  table->type = given.type;
  table->exponent_bits = given.exponent_bits;
  table->exponent_bias = given.exponent_bias;
  table->placement = given.placement;
  if (given.remap) {
    table->remap = given.remap;
    table->rows = given.rows;
    table->id_count = from->rows;
  }
  if (!c->options.reports) return TOTE_OK;
  (void)snprintf(name, sizeof name, "options.reports[%" PRId64 "]", t);
  return tote_read_element(name, c->options.reports, t, LEAST_REPORT, &(tote_conversion_report){0},
                           sizeof(tote_conversion_report));
}

static bool lacks_bias(const converter *c, int64_t t) {
  return c->tables[t].type == TOTE_FP8 && c->tables[t].exponent_bias == TOTE_BIAS_FROM_DATA;
}

/* Creates the result's embedding, c->to, with a placeholder for each exponent bias that is not yet
 * known. */
static tote_status create_result(converter *c) {
  const tote_plan *from = &c->from->plan;
  tote_table_options *tables = calloc((size_t)from->table_count + 1, sizeof *tables);
  int32_t *features = calloc((size_t)from->feature_count + 1, sizeof *features);
  tote_feature_options *padding = calloc((size_t)from->feature_count + 1, sizeof *padding);
  tote_status status = tables && features && padding ? TOTE_OK : no_memory();
  if (status == TOTE_OK) {
    for (int64_t t = 0; t < from->table_count; t++) {
      tables[t] = c->tables[t];
      if (lacks_bias(c, t)) tables[t].exponent_bias = TOTE_DEFAULT_FP8_BIAS;
    }
    for (int64_t f = 0; f < from->feature_count; f++) {
      features[f] = from->features[f].table;
      padding[f] = tote_feature_options_of(&from->features[f]);
    }
    tote_embedding_options o = tote_options_of(c->from);
    o.tables = tables;
    o.feature_tables = features;
    o.features = from->has_feature_options ? padding : NULL;
    o.optimizer = TOTE_SGD;
    o.row_alignment = c->options.row_alignment;
    tote_embedding_destroy(c->to);
    status = tote_embedding_create(c->context, &o, &c->to);
  }
  free(tables);
  free(features);
  free(padding);
  return status;
}

/* Checks the options, and creates c->to. */
static tote_status validate_options(converter *c, const tote_convert_options *options) {
  const tote_plan *from = &c->from->plan;
  const tote_convert_options *o = &c->options;
  TOTE_TRY(tote_read_struct("options", options, TOTE_SIZE_THROUGH(tote_convert_options, user),
                            &c->options, sizeof c->options));
  TOTE_REQUIRE(o->table_count == from->table_count,
               "options.table_count is %" PRId64 "; it must be %" PRId64 ", one for each table",
               o->table_count, from->table_count);
  TOTE_REQUIRE(c->file || (!o->omitted_count && !o->metadata_count),
               "options.omitted_count is %" PRId64 " and options.metadata_count %" PRId64
               ", but they are for tote_convert_checkpoint; leave both zero",
               o->omitted_count, o->metadata_count);
  TOTE_TRY(tote_check_range("options.min_max", o->min_max, 0, 1));
  c->revision.min_max = o->min_max;
  c->tables = calloc((size_t)from->table_count + 1, sizeof *c->tables);
  if (!c->tables) return no_memory();
  for (int64_t t = 0; t < from->table_count; t++) {
    TOTE_TRY(read_conversion(c, t, &c->tables[t]));
    const int passes =
        1 + (c->tables[t].remap && !tote_is_keyed(&from->tables[t])) + lacks_bias(c, t);
    c->total += from->tables[t].rows * from->tables[t].width * passes;
  }
  return create_result(c);
}

static void report_progress(converter *c, int64_t values) {
  c->done += values;
  if (c->options.progress) c->options.progress(c->options.user, c->done, c->total);
}

/* Returns the rows in a chunk of table `t`. From tables to tables they pass through no buffer, so a
 * chunk can be large, and threads then seldom wait for the same new huge page. */
static int64_t chunk_rows(const converter *c, int64_t t) {
  enum { UNBUFFERED_CHUNKS = 16 };
  const int64_t rows = tote_chunk_rows(
      tote_max(c->from->plan.tables[t].row_stride, c->to->plan.tables[t].row_stride));
  return tote_min(c->file || c->writer ? rows : UNBUFFERED_CHUNKS * rows, MAX_CHUNK_ROWS);
}

/* Loads a chunk of source rows of table `t` if they are in a file, and sets up a job for them. The
 * job has no quantized bytes yet, so running it measures the rows themselves. */
static tote_status load_chunk(converter *c, int64_t t, int64_t first, int64_t rows,
                              tote_quantize_job *job) {
  const tote_tensor_desc desc = tote_tensor_desc_of(c->from, t, TOTE_WEIGHTS);
  *job = tote_table_quantize_job(&c->to->plan.tables[t], TOTE_MEASURE, NULL);
  job->search = !c->options.min_max;
  job->rows = rows;
  job->value_type = desc.type;
  job->value_stride = desc.stride;
  job->measures = is_on_cpu(c) ? c->measures : c->device->measures;
  job->table = t;
  job->first_row = first;
  job->values =
      c->file ? c->device->values : tote_tensor_data(&c->source, &desc) + first * desc.stride;
  if (!c->file) {
    tote_prefetch_file_rows(&desc, job->values, rows);
    return TOTE_OK;
  }
  const tote_status status =
      tote_load_rows(c->context, c->file, t, &desc, first, rows, job->values);
  c->read_failed = status != TOTE_OK;
  return status;
}

/* Runs a job, and leaves its measures in c->measures. */
static tote_status run_job(converter *c, const tote_quantize_job *job) {
  TOTE_TRY(tote_collect_fault(c->context, c->context->backend->quantize(c->context, job)));
  if (is_on_cpu(c)) return TOTE_OK;
  return tote_transfer(c->context, c->measures, job->measures,
                       job->rows * (int64_t)sizeof *c->measures);
}

/* Holds a row's sum of squares, by which rows are ranked for pruning. The bits of these doubles
 * sort as the sums do, with NaN on top. A sum has the precision of FP32, so its lowest three bytes
 * are zero. */
typedef union row_key {
  double squares;
  uint64_t bits;
} row_key;
enum { ZERO_KEY_BITS = 24 };

/* Reads a whole source table. It raises `*magnitude` to the largest finite magnitude, and stores
 * each row's key unless `keys` is NULL. */
static tote_status scan_table(converter *c, int64_t t, row_key *keys, float *magnitude) {
  const tote_table *table = &c->from->plan.tables[t];
  for (int64_t first = 0, most = chunk_rows(c, t); first < table->rows; first += most) {
    tote_quantize_job job;
    TOTE_TRY(load_chunk(c, t, first, tote_min(most, table->rows - first), &job));
    TOTE_TRY(run_job(c, &job));
    for (int64_t i = 0; i < job.rows; i++) {
      const tote_measure *row = &c->measures[i];
      if (keys) keys[first + i].squares = tote_squares_of(row);
      if (row->magnitude > *magnitude && tote_is_finite(row->magnitude))
        *magnitude = row->magnitude;
    }
    report_progress(c, job.rows * job.width);
  }
  return TOTE_OK;
}

/* Writes to `ids`, in ascending order, the `kept` rows with the largest keys. Among equal keys,
 * earlier rows win. Returns the norm of the pruned rows over that of all rows. */
static double select_largest_rows(const row_key *keys, int64_t count, int64_t kept, int64_t *ids) {
  /* A radix select finds the smallest key that is kept, a byte at a time, and how many rows with
   * exactly that key are kept. */
  uint64_t least = 0;
  int64_t ties = kept;
  for (int shift = 56; shift >= ZERO_KEY_BITS; shift -= 8) {
    int64_t counts[256] = {0};
    for (int64_t r = 0; r < count; r++)
      counts[keys[r].bits >> shift & 255] += keys[r].bits >> shift >> 8 == least;
    unsigned byte = 255;
    for (; counts[byte] < ties; byte--) ties -= counts[byte];
    least = least << 8 | byte;
  }
  double all = 0, pruned = 0;
  for (int64_t r = 0; r < count; r++) {
    const uint64_t key = keys[r].bits >> ZERO_KEY_BITS;
    all += keys[r].squares;
    if (key > least || (key == least && ties-- > 0))
      *ids++ = r;
    else
      pruned += keys[r].squares;
  }
  return all == 0 ? 0 : sqrt(pruned / all);
}

/* Writes one of the result's tensors whole, to the file or to the target tables. */
static tote_status store_tensor(converter *c, const tote_tensor_desc *desc, const char *from) {
  if (c->writer) return tote_writer_add_rows(c->context, c->writer, desc, from, desc->rows);
  return tote_transfer(c->context, tote_tensor_data(&c->target, desc), from,
                       desc->rows * desc->stride);
}

/* Returns where the rows of a chunk are quantized to, which is their place in the target tables if
 * there are any. */
static char *chunk_bytes(const converter *c, const tote_tensor_desc *desc, int64_t first) {
  return c->writer ? c->device->bytes : tote_tensor_data(&c->target, desc) + first * desc->stride;
}

/* Stores the remap of table `t`: the one for these `ids` if it is pruned, and the source's
 * dictionary if it is keyed. */
static tote_status store_remap(converter *c, int64_t t, const int64_t *ids,
                               tote_conversion_report *report) {
  const tote_tensor_desc desc = tote_tensor_desc_of(c->to, t, TOTE_REMAP);
  report->bytes_after += desc.rows * desc.stride;
  if (!ids && !c->writer) /* Only a file needs an index whose bytes do not depend on threads. */
    return store_tensor(c, &desc, c->source.remap + c->from->plan.tables[t].remap_offset);
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_REMAP);
  char *remap = malloc((size_t)(desc.rows * desc.stride) + 1);
  if (!remap) return no_memory();
  tote_status status =
      ids ? tote_build_remap(desc.table, ids, remap)
          : tote_rebuild_dictionary(c->context, c->file, c->from, &c->source, t, remap);
  c->read_failed = status != TOTE_OK && c->file;
  if (status == TOTE_OK) status = store_tensor(c, &desc, remap);
  free(remap);
  return status;
}

/* Chooses the rows of table `t` to keep, and lists them in `ids`. */
static tote_status prune_table(converter *c, int64_t t, int64_t *ids,
                               tote_conversion_report *report) {
  const tote_table *table = &c->to->plan.tables[t];
  row_key *keys = calloc((size_t)table->id_count + 1, sizeof *keys);
  tote_status status = keys ? scan_table(c, t, keys, &(float){0}) : no_memory();
  if (status == TOTE_OK)
    report->pruned_norm = select_largest_rows(keys, table->id_count, table->rows, ids);
  free(keys);
  return status;
}

/* Narrows a job to the kept rows in its chunk. They are at the start of `ids`, which has `left`
 * entries. */
static tote_status keep_selected_rows(converter *c, const int64_t *ids, int64_t left,
                                      tote_quantize_job *job) {
  int64_t count = 0;
  for (; count < left && ids[count] < job->first_row + job->rows; count++)
    c->rows[count] = ids[count] - job->first_row;
  job->rows = count;
  job->value_rows = c->device->rows;
  return tote_transfer(c->context, c->device->rows, c->rows, count * (int64_t)sizeof *c->rows);
}

/* Quantizes and stores the rows of table `t` that `ids` lists, or all rows if it is NULL, and
 * reports their error. */
static tote_status quantize_table(converter *c, int64_t t, const int64_t *ids,
                                  tote_conversion_report *report) {
  const tote_tensor_desc desc = tote_tensor_desc_of(c->to, t, TOTE_WEIGHTS);
  const int64_t count = c->from->plan.tables[t].rows, most = chunk_rows(c, t);
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_WEIGHTS);
  if (c->writer && desc.rows && desc.stride > desc.row_bytes) /* encoding leaves padding as it is */
    TOTE_TRY(c->context->backend->zero(c->context, c->device->bytes, most * desc.stride));
  const tote_table *table = &c->to->plan.tables[t];
  const tote_thread_pool thread_pool =
      is_on_cpu(c) ? c->context->thread_pool : (tote_thread_pool){.threads = 1};
  tote_table_error error = {0};
  for (int64_t first = 0, written = 0; first < count; first += most) {
    const int64_t rows = tote_min(most, count - first);
    tote_quantize_job job;
    TOTE_TRY(load_chunk(c, t, first, rows, &job));
    if (ids) TOTE_TRY(keep_selected_rows(c, ids + written, desc.rows - written, &job));
    if (job.rows) {
      job.bytes = (uint8_t *)chunk_bytes(c, &desc, written);
      job.action = TOTE_ENCODE;
      TOTE_TRY(run_job(c, &job));
      if (c->writer)
        TOTE_TRY(tote_writer_add_rows(c->context, c->writer, &desc, c->device->bytes, job.rows));
    }
    tote_add_row_errors(&thread_pool, &error, table, c->measures, job.rows);
    written += job.rows;
    report_progress(c, rows * job.width);
  }
  report->relative_error = error.error_squares == 0 ? 0 : sqrt(error.error_squares / error.squares);
  report->largest_error = error.largest_error;
  report->bytes_after += desc.rows * desc.stride;
  return tote_check_underflow(&error, table, t);
}

static tote_status convert_table(converter *c, int64_t t) {
  const tote_table *from = &c->from->plan.tables[t], *to = &c->to->plan.tables[t];
  tote_conversion_report report = {.bytes_before =
                                       from->rows * tote_row_bytes(from->type, from->width),
                                   .exponent_bits = c->tables[t].exponent_bits,
                                   .exponent_bias = c->tables[t].exponent_bias};
  const bool prunes = tote_is_pruned(to);
  if (tote_is_keyed(from)) report.bytes_before += tote_dictionary_bytes(from);
  int64_t *ids = prunes ? calloc((size_t)to->rows + 1, sizeof *ids) : NULL;
  tote_status status = !prunes ? TOTE_OK : ids ? prune_table(c, t, ids, &report) : no_memory();
  if (status == TOTE_OK && to->remap) status = store_remap(c, t, ids, &report);
  if (status == TOTE_OK) status = quantize_table(c, t, ids, &report);
  free(ids);
  if (status == TOTE_INVALID_DATA && c->file)
    return tote_fail(status, "in \"%.100s\", %s", c->file->contents.names[t], tote_last_error());
  if (status != TOTE_OK || !c->options.reports) return status;
  return tote_write_struct("report", &report, sizeof report, report_at(c, t), LEAST_REPORT);
}

/* Chooses each FP8 exponent bias that was left to the data. A file's header and an embedding both
 * hold the biases, so all must be known before any row is stored. */
static tote_status find_biases(converter *c) {
  bool found = false;
  for (int64_t t = 0; t < c->from->plan.table_count; t++) {
    if (!lacks_bias(c, t)) continue;
    float magnitude = 0;
    TOTE_TRY(scan_table(c, t, NULL, &magnitude));
    c->tables[t].exponent_bias = tote_fp8_bias_for(c->to->plan.tables[t].fp8, magnitude);
    found = true;
  }
  return found ? create_result(c) : TOTE_OK;
}

/* Allocates the workspace and completes c->to. It runs after validate_options, and before the
 * result's tables or file are created. */
static tote_status prepare(converter *c) {
  void *device = NULL;
  TOTE_TRY(tote_allocate(c->context, sizeof *c->device, &device));
  c->device = device;
  c->rows = calloc(MAX_CHUNK_ROWS, sizeof *c->rows);
  c->measures = calloc(MAX_CHUNK_ROWS, sizeof *c->measures);
  if (!c->rows || !c->measures) return no_memory();
  if (c->total) report_progress(c, 0);
  return find_biases(c);
}

static tote_status convert(converter *c) {
  for (int64_t t = 0; t < c->from->plan.table_count; t++) TOTE_TRY(convert_table(c, t));
  return TOTE_OK;
}

/* Frees what the converter holds, and returns `status`. */
static tote_status finish(converter *c, tote_status status) {
  if (c->device) tote_release(c->context, c->device, sizeof *c->device);
  tote_embedding_destroy(c->to);
  free(c->tables);
  free(c->rows);
  free(c->measures);
  free(c->inherited.others);
  return status;
}

/* Takes the snapshot of source tables that are in memory. */
static tote_status begin_source(converter *c, const tote_tables *tables, tote_snapshot *snapshot) {
  TOTE_TRY(tote_begin_snapshot(c->context, c->from, tables, TOTE_FOR_CONVERSION, snapshot));
  c->source = snapshot->storage;
  c->updates = snapshot->updates;
  c->revision = snapshot->result;
  return TOTE_OK;
}

static tote_status convert_to_tables(converter *c, const tote_convert_options *options,
                                     const tote_snapshot *snapshot, tote_tables *tables) {
  TOTE_TRY(validate_options(c, options));
  TOTE_TRY(prepare(c));
  TOTE_TRY(tote_allocate_tables(c->context, c->to, "converted_tables", tables));
  tote_status status = tote_validate_all_tables(c->to, tables, &c->target);
  if (status == TOTE_OK) status = convert(c);
  if (status == TOTE_OK)
    status = tote_transfer(c->context, c->target.updates, &c->updates, sizeof c->updates);
  tote_revision *revision = NULL;
  if (status == TOTE_OK) status = tote_find_revision("converted_tables", tables, &revision);
  if (revision) *revision = tote_adopt_revision(&c->revision, c->updates);
  status = tote_end_snapshot(c->context, snapshot, status);
  if (status != TOTE_OK) tote_tables_free(c->context, tables);
  return status;
}

tote_status tote_convert(tote_context *context, const tote_embedding *embedding,
                         const tote_tables *tables, const tote_convert_options *options,
                         tote_embedding **converted, tote_tables *converted_tables) {
  TOTE_REQUIRE_POINTER(converted);
  *converted = NULL;
  converter c = {.context = context, .from = embedding};
  TOTE_DECLARE_SNAPSHOT(snapshot);
  TOTE_TRY(begin_source(&c, tables, &snapshot));
  TOTE_REQUIRE(converted_tables != tables, "converted_tables is tables; pass a struct of its own");
  const tote_status status = convert_to_tables(&c, options, &snapshot, converted_tables);
  if (status == TOTE_OK) {
    *converted = c.to;
    c.to = NULL;
  }
  return finish(&c, status);
}

/* Copies the source's tensors that belong to no table into the new file. */
static tote_status copy_others(converter *c) {
  if (c->inherited.other_count) TOTE_TRY(tote_reserve_host(c->context, TOTE_CHUNK));
  char *buffer = c->context->host_scratch.data;
  for (int64_t i = 0; i < c->inherited.other_count; i++) {
    const tote_tensor *tensor = &c->inherited.others[i];
    tote_writer_seek_other(c->writer, i);
    for (int64_t done = 0; done < tensor->bytes; done += TOTE_CHUNK) {
      const int64_t bytes = tote_min(TOTE_CHUNK, tensor->bytes - done);
      const tote_status read = tote_checkpoint_read(c->file, tensor->offset + done, buffer, bytes);
      c->read_failed = read != TOTE_OK;
      TOTE_TRY(read);
      TOTE_TRY(tote_writer_add_bytes(c->writer, buffer, bytes));
      if (bytes >= BYTES_PER_VALUE) report_progress(c, bytes / BYTES_PER_VALUE);
    }
  }
  return TOTE_OK;
}

/* Writes the result to `path`. A failure's message names the source if the fault lies there, and
 * otherwise `path`. */
static tote_status convert_to_file(converter *c, const char *path, const char *options_name,
                                   const tote_save_options *save_options) {
  TOTE_REQUIRE_POINTER(path);
  TOTE_TRY(with_source_path(c, prepare(c)));
  tote_writer writer;
  c->writer = &writer;
  const tote_contents contents = {
      .embedding = c->to, .updates = c->updates, .revision = c->revision};
  tote_status status =
      tote_writer_start(&writer, path, &contents, options_name, save_options, &c->inherited);
  if (status == TOTE_OK) status = convert(c);
  if (status == TOTE_OK) status = copy_others(c);
  c->writer = NULL;
  const bool in_source = c->read_failed || status == TOTE_INVALID_DATA;
  status = tote_writer_end(&writer, status);
  return in_source ? with_source_path(c, status) : tote_with_path(path, status);
}

tote_status tote_convert_and_save(tote_context *context, const tote_embedding *embedding,
                                  const tote_tables *tables, const tote_convert_options *options,
                                  const char *path, const tote_save_options *save_options) {
  converter c = {.context = context, .from = embedding};
  TOTE_DECLARE_SNAPSHOT(snapshot);
  TOTE_TRY(begin_source(&c, tables, &snapshot));
  tote_status status = validate_options(&c, options);
  if (status == TOTE_OK) status = convert_to_file(&c, path, "save_options", save_options);
  return tote_end_call(context, finish(&c, tote_end_snapshot(context, &snapshot, status)));
}

/* Converts a checkpoint. `contents` receives the result's metadata, for the caller to free. */
static tote_status convert_file(converter *c, const tote_convert_options *options, const char *path,
                                tote_contents *contents) {
  TOTE_TRY(validate_options(c, options));
  TOTE_TRY(tote_inherit(c->file, &c->options, &c->inherited, contents));
  for (int64_t i = 0; i < c->inherited.other_count; i++)
    c->total += c->inherited.others[i].bytes / BYTES_PER_VALUE;
  TOTE_TRY(with_source_path(c, tote_verify(c->context, c->file)));
  const tote_save_options kept = {.struct_size = sizeof kept,
                                  .names = c->file->contents.names,
                                  .name_count = c->from->plan.table_count,
                                  .metadata = contents->metadata,
                                  .metadata_count = contents->metadata_count};
  return convert_to_file(c, path, "options", &kept);
}

tote_status tote_convert_checkpoint(tote_context *context, const tote_checkpoint *checkpoint,
                                    const tote_convert_options *options, const char *path) {
  TOTE_TRY(tote_wait_for_earlier_work(context));
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_with_path(checkpoint->path, tote_check_whole(checkpoint)));
  const tote_contents *saved = &checkpoint->contents;
  converter c = {
      .context = context, .from = saved->embedding, .file = checkpoint, .updates = saved->updates};
  c.revision = saved->revision;
  c.revision.is_exact = false;
  tote_contents contents = {0};
  const tote_status status = convert_file(&c, options, path, &contents);
  free((void *)contents.metadata);
  return finish(&c, status);
}

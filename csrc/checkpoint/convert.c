/* The converter. Its rows come from tables or from a file, and go to tables or to a file. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "checkpoint/precision.h"

#define LEAST_REPORT TOTE_SIZE_THROUGH(tote_conversion_report, pruned_norm)

/* A chunk has no more rows than if each took this many bytes. */
enum { LEAST_STRIDE = 32, MOST_ROWS = TOTE_CHUNK / LEAST_STRIDE };

/* Progress counts values. A tensor that is only copied counts one for this many bytes. */
enum { BYTES_PER_VALUE = 4 };

/* What one chunk needs on the device. */
typedef struct workspace {
  char values[TOTE_CHUNK_ROOM], bytes[TOTE_CHUNK_ROOM];
  int64_t rows[MOST_ROWS];
  tote_measure measures[MOST_ROWS];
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
  tote_writer *writer; /* if NULL, they go to `target` */
  tote_storage source, target;
  int64_t updates;
  int64_t done, total; /* values read */
  workspace *device;
  int64_t *rows; /* the host's copies of those on the device */
  tote_measure *measures;
} converter;

static tote_status no_memory(void) {
  return tote_fail(TOTE_OUT_OF_MEMORY, "no host memory for a conversion; free some and try again");
}

static tote_status about_source(const converter *c, tote_status status) {
  return c->file ? tote_about(c->file->path, status) : status;
}

static void *report_at(const converter *c, int64_t table) {
  return (char *)c->options.reports + (size_t)table * c->options.reports->struct_size;
}

static tote_status read_conversion(const converter *c, int64_t t, tote_table_options *table) {
  char name[48];
  (void)snprintf(name, sizeof name, "options.tables[%" PRId64 "]", t);
  tote_conversion given;
  TOTE_TRY(tote_read_element(name, c->options.tables, t, TOTE_SIZE_THROUGH(tote_conversion, rows),
                             &given, sizeof given));
  const tote_table *from = &c->from->plan.tables[t];
  if (tote_is_quantized(from->type) || from->remap)
    return about_source(c, tote_fail(TOTE_INVALID_ARGUMENT,
                                     "table %" PRId64
                                     " is %s already; convert the tables that were trained",
                                     t, from->remap ? "pruned" : "quantized"));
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
  *table = (tote_table_options){.struct_size = sizeof *table,
                                .rows = given.remap ? given.rows : from->rows,
                                .width = from->width,
                                .type = given.type,
                                .exponent_bits = given.exponent_bits,
                                .exponent_bias = given.exponent_bias,
                                .remap = given.remap,
                                .id_count = given.remap ? from->rows : 0,
                                .placement = given.placement};
  if (!c->options.reports) return TOTE_OK;
  (void)snprintf(name, sizeof name, "options.reports[%" PRId64 "]", t);
  return tote_read_element(name, c->options.reports, t, LEAST_REPORT, &(tote_conversion_report){0},
                           sizeof(tote_conversion_report));
}

static bool lacks_bias(const converter *c, int64_t t) {
  return c->tables[t].type == TOTE_FP8 && c->tables[t].exponent_bias == TOTE_BIAS_FROM_DATA;
}

/* Creates c->to, with a stand-in for each exponent bias that is not yet known. */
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
static tote_status plan(converter *c, const tote_convert_options *options) {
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
  c->tables = calloc((size_t)from->table_count + 1, sizeof *c->tables);
  if (!c->tables) return no_memory();
  for (int64_t t = 0; t < from->table_count; t++) {
    TOTE_TRY(read_conversion(c, t, &c->tables[t]));
    const int passes = 1 + (c->tables[t].remap != TOTE_REMAP_NONE) + lacks_bias(c, t);
    c->total += from->tables[t].rows * from->tables[t].width * passes;
  }
  return create_result(c);
}

static void advance(converter *c, int64_t values) {
  c->done += values;
  if (c->options.progress) c->options.progress(c->options.user, c->done, c->total);
}

static int64_t chunk_rows(const converter *c, int64_t t) {
  const int64_t stride = tote_max(c->from->plan.tables[t].row_stride, LEAST_STRIDE);
  return tote_chunk_rows(tote_max(stride, c->to->plan.tables[t].row_stride));
}

/* Starts a job that measures source rows against zeros. */
static tote_status fetch(converter *c, int64_t t, int64_t first, int64_t rows,
                         tote_quantize_job *job) {
  const tote_tensor_desc desc = tote_tensor_desc_of(c->from, t, TOTE_WEIGHTS);
  *job = tote_table_quantize_job(&c->to->plan.tables[t], TOTE_MEASURE, NULL);
  job->rows = rows;
  job->value_type = desc.type;
  job->value_stride = desc.stride;
  job->measures = c->device->measures;
  job->table = t;
  job->first_row = first;
  job->values =
      c->file ? c->device->values : tote_tensor_data(&c->source, &desc) + first * desc.stride;
  if (!c->file) {
    tote_request_rows(&desc, job->values, rows);
    return TOTE_OK;
  }
  const tote_status status =
      tote_load_rows(c->context, c->file, t, &desc, first, rows, job->values);
  c->read_failed = status != TOTE_OK;
  return status;
}

static tote_status run(converter *c, const tote_quantize_job *job) {
  return tote_collect_fault(c->context, c->context->backend->quantize(c->context, job));
}

static tote_status measure(converter *c, const tote_quantize_job *job) {
  TOTE_TRY(run(c, job));
  return tote_transfer(c->context, c->measures, job->measures,
                       job->rows * (int64_t)sizeof *c->measures);
}

/* A key is the bits of a row's sum of squares, as a double. They sort as the sums do, with NaN on
 * top. The sum has the precision of FP32, so the lowest three bytes are zero. */
typedef union row_key {
  double squares;
  uint64_t bits;
} row_key;
enum { ZERO_KEY_BITS = 24 };

/* Reads a source table for each row's key, if `keys` is not NULL, and for its largest finite
 * magnitude. */
static tote_status survey(converter *c, int64_t t, row_key *keys, float *magnitude) {
  const tote_table *table = &c->from->plan.tables[t];
  for (int64_t first = 0, most = chunk_rows(c, t); first < table->rows; first += most) {
    tote_quantize_job job;
    TOTE_TRY(fetch(c, t, first, tote_min(most, table->rows - first), &job));
    TOTE_TRY(measure(c, &job));
    for (int64_t i = 0; i < job.rows; i++) {
      const tote_measure *row = &c->measures[i];
      if (keys) keys[first + i].squares = tote_squares_of(row);
      if (row->magnitude > *magnitude && tote_is_finite(row->magnitude))
        *magnitude = row->magnitude;
    }
    advance(c, job.rows * job.width);
  }
  return TOTE_OK;
}

/* Lists, in order, the rows with the `kept` largest keys. Returns the others' share of the norm. */
static double choose(const row_key *keys, int64_t count, int64_t kept, int64_t *ids) {
  /* Finds the least key that stays, a byte at a time, and how many of its ties do. */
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
  double all = 0, gone = 0;
  for (int64_t r = 0; r < count; r++) {
    const uint64_t key = keys[r].bits >> ZERO_KEY_BITS;
    all += keys[r].squares;
    if (key > least || (key == least && ties-- > 0))
      *ids++ = r;
    else
      gone += keys[r].squares;
  }
  return all == 0 ? 0 : sqrt(gone / all);
}

/* Stores rows of a part of the result. A part's rows come in order. */
static tote_status put(converter *c, const tote_tensor_desc *desc, int64_t first, int64_t rows,
                       const char *from) {
  if (c->writer) return tote_writer_add(c->context, c->writer, desc, from, rows);
  char *to = rows ? tote_tensor_data(&c->target, desc) + first * desc->stride : NULL;
  return tote_transfer(c->context, to, from, rows * desc->stride);
}

static tote_status prune(converter *c, int64_t t, int64_t *ids, tote_conversion_report *report) {
  const tote_table *table = &c->to->plan.tables[t];
  row_key *keys = calloc((size_t)table->id_count + 1, sizeof *keys);
  tote_status status = keys ? survey(c, t, keys, &(float){0}) : no_memory();
  if (status == TOTE_OK) report->pruned_norm = choose(keys, table->id_count, table->rows, ids);
  free(keys);
  TOTE_TRY(status);

  const tote_tensor_desc desc = tote_tensor_desc_of(c->to, t, TOTE_REMAP);
  report->bytes_after += desc.rows * desc.stride;
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_REMAP);
  char *remap = malloc((size_t)(desc.rows * desc.stride) + 1);
  status = remap ? tote_build_remap(table, ids, remap) : no_memory();
  if (status == TOTE_OK) status = put(c, &desc, 0, desc.rows, remap);
  free(remap);
  return status;
}

/* Narrows a job to the rows that stay, which are those at the start of `ids` that lie in it. */
static tote_status gather(converter *c, const int64_t *ids, int64_t left, tote_quantize_job *job) {
  int64_t count = 0;
  for (; count < left && ids[count] < job->first_row + job->rows; count++)
    c->rows[count] = ids[count] - job->first_row;
  job->rows = count;
  job->value_rows = c->device->rows;
  return tote_transfer(c->context, c->device->rows, c->rows, count * (int64_t)sizeof *c->rows);
}

/* `ids` is NULL if all rows stay. */
static tote_status encode(converter *c, int64_t t, const int64_t *ids,
                          tote_conversion_report *report) {
  const tote_tensor_desc desc = tote_tensor_desc_of(c->to, t, TOTE_WEIGHTS);
  const int64_t count = c->from->plan.tables[t].rows, most = chunk_rows(c, t);
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_WEIGHTS);
  if (desc.rows && desc.stride > desc.row_bytes) /* encoding leaves padding as it is */
    TOTE_TRY(c->context->backend->zero(c->context, c->device->bytes, most * desc.stride));
  const tote_table *table = &c->to->plan.tables[t];
  tote_table_error error = {0};
  for (int64_t first = 0, written = 0; first < count; first += most) {
    const int64_t rows = tote_min(most, count - first);
    tote_quantize_job job;
    TOTE_TRY(fetch(c, t, first, rows, &job));
    if (ids) TOTE_TRY(gather(c, ids + written, desc.rows - written, &job));
    if (job.rows) {
      job.bytes = (uint8_t *)c->device->bytes;
      job.action = TOTE_ENCODE;
      TOTE_TRY(run(c, &job));
      job.action = TOTE_MEASURE;
      TOTE_TRY(measure(c, &job));
      TOTE_TRY(put(c, &desc, written, job.rows, c->device->bytes));
    }
    tote_add_row_errors(&error, table, c->measures, job.rows);
    written += job.rows;
    advance(c, rows * job.width);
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
  int64_t *ids = to->remap ? calloc((size_t)to->rows + 1, sizeof *ids) : NULL;
  tote_status status = !to->remap ? TOTE_OK : ids ? prune(c, t, ids, &report) : no_memory();
  if (status == TOTE_OK) status = encode(c, t, ids, &report);
  free(ids);
  if (status == TOTE_INVALID_DATA && c->file)
    return tote_fail(status, "in \"%.100s\", %s", c->file->contents.names[t], tote_last_error());
  if (status != TOTE_OK || !c->options.reports) return status;
  return tote_write_struct("report", &report, sizeof report, report_at(c, t), LEAST_REPORT);
}

/* A file's header and an embedding hold the biases, so all are found before any row is stored. */
static tote_status find_biases(converter *c) {
  bool found = false;
  for (int64_t t = 0; t < c->from->plan.table_count; t++) {
    if (!lacks_bias(c, t)) continue;
    float magnitude = 0;
    TOTE_TRY(survey(c, t, NULL, &magnitude));
    c->tables[t].exponent_bias = tote_fp8_bias_for(c->to->plan.tables[t].fp8, magnitude);
    found = true;
  }
  return found ? create_result(c) : TOTE_OK;
}

/* Does what follows `plan` and precedes making the place for the result. */
static tote_status prepare(converter *c) {
  void *device = NULL;
  TOTE_TRY(tote_allocate(c->context, sizeof *c->device, &device));
  c->device = device;
  c->rows = calloc(MOST_ROWS, sizeof *c->rows);
  c->measures = calloc(MOST_ROWS, sizeof *c->measures);
  if (!c->rows || !c->measures) return no_memory();
  if (c->total) advance(c, 0);
  return find_biases(c);
}

static tote_status convert(converter *c) {
  for (int64_t t = 0; t < c->from->plan.table_count; t++) TOTE_TRY(convert_table(c, t));
  return TOTE_OK;
}

/* Frees what the converter holds, and passes a status on. */
static tote_status finish(converter *c, tote_status status) {
  if (c->device) tote_release(c->context, c->device, sizeof *c->device);
  tote_embedding_destroy(c->to);
  free(c->tables);
  free(c->rows);
  free(c->measures);
  free(c->inherited.others);
  return status;
}

static tote_status convert_to_tables(converter *c, const tote_convert_options *options,
                                     tote_tables *tables) {
  TOTE_TRY(plan(c, options));
  TOTE_TRY(prepare(c));
  TOTE_TRY(tote_allocate_tables(c->context, c->to, "converted_tables", tables));
  tote_status status = tote_validate_all_tables(c->to, tables, &c->target);
  if (status == TOTE_OK) status = convert(c);
  if (status == TOTE_OK)
    status = tote_transfer(c->context, c->target.updates, &c->updates, sizeof c->updates);
  if (status != TOTE_OK) tote_tables_free(c->context, tables);
  return status;
}

tote_status tote_convert(tote_context *context, const tote_embedding *embedding,
                         const tote_tables *tables, const tote_convert_options *options,
                         tote_embedding **converted, tote_tables *converted_tables) {
  TOTE_REQUIRE_POINTER(converted);
  *converted = NULL;
  converter c = {.context = context, .from = embedding};
  TOTE_DECLARE_HOLD(hold);
  TOTE_TRY(tote_begin_copy(context, embedding, tables, &hold, &c.source, &c.updates));
  TOTE_REQUIRE(converted_tables != tables, "converted_tables is tables; pass a struct of its own");
  const tote_status status = convert_to_tables(&c, options, converted_tables);
  if (status == TOTE_OK) {
    *converted = c.to;
    c.to = NULL;
  }
  return finish(&c, status);
}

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
      if (bytes >= BYTES_PER_VALUE) advance(c, bytes / BYTES_PER_VALUE);
    }
  }
  return TOTE_OK;
}

static tote_status convert_to_file(converter *c, const char *path, const char *options_name,
                                   const tote_save_options *save_options) {
  TOTE_REQUIRE_POINTER(path);
  TOTE_TRY(about_source(c, prepare(c)));
  tote_writer writer;
  c->writer = &writer;
  tote_status status = tote_writer_start(&writer, path, c->to, c->updates, options_name,
                                         save_options, &c->inherited);
  if (status == TOTE_OK) status = convert(c);
  if (status == TOTE_OK) status = copy_others(c);
  c->writer = NULL;
  const bool in_source = c->read_failed || status == TOTE_INVALID_DATA;
  status = tote_writer_end(&writer, status);
  return in_source ? about_source(c, status) : tote_about(path, status);
}

tote_status tote_convert_and_save(tote_context *context, const tote_embedding *embedding,
                                  const tote_tables *tables, const tote_convert_options *options,
                                  const char *path, const tote_save_options *save_options) {
  converter c = {.context = context, .from = embedding};
  TOTE_DECLARE_HOLD(hold);
  TOTE_TRY(tote_begin_copy(context, embedding, tables, &hold, &c.source, &c.updates));
  tote_status status = plan(&c, options);
  if (status == TOTE_OK) status = convert_to_file(&c, path, "save_options", save_options);
  return tote_end_call(context, finish(&c, status));
}

/* `contents` receives the result's metadata. */
static tote_status convert_file(converter *c, const tote_convert_options *options, const char *path,
                                tote_contents *contents) {
  TOTE_TRY(plan(c, options));
  TOTE_TRY(tote_inherit(c->file, &c->options, &c->inherited, contents));
  for (int64_t i = 0; i < c->inherited.other_count; i++)
    c->total += c->inherited.others[i].bytes / BYTES_PER_VALUE;
  TOTE_TRY(about_source(c, tote_verify(c->context, c->file)));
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
  const tote_contents *saved = &checkpoint->contents;
  converter c = {
      .context = context, .from = saved->embedding, .file = checkpoint, .updates = saved->updates};
  tote_contents contents = {0};
  const tote_status status = convert_file(&c, options, path, &contents);
  free((void *)contents.metadata);
  return finish(&c, status);
}

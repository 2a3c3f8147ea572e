/* The converter. Its rows come from tables or from a file, and go to tables or to a file. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "ops/coding.h"

#define LEAST_REPORT TOTE_SIZE_THROUGH(tote_conversion_report, pruned_norm)

/* A chunk has no more rows than if each took this many bytes. */
enum { LEAST_STRIDE = 32, MOST_ROWS = TOTE_CHUNK / LEAST_STRIDE };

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

/* Checks the options, and creates c->to. */
static tote_status plan(converter *c, const tote_convert_options *options) {
  const tote_plan *from = &c->from->plan;
  TOTE_TRY(tote_read_struct("options", options, TOTE_SIZE_THROUGH(tote_convert_options, user),
                            &c->options, sizeof c->options));
  TOTE_REQUIRE(c->options.table_count == from->table_count,
               "options.table_count is %" PRId64 "; it must be %" PRId64 ", one for each table",
               c->options.table_count, from->table_count);
  tote_table_options *tables = calloc((size_t)from->table_count + 1, sizeof *tables);
  int32_t *features = calloc((size_t)from->feature_count + 1, sizeof *features);
  tote_feature_options *padding = calloc((size_t)from->feature_count + 1, sizeof *padding);
  tote_status status = tables && features && padding ? TOTE_OK : no_memory();
  for (int64_t t = 0; t < from->table_count && status == TOTE_OK; t++) {
    status = read_conversion(c, t, &tables[t]);
    c->total += from->tables[t].rows * from->tables[t].width * (tables[t].remap ? 2 : 1);
  }
  if (status == TOTE_OK) {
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
    status = tote_embedding_create(c->context, &o, &c->to);
  }
  free(tables);
  free(features);
  free(padding);
  return status;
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
                         tote_coding_job *job) {
  const tote_part part = tote_part_of(c->from, t, TOTE_WEIGHTS);
  *job = tote_table_coding(&c->to->plan.tables[t], TOTE_MEASURE, NULL);
  job->rows = rows;
  job->value_type = part.type;
  job->value_stride = part.stride;
  job->measures = c->device->measures;
  job->table = t;
  job->first_row = first;
  job->values =
      c->file ? c->device->values : tote_part_data(&c->source, &part) + first * part.stride;
  if (!c->file) {
    tote_request_rows(&part, job->values, rows);
    return TOTE_OK;
  }
  const tote_status status =
      tote_load_rows(c->context, c->file, t, &part, first, rows, job->values);
  c->read_failed = status != TOTE_OK;
  return status;
}

static tote_status run(converter *c, const tote_coding_job *job) {
  return tote_collect_fault(c->context, c->context->backend->code(c->context, job));
}

static tote_status measure(converter *c, const tote_coding_job *job) {
  TOTE_TRY(run(c, job));
  return tote_transfer(c->context, c->measures, job->measures,
                       job->rows * (int64_t)sizeof *c->measures);
}

/* A key is the bits of a row's sum of squares. They sort as the sums do, with NaN on top. */
static tote_status find_keys(converter *c, int64_t t, uint32_t *keys) {
  const tote_table *table = &c->from->plan.tables[t];
  for (int64_t first = 0, most = chunk_rows(c, t); first < table->rows; first += most) {
    tote_coding_job job;
    TOTE_TRY(fetch(c, t, first, tote_min(most, table->rows - first), &job));
    TOTE_TRY(measure(c, &job));
    for (int64_t i = 0; i < job.rows; i++) keys[first + i] = tote_bits_of(c->measures[i].squares);
    advance(c, job.rows * job.width);
  }
  return TOTE_OK;
}

/* Lists, in order, the rows with the `kept` largest keys. Returns the others' share of the norm. */
static double choose(const uint32_t *keys, int64_t count, int64_t kept, int64_t *ids) {
  /* Finds the least key that stays, a byte at a time, and how many of its ties do. */
  uint64_t least = 0;
  int64_t ties = kept;
  for (int shift = 24; shift >= 0; shift -= 8) {
    int64_t counts[256] = {0};
    for (int64_t r = 0; r < count; r++)
      counts[keys[r] >> shift & 255] += keys[r] >> shift >> 8 == least;
    unsigned byte = 255;
    for (; counts[byte] < ties; byte--) ties -= counts[byte];
    least = least << 8 | byte;
  }
  double all = 0, gone = 0;
  for (int64_t r = 0; r < count; r++) {
    all += tote_float_of(keys[r]);
    if (keys[r] > least || (keys[r] == least && ties-- > 0))
      *ids++ = r;
    else
      gone += tote_float_of(keys[r]);
  }
  return all == 0 ? 0 : sqrt(gone / all);
}

/* Stores rows of a part of the result. A part's rows come in order. */
static tote_status put(converter *c, const tote_part *part, int64_t first, int64_t rows,
                       const char *from) {
  if (c->writer) return tote_writer_add(c->context, c->writer, part, from, rows);
  char *to = rows ? tote_part_data(&c->target, part) + first * part->stride : NULL;
  return tote_transfer(c->context, to, from, rows * part->stride);
}

static tote_status prune(converter *c, int64_t t, int64_t *ids, tote_conversion_report *report) {
  const tote_table *table = &c->to->plan.tables[t];
  uint32_t *keys = calloc((size_t)table->id_count + 1, sizeof *keys);
  tote_status status = keys ? find_keys(c, t, keys) : no_memory();
  if (status == TOTE_OK) report->pruned_norm = choose(keys, table->id_count, table->rows, ids);
  free(keys);
  TOTE_TRY(status);

  const tote_part part = tote_part_of(c->to, t, TOTE_REMAP);
  report->bytes_after += part.rows * part.stride;
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_REMAP);
  char *remap = malloc((size_t)(part.rows * part.stride) + 1);
  status = remap ? tote_build_remap(table, ids, remap) : no_memory();
  if (status == TOTE_OK) status = put(c, &part, 0, part.rows, remap);
  free(remap);
  return status;
}

/* Narrows a job to the rows that stay, which are those at the start of `ids` that lie in it. */
static tote_status gather(converter *c, const int64_t *ids, int64_t left, tote_coding_job *job) {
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
  const tote_part part = tote_part_of(c->to, t, TOTE_WEIGHTS);
  const int64_t count = c->from->plan.tables[t].rows, most = chunk_rows(c, t);
  if (c->writer) tote_writer_seek(c->writer, t, TOTE_WEIGHTS);
  if (part.rows && part.stride > part.row_bytes) /* encoding leaves padding as it is */
    TOTE_TRY(c->context->backend->zero(c->context, c->device->bytes, most * part.stride));
  double squares = 0, error_squares = 0;
  for (int64_t first = 0, written = 0; first < count; first += most) {
    const int64_t rows = tote_min(most, count - first);
    tote_coding_job job;
    TOTE_TRY(fetch(c, t, first, rows, &job));
    if (ids) TOTE_TRY(gather(c, ids + written, part.rows - written, &job));
    if (job.rows) {
      job.bytes = (uint8_t *)c->device->bytes;
      job.action = TOTE_ENCODE;
      TOTE_TRY(run(c, &job));
      job.action = TOTE_MEASURE;
      TOTE_TRY(measure(c, &job));
      TOTE_TRY(put(c, &part, written, job.rows, c->device->bytes));
    }
    for (const tote_measure *m = c->measures; m < c->measures + job.rows; m++) {
      squares += m->squares;
      error_squares += m->error_squares;
      if (m->largest_error > report->largest_error) report->largest_error = m->largest_error;
    }
    written += job.rows;
    advance(c, rows * job.width);
  }
  report->relative_error = error_squares == 0 ? 0 : sqrt(error_squares / squares);
  report->bytes_after += part.rows * part.stride;
  return TOTE_OK;
}

static tote_status convert_table(converter *c, int64_t t) {
  const tote_table *from = &c->from->plan.tables[t], *to = &c->to->plan.tables[t];
  tote_conversion_report report = {.bytes_before =
                                       from->rows * tote_row_bytes(from->type, from->width)};
  int64_t *ids = to->remap ? calloc((size_t)to->rows + 1, sizeof *ids) : NULL;
  tote_status status = !to->remap ? TOTE_OK : ids ? prune(c, t, ids, &report) : no_memory();
  if (status == TOTE_OK) status = encode(c, t, ids, &report);
  free(ids);
  if (status == TOTE_INVALID_DATA && c->file)
    return tote_fail(status, "in \"%.100s\", %s", c->file->contents.names[t], tote_last_error());
  if (status != TOTE_OK || !c->options.reports) return status;
  return tote_write_struct("report", &report, sizeof report, report_at(c, t), LEAST_REPORT);
}

static tote_status convert(converter *c) {
  void *device = NULL;
  TOTE_TRY(tote_allocate(c->context, sizeof *c->device, &device));
  c->device = device;
  c->rows = calloc(MOST_ROWS, sizeof *c->rows);
  c->measures = calloc(MOST_ROWS, sizeof *c->measures);
  tote_status status = c->rows && c->measures ? TOTE_OK : no_memory();
  if (c->total) advance(c, 0);
  for (int64_t t = 0; t < c->from->plan.table_count && status == TOTE_OK; t++)
    status = convert_table(c, t);
  free(c->rows);
  free(c->measures);
  tote_release(c->context, device, sizeof *c->device);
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
  TOTE_TRY(plan(&c, options));
  tote_status status = tote_fail_as(tote_tables_alloc(context, c.to, converted_tables), "tables",
                                    "converted_tables");
  if (status == TOTE_OK) {
    status = tote_read_all(c.to, converted_tables, &c.target);
    if (status == TOTE_OK) status = convert(&c);
    if (status == TOTE_OK)
      status = tote_transfer(context, c.target.updates, &c.updates, sizeof c.updates);
    if (status != TOTE_OK) tote_tables_free(context, converted_tables);
  }
  if (status == TOTE_OK)
    *converted = c.to;
  else
    tote_embedding_destroy(c.to);
  return status;
}

static tote_status convert_to_file(converter *c, const tote_convert_options *options,
                                   const char *path, const tote_save_options *save_options) {
  TOTE_REQUIRE_POINTER(path);
  TOTE_TRY(plan(c, options));
  tote_writer writer;
  c->writer = &writer;
  tote_status status = tote_fail_as(
      tote_writer_start(&writer, path, c->to, c->updates, save_options), "options", "save_options");
  if (status == TOTE_OK) status = convert(c);
  c->writer = NULL;
  tote_embedding_destroy(c->to);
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
  return convert_to_file(&c, options, path, save_options);
}

tote_status tote_convert_checkpoint(tote_context *context, const tote_checkpoint *checkpoint,
                                    const tote_convert_options *options, const char *path) {
  TOTE_TRY(tote_wait_for_earlier_work(context));
  TOTE_REQUIRE_POINTER(checkpoint);
  const tote_contents *saved = &checkpoint->contents;
  converter c = {
      .context = context, .from = saved->embedding, .file = checkpoint, .updates = saved->updates};
  const tote_save_options kept = {.struct_size = sizeof kept,
                                  .names = saved->names,
                                  .name_count = c.from->plan.table_count,
                                  .metadata = saved->metadata,
                                  .metadata_count = saved->metadata_count};
  return convert_to_file(&c, options, path, &kept);
}

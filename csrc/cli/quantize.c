/* `tote quantize`: from flags to a conversion for each table, and a report of what it cost. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "file.h"
#include "flags.h"
#include "json.h"
#include "subcommands.h"
#include "text.h"

static const tote_type TYPES[] = {TOTE_INT8, TOTE_INT4, TOTE_INT2, TOTE_FP8,
                                  TOTE_FP16, TOTE_BF16, TOTE_FP32};

/* The values of a flag that takes VALUE for all tables, or NAME=VALUE for one. */
typedef struct per_table {
  const char **values;
  int count;
} per_table;

typedef struct request {
  const char *in, *out;
  per_table types, keeps;
  int remap;
  int64_t exponent_bits, exponent_bias, row_alignment;
  bool verify, json, sets_remap, sets_fp8;
} request;

static const char *type_choice(int choice) {
  return choice < COUNT_OF(TYPES) ? tote_type_name(TYPES[choice]) : NULL;
}

static const char *remap_choice(int choice) {
  return choice < 2 ? remap_name((tote_remap)(TOTE_REMAP_ARRAY + choice)) : NULL;
}

static bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return !stat(first, &a) && !stat(second, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static request parse(int count, char **arguments) {
  request r = {.types.values = allocate(count, sizeof(char *)),
               .keeps.values = allocate(count, sizeof(char *)),
               .exponent_bits = 4,
               .exponent_bias = 7,
               .row_alignment = 1};
  command_flag list[] = {
      {"IN", "a checkpoint, or another safetensors file", .text = &r.in},
      {"OUT", "the file to write", .text = &r.out},
      {"--type", "[NAME=]TYPE: int8 (the default), int4, int2, fp8, fp16, bf16 or fp32",
       .text = r.types.values, .text_count = &r.types.count},
      {"--keep", "[NAME=]SHARE: prune to this share of the rows, by L2 norm; 1 keeps all",
       .text = r.keeps.values, .text_count = &r.keeps.count},
      {"--remap", "how a pruned table finds a row", .choice = &r.remap,
       .choice_name = remap_choice},
      {"--exponent-bits", "of fp8", .integer = &r.exponent_bits, .least = 1, .most = 6},
      {"--exponent-bias", "of fp8", .integer = &r.exponent_bias, .least = -32, .most = 100},
      {"--row-alignment", "pad quantized rows to a multiple of this many bytes",
       .integer = &r.row_alignment, .least = 1, .most = 4096},
      {"--verify", "first check IN against its checksum", .on = &r.verify},
      {"--json", "print the report as JSON", .on = &r.json},
  };
  const command_flags flags = {list, COUNT_OF(list)};
  flags_parse(flags,
              "usage: tote quantize IN OUT [FLAG...]\nConverts tables for serving. Repeat --type "
              "or --keep with NAME= to set one table apart.\n",
              count, arguments);
  r.sets_remap = flag_given(flags, "--remap");
  r.sets_fp8 = flag_given(flags, "--exponent-bits") || flag_given(flags, "--exponent-bias");
  if (r.row_alignment & (r.row_alignment - 1))
    refuse("--row-alignment is '%" PRId64 "'; it must be a power of two", r.row_alignment);
  if (is_same_file(r.in, r.out))
    refuse("IN and OUT are one file, whose trained tables would be lost; give another OUT");
  return r;
}

/* A name may hold = itself, but no value does. */
static bool is_for(const char *value, const char *name) {
  const size_t length = strlen(name);
  return !strncmp(value, name, length) && strrchr(value, '=') == value + length;
}

/* Checks every value, so that a mistyped one cannot hide behind another. */
static void check_values(const table_file *file, per_table given, const command_flag *flag) {
  for (int i = 0; i < given.count; i++) {
    const char *value = given.values[i], *sign = strrchr(value, '=');
    bool known = !sign;
    for (int64_t t = 0; t < file->info.table_count && !known; t++)
      known = is_for(value, file->info.names[t]);
    if (!known)
      refuse("%s is '%s', but no table is named '%.*s'; `tote inspect` lists them", flag->name,
             value, (int)(sign - value), value);
    flag_store(flag, sign ? sign + 1 : value);
  }
}

/* The last value with the table's name, else the last with no name, else `fallback`. */
static const char *value_for(per_table given, const char *name, const char *fallback) {
  const char *own = NULL;
  for (int i = 0; i < given.count; i++) {
    if (!strchr(given.values[i], '=')) fallback = given.values[i];
    if (is_for(given.values[i], name)) own = given.values[i] + strlen(name) + 1;
  }
  return own ? own : fallback;
}

static tote_conversion *plan(const request *r, const table_file *file) {
  int type = 0;
  double keep = 1;
  const command_flag type_flag = {"--type", .choice = &type, .choice_name = type_choice};
  const command_flag keep_flag = {"--keep", .real = &keep, .most = 1};
  check_values(file, r->types, &type_flag);
  check_values(file, r->keeps, &keep_flag);

  tote_conversion *tables = allocate(file->info.table_count, sizeof *tables);
  bool any_fp8 = false, any_pruned = false;
  for (int64_t t = 0; t < file->info.table_count; t++) {
    flag_store(&type_flag, value_for(r->types, file->info.names[t], "int8"));
    flag_store(&keep_flag, value_for(r->keeps, file->info.names[t], "1"));
    tables[t] = (tote_conversion){.struct_size = sizeof *tables, .type = TYPES[type]};
    if (TYPES[type] == TOTE_FP8) {
      any_fp8 = true;
      tables[t].exponent_bits = (int32_t)r->exponent_bits;
      tables[t].exponent_bias = (int32_t)r->exponent_bias;
    }
    if (keep < 1) {
      any_pruned = true;
      tables[t].remap = (tote_remap)(TOTE_REMAP_ARRAY + r->remap);
      tables[t].rows = llround(keep * (double)table_in(file, t).rows);
    }
  }
  if (r->sets_fp8 && !any_fp8)
    refuse("--exponent-bits and --exponent-bias apply to --type fp8; add it, or leave them out");
  if (r->sets_remap && !any_pruned)
    refuse("--remap applies to --keep below 1; add that, or leave it out");
  return tables;
}

/* `user` is the percentage on the screen. */
static void show_progress(void *user, int64_t done, int64_t total) {
  int *shown = user;
  const int percent = (int)(100 * (double)done / (double)total);
  if (percent == *shown) return;
  *shown = percent;
  char stage[32] = "quantizing";
  if (done) snprintf(stage, sizeof stage, "quantizing, %d%%", percent);
  progress(done < total ? stage : "syncing to disk", percent, 100);
}

static int64_t rows_after(const table_file *file, const tote_convert_options *o, int64_t t) {
  return o->tables[t].remap ? o->tables[t].rows : table_in(file, t).rows;
}

static void print_report(const table_file *file, const tote_convert_options *o) {
  int64_t before = 0, after = 0;
  puts("        rows  type     before      after    error    largest   pruned  name");
  for (int64_t t = 0; t < o->table_count; t++) {
    const tote_conversion_report *report = &o->reports[t];
    printf("%12" PRId64 "  %-4s", rows_after(file, o, t), tote_type_name(o->tables[t].type));
    print_size(report->bytes_before);
    print_size(report->bytes_after);
    printf(" %7.3f%% %10.3g %7.3f%%", 100 * report->relative_error, report->largest_error,
           100 * report->pruned_norm);
    print_line("  ", file->info.names[t]);
    before += report->bytes_before;
    after += report->bytes_after;
  }
  printf("%-18s", "in all");
  print_size(before);
  print_size(after);
  putchar('\n');
}

static void write_report(const table_file *file, const tote_convert_options *o) {
  json_writer json = {0};
  json_open(&json, NULL);
  json_open_list(&json, "tables");
  for (int64_t t = 0; t < o->table_count; t++) {
    json_open(&json, NULL);
    json_text(&json, "name", file->info.names[t]);
    json_text(&json, "type", tote_type_name(o->tables[t].type));
    json_integer(&json, "rows", rows_after(file, o, t));
    json_integer(&json, "bytes_before", o->reports[t].bytes_before);
    json_integer(&json, "bytes_after", o->reports[t].bytes_after);
    json_real(&json, "relative_error", o->reports[t].relative_error);
    json_real(&json, "largest_error", o->reports[t].largest_error);
    json_real(&json, "pruned_norm", o->reports[t].pruned_norm);
    json_close(&json);
  }
  json_close_list(&json);
  json_close(&json);
}

void run_quantize(int count, char **arguments) {
  const request r = parse(count, arguments);
  const table_file file = open_tables(r.in, r.verify);
  if (!file.info.table_count) fail("%s: it has no tables; " WHAT_TABLES_ARE, r.in);
  tote_conversion *tables = plan(&r, &file);
  tote_conversion_report *reports = allocate(file.info.table_count, sizeof *reports);
  for (int64_t t = 0; t < file.info.table_count; t++) reports[t].struct_size = sizeof *reports;
  int shown = -1;
  const tote_convert_options options = {.struct_size = sizeof options,
                                        .tables = tables,
                                        .reports = reports,
                                        .table_count = file.info.table_count,
                                        .row_alignment = (int32_t)r.row_alignment,
                                        .progress = show_progress,
                                        .user = &shown};

  /* The rows come from a file and go to one, so a GPU would only add two copies. */
  const tote_context_options on_cpu = {.struct_size = sizeof on_cpu, .backend = TOTE_BACKEND_CPU};
  tote_context *context = NULL;
  require(tote_context_create(&on_cpu, &context));
  require(tote_convert_checkpoint(context, file.checkpoint, &options, r.out));
  progress_end();
  if (file.info.other_tensors)
    note("OUT lacks the tensors of IN that are no tables: %" PRId64, file.info.other_tensors);
  (r.json ? write_report : print_report)(&file, &options);

  tote_context_destroy(context);
  tote_checkpoint_close(file.checkpoint);
  free(reports);
  free(tables);
  free(r.types.values);
  free(r.keeps.values);
}

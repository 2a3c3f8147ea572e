/* This file prints the survey of `tote info`, as text or as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "console.h"
#include "json.h"
#include "survey.h"
#include "text.h"

enum { MIB = 1 << 20 };

const char *survey_label(const survey_gpu *gpu, char text[LABEL_SIZE]) {
  const bool is_seen = gpu->device != UNKNOWN;
  snprintf(text, LABEL_SIZE, "%s:%" PRId64, is_seen ? tote_backend_name(gpu->backend) : "nvml",
           is_seen ? gpu->device : gpu->nvml_index);
  return text;
}

static void print_backend(const probe *found, const probed_backend *b) {
  printf("%-9s", tote_backend_name(b->backend));
  if (*b->plugin)
    fputs(!b->is_built   ? "not built, "
          : b->is_loaded ? "built, loaded, "
                         : "built, not loaded, ",
          stdout);
  if (*b->failure) {
    print_line("not usable: ", b->failure);
  } else if (b->backend == TOTE_BACKEND_CPU) {
    printf("usable: %s, %d thread%s, ", tote_isa_name(found->isa), found->threads,
           found->threads == 1 ? "" : "s");
    print_line("", b->devices->info.name);
  } else {
    printf("usable: %d device%s\n", b->count, b->count == 1 ? "" : "s");
  }
}

void survey_print_backends(const survey *s) {
  printf("version  %s\n", tote_version());
  printf("default  %s\n", s->probe->default_backend ? s->probe->default_backend : "none");
  for (int i = 0; i < PROBE_BACKENDS; i++) print_backend(s->probe, &s->probe->backends[i]);
  if (*s->nvml.failure)
    print_line("nvml     not usable: ", s->nvml.failure);
  else
    print_line("nvml     usable: driver ", text_or_null(s->nvml.driver));
}

static void print_number(int64_t value, int64_t divisor, const char *unit) {
  char text[32] = "unknown";
  if (value != UNKNOWN) snprintf(text, sizeof text, "%" PRId64 "%s", value / divisor, unit);
  printf("%12s", text);
}

void survey_print_gpus(const survey *s) {
  if (!s->count) {
    puts("\nNo GPU was found.");
    return;
  }
  printf("\n%-9s%-13s%12s%12s%12s%12s  name\n", "GPU", "bus", "free", "total", "utilisation",
         "temperature");
  for (const survey_gpu *gpu = s->gpus; gpu < s->gpus + s->count; gpu++) {
    printf("%-9s%-13s", survey_label(gpu, (char[LABEL_SIZE]){0}),
           *gpu->bus_id ? gpu->bus_id : "unknown");
    print_number(gpu->readings.free_bytes, MIB, " MiB");
    print_number(gpu->readings.total_bytes, MIB, " MiB");
    print_number(gpu->readings.utilization, 1, "%");
    print_number(gpu->readings.temperature, 1, " C");
    print_text("  ", gpu->name);
    if (gpu->architecture) print_text(", ", gpu->architecture);
    puts(gpu->is_partitioned ? ", MIG" : "");
    if (gpu->failure) print_line("         not usable: ", gpu->failure);
  }
}

static void write_number(json_writer *json, const char *key, int64_t value) {
  if (value == UNKNOWN)
    json_text(json, key, NULL);
  else
    json_integer(json, key, value);
}

static void write_usability(json_writer *json, const char *failure) {
  json_bool(json, "usable", !failure);
  json_text(json, "reason", failure);
}

static void write_backend(json_writer *json, const probe *found, const probed_backend *b) {
  json_open(json, tote_backend_name(b->backend));
  json_bool(json, "built", b->is_built);
  json_bool(json, "loaded", b->is_loaded);
  write_usability(json, text_or_null(b->failure));
  if (b->backend == TOTE_BACKEND_CPU) {
    json_text(json, "name", text_or_null(b->devices->info.name));
    json_text(json, "isa", *b->failure ? NULL : tote_isa_name(found->isa));
    write_number(json, "threads", *b->failure ? UNKNOWN : found->threads);
  } else {
    json_text(json, "plugin", b->plugin);
  }
  json_close(json);
}

static void write_gpu(json_writer *json, const survey_gpu *gpu) {
  json_open(json, NULL);
  json_text(json, "backend", tote_backend_name(gpu->backend));
  write_number(json, "device", gpu->device);
  write_number(json, "nvml_index", gpu->nvml_index);
  write_usability(json, gpu->failure);
  json_text(json, "name", gpu->name);
  json_text(json, "architecture", gpu->architecture);
  json_text(json, "bus_id", text_or_null(gpu->bus_id));
  json_text(json, "uuid", gpu->uuid);
  json_text(json, "driver", gpu->driver);
  json_bool(json, "mig", gpu->is_partitioned);
  write_number(json, "total_bytes", gpu->readings.total_bytes);
  write_number(json, "free_bytes", gpu->readings.free_bytes);
  write_number(json, "utilization_percent", gpu->readings.utilization);
  write_number(json, "temperature_celsius", gpu->readings.temperature);
  json_close(json);
}

void survey_print_json(const survey *s, bool on_one_line) {
  json_writer json = {.on_one_line = on_one_line};
  json_open(&json, NULL);
  json_text(&json, "version", tote_version());
  json_integer(&json, "time", time(NULL));
  json_text(&json, "default_backend", s->probe->default_backend);
  json_open(&json, "backends");
  for (int i = 0; i < PROBE_BACKENDS; i++) write_backend(&json, s->probe, &s->probe->backends[i]);
  json_close(&json);
  json_open(&json, "nvml");
  write_usability(&json, text_or_null(s->nvml.failure));
  json_close(&json);
  json_open_list(&json, "gpus");
  for (int i = 0; i < s->count; i++) write_gpu(&json, &s->gpus[i]);
  json_close_list(&json);
  json_close(&json);
}

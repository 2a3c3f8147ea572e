/* This file probes the back ends, and opens the GPUs in a child process that exits at once. A GPU
 * runtime keeps memory on every card that it has touched until its process ends, and shuts others
 * out of a card in exclusive mode. */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "console.h"

/* Lies in memory that is shared with the child, which writes its findings there. */
typedef struct shared {
  probe found;
  char stage[64]; /* what the child is doing; "" once it has finished */
  tote_backend default_backend;
} shared;

static void keep_error(char failure[REASON_SIZE]) {
  snprintf(failure, REASON_SIZE, "%s", tote_last_error());
}

static bool try_context(tote_backend backend, int32_t device, tote_context_info *info) {
  const tote_context_options options = {sizeof options, .backend = backend, .device = device};
  tote_context *context = NULL;
  *info = (tote_context_info){.struct_size = sizeof *info};
  if (tote_context_create(&options, &context) != TOTE_OK) return false;
  require(tote_context_describe(context, info));
  tote_context_destroy(context);
  return true;
}

static void probe_device(tote_backend backend, int32_t number, probed_device *device,
                         tote_context_info *opened) {
  device->info.struct_size = sizeof device->info;
  device->is_described = tote_device_describe(backend, number, &device->info) == TOTE_OK;
  if (!try_context(backend, number, opened)) keep_error(device->failure);
}

static void probe_cpu(probe *found) {
  probed_backend *cpu = &found->backends[PROBE_CPU];
  tote_context_info opened;
  probe_device(TOTE_BACKEND_CPU, 0, cpu->devices, &opened);
  memcpy(cpu->failure, cpu->devices->failure, REASON_SIZE);
  cpu->backend = TOTE_BACKEND_CPU;
  cpu->is_built = cpu->is_loaded = true;
  cpu->count = 1;
  found->isa = opened.isa;
  found->threads = opened.threads;
}

static void find_plugin(probed_backend *b) {
  char home[PATH_MAX];
  tote_find_library_folder(tote_version(), home); /* the version string's address locates libtote */
  b->is_built = tote_find_plugin(home, b->backend, b->plugin);
  b->is_loaded = dlopen(b->plugin, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

static void probe_gpus(shared *s, probed_backend *b, tote_backend backend) {
  const char *name = tote_backend_name(backend);
  b->backend = backend;
  snprintf(s->stage, sizeof s->stage, "counting %s devices", name);
  if (tote_device_count(backend, &b->count) != TOTE_OK) keep_error(b->failure);
  if (b->count > PROBE_MAX_DEVICES) b->count = PROBE_MAX_DEVICES;
  find_plugin(b);
  bool any_usable = false;
  for (int32_t i = 0; i < b->count; i++) {
    snprintf(s->stage, sizeof s->stage, "opening %s device %d", name, i);
    tote_context_info opened;
    probe_device(backend, i, &b->devices[i], &opened);
    any_usable |= !*b->devices[i].failure;
  }
  if (b->count && !any_usable) memcpy(b->failure, b->devices->failure, REASON_SIZE);
}

_Noreturn static void run_child(shared *s) {
  probe_gpus(s, &s->found.backends[PROBE_CUDA], TOTE_BACKEND_CUDA);
  probe_gpus(s, &s->found.backends[PROBE_HIP], TOTE_BACKEND_HIP);
  snprintf(s->stage, sizeof s->stage, "opening the default device");
  tote_context_info opened;
  if (try_context(TOTE_BACKEND_AUTO, 0, &opened)) s->default_backend = opened.backend;
  s->stage[0] = '\0';
  _Exit(0);
}

probe *probe_run(void) {
  shared *s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (s == MAP_FAILED) fail("no memory to probe the GPUs: %s", strerror(errno));
  snprintf(s->stage, sizeof s->stage, "starting");
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process to probe the GPUs: %s", strerror(errno));
  if (child == 0) run_child(s);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (*s->stage)
    fail("the GPU runtime died while %s (%s); set CUDA_VISIBLE_DEVICES to leave a faulty GPU out",
         s->stage, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");

  probe_cpu(&s->found); /* not in the child, where the library uses one thread */
  if (s->default_backend) s->found.default_backend = tote_backend_name(s->default_backend);
  return &s->found;
}

void probe_free(probe *found) { munmap(found, sizeof(shared)); }

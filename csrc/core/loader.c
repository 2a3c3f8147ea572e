/* Finds and loads the GPU plug-ins, each at most once. */
#include <pthread.h>

#include "build_id.h"
#include "core/context.h"
#include "core/plugin_path.h"

typedef struct plugin {
  pthread_once_t once;
  const tote_backend_table *table;
  char failure[TOTE_MESSAGE_SIZE];
} plugin;

static plugin cuda = {.once = PTHREAD_ONCE_INIT}, hip = {.once = PTHREAD_ONCE_INIT};
static char library_folder[PATH_MAX];

/* Records libtote's folder as soon as it is loaded, since after a chdir a relative path would mean
 * another folder. */
__attribute__((constructor)) static void find_library_folder(void) {
  tote_find_library_folder(&cuda, library_folder);
}

static tote_status open_plugin(tote_backend backend, const tote_backend_table **table) {
  static const tote_host host = {tote_fail_with, tote_reserve};
  char path[TOTE_PLUGIN_PATH_SIZE];
  if (!tote_find_plugin(library_folder, backend, path))
    return tote_fail(TOTE_UNAVAILABLE, "the plug-in %s is missing; build Tote with -DTOTE_%s=ON",
                     path, backend == TOTE_BACKEND_CUDA ? "CUDA" : "HIP");
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "tote_plugin") : NULL;
  if (!symbol)
    return tote_fail(TOTE_UNAVAILABLE,
                     "the plug-in cannot be loaded (%s); install what it lacks, or rebuild Tote",
                     dlerror());
  const tote_backend_table *(*entry)(const tote_host *) = NULL;
  memcpy(&entry, &symbol, sizeof entry);
  const tote_backend_table *found = entry(&host);
  if (strcmp(found->version, TOTE_BUILD_ID) != 0 || found->size != sizeof *found)
    return tote_fail(TOTE_UNAVAILABLE,
                     "the plug-in %s is from another build of Tote (%s, not " TOTE_BUILD_ID
                     "); reinstall both together",
                     path, found->version);
  *table = found;
  return TOTE_OK;
}

static void load(plugin *state, tote_backend backend) {
  if (open_plugin(backend, &state->table) != TOTE_OK)
    (void)snprintf(state->failure, sizeof state->failure, "%s", tote_last_error());
}

static void load_cuda(void) { load(&cuda, TOTE_BACKEND_CUDA); }
static void load_hip(void) { load(&hip, TOTE_BACKEND_HIP); }

/* Fails if the environment hides every GPU, as a device list that is empty or starts with a
 * negative number does. Noticing that here saves loading a GPU runtime. HIP reads CUDA's variable
 * when its own is not set. */
static tote_status check_visible(tote_backend backend) {
  const bool is_hip = backend == TOTE_BACKEND_HIP;
  const char *names[] = {is_hip && getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES"
                                                                 : "CUDA_VISIBLE_DEVICES",
                         "ROCR_VISIBLE_DEVICES"};
  for (int i = 0; i < 1 + is_hip; i++) {
    const char *value = getenv(names[i]);
    if (value && (value[0] == '\0' || value[0] == '-'))
      return tote_fail(TOTE_UNAVAILABLE, "every GPU is hidden by %s=\"%s\"; unset it to use one",
                       names[i], value);
  }
  return TOTE_OK;
}

tote_status tote_load_backend(tote_backend backend, const tote_backend_table **table) {
  if (backend == TOTE_BACKEND_CPU) {
    *table = &tote_cpu_backend;
    return TOTE_OK;
  }
  TOTE_TRY(check_visible(backend));
  plugin *state = backend == TOTE_BACKEND_CUDA ? &cuda : &hip;
  (void)pthread_once(&state->once, state == &cuda ? load_cuda : load_hip);
  *table = state->table;
  return state->table ? TOTE_OK : tote_fail(TOTE_UNAVAILABLE, "%s", state->failure);
}

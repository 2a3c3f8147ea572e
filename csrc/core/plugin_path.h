/* Works out the path of a GPU plug-in. The loader opens that path, and `tote info` reports it. */
#ifndef TOTE_CORE_PLUGIN_PATH_H
#define TOTE_CORE_PLUGIN_PATH_H

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tote/device.h"

enum { TOTE_PLUGIN_PATH_SIZE = PATH_MAX + 32 };

/* Sets `home` to the folder of the shared library that contains `address`, or to "" if that is not
 * known. */
static inline void tote_find_library_folder(const void *address, char home[PATH_MAX]) {
  Dl_info library;
  const bool found = dladdr(address, &library) && realpath(library.dli_fname, home);
  *(found ? strrchr(home, '/') : home) = '\0';
}

/* Sets `path` to a back end's plug-in, in $TOTE_PLUGIN_DIR or else in `home`. Returns whether that
 * file exists. */
static inline bool tote_find_plugin(const char *home, tote_backend backend,
                                    char path[TOTE_PLUGIN_PATH_SIZE]) {
  const char *folder = secure_getenv("TOTE_PLUGIN_DIR");
  (void)snprintf(path, TOTE_PLUGIN_PATH_SIZE, "%s/libtote_%s.so", folder && *folder ? folder : home,
                 tote_backend_name(backend));
  return access(path, F_OK) == 0;
}

#endif

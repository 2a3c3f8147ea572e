/* Creates the output folder, and removes a temporary one at exit. */
#include "files.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

enum { MAX_FILES = 16, NAME_ROOM = 32 };

static char place[PATH_MAX], paths[MAX_FILES][PATH_MAX + NAME_ROOM];
static int path_count;

static void remove_all(void) {
  for (int i = 0; i < path_count; i++) unlink(paths[i]);
  rmdir(place);
}

void files_start(const char *folder) {
  const char *temporary = getenv("TMPDIR");
  if (folder) {
    snprintf(place, sizeof place, "%s/", folder);
    /* A bad folder fails now, and not after the training. */
    if (*folder && (!mkdir(folder, 0777) || errno == EEXIST) && !access(place, W_OK | X_OK)) return;
  } else {
    folder = temporary && *temporary ? temporary : "/tmp";
    snprintf(place, sizeof place, "%s/movielens-XXXXXX", folder);
    if (mkdtemp(place) && !atexit(remove_all)) return;
  }
  fail("cannot write in \"%s\": %s; give --output another folder", folder,
       strerror(*folder ? errno : ENOENT));
}

const char *file_named(const char *name) {
  if (path_count == MAX_FILES) fail("more than %d paths were asked for", MAX_FILES);
  snprintf(paths[path_count], sizeof *paths, "%s/%.16s.safetensors", place, name);
  return paths[path_count++];
}

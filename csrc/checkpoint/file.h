/* Reading files, and replacing them atomically. Messages lack the path until tote_about adds it. */
#ifndef TOTE_CHECKPOINT_FILE_H
#define TOTE_CHECKPOINT_FILE_H

#include <errno.h>
#include <sys/types.h>

#include "core/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are little-endian, and are read and mapped as they are");

#define TOTE_REQUIRE_IN_FILE(condition, ...)                                                       \
  do {                                                                                             \
    if (!(condition)) return tote_fail(TOTE_BAD_FILE, __VA_ARGS__);                                \
  } while (0)

/* The first 8 bytes of a table file. */
#define TOTE_TABLE_FILE_MAGIC "TOTEROWS"

/* Passes a status on. If it is a failure, puts the path before the message, and a ? in place of
 * whatever in it is not printable UTF-8, since names come from files. */
tote_status tote_about(const char *path, tote_status status);

const char *tote_fix_for(int error);

/* `what` completes "cannot". The reason is errno's. */
static inline tote_status tote_fail_to(const char *what) {
  const int error = *(volatile int *)&errno; /* Clang assumes that allocating leaves errno alone */
  const tote_status status = error == ENOMEM ? TOTE_OUT_OF_MEMORY : TOTE_IO_ERROR;
  return tote_fail(status, "cannot %s: %m; %s", what, tote_fix_for(error));
}

tote_status tote_file_open(const char *path, int *file, int64_t *bytes);
tote_status tote_file_read(int file, int64_t offset, void *to, int64_t bytes);
tote_status tote_file_write(int file, int64_t offset, const void *from, int64_t bytes);

/* Fails if a file this large would pass `ulimit -f`, whose signal ends the process. */
tote_status tote_check_file_limit(int64_t bytes);

/* Puts a new file's name on the disk, which syncing the file itself need not do. */
tote_status tote_sync_name(const char *path);

/* The most that a file made from other files may allow. */
typedef struct tote_file_access {
  mode_t denied; /* permission bits of the group and of others */
  gid_t group;   /* Any other group is denied what others are. */
} tote_file_access;

/* Narrows `access` to what an open file allows. The first file's group becomes its group. */
tote_status tote_restrict_access(tote_file_access *access, int file, bool is_first);

/* A new file that is to take the place of `path`, or of the file that a symbolic link there names.
 * It gets the owner, the group and the permissions of a file that it replaces. */
typedef struct tote_draft {
  int file, folder;
  tote_file_access access; /* may be set before it starts */
  char *path;
  const char *name;   /* in the folder */
  char temporary[48]; /* its own name there; "" while it has none */
} tote_draft;

#define TOTE_NO_DRAFT ((tote_draft){.file = -1, .folder = -1})

/* Refuses to replace a read-only file or a table file. */
tote_status tote_draft_start(tote_draft *draft, const char *path, int64_t bytes);
tote_status tote_draft_commit(tote_draft *draft);

/* Frees it, and removes the file unless it was committed. */
void tote_draft_end(tote_draft *draft);

#endif

/* This header declares the file I/O of checkpoints: reading, writing, and replacing a file
 * atomically. Its error messages call the file "it", and the public call adds the path with
 * tote_with_path. */
#ifndef TOTE_CHECKPOINT_FILE_H
#define TOTE_CHECKPOINT_FILE_H

#include <errno.h>
#include <sys/types.h>

#include "core/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are little-endian, and are read and mapped as they are");

/* Returns TOTE_BAD_FILE from the calling function, with a formatted message, unless `condition`
 * holds. */
#define TOTE_REQUIRE_IN_FILE(condition, ...)                                                       \
  do {                                                                                             \
    if (!(condition)) return tote_fail(TOTE_BAD_FILE, __VA_ARGS__);                                \
  } while (0)

/* A table file starts with these 8 bytes. */
#define TOTE_TABLE_FILE_MAGIC "TOTEROWS"

/* Returns `status`. If it is a failure, first puts the path before the error message. Names in a
 * message can come from an untrusted file, so whatever is not printable UTF-8 is replaced by
 * "?". */
tote_status tote_with_path(const char *path, tote_status status);

/* Returns what a user can do about an errno value, as the end of a message. */
const char *tote_advice_for_errno(int error);

/* Reports the error in errno as "cannot WHAT: reason; advice", and returns the matching status. */
static inline tote_status tote_fail_to(const char *what) {
  const int error = *(volatile int *)&errno; /* Clang assumes that allocating leaves errno alone */
  const tote_status status = error == ENOMEM ? TOTE_OUT_OF_MEMORY : TOTE_IO_ERROR;
  return tote_fail(status, "cannot %s: %m; %s", what, tote_advice_for_errno(error));
}

/* Reports the error in errno for a file that could not be opened at `path`. The status is
 * TOTE_NO_FILE only if nothing is there, not even a broken link, since on that status a caller may
 * start to train afresh. */
tote_status tote_fail_to_open(const char *path);

/* Opens a regular file for reading, and finds its size. The caller closes `*file` if it is 0 or
 * more, even after a failure. */
tote_status tote_file_open(const char *path, int *file, int64_t *bytes);

/* Reads exactly `bytes` bytes at `offset`. Fails if the file ends first. */
tote_status tote_file_read(int file, int64_t offset, void *to, int64_t bytes);

/* Writes all of `bytes` bytes at `offset`. */
tote_status tote_file_write(int file, int64_t offset, const void *from, int64_t bytes);

/* Has the disk start on the blocks of a file that a write of `bytes` bytes at `offset` has filled,
 * and does not wait. The disk then works beside the writer, and the final sync has less to do. */
void tote_write_behind(int file, int64_t offset, int64_t bytes);

/* Fails if a file this large would exceed `ulimit -f`. Writing it would raise SIGXFSZ, which ends
 * the process. */
tote_status tote_check_file_limit(int64_t bytes);

/* Syncs the folder of a new file, so that its name survives a power cut. Syncing the file itself
 * does not promise that. */
tote_status tote_sync_name(const char *path);

/* Limits the permissions of a file that is made from other files, so that it is no more widely
 * readable than its sources. */
typedef struct tote_file_access {
  mode_t denied; /* group and other permission bits that must be clear */
  gid_t group;   /* A file of another group also denies its group what it denies others. */
} tote_file_access;

/* Narrows `access` to what an open file allows. The first file's group becomes its group. */
tote_status tote_restrict_access(tote_file_access *access, int file, bool is_first);

/* Holds a file that is written under no name, or a temporary one, and then renamed over its
 * destination, so that readers see either the old file or the whole new one. If the destination is
 * a symbolic link, the link's target is replaced. The new file gets the owner, the group and the
 * permissions of the one that it replaces. */
typedef struct tote_atomic_file {
  int file, folder;
  tote_file_access access; /* may be set before tote_atomic_file_start */
  char *path;
  const char *name;   /* the destination's name in `folder` */
  char temporary[48]; /* the file's name until the commit; "" while it has none */
} tote_atomic_file;

#define TOTE_NO_ATOMIC_FILE ((tote_atomic_file){.file = -1, .folder = -1})

/* Creates the new file, and reserves `bytes` bytes for it. Refuses to replace a read-only file or
 * a table file. */
tote_status tote_atomic_file_start(tote_atomic_file *file, const char *path, int64_t bytes);

/* Syncs the new file, renames it over the destination, and syncs the folder. */
tote_status tote_atomic_file_commit(tote_atomic_file *file);

/* Closes the new file, and removes it unless it was committed. */
void tote_atomic_file_end(tote_atomic_file *file);

#endif

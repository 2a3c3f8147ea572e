/* This file wraps the POSIX calls that read, write and atomically replace files, and turns their
 * errors into messages. */
#include "checkpoint/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "checkpoint/json.h"

tote_status tote_with_path(const char *path, tote_status status) {
  if (status == TOTE_OK) return TOTE_OK;
  char text[TOTE_MESSAGE_SIZE];
  (void)snprintf(text, sizeof text, "%.400s: %.600s", *path ? path : "\"\"", tote_last_error());
  for (char *at = text; *at;) {
    const uint8_t first = (uint8_t)at[0];
    const int length = tote_utf8_length(at);
    if (!length || first < ' ' || first == 0x7f || (first == 0xc2 && (uint8_t)at[1] < 0xa0))
      *at++ = '?';
    else
      at += length;
  }
  return tote_fail(status, "%s", text);
}

const char *tote_advice_for_errno(int error) {
  switch (error) {
  case ENOSPC:
  case EDQUOT: return "free some space, or save elsewhere";
  case EFBIG: return "raise `ulimit -f`, or save elsewhere";
  case EMFILE: return "close some files, or raise `ulimit -n`";
  case ENOMEM: return "free some, or raise `ulimit -v`";
  case EIO: return "check the disk";
  default: return "check the path and its permissions";
  }
}

static tote_status check_regular(const struct stat *info) {
  if (S_ISREG(info->st_mode)) return TOTE_OK;
  return tote_fail(TOTE_IO_ERROR, "it is a %s; give the path of a regular file",
                   S_ISDIR(info->st_mode) ? "folder" : "pipe, socket or device");
}

tote_status tote_fail_to_open(const char *path) {
  const tote_status status = tote_fail_to("open it");
  struct stat link;
  return lstat(path, &link) && errno == ENOENT ? TOTE_NO_FILE : status;
}

tote_status tote_file_open(const char *path, int *file, int64_t *bytes) {
  struct stat info;
  *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make it wait */
  if (*file < 0 || fstat(*file, &info)) return tote_fail_to_open(path);
  *bytes = info.st_size;
  return check_regular(&info);
}

tote_status tote_file_read(int file, int64_t offset, void *to, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(file, (char *)to + done, (size_t)(bytes - done), offset + done);
    if (got < 0 && errno != EINTR) return tote_fail_to("read it");
    TOTE_REQUIRE_IN_FILE(got, "it was truncated while open; replace files by renaming");
    done += tote_max(got, 0);
  }
  return TOTE_OK;
}

tote_status tote_file_write(int file, int64_t offset, const void *from, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(file, (const char *)from + done, (size_t)(bytes - done), offset + done);
    if (put < 0 && errno != EINTR) return tote_fail_to("write it");
    done += tote_max(put, 0);
  }
  return TOTE_OK;
}

void tote_write_behind(int file, int64_t offset, int64_t bytes) {
  enum { BLOCK = 4 << 20 };
  const int64_t start = offset / BLOCK * BLOCK, end = (offset + bytes) / BLOCK * BLOCK;
  /* If the disk fails, the sync reports it. */
  if (start < end) (void)sync_file_range(file, start, end - start, SYNC_FILE_RANGE_WRITE);
}

/* Gives the new file a unique temporary name in its folder. It links an open, unnamed file there,
 * and otherwise creates one with `mode`. */
static tote_status link_temporary_name(tote_atomic_file *f, mode_t mode) {
  char link[32];
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", f->file);
  for (int attempt = 0; attempt < 100; attempt++) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    (void)snprintf(f->temporary, sizeof f->temporary, ".tote-%d-%ld.tmp", getpid(),
                   now.tv_nsec + attempt);
    if (f->file < 0) {
      f->file = openat(f->folder, f->temporary, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
      if (f->file >= 0) return TOTE_OK;
    } else if (!linkat(AT_FDCWD, link, f->folder, f->temporary, AT_SYMLINK_FOLLOW)) {
      return TOTE_OK;
    }
    if (errno != EEXIST) break;
  }
  *f->temporary = 0;
  return tote_fail_to("create a file in its folder");
}

/* Returns the path of the file that writing to `path` would create, which differs from `path` if
 * that is a symbolic link to nothing. Returns NULL, with errno set, if there is no memory. */
static char *follow_dangling_links(const char *path) {
  enum { MOST_LINKS = 40 }; /* as in Linux */
  char *current = strdup(path), target[PATH_MAX];
  for (int links = 0; current && links < MOST_LINKS; links++) {
    const ssize_t length = readlink(current, target, sizeof target);
    if (length <= 0) break;
    const char *slash = *target == '/' ? NULL : strrchr(current, '/');
    tote_text next = {0};
    tote_print(&next, "%.*s%.*s", slash ? (int)(slash + 1 - current) : 0, current, (int)length,
               target);
    free(current);
    current = next.data; /* A first print that fails leaves it NULL. */
  }
  if (!current) errno = ENOMEM;
  return current;
}

/* Resolves the destination's path, and opens the folder that holds it. */
static tote_status open_folder(tote_atomic_file *f, const char *path) {
  f->path = realpath(path, NULL); /* so that a symbolic link stays one */
  if (!f->path && errno == ENOENT && *path) f->path = follow_dangling_links(path);
  if (!f->path) return tote_fail_to("write it");
  char *slash = strrchr(f->path, '/');
  f->name = slash ? slash + 1 : f->path;
  if (slash) *slash = 0;
  f->folder = open(!slash ? "." : *f->path ? f->path : "/", O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  return f->folder < 0 ? tote_fail_to("open its folder") : TOTE_OK;
}

static tote_status sync_folder(const tote_atomic_file *f, const char *what) {
  /* EINVAL means that this file system does not sync folders. */
  return fsync(f->folder) && errno != EINVAL ? tote_fail_to(what) : TOTE_OK;
}

tote_status tote_sync_name(const char *path) {
  tote_atomic_file f = TOTE_NO_ATOMIC_FILE;
  tote_status status = open_folder(&f, path);
  if (status == TOTE_OK) status = sync_folder(&f, "sync its folder");
  tote_atomic_file_end(&f);
  return status;
}

tote_status tote_check_file_limit(int64_t bytes) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) || (rlim_t)bytes <= limit.rlim_cur) return TOTE_OK;
  errno = EFBIG;
  return tote_fail_to("write it");
}

/* Returns the permission bits that a file owned by `group` must not have. */
static mode_t denied_to(tote_file_access access, gid_t group) {
  return access.denied | (group == access.group ? 0 : (access.denied & S_IRWXO) << 3);
}

tote_status tote_restrict_access(tote_file_access *access, int file, bool is_first) {
  struct stat info;
  if (fstat(file, &info)) return tote_fail_to("read it");
  if (is_first) access->group = info.st_gid;
  const tote_file_access own = {~info.st_mode & (S_IRWXG | S_IRWXO), info.st_gid};
  access->denied |= denied_to(own, access->group);
  return TOTE_OK;
}

static bool is_table_file(const char *path) {
  char magic[sizeof TOTE_TABLE_FILE_MAGIC] = "";
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  const bool has_start = tote_file_read(file, 0, magic, sizeof magic - 1) == TOTE_OK;
  (void)close(file);
  return has_start && !strcmp(magic, TOTE_TABLE_FILE_MAGIC);
}

/* Fails if the existing file at `path` must not be replaced. The mode is checked here because a
 * rename needs only the folder's permission, and because root may write to any file. */
static tote_status check_replaceable(const char *path, const struct stat *old) {
  TOTE_TRY(check_regular(old));
  if (!(old->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) ||
      (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) && errno == EACCES))
    return tote_fail(TOTE_IO_ERROR,
                     "it is read-only (mode %04o); make it writable, or save elsewhere",
                     old->st_mode & 0777);
  if (old->st_size >= (off_t)sizeof TOTE_TABLE_FILE_MAGIC && is_table_file(path))
    return tote_fail(TOTE_IO_ERROR, "it is a table file, whose rows and later training would be "
                                    "lost; save elsewhere, or remove it first");
  return TOTE_OK;
}

/* Gives the new file the owner, the group and the access control list of the old one, as far as it
 * may. Only root can change the owner, but any member of a group can assign that group. Losing the
 * group is an error only if its permissions differ from those of others. */
static tote_status keep_owners(int file, const char *path, const struct stat *old) {
  struct stat now;
  if (fchown(file, old->st_uid, old->st_gid) && fchown(file, (uid_t)-1, old->st_gid) &&
      !fstat(file, &now) && now.st_gid != old->st_gid &&
      (old->st_mode & S_IRWXG) >> 3 != (old->st_mode & S_IRWXO))
    return tote_fail(TOTE_IO_ERROR,
                     "its group, %u, would lose it, since you cannot give that group a new file; "
                     "change its group with chgrp, or save elsewhere",
                     old->st_gid);
  static const char ACL[] = "system.posix_acl_access";
  char entries[4096];
  const ssize_t bytes = getxattr(path, ACL, entries, sizeof entries);
  if (bytes > 0 && fsetxattr(file, ACL, entries, (size_t)bytes, 0))
    return tote_fail_to("keep its access control list");
  return TOTE_OK;
}

/* Sets the new file's owners and mode. `old` is NULL if it replaces nothing. A failure of fchmod
 * is ignored, since some file systems have no permissions. */
static tote_status set_permissions(const tote_atomic_file *f, const char *path,
                                   const struct stat *old) {
  struct stat now;
  if (old) TOTE_TRY(keep_owners(f->file, path, old));
  if (fstat(f->file, &now)) return tote_fail_to("write it");
  (void)fchmod(f->file, (old ? old : &now)->st_mode & 0777 & ~denied_to(f->access, now.st_gid));
  return TOTE_OK;
}

tote_status tote_atomic_file_start(tote_atomic_file *f, const char *path, int64_t bytes) {
  struct stat old;
  const bool replaces = !stat(path, &old);
  /* EACCES may mean a link that Linux refuses to follow, as in a shared /tmp. */
  if (!replaces && errno == EACCES) return tote_fail_to("write it");
  if (replaces) TOTE_TRY(check_replaceable(path, &old));
  TOTE_TRY(open_folder(f, path));

  TOTE_TRY(tote_check_file_limit(bytes));
  const mode_t mode = replaces ? 0600 : 0666 & ~f->access.denied;
  /* An unnamed file (O_TMPFILE) leaves nothing behind if the process is killed. NFS and some other
   * file systems do not support them. */
  if (!access("/proc/self/fd", X_OK))
    f->file = openat(f->folder, ".", O_WRONLY | O_CLOEXEC | O_TMPFILE, mode);
  if (f->file < 0) TOTE_TRY(link_temporary_name(f, mode));
  TOTE_TRY(set_permissions(f, path, replaces ? &old : NULL));
  /* Reserving the space reports a full disk at once, on file systems that support it. */
  if (fallocate(f->file, 0, 0, bytes) && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    return tote_fail_to("write it");
  return TOTE_OK;
}

tote_status tote_atomic_file_commit(tote_atomic_file *f) {
  if (fsync(f->file)) return tote_fail_to("write it");
  if (!*f->temporary) TOTE_TRY(link_temporary_name(f, 0));
  if (renameat(f->folder, f->temporary, f->folder, f->name)) return tote_fail_to("replace it");
  *f->temporary = 0;
  return sync_folder(f, "sync its folder, so a power cut may bring the old file back");
}

void tote_atomic_file_end(tote_atomic_file *f) {
  if (f->file >= 0) (void)close(f->file);
  if (*f->temporary) (void)unlinkat(f->folder, f->temporary, 0);
  if (f->folder >= 0) (void)close(f->folder);
  free(f->path);
  *f = TOTE_NO_ATOMIC_FILE;
}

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

tote_status tote_about(const char *path, tote_status status) {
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

const char *tote_fix_for(int error) {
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

static tote_status check_regular(const struct stat *about) {
  if (S_ISREG(about->st_mode)) return TOTE_OK;
  return tote_fail(TOTE_IO_ERROR, "it is a %s; give the path of a regular file",
                   S_ISDIR(about->st_mode) ? "folder" : "pipe, socket or device");
}

tote_status tote_file_open(const char *path, int *file, int64_t *bytes) {
  struct stat about;
  *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make it wait */
  if (*file < 0 || fstat(*file, &about)) return tote_fail_to("open it");
  *bytes = about.st_size;
  return check_regular(&about);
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

/* Gives the draft a name that nothing else has, and a file if it has none yet. */
static tote_status name_draft(tote_draft *d, mode_t mode) {
  char link[32];
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", d->file);
  for (int attempt = 0; attempt < 100; attempt++) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    (void)snprintf(d->temporary, sizeof d->temporary, ".tote-%d-%ld.tmp", getpid(),
                   now.tv_nsec + attempt);
    if (d->file < 0) {
      d->file = openat(d->folder, d->temporary, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
      if (d->file >= 0) return TOTE_OK;
    } else if (!linkat(AT_FDCWD, link, d->folder, d->temporary, AT_SYMLINK_FOLLOW)) {
      return TOTE_OK;
    }
    if (errno != EEXIST) break;
  }
  *d->temporary = 0;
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

static tote_status open_folder(tote_draft *d, const char *path) {
  d->path = realpath(path, NULL); /* so that a symbolic link stays one */
  if (!d->path && errno == ENOENT && *path) d->path = follow_dangling_links(path);
  if (!d->path) return tote_fail_to("write it");
  char *slash = strrchr(d->path, '/');
  d->name = slash ? slash + 1 : d->path;
  if (slash) *slash = 0;
  d->folder = open(!slash ? "." : *d->path ? d->path : "/", O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  return d->folder < 0 ? tote_fail_to("open its folder") : TOTE_OK;
}

static tote_status sync_folder(const tote_draft *d, const char *what) {
  /* EINVAL says that folders need none here. */
  return fsync(d->folder) && errno != EINVAL ? tote_fail_to(what) : TOTE_OK;
}

tote_status tote_sync_name(const char *path) {
  tote_draft d = TOTE_NO_DRAFT;
  tote_status status = open_folder(&d, path);
  if (status == TOTE_OK) status = sync_folder(&d, "sync its folder");
  tote_draft_end(&d);
  return status;
}

tote_status tote_check_file_limit(int64_t bytes) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) || (rlim_t)bytes <= limit.rlim_cur) return TOTE_OK;
  errno = EFBIG;
  return tote_fail_to("write it");
}

static mode_t denied_to(tote_file_access access, gid_t group) {
  return access.denied | (group == access.group ? 0 : (access.denied & S_IRWXO) << 3);
}

tote_status tote_restrict_access(tote_file_access *access, int file, bool is_first) {
  struct stat about;
  if (fstat(file, &about)) return tote_fail_to("read it");
  if (is_first) access->group = about.st_gid;
  const tote_file_access own = {~about.st_mode & (S_IRWXG | S_IRWXO), about.st_gid};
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

/* A rename asks only for the folder's permission, and root may write to any file. */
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

/* Only root can give a file away, but any member can give it to a group. The group matters only if
 * its permissions are not those of others. */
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

/* `old` is NULL if the draft replaces nothing. Some file systems have no permissions to set. */
static tote_status set_permissions(const tote_draft *d, const char *path, const struct stat *old) {
  struct stat now;
  if (old) TOTE_TRY(keep_owners(d->file, path, old));
  if (fstat(d->file, &now)) return tote_fail_to("write it");
  (void)fchmod(d->file, (old ? old : &now)->st_mode & 0777 & ~denied_to(d->access, now.st_gid));
  return TOTE_OK;
}

tote_status tote_draft_start(tote_draft *d, const char *path, int64_t bytes) {
  struct stat old;
  const bool replaces = !stat(path, &old);
  /* EACCES may mean a link that Linux refuses to follow, as in a shared /tmp. */
  if (!replaces && errno == EACCES) return tote_fail_to("write it");
  if (replaces) TOTE_TRY(check_replaceable(path, &old));
  TOTE_TRY(open_folder(d, path));

  TOTE_TRY(tote_check_file_limit(bytes));
  const mode_t mode = replaces ? 0600 : 0666 & ~d->access.denied;
  /* A file with no name leaves no litter after a kill. NFS and some others have no such files. */
  if (!access("/proc/self/fd", X_OK))
    d->file = openat(d->folder, ".", O_WRONLY | O_CLOEXEC | O_TMPFILE, mode);
  if (d->file < 0) TOTE_TRY(name_draft(d, mode));
  TOTE_TRY(set_permissions(d, path, replaces ? &old : NULL));
  /* Finds a full disk at once, on the file systems that can tell. */
  if (fallocate(d->file, 0, 0, bytes) && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    return tote_fail_to("write it");
  return TOTE_OK;
}

tote_status tote_draft_commit(tote_draft *d) {
  if (fsync(d->file)) return tote_fail_to("write it");
  if (!*d->temporary) TOTE_TRY(name_draft(d, 0));
  if (renameat(d->folder, d->temporary, d->folder, d->name)) return tote_fail_to("replace it");
  *d->temporary = 0;
  return sync_folder(d, "sync its folder, so a power cut may bring the old file back");
}

void tote_draft_end(tote_draft *d) {
  if (d->file >= 0) (void)close(d->file);
  if (*d->temporary) (void)unlinkat(d->folder, d->temporary, 0);
  if (d->folder >= 0) (void)close(d->folder);
  free(d->path);
  *d = TOTE_NO_DRAFT;
}

/* These tests kill a save, or make it fail, at each of its system calls. This program defines
 * those calls, so the library uses these in place of libc's. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "stored.h"

static struct {
  int countdown;  /* the call that brings it to 0 is struck */
  int error;      /* that it fails with; 0 for a kill */
  bool named;     /* the file system has no nameless files, and cannot reserve space */
  bool stutters;  /* writes are short, and every other one is interrupted */
  char calls[64]; /* a letter for each kind of call, in order */
} faults;

static bool struck(char letter) {
  const size_t count = strlen(faults.calls);
  if (count + 1 < sizeof faults.calls && (!count || faults.calls[count - 1] != letter))
    faults.calls[count] = letter;
  if (!faults.countdown) return false;
  if (--faults.countdown) return false;
  if (!faults.error) raise(SIGKILL);
  errno = faults.error;
  return true;
}

static int fail_with(int error) {
  errno = error;
  return -1;
}

int openat(int folder, const char *name, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const int mode = va_arg(arguments, int);
  va_end(arguments);
  if (faults.named && (flags & O_TMPFILE) == O_TMPFILE) return fail_with(EOPNOTSUPP);
  return (int)syscall(SYS_openat, folder, name, flags, mode);
}

int fallocate(int file, int mode, off_t offset, off_t bytes) {
  if (faults.named) return fail_with(EOPNOTSUPP);
  return struck('a') ? -1 : (int)syscall(SYS_fallocate, file, mode, offset, bytes);
}

ssize_t pwrite(int file, const void *from, size_t bytes, off_t offset) {
  static unsigned turn;
  if (faults.stutters && turn++ % 2) return fail_with(EINTR);
  if (faults.stutters) bytes = (bytes + 1) / 2;
  return struck('w') ? -1 : syscall(SYS_pwrite64, file, from, bytes, offset);
}

int fsync(int file) {
  struct stat about;
  const bool folder = !fstat(file, &about) && S_ISDIR(about.st_mode);
  return struck(folder ? 'F' : 'S') ? -1 : 0; /* no test cuts the power */
}

int linkat(int from_folder, const char *from, int folder, const char *to, int flags) {
  return struck('l') ? -1 : (int)syscall(SYS_linkat, from_folder, from, folder, to, flags);
}

int renameat(int from_folder, const char *from, int folder, const char *to) {
  return struck('R') ? -1 : (int)syscall(SYS_renameat2, from_folder, from, folder, to, 0);
}

static stored tables_with_rows(int64_t rows) {
  return random_tables((tote_embedding_options){
      TABLES(TABLE(.rows = rows, .width = 8), TABLE(.rows = 3, .width = 5)),
      .optimizer = TOTE_ADAM});
}

static stored some_tables(void) { return tables_with_rows(50); }

/* Returns the save's status, or -1 if it was killed. */
static int save_in_child(stored s, const char *path) {
  int status = 0;
  const pid_t child = fork();
  if (!child) _exit(tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL));
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status) || WTERMSIG(status) == SIGKILL);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

CASE(atomic, whatever_stops_a_save_the_file_is_whole) {
  for (int mix = 0; mix < 4; mix++) {
    const stored s = tables_with_rows(50000); /* so that the file takes several writes */
    const char *path = scratch_path("model");
    const tote_view before = read_file(save(some_tables(), path));
    memset(&faults, 0, sizeof faults);
    faults.named = mix & 1;
    faults.error = mix & 2 ? ENOSPC : 0;
    const tote_view after = read_file(save(s, path));
    const bool nameless = strchr(faults.calls, 'l');
    CHECK_THAT(strstr(faults.calls, nameless ? "wSlRF" : "wSRF"), "the calls were %s",
               faults.calls);

    int status = -1, call = 0, replaced = 0, littered = 0;
    while (status != TOTE_OK) {
      note("mix %d, call %d", mix, ++call);
      write_file(path, before);
      const int files = scratch_file_count();
      faults.countdown = call;
      status = save_in_child(s, path);
      faults.countdown = 0;
      CHECK(status == TOTE_OK || status == (faults.error ? TOTE_IO_ERROR : -1));
      const bool is_new = same_bits(read_file(path), after);
      CHECK(is_new || same_bits(read_file(path), before));
      replaced += is_new;
      littered += scratch_file_count() - files;
    }
    CHECK(call > 9);
    CHECK_EQUAL(replaced, 2); /* when the folder's sync was struck, and when nothing was */
    if (faults.error || nameless) CHECK_EQUAL(littered, faults.error ? 0 : 1);
    release_all();
  }
  memset(&faults, 0, sizeof faults);
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The child saves two sets of tables in turn, for ever, so each kill lands in a save. */
CASE(atomic, two_hundred_kills_at_random_times_leave_a_whole_file) {
  const tote_embedding_options options = {TABLES(TABLE(.rows = 1000, .width = 24)),
                                          .optimizer = TOTE_ADAM};
  const stored both[] = {random_tables(options), random_tables(options)};
  const char *path = scratch_path("model");
  const tote_view files[] = {read_file(save(both[0], path)), read_file(save(both[1], path))};
  const double start = seconds_now();
  save(both[0], path);
  const double length = fmin(seconds_now() - start, 0.005);
  int found[2] = {0}, latest = 0;
  for (int kills = 0; kills < 200 || !found[0] || !found[1]; kills++) {
    note("kill %d", kills);
    int started[2];
    CHECK(!pipe(started) && kills < 5000);
    faults.named = kills % 2;
    const pid_t child = fork();
    if (!child) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      close(started[1]);
      for (int i = !latest;; i = !i)
        if (tote_checkpoint_save(context(), both[i].embedding, both[i].tables, path, NULL))
          _exit(1);
    }
    faults.named = false;
    CHECK(child > 0 && !close(started[1]) && !read(started[0], &(char){0}, 1) &&
          !close(started[0]));
    /* The range grows, so that a save that is slower than the one timed still gets to its end. */
    usleep((useconds_t)(random_between(0, 3 + kills / 100.0) * length * 1e6));
    int status = 0;
    CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    tote_checkpoint *checkpoint = NULL;
    OK(tote_checkpoint_open(path, &checkpoint));
    const tote_status verified = tote_checkpoint_verify(checkpoint);
    tote_checkpoint_close(checkpoint);
    OK(verified);
    const tote_view file = read_file(path);
    latest = same_bits(file, files[1]);
    CHECK(same_bits(file, files[latest]));
    found[latest]++;
  }
}

CASE(atomic, a_full_disk_and_a_size_limit_are_explained) {
  const stored s = some_tables();
  const char *path = save(some_tables(), scratch_path("model"));
  const tote_view before = read_file(path);
  faults.error = ENOSPC;
  faults.countdown = 3;
  FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL), TOTE_IO_ERROR,
        "/model: cannot write it: No space left", "free some");

  struct rlimit limit;
  CHECK(!getrlimit(RLIMIT_FSIZE, &limit));
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){2000, limit.rlim_max}));
  const tote_status status = tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL);
  CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
  FAILS(status, TOTE_IO_ERROR, "File too large", "ulimit -f");
  CHECK(same_bits(before, read_file(path)) && scratch_file_count() == 1);
}

CASE(atomic, a_want_of_descriptors_is_explained) {
  const stored s = some_tables();
  const char *path = scratch_path("model");
  const int lowest = dup(STDERR_FILENO);
  struct rlimit limit;
  CHECK(!close(lowest) && !getrlimit(RLIMIT_NOFILE, &limit));
  /* Enough for the folder, but not for the file. */
  CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest + 1, limit.rlim_max}));
  const tote_status status = tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL);
  CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
  FAILS(status, TOTE_IO_ERROR, "create a file", "ulimit -n");
  CHECK_EQUAL(scratch_file_count(), 0);
}

CASE(atomic, short_and_interrupted_writes_are_finished) {
  const stored s = some_tables();
  const tote_view expected = read_file(save(s, scratch_path("first")));
  faults.stutters = true;
  const char *path = save(s, scratch_path("second"));
  faults.stutters = false;
  CHECK(same_bits(expected, read_file(path)));
}

CASE(atomic, links_permissions_and_mappings_survive_a_save) {
  const stored first = some_tables(), second = some_tables();
  const char *path = save(first, scratch_path("model")), *link = scratch_path("latest");
  const stored mapped = map(open_checkpoint(path));
  CHECK(!chmod(path, 0600) && !symlink("model", link));
  save(second, link);
  struct stat about;
  CHECK(!lstat(link, &about) && S_ISLNK(about.st_mode));
  CHECK(!stat(path, &about) && (about.st_mode & 0777) == 0600);
  check_same(second, map(open_checkpoint(path)));
  check_same(first, mapped);
}

CASE(atomic, only_a_regular_file_is_replaced_or_read) {
  const stored s = some_tables();
  CHECK(!mkfifo(scratch_path("pipe"), 0600));
  const char *cases[][2] = {{scratch_path("pipe"), "pipe, socket"},
                            {scratch_path(""), "is a folder"},
                            {scratch_path("no/file"), "No such file"},
                            {"", "No such file"}};
  for (int i = 0; i < COUNT(cases); i++) {
    tote_checkpoint *checkpoint = NULL;
    FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, cases[i][0], NULL), TOTE_IO_ERROR,
          cases[i][1]);
    FAILS(tote_checkpoint_open(cases[i][0], &checkpoint), i < 2 ? TOTE_IO_ERROR : TOTE_NO_FILE,
          cases[i][1]);
  }
  CHECK_EQUAL(scratch_file_count(), 1);
}

CASE(atomic, a_broken_link_is_not_taken_for_a_missing_file) {
  tote_checkpoint *checkpoint = NULL;
  CHECK(!symlink("unmounted/model", scratch_path("latest")));
  FAILS(tote_checkpoint_open(scratch_path("latest"), &checkpoint), TOTE_IO_ERROR, "No such file");
}

CASE(atomic, a_new_table_file_and_its_name_are_synced) {
  memset(faults.calls, 0, sizeof faults.calls);
  zeroed_tables(
      (tote_embedding_options){TABLES(TABLE(.rows = 5, .width = 3, .placement = TOTE_PLACE_FILE))});
  CHECK(strchr(faults.calls, 'F') && strchr(faults.calls, 'S'));
}

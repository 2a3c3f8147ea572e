/* Keeps the list of mapped table files, and updates the marks in their headers. */
#include "core/open_files.h"

#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/list_locks.h"
#include "core/system.h"

static tote_open_file *files;

/* Flushes the open files at exit, so that a program which never frees its tables still leaves them
 * consistent. A file that is still being filled stays unfinished, since the exit may be an error's.
 */
__attribute__((destructor)) static void flush_at_exit(void) {
  /* A signal handler may have called exit() while its thread held the lock. */
  if (!tote_try_to_lock_list(TOTE_LIST_OPEN_FILES)) return;
  for (tote_open_file *file = files; file; file = file->next)
    if (file->owner == getpid() && !file->header->is_unfinished) (void)tote_flush_file(file);
  tote_unlock_list(TOTE_LIST_OPEN_FILES);
}

uint64_t tote_boot_id(void) {
  char text[64] = "";
  (void)tote_read_field("/proc/sys/kernel/random/boot_id", "", text, sizeof text);
  uint64_t id = 0;
  for (const char *at = text; *at; at++) id = id * 131 + (uint8_t)*at;
  return id | 1;
}

void tote_add_open_file(tote_open_file *file) {
  tote_lock_list(TOTE_LIST_OPEN_FILES);
  file->next = files;
  files = file;
  tote_unlock_list(TOTE_LIST_OPEN_FILES);
}

tote_open_file *tote_find_open_file(const void *address) {
  tote_lock_list(TOTE_LIST_OPEN_FILES);
  tote_open_file *file = files;
  while (file && (uintptr_t)address - (uintptr_t)file->header >= (uintptr_t)file->bytes)
    file = file->next;
  tote_unlock_list(TOTE_LIST_OPEN_FILES);
  return file;
}

static tote_status write_to_disk(const tote_open_file *file, int64_t bytes) {
  if (!msync(file->header, (size_t)bytes, MS_SYNC)) return TOTE_OK;
  return tote_fail(TOTE_IO_ERROR,
                   "cannot write tables.file to the disk: %m; save a checkpoint elsewhere");
}

void tote_mark_finished(tote_open_file *file) {
  int64_t *mark = &file->header->is_unfinished;
  if (__atomic_load_n(mark, __ATOMIC_RELAXED)) __atomic_store_n(mark, 0, __ATOMIC_RELAXED);
}

tote_status tote_begin_file_change(tote_open_file *file) {
  tote_file_header *header = file->header;
  /* The mark must be on the disk before any row can be. */
  if (!header->unflushed_boot) {
    header->unflushed_boot = tote_boot_id();
    const tote_status status = write_to_disk(file, sizeof *header);
    if (status != TOTE_OK) header->unflushed_boot = 0; /* The next change must try again. */
    TOTE_TRY(status);
  }
  __atomic_add_fetch(&header->changes_under_way, 1, __ATOMIC_SEQ_CST);
  return TOTE_OK;
}

void tote_end_file_change(tote_open_file *file) {
  __atomic_sub_fetch(&file->header->changes_under_way, 1, __ATOMIC_SEQ_CST);
}

tote_status tote_flush_file(tote_open_file *file) {
  if (!file->is_writable) return TOTE_OK;
  tote_file_header *header = file->header;
  TOTE_TRY(write_to_disk(file, file->bytes));
  if (!header->unflushed_boot && !header->is_unfinished) return TOTE_OK;
  if (__atomic_load_n(&header->changes_under_way, __ATOMIC_SEQ_CST)) return TOTE_OK;
  tote_mark_finished(file);
  header->unflushed_boot = 0;
  return write_to_disk(file, sizeof *header);
}

/* Unlocks explicitly, since a forked child's copy of the mapping would otherwise keep the lock. */
static void release_descriptor(tote_open_file *file) {
  if (file->owner == getpid()) (void)flock(file->descriptor, LOCK_UN);
  (void)close(file->descriptor);
  file->descriptor = -1;
}

tote_status tote_close_file(tote_open_file *file) {
  if (file->descriptor < 0) return TOTE_OK;
  if (file->owner == getpid()) TOTE_TRY(tote_flush_file(file));
  if (file->is_writable &&
      mmap(file->header, (size_t)file->bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, file->descriptor, 0) == MAP_FAILED)
    return tote_fail(TOTE_OUT_OF_MEMORY, "cannot detach tables.file: %m; free the tables instead");
  file->is_writable = false;
  release_descriptor(file);
  return TOTE_OK;
}

void tote_remove_open_file(tote_open_file *file) {
  tote_lock_list(TOTE_LIST_OPEN_FILES);
  tote_open_file **next_pointer = &files;
  while (*next_pointer != file) next_pointer = &(*next_pointer)->next;
  *next_pointer = file->next;
  tote_unlock_list(TOTE_LIST_OPEN_FILES);
  /* If the flush fails, the marks stay, and tell whoever opens the file after a restart. */
  if (file->owner == getpid()) (void)tote_flush_file(file);
  (void)munmap(file->header, (size_t)file->bytes);
  if (file->descriptor >= 0) release_descriptor(file);
  free(file);
}

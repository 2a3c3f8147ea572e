/* Tracks the table files that this process has mapped. Each file's header has marks that tell a
 * later process whether this one left the file consistent. docs/placement.md has the format. */
#ifndef TOTE_CORE_OPEN_FILES_H
#define TOTE_CORE_OPEN_FILES_H

#include <sys/types.h>

#include "core/error.h"

/* This header is at the start of every table file. */
typedef struct tote_file_header {
  char magic[8];
  int64_t version, file_bytes;
  uint64_t layout;
  int64_t updates;
  int64_t changes_under_way; /* the calls that are changing rows now */
  uint64_t unflushed_boot;   /* tote_boot_id, if some changes may not be on the disk; else 0 */
  int64_t is_unfinished;     /* 1 from the file's creation until its first use */
} tote_file_header;

/* This is the process's record of one mapped file. */
typedef struct tote_open_file {
  tote_file_header *header; /* the start of the mapping */
  int64_t bytes;            /* of the mapping */
  int descriptor;           /* It holds the lock, and is -1 once the file is closed. */
  pid_t owner;              /* A forked child leaves the lock and the last flush to its parent. */
  bool is_writable, is_marked_by_caller;
  struct tote_open_file *next;
} tote_open_file;

/* Returns a number, never 0, that changes when the machine starts again. */
uint64_t tote_boot_id(void);

/* Registers a mapped file. The registry takes ownership of the mapping, the descriptor and the
 * record, which must have come from malloc. */
void tote_add_open_file(tote_open_file *file);

/* Returns the file whose mapping holds an address, or NULL. */
tote_open_file *tote_find_open_file(const void *address);

/* Clears `is_unfinished`, since the caller has stopped filling the new file and has begun to use
 * it. */
void tote_mark_finished(tote_open_file *file);

/* Marks the file as being changed. Every call that changes rows does this first. */
tote_status tote_begin_file_change(tote_open_file *file);

/* Removes the mark that the matching tote_begin_file_change made. */
void tote_end_file_change(tote_open_file *file);

/* Waits until all changes are on the disk. Unless a change is under way, it then marks the file as
 * flushed. */
tote_status tote_flush_file(tote_open_file *file);

/* Flushes and unlocks the file. The mapping stays, but writes no longer reach the file. */
tote_status tote_close_file(tote_open_file *file);

/* Closes the file, unmaps it and frees its record. */
void tote_remove_open_file(tote_open_file *file);

#endif

/* Tables that are larger than the device's memory. docs/placement.md has the whole picture. */
#ifndef TOTE_PLACEMENT_H
#define TOTE_PLACEMENT_H

#include "tote/forward.h"

/* Brings a coming batch's rows closer, and changes no result. It fills the cache from cached
 * tables, and starts the reads of tables in a file or a mapped checkpoint. It passes over bad ids.
 *
 * Calls on an embedding with a cache run in the order in which they were made, whatever their
 * streams. So give this one a context with a second stream, and call it after a forward: it then
 * runs beside the rest of the model, and the backward waits for it. */
TOTE_API tote_status tote_embedding_prefetch(tote_context *context, const tote_embedding *embedding,
                                             const tote_tables *tables, const tote_batch *batch);

/* Writes the cache back and empties it, so that far_weights can be read or written directly. Tote's
 * own reads, writes, saves and loads do that themselves. On a GPU it is queued like any call, so
 * the host needs a tote_synchronize too. With a table file, it waits until all changes are on the
 * disk. */
TOTE_API tote_status tote_tables_flush(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables);

/* The counts are of all prefetches since the cache's buffer was zeroed. */
typedef struct tote_cache_info {
  size_t struct_size;
  int64_t capacity; /* in rows */
  int64_t prefetches;
  int64_t lookups, lookup_hits; /* ids that named a cached table's row; those that found it there */
  /* A row counts once in each batch that names it. */
  int64_t hits, misses;
  int64_t conflicts; /* misses that got no place, so their rows are used where they are */
  int64_t evictions;
} tote_cache_info;

/* Gives the cache's counts. It waits for the earlier calls on the embedding. */
TOTE_API tote_status tote_cache_describe(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, tote_cache_info *info);

/* How tote_tables_open takes its file. */
typedef enum tote_file_mode {
  TOTE_FILE_CREATE = 0, /* a new, zeroed file, with all its space reserved on the disk */
  TOTE_FILE_UPDATE = 1, /* one that was created for the same tables and optimizer */
  TOTE_FILE_READ = 2,   /* the same, for lookups; many can read at once, and steps are refused */
  TOTE_FILE_RECOVER = 3 /* as TOTE_FILE_UPDATE, but it accepts a file that may not be whole */
} tote_file_mode;

/* Maps a table file, in place of tote_tables_alloc, for an embedding with TOTE_PLACE_FILE tables.
 * The file keeps all tables, their state and remaps, and the count of updates. Tables with the
 * default placement are read into memory at once.
 *
 * A file whose last writer stopped in the middle of a change is refused with TOTE_BAD_FILE. So is a
 * new one that was never used, flushed or freed, which TOTE_FILE_CREATE replaces. */
TOTE_API tote_status tote_tables_open(tote_context *context, const tote_embedding *embedding,
                                      const char *path, tote_file_mode mode, tote_tables *tables);

/* Marks a table file as being changed (1), or as whole again (0). Put these around a change that
 * takes several calls, or that writes to the buffers directly, so that a kill in between is
 * reported when the file is next opened. */
TOTE_API tote_status tote_tables_mark_changing(tote_context *context,
                                               const tote_embedding *embedding,
                                               const tote_tables *tables, int32_t is_changing);

/* Flushes and unlocks a table file, for a caller that cannot free its tables yet. Their buffers
 * stay valid until tote_tables_free, but no longer reach the file, and calls on them are refused.
 */
TOTE_API tote_status tote_tables_close(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables);

#endif

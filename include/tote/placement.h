/* This header manages tables that are larger than the device's memory: those in managed host memory
 * behind a cache, and those in a file. docs/placement.md explains both. */
#ifndef TOTE_PLACEMENT_H
#define TOTE_PLACEMENT_H

#include "tote/forward.h"

/* Prefetches the rows of a coming batch. For cached tables it fills the cache, and for tables in a
 * file or a mapped checkpoint it starts reading from the disk. It changes no result, and ignores
 * bad ids.
 *
 * Calls on an embedding that has a cache run in the order in which they were made, whatever their
 * streams. To overlap the prefetch with other work, give it a context with a second stream, and
 * call it after a forward pass. It then runs beside the rest of the model, and the backward pass
 * waits for it. */
TOTE_API tote_status tote_embedding_prefetch(tote_context *context, const tote_embedding *embedding,
                                             const tote_tables *tables, const tote_batch *batch);

/* Writes the cache back to the tables and empties it, so that you can read or write `far_weights`
 * directly. Tote's own reads, writes, saves and loads do this themselves. On a GPU it is queued
 * like any other call, so call tote_synchronize before the host uses the weights. For a table file,
 * it waits until all changes are on the disk. */
TOTE_API tote_status tote_tables_flush(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables);

/* This struct receives the result of tote_cache_describe. Its counts cover all prefetches since the
 * cache's buffer was zeroed. */
typedef struct tote_cache_info {
  size_t struct_size;
  int64_t capacity; /* in rows */
  int64_t prefetches;
  /* Ids that named a row of a cached table, and those of them that found it in the cache. */
  int64_t lookups, lookup_hits;
  /* These count distinct rows: a row counts once for each batch that names it. */
  int64_t hits, misses;
  int64_t conflicts; /* misses that got no cache line, so their rows are used in host memory */
  int64_t evictions;
} tote_cache_info;

/* Fills in `info` with the cache's capacity and statistics. It waits for the earlier calls on the
 * embedding, and fails if there is no cached table. */
TOTE_API tote_status tote_cache_describe(tote_context *context, const tote_embedding *embedding,
                                         const tote_tables *tables, tote_cache_info *info);

/* The mode says whether tote_tables_open creates its file, and whether the tables can be
 * changed. */
typedef enum tote_file_mode {
  TOTE_FILE_CREATE = 0, /* a new, zeroed file, with all its space reserved on the disk */
  TOTE_FILE_UPDATE = 1, /* an existing file, created for the same tables and optimizer */
  TOTE_FILE_READ = 2,   /* the same, for lookups only; many processes can read at once */
  TOTE_FILE_RECOVER = 3 /* as TOTE_FILE_UPDATE, but it accepts a partly written file */
} tote_file_mode;

/* Maps a table file into memory and fills in `tables`. Use it in place of tote_tables_alloc for an
 * embedding with TOTE_PLACE_FILE tables. The file stores all the tables, with their state, their
 * remaps and the count of updates. Tables with the default placement are read into memory at once.
 *
 * If the file's last writer stopped in the middle of a change, the call fails with TOTE_BAD_FILE.
 * So it does for a new file that was never used, flushed or freed, which TOTE_FILE_CREATE may
 * replace. */
TOTE_API tote_status tote_tables_open(tote_context *context, const tote_embedding *embedding,
                                      const char *path, tote_file_mode mode, tote_tables *tables);

/* Marks a table file as being changed (`is_changing` is 1) or as consistent again (0). Put these
 * around a change that takes several calls, or that writes to the buffers directly. If the process
 * is killed in between, the next tote_tables_open reports it. */
TOTE_API tote_status tote_tables_mark_changing(tote_context *context,
                                               const tote_embedding *embedding,
                                               const tote_tables *tables, int32_t is_changing);

/* Flushes and unlocks a table file, for a caller that cannot free its tables yet. Their buffers
 * stay valid until tote_tables_free, but writes to them no longer reach the file, and calls that
 * use the rows fail. */
TOTE_API tote_status tote_tables_close(tote_context *context, const tote_embedding *embedding,
                                       const tote_tables *tables);

#endif

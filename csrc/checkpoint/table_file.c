/* Table files, which hold tables while they are trained. docs/placement.md has the format. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/checksum.h"
#include "checkpoint/file.h"
#include "ops/embedding.h"

#define MAGIC "TOTEROWS"
#define MOST_UPDATES (INT64_C(1) << 62)

enum { VERSION = 1, BLOCK = 4096 };

typedef struct header {
  char magic[8];
  int64_t version, file_bytes;
  uint64_t layout;
  int64_t updates;
} header;

static uint64_t hash_layout(const tote_plan *plan) {
  tote_hash hash = tote_hash_start(plan->optimizer);
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++) {
    const tote_table_options o = tote_table_options_of(t);
    const int64_t rows[] = {o.rows,
                            o.width,
                            o.type,
                            o.exponent_bits,
                            o.exponent_bias,
                            t->row_stride,
                            t->weight_offset,
                            t->state_offset[0],
                            t->state_offset[1]};
    const int64_t remap[] = {o.remap, o.rows, o.id_count, t->remap_offset};
    if (t->placement) tote_hash_add(&hash, (const char *)rows, sizeof rows);
    if (t->remap) tote_hash_add(&hash, (const char *)remap, sizeof remap);
  }
  return tote_hash_value(&hash);
}

/* Points the buffers into a mapping, which may be NULL, and returns its size. */
static int64_t lay_out(const tote_embedding_info *info, char *base, tote_tables *tables) {
  tables->far_weights = (tote_buffer){NULL, info->far_weight_bytes, TOTE_BYTE};
  for (int s = 0; s < 2; s++)
    tables->far_state[s] = (tote_buffer){NULL, info->far_state_count[s], TOTE_FP32};
  tables->remap = (tote_buffer){NULL, info->remap_bytes, TOTE_BYTE};
  tote_buffer *buffers[] = {&tables->far_weights, &tables->far_state[0], &tables->far_state[1],
                            &tables->remap};
  int64_t end = BLOCK;
  for (size_t i = 0; i < sizeof buffers / sizeof(void *); i++) {
    if (base) buffers[i]->data = base + end;
    end += tote_round_up(buffers[i]->count * tote_type_size(buffers[i]->type), BLOCK);
  }
  if (base) tables->updates = (tote_buffer){base + offsetof(header, updates), 1, TOTE_INT64};
  tables->file = (tote_buffer){base, end, TOTE_BYTE};
  return end;
}

static tote_status check_header(int file, const header *wanted) {
  struct stat facts;
  if (fstat(file, &facts)) return tote_fail_to("read it");
  header found = {0};
  if (S_ISREG(facts.st_mode) && facts.st_size >= (off_t)sizeof found)
    TOTE_TRY(tote_file_read(file, 0, &found, sizeof found));
  TOTE_REQUIRE_IN_FILE(!memcmp(found.magic, MAGIC, sizeof found.magic),
                       "it is no table file; create one with TOTE_FILE_CREATE, or open a "
                       "checkpoint with tote_checkpoint_open");
  TOTE_REQUIRE_IN_FILE(found.version == VERSION,
                       "it has version %" PRId64
                       ", and this Tote reads version %d; use a later Tote",
                       found.version, VERSION);
  TOTE_REQUIRE_IN_FILE(found.file_bytes == facts.st_size,
                       "it has %" PRId64 " bytes, but was made with %" PRId64 "; copy it again",
                       (int64_t)facts.st_size, found.file_bytes);
  TOTE_REQUIRE_IN_FILE(found.updates >= 0 && found.updates <= MOST_UPDATES,
                       "its count of updates is %" PRId64 ", so it is damaged; load a checkpoint",
                       found.updates);
  TOTE_REQUIRE(found.layout == wanted->layout && found.file_bytes == wanted->file_bytes,
               "it was made for other tables, alignments or another optimizer than the "
               "embedding's; use the options that created it");
  return TOTE_OK;
}

/* A write to a mapped page that the disk has no room for would end the process with SIGBUS. An
 * existing file may have been copied with holes. */
static tote_status reserve(int file, int64_t bytes) {
  TOTE_TRY(tote_check_file_limit(bytes));
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file, 0, bytes);
  if (!error) return TOTE_OK;
  char what[64];
  (void)snprintf(what, sizeof what, "reserve %" PRId64 " bytes for it", bytes);
  errno = error;
  return tote_fail_to(what);
}

static tote_status map(int file, const tote_embedding *embedding, tote_file_mode mode,
                       tote_tables *tables) {
  const bool reads = mode == TOTE_FILE_READ;
  /* The mapping keeps the lock. Some network file systems have none, which is no reason to stop. */
  if (flock(file, (reads ? LOCK_SH : LOCK_EX) | LOCK_NB) && errno == EWOULDBLOCK)
    return tote_fail(
        TOTE_IO_ERROR,
        "it is in use, and a file that is updated can have no other user; free those tables first");
  header wanted = {.version = VERSION,
                   .file_bytes = lay_out(&embedding->info, NULL, &(tote_tables){0}),
                   .layout = hash_layout(&embedding->plan)};
  memcpy(wanted.magic, MAGIC, sizeof wanted.magic);
  if (mode != TOTE_FILE_CREATE) TOTE_TRY(check_header(file, &wanted));
  if (!reads) TOTE_TRY(reserve(file, wanted.file_bytes));
  if (mode == TOTE_FILE_CREATE) {
    TOTE_TRY(tote_file_write(file, 0, &wanted, sizeof wanted));
    if (fsync(file)) return tote_fail_to("write it");
  }
  char *base = mmap(NULL, (size_t)wanted.file_bytes, PROT_READ | PROT_WRITE,
                    reads ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, file, 0);
  if (base == MAP_FAILED) return tote_fail_to("map it");
  /* Else each cold lookup would read the pages around its row too. */
  (void)madvise(base, (size_t)wanted.file_bytes, MADV_RANDOM);
  (void)lay_out(&embedding->info, base, tables);
  return TOTE_OK;
}

tote_status tote_tables_open(tote_context *context, const tote_embedding *embedding,
                             const char *path, tote_file_mode mode, tote_tables *tables) {
  static const int flags[] = {O_RDWR | O_CREAT | O_EXCL, O_RDWR, O_RDONLY};
  TOTE_TRY(tote_begin_tables(context, embedding, tables));
  TOTE_REQUIRE_POINTER(path);
  TOTE_TRY(tote_check_range("mode", (int)mode, 0, TOTE_FILE_READ));
  TOTE_REQUIRE(embedding->plan.in_file,
               "embedding has no TOTE_PLACE_FILE table; place one there, or use tote_tables_alloc");
  const int file =
      open(path, flags[mode] | O_CLOEXEC | O_NONBLOCK, 0666); /* a pipe must not block */
  if (file < 0 && errno == EEXIST)
    return tote_about(
        path, tote_fail(TOTE_IO_ERROR, "it exists already; remove it, or use TOTE_FILE_UPDATE"));
  if (file < 0) return tote_about(path, tote_fail_to("open it"));
  tote_status status = mode == TOTE_FILE_CREATE ? tote_sync_name(path) : TOTE_OK;
  if (status == TOTE_OK) status = map(file, embedding, mode, tables);
  status = tote_about(path, status);
  (void)close(file);
  if (status == TOTE_OK) status = tote_fill_tables(context, embedding, tables);
  if (status != TOTE_OK && mode == TOTE_FILE_CREATE) (void)unlink(path);
  return status;
}

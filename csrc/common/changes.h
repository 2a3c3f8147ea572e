/* These functions lay out and set the marks in tote_tables.changes, which record the rows that have
 * changed since the last save.
 *
 * Each table has a byte for each block of rows, followed by a byte for each row. A block is marked
 * if any of its rows is, so a search reads only the blocks that have changes. Marks are whole bytes
 * so that threads can set them with plain stores. */
#ifndef TOTE_COMMON_CHANGES_H
#define TOTE_COMMON_CHANGES_H

#include "common/dictionary.h"
#include "common/divisor.h"
#include "common/shares.h"
#include "common/sparse_grad.h"
#include "common/step.h"

enum { TOTE_CHANGE_BLOCK = 256 /* rows */ };

/* Returns the bytes that the marks of a table's blocks take. */
TOTE_INLINE int64_t tote_block_mark_bytes(const tote_table *table) {
  return tote_round_up(tote_divide_up(table->rows, TOTE_CHANGE_BLOCK), 64);
}

/* Returns the bytes that all of a table's marks take. */
TOTE_INLINE int64_t tote_change_bytes(const tote_table *table) {
  return tote_block_mark_bytes(table) + tote_round_up(table->rows, 64);
}

/* These point to one table's marks. Both are NULL if changes are not tracked. */
typedef struct tote_marks {
  uint8_t *blocks, *rows;
} tote_marks;

/* Returns a table's marks. */
TOTE_INLINE tote_marks tote_marks_of(const tote_storage *storage, const tote_table *table) {
  tote_marks marks = {NULL, NULL};
  if (!storage->changes) return marks;
  marks.blocks = storage->changes + table->change_offset;
  marks.rows = marks.blocks + tote_block_mark_bytes(table);
  return marks;
}

/* Marks a row, if changes are tracked. */
TOTE_INLINE void tote_mark_row(tote_marks marks, int64_t row) {
  if (!marks.rows) return;
  tote_set_flag(marks.blocks + (uint64_t)row / TOTE_CHANGE_BLOCK);
  tote_set_flag(marks.rows + row);
}

/* This map marks rows of one table: those in `listed`, or if that is empty `count` rows from
 * `first` on. An item is a listed row, or TOTE_CHANGE_BLOCK consecutive ones. */
typedef struct tote_row_marks {
  tote_marks marks;
  tote_view listed;
  int64_t first, count; /* with a list: 0, and the table's rows */
} tote_row_marks;

TOTE_INLINE tote_fault tote_row_marks_at(const tote_row_marks *m, int64_t i) {
  const int64_t first = m->listed.count ? tote_int_at(m->listed, i) : i * TOTE_CHANGE_BLOCK;
  if (first < 0 || first >= m->count) return tote_no_fault();
  const int64_t end = tote_min(first + (m->listed.count ? 1 : TOTE_CHANGE_BLOCK), m->count);
  for (int64_t row = first; row < end; row++) tote_mark_row(m->marks, m->first + row);
  return tote_no_fault();
}

/* This map marks the rows of one table that differ from their checksums, and renews those. An item
 * is a row. */
typedef struct tote_row_checksums {
  tote_marks marks;
  const char *rows;
  int64_t row_stride, row_bytes;
  uint64_t *checksums;
} tote_row_checksums;

/* Hashes the two words that are `at` bytes into a row. It masks both with bits that depend on that
 * place, and folds their 128-bit product. One multiplication for 16 bytes keeps up with memory. */
TOTE_INLINE uint64_t tote_hash_pair(const uint64_t words[2], int64_t at) {
  const uint64_t mask = ((uint64_t)at + 1) * UINT64_C(0x9e3779b97f4a7c15);
  const uint64_t a = words[0] ^ mask, b = words[1] ^ (mask + UINT64_C(0xbf58476d1ce4e5b9));
  return a * b ^ tote_high_product(a, b);
}

/* A checksum is the sum of the hashes of a row's pairs of words. */
TOTE_INLINE tote_fault tote_row_checksums_at(const tote_row_checksums *m, int64_t row) {
  enum { PAIR_BYTES = 16, LOOK_AHEAD = 4096 }; /* bytes */
  const char *bytes = m->rows + row * m->row_stride;
  uint64_t checksum = 0, tail[2] = {0, 0};
  int64_t at = 0;
  for (uint64_t words[2]; at + PAIR_BYTES <= m->row_bytes; at += PAIR_BYTES) {
    tote_prefetch_key(bytes + at + LOOK_AHEAD);
    __builtin_memcpy(words, bytes + at, PAIR_BYTES);
    checksum += tote_hash_pair(words, at);
  }
  for (int64_t i = at; i < m->row_bytes; i++) {
    tail[1] = tail[1] << 8 | tail[0] >> 56;
    tail[0] = tail[0] << 8 | (uint8_t)bytes[i];
  }
  if (at < m->row_bytes) checksum += tote_hash_pair(tail, at);
  if (checksum == m->checksums[row]) return tote_no_fault();
  m->checksums[row] = checksum;
  tote_mark_row(m->marks, row);
  return tote_no_fault();
}

/* This map marks the rows that a step will update. An item is an entry of the sparse gradient if
 * there is one, and otherwise a share of a feature's ids. It checks nothing: the step does that. */
typedef struct tote_step_marks {
  tote_plan plan;
  tote_bags bags;
  tote_storage storage;
  tote_step step;
  tote_sparse_grad sparse_grad;
  int64_t shares;
} tote_step_marks;

TOTE_INLINE void tote_mark_entry(const tote_step_marks *m, int64_t entry) {
  const int64_t row = entry < *m->sparse_grad.count ? m->sparse_grad.rows[entry] : -1;
  if (row < 0 || row >= m->plan.total_rows) return;
  const int64_t t = tote_table_of_row(&m->plan, row);
  if (!tote_is_frozen(&m->plan, &m->step, t))
    tote_mark_row(tote_marks_of(&m->storage, &m->plan.tables[t]),
                  row - m->plan.tables[t].first_row);
}

TOTE_INLINE void tote_mark_share(const tote_step_marks *m, int64_t item) {
  const tote_feature feature = m->plan.features[item / m->shares];
  if (tote_is_frozen(&m->plan, &m->step, feature.table)) return;
  const tote_table *table = &m->plan.tables[feature.table];
  const tote_interval own =
      tote_feature_share(&m->bags, item / m->shares, item % m->shares, m->shares);
  const tote_marks marks = tote_marks_of(&m->storage, table);
  const tote_view ids = m->bags.ids;
  if (tote_holds_keys(&m->bags, table)) {
    const tote_dictionary d = tote_dictionary_of(&m->storage, table);
    tote_finder finder;
    tote_start_finding(&finder, &d, ids, own.first, own.end);
    for (int64_t p = own.first; p < own.end; p++) {
      const int64_t row = tote_find_next(&finder, &d, ids, p, own.end);
      if (row >= 0) tote_mark_row(marks, row);
    }
    return;
  }
  const int64_t rows = table->rows;
  const tote_bad_ids policy = m->plan.bad_ids;
  for (int64_t p = own.first, bad = 0; p < own.end; p++) {
    const int64_t id = tote_int_at(ids, p), row = tote_row_of_id(id, rows, policy, &bad);
    if (row >= 0 && id != feature.padding_id) tote_mark_row(marks, row);
  }
}

TOTE_INLINE tote_fault tote_step_marks_at(const tote_step_marks *m, int64_t i) {
  if (m->sparse_grad.count)
    tote_mark_entry(m, i);
  else
    tote_mark_share(m, i);
  return tote_no_fault();
}

#endif

/* These maps work on bags of ids, for the operators in tote/features.h. common/maps.h says what a
 * map is. A spare tail is any ids that follow the last bag. */
#ifndef TOTE_COMMON_FEATURES_H
#define TOTE_COMMON_FEATURES_H

#include "common/slots.h"
#include "common/sums.h"

/* This is the largest key that a sort accepts. */
#define TOTE_LAST_KEY (INT64_MAX - 1)

/* This describes bags together with their tables. An id's key is its row if the rows of all the
 * tables are numbered in one range. */
typedef struct tote_keyed {
  const int64_t *bags, *first_rows;
  const int64_t *tables; /* CSR offsets of the tables into the features, or NULL */
  int64_t features, table_count, batch;
} tote_keyed;

/* Returns the range of features that share a feature's table: `rows` of them, from `start` on. */
TOTE_INLINE tote_source tote_table_features(const tote_keyed *k, int64_t feature) {
  tote_source shared = {feature, 1};
  if (!k->tables) return shared;
  const int64_t *offset = k->tables + tote_find_segment(k->tables, 0, k->table_count, feature);
  shared.start = offset[0];
  shared.rows = offset[1] - offset[0];
  return shared;
}

/* This map has an item for each feature. It writes the CSR offsets of the feature's ids, and as its
 * source the range of keys that they may have. One more item covers the spare tail, whose source
 * has -1 rows and starts at `tail_value`. */
typedef struct tote_key_ranges {
  tote_keyed keyed;
  int64_t id_count, tail_value;
  bool takes_any_id; /* Each table then has two more keys, as TOTE_FILL_ANY_KEY needs. */
  int64_t *csr_offsets;
  tote_source *sources;
} tote_key_ranges;

TOTE_INLINE tote_fault tote_key_ranges_at(const tote_key_ranges *m, int64_t feature) {
  const tote_keyed *k = &m->keyed;
  if (feature == 0) m->csr_offsets[0] = 0;
  if (feature == k->features) {
    const tote_source tail = {m->tail_value, -1};
    m->sources[feature] = tail;
    m->csr_offsets[feature + 1] = m->id_count;
    return tote_no_fault();
  }
  const tote_source shared = tote_table_features(k, feature);
  const int64_t first = k->first_rows[feature], end = k->first_rows[shared.start + shared.rows];
  tote_source keys = {first, end - first};
  if (m->takes_any_id) {
    /* The last few rows below 2^63 give up their keys, and count as outside their table. */
    const int64_t limit = TOTE_LAST_KEY - 2 * k->features;
    keys.start = tote_min(first, limit) + 2 * shared.start;
    keys.rows = tote_min(end, limit) - tote_min(first, limit);
  }
  m->sources[feature] = keys;
  m->csr_offsets[feature + 1] = k->bags[(feature + 1) * k->batch];
  if (first == k->first_rows[shared.start]) return tote_no_fault();
  return tote_problem_in(TOTE_IN_FIRST_ROWS, TOTE_IS_NOT, feature, first,
                         k->first_rows[shared.start]);
}

/* This map inserts ids and their rows into hashes. It has an item for each feature, and the first
 * feature of each table does all of that table's work. */
typedef struct tote_insert {
  tote_key_ranges ranges;
  tote_view ids, rows;
  tote_view remap; /* is written, although it is a view */
} tote_insert;

/* Three maps share these arguments to find each table's distinct ids. `keys` are sorted, and
 * `order` has the position that each came from. Sorting leaves each table's keys in the range of
 * positions that its ids had. The spare tail has TOTE_LAST_KEY. */
typedef struct tote_mark_distinct {
  tote_keyed keyed;
  const int64_t *keys, *order;
  int32_t *marks;       /* 1 for the first of each run of one key and one id */
  const int64_t *ranks; /* the exclusive running sums of the marks */
  tote_view ids;
  tote_buffer distinct, inverse, lengths, offsets;
} tote_mark_distinct, tote_write_distinct, tote_share_distinct;

/* Marks sorted key i if it starts a run. Ids outside their table share a key, so ids are compared
 * too. */
TOTE_INLINE tote_fault tote_mark_distinct_at(const tote_mark_distinct *m, int64_t i) {
  bool is_first = i == 0 || m->keys[i] != m->keys[i - 1];
  if (!is_first) {
    /* CUDA 12.1's compiler never finishes if this compares two results of tote_int_at. */
    const int64_t a = m->order[i], b = m->order[i - 1];
    if (m->ids.type == TOTE_INT64)
      is_first = ((const int64_t *)m->ids.data)[a] != ((const int64_t *)m->ids.data)[b];
    else
      is_first = ((const int32_t *)m->ids.data)[a] != ((const int32_t *)m->ids.data)[b];
  }
  m->marks[i] = is_first && m->keys[i] != TOTE_LAST_KEY;
  return tote_no_fault();
}

/* Writes the inverse index of sorted key i, and also its id if it is marked. */
TOTE_INLINE tote_fault tote_write_distinct_at(const tote_write_distinct *m, int64_t i) {
  const int64_t rank = m->ranks[i + 1] - 1;
  tote_set_int(m->inverse, m->order[i], m->keys[i] == TOTE_LAST_KEY ? -1 : rank);
  if (m->marks[i]) tote_set_int(m->distinct, rank, tote_int_at(m->ids, m->order[i]));
  return tote_no_fault();
}

/* Writes one new bag's length and offset, so that the bags of a table share its distinct ids
 * evenly. */
TOTE_INLINE tote_fault tote_share_distinct_at(const tote_share_distinct *m, int64_t bag) {
  const tote_keyed *k = &m->keyed;
  const tote_source shared = tote_table_features(k, bag / k->batch);
  const int64_t first = shared.start * k->batch, bags = shared.rows * k->batch;
  const int64_t before = m->ranks[k->bags[first]], ids = m->ranks[k->bags[first + bags]] - before;
  const int64_t each = ids / bags, longer = ids % bags, done = bag - first + 1;
  if (bag == 0) tote_set_int(m->offsets, 0, 0);
  tote_set_int(m->lengths, bag, each + (done <= longer));
  tote_set_int(m->offsets, bag + 1, before + each * done + tote_min(done, longer));
  return tote_no_fault();
}

/* This map replaces each position in `order` by the index of its bag in a [sample][feature]
 * output. */
typedef struct tote_find_outputs {
  int64_t *order;
  const int64_t *bags; /* the bag of each position */
  const int64_t *tail; /* points to the first position that is in no bag */
  tote_divisor batch;
  int64_t features;
} tote_find_outputs;

TOTE_INLINE tote_fault tote_find_outputs_at(const tote_find_outputs *m, int64_t i) {
  const int64_t bag = m->order[i] < *m->tail ? m->bags[m->order[i]] : 0;
  const tote_division place = tote_divide((uint64_t)bag, m->batch);
  m->order[i] = (int64_t)place.remainder * m->features + (int64_t)place.quotient;
  return tote_no_fault();
}

/* This map finds the source and the length of each segment that tote_reorder_requests copies. It
 * has an item for each feature and request, in that order. One more item may cover the spare
 * tail. */
typedef struct tote_request_sources {
  const int64_t *requests, *bags; /* CSR offsets. Without `bags`, each bag is one row. */
  tote_divisor count;             /* of the requests */
  int64_t features, padding;
  int64_t bag_count, rows; /* of the input */
  bool broadcast;
  tote_source *sources;
  int64_t *lengths;
} tote_request_sources;

TOTE_INLINE tote_fault tote_request_sources_at(const tote_request_sources *m, int64_t i) {
  if (i == m->features * (int64_t)m->count.value) {
    const tote_source tail = {m->bags[m->bag_count], m->rows - m->bags[m->bag_count]};
    m->sources[i] = tail;
    m->lengths[i] = tail.rows;
    return tote_no_fault();
  }
  const tote_division place = tote_divide((uint64_t)i, m->count);
  const int64_t feature = (int64_t)place.quotient, request = (int64_t)place.remainder;
  const int64_t before = m->requests[request], items = m->requests[request + 1] - before;
  tote_source source = {before * m->features + feature * items, items};
  if (m->broadcast) {
    source.start = request * m->features + feature;
    source.rows = 1;
  }
  if (m->bags) {
    source.rows = m->bags[source.start + source.rows] - m->bags[source.start];
    source.start = m->bags[source.start];
  }
  const uint64_t rows = tote_saturated_product((uint64_t)source.rows, m->broadcast ? items : 1);
  m->sources[i] = source;
  m->lengths[i] = (rows < TOTE_ANY_ROWS ? (int64_t)rows : TOTE_ANY_ROWS) +
                  (place.remainder + 1 == m->count.value) * m->padding;
  return tote_no_fault();
}

/* This map pools tables of width 1. It has an item for each bag. */
typedef struct tote_unary {
  const int64_t *bags;
  const tote_source *tables; /* of each feature */
  tote_divisor batch;
  int64_t features, tasks, rows;
  tote_view ids, weights;
  tote_buffer output;
} tote_unary;

/* This describes integers that are copied into a joined array, of either integer type, with `shift`
 * added to each. If `from` has no data, it reads as zeros. */
typedef struct tote_joined {
  tote_view from;
  tote_buffer to;
  int64_t first; /* where they go in `to` */
  int64_t shift; /* cannot overflow INT64 */
  tote_name name;
  /* The last `spare` of them are not copied. Instead, that many copies of `filler` are written from
   * `spare_first` on. */
  int64_t spare, spare_first, filler;
} tote_joined;

/* These are the three arrays of one input of tote_combine_inputs. */
typedef struct tote_joined_input {
  tote_joined offsets, ids, weights;
  const int64_t *used; /* points to the count of its ids that are in bags */
} tote_joined_input;

/* This map has a single item. It places the inputs' bags one after another in the joined arrays,
 * and their spare tails at the very end. */
typedef struct tote_place_inputs {
  tote_joined_input *inputs;
  int64_t count;
  bool as_lengths; /* The inputs' `offsets` hold lengths, which stay as they are. */
} tote_place_inputs;

TOTE_INLINE tote_fault tote_place_inputs_at(const tote_place_inputs *m, int64_t item) {
  int64_t first = 0, end = m->inputs[item].ids.to.count;
  for (tote_joined_input *input = m->inputs; input < m->inputs + m->count; input++) {
    const int64_t spare = input->ids.from.count - *input->used;
    end -= spare;
    input->offsets.shift = m->as_lengths ? 0 : first;
    input->ids.first = input->weights.first = first;
    input->ids.spare_first = input->weights.spare_first = end;
    input->ids.spare = input->weights.spare = spare;
    first += *input->used;
    input->offsets.filler = m->as_lengths ? 0 : first;
  }
  return tote_no_fault();
}

enum { TOTE_JOIN_BLOCK = 2048, TOTE_ARRAYS_PER_INPUT = 3 };

/* This map copies the inputs into the joined arrays. It has an item for each block of
 * TOTE_JOIN_BLOCK elements of each array of each input. */
typedef struct tote_join {
  const tote_joined_input *inputs;
  const int64_t *csr_offsets; /* of the arrays into the blocks */
  int64_t count;
} tote_join;

#ifdef TOTE_LANES_ARE_DEFINED

TOTE_DEVICE_INLINE tote_fault tote_insert_at(const tote_insert *m, int64_t feature) {
  const tote_source shared = tote_table_features(&m->ranges.keyed, feature);
  const tote_view slots = tote_slots_of(TOTE_REMAP_HASH, m->remap, m->ranges.sources[feature]);
  if (feature != shared.start || !slots.count) return tote_no_fault();
  const int64_t first = m->ranges.csr_offsets[feature],
                end = m->ranges.csr_offsets[feature + shared.rows];
  TOTE_RETURN_BY_TYPES(slots, m->ids, m->rows,
                       tote_insert_rows(slots, m->ids, first, end, m->rows));
}

/* Copies every `lanes`th element of [first, end), with types that can be constants. Returns false
 * if some value does not fit. */
TOTE_DEVICE_INLINE bool tote_join_as(tote_type from, tote_type to, tote_joined array, int64_t first,
                                     int64_t end, int lanes) {
  uint64_t outside = 0;
  array.from.type = from;
  array.to.type = to;
  for (int64_t i = first; i < end; i += lanes) {
    const int64_t value = tote_int_at(array.from, i) + array.shift;
    tote_set_int(array.to, array.first + i, value);
    if (to == TOTE_INT32) outside |= (uint64_t)value + 0x80000000u;
  }
  return outside >> 32 == 0;
}

TOTE_DEVICE_INLINE tote_fault tote_join_at(const tote_join *m, int64_t block, int lanes) {
  const int64_t index = tote_find_segment(m->csr_offsets, 0, m->count, block);
  const tote_joined_input *input = m->inputs + index / TOTE_ARRAYS_PER_INPUT;
  const int64_t kind = index % TOTE_ARRAYS_PER_INPUT;
  const tote_joined array = kind == 0 ? input->offsets : kind == 1 ? input->ids : input->weights;
  const int64_t start = (block - m->csr_offsets[index]) * TOTE_JOIN_BLOCK;
  const int64_t stop = tote_min(start + TOTE_JOIN_BLOCK, array.from.count);
  const int64_t used = array.from.count - array.spare, end = tote_min(stop, used);
  for (int64_t k = tote_max(start, used) + tote_lane(lanes); k < stop; k += lanes)
    tote_set_int(array.to, array.spare_first + k - used, array.filler);
  int64_t i = start + tote_lane(lanes);
  const bool is_copy = array.from.type == TOTE_INT32 && array.to.type == TOTE_INT32 && !array.shift;
  bool fits = true;
  if (!array.from.data)
    for (; i < end; i += lanes) tote_set_int(array.to, array.first + i, array.shift);
  else if (is_copy && lanes == 1 && i < end)
    tote_move((char *)array.to.data + (array.first + i) * 4, (const char *)array.from.data + i * 4,
              (end - i) * 4, 0);
  else if (is_copy)
    for (; i < end; i += lanes)
      ((int32_t *)array.to.data)[array.first + i] = ((const int32_t *)array.from.data)[i];
  else if (array.from.type == TOTE_INT64 && array.to.type == TOTE_INT32)
    fits = tote_join_as(TOTE_INT64, TOTE_INT32, array, i, end, lanes);
  else
    fits = tote_join_as(array.from.type, array.to.type, array, i, end, lanes);
  if (fits) return tote_no_fault();
  while (tote_fits(TOTE_INT32, tote_int_at(array.from, i) + array.shift)) i++;
  return tote_problem_in(array.name, TOTE_OVERFLOWS, array.first + i, 0, TOTE_INT32);
}

TOTE_DEVICE_INLINE tote_fault tote_unary_at(const tote_unary *m, int64_t bag, int lanes) {
  const tote_division place = tote_divide((uint64_t)bag, m->batch);
  const tote_source table = m->tables[place.quotient];
  const int64_t first = m->bags[bag] + tote_lane(lanes), end = m->bags[bag + 1];
  int64_t bad = -1, to = (int64_t)place.remainder * m->features + (int64_t)place.quotient;
  for (int64_t task = 0; task < m->tasks; task++, to += (int64_t)m->batch.value * m->features) {
    const int64_t start = task * m->rows + table.start;
    float sum = 0;
    for (int64_t p = first; p < end; p += lanes) {
      const int64_t id = tote_int_at(m->ids, p);
      if (TOTE_UNLIKELY(tote_is_outside(id, table.rows))) {
        bad = p;
        break;
      }
      sum += tote_float_element(m->weights, start + id);
    }
    sum = tote_lanes_sum(sum, lanes);
    if (tote_lane(lanes) == 0) tote_set_float(m->output, to, sum);
  }
  return bad < 0 ? tote_no_fault() : tote_index_fault(TOTE_IN_BATCH_IDS, m->ids, bad, table.rows);
}

#endif
#endif

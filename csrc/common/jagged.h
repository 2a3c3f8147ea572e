/* These maps convert between the jagged and the dense form of a tensor, and multiply vectors by a
 * jagged matrix. common/maps.h says what a map is. */
#ifndef TOTE_COMMON_JAGGED_H
#define TOTE_COMMON_JAGGED_H

#include "common/sums.h"

enum { TOTE_MAX_LEVELS = 5 };

/* Two maps share these arguments, and find the sources of a copy from one form to the other. Each
 * has an item for each innermost segment of the form that is being written. The jagged form has one
 * more, for its spare tail. */
typedef struct tote_dense_sources {
  int levels;
  const int64_t *csr_offsets[TOTE_MAX_LEVELS];
  int64_t counts[TOTE_MAX_LEVELS], max_lengths[TOTE_MAX_LEVELS];
  int64_t strides[TOTE_MAX_LEVELS]; /* innermost dense segments under one segment of each level */
  tote_source *sources;
} tote_dense_sources, tote_jagged_sources;

/* Finds the jagged rows that fill dense segment i. There are none if it is all padding. */
TOTE_INLINE tote_fault tote_dense_sources_at(const tote_dense_sources *m, int64_t i) {
  const int last = m->levels - 1;
  tote_source source = {0, 0};
  int64_t segment = last ? i / m->strides[0] : i;
  for (int level = 0; level < last && segment >= 0; level++) {
    const int64_t *offset = m->csr_offsets[level] + segment;
    segment = offset[0] + i % m->strides[level] / m->strides[level + 1];
    if (segment >= offset[1]) segment = -1;
  }
  if (segment >= 0) {
    source.start = m->csr_offsets[last][segment];
    source.rows = m->csr_offsets[last][segment + 1] - source.start;
  }
  m->sources[i] = source;
  return tote_no_fault();
}

/* Finds the dense rows that fill jagged segment i. There are none if a max_length cuts it off. */
TOTE_INLINE tote_fault tote_jagged_sources_at(const tote_jagged_sources *m, int64_t i) {
  const int last = m->levels - 1;
  tote_source source = {0, i < m->counts[last] ? m->max_lengths[last] : 0};
  int64_t segment = i;
  for (int level = last - 1; level >= 0 && source.rows; level--) {
    const int64_t parent = tote_find_segment(m->csr_offsets[level], 0, m->counts[level], segment);
    const int64_t position = segment - m->csr_offsets[level][parent];
    if (position < m->max_lengths[level])
      source.start += position * m->strides[level + 1];
    else
      source.rows = 0;
    segment = parent;
  }
  source.start = source.rows ? (source.start + segment * m->strides[0]) * source.rows : 0;
  m->sources[i] = source;
  return tote_no_fault();
}

/* The product and its two gradients share these arguments. Each has an item for each segment and
 * head. The gradient of the values has one more segment, the spare tail. */
typedef struct tote_product {
  const int64_t *csr_offsets;
  int64_t segments, heads, max_length, width;
  tote_view vectors, values, gradient;
  tote_buffer to;
} tote_product, tote_vectors_gradient, tote_values_gradient;

#ifdef TOTE_LANES_ARE_DEFINED

/* This locates one head of one segment. */
typedef struct tote_head {
  int64_t start, stride; /* among the values */
  int64_t rows, used;    /* the segment's rows, and those of them within max_length */
  tote_row_fragment fragment;
} tote_head;

TOTE_DEVICE_INLINE tote_head tote_head_at(const tote_product *m, int64_t i, int lanes) {
  const int64_t segment = i / m->heads, stride = m->heads * m->width;
  const int64_t rows = m->csr_offsets[segment + 1] - m->csr_offsets[segment];
  const uintptr_t addresses =
      (uintptr_t)m->values.data | (uintptr_t)m->gradient.data | (uintptr_t)m->to.data;
  const tote_head head = {m->csr_offsets[segment] * stride + i % m->heads * m->width, stride, rows,
                          segment < m->segments ? tote_min(rows, m->max_length) : 0,
                          tote_row_fragment_at(m->width, lanes, addresses, m->to.type)};
  return head;
}

/* Prefetches a head's rows of an array. The loops below go down its columns, which a CPU's own
 * prefetcher cannot follow. */
TOTE_DEVICE_INLINE void tote_prefetch_head(const tote_product *m, const tote_head *head,
                                           const void *array) {
  const int64_t size = tote_float_size(m->to.type);
  for (int64_t r = 0; r < head->used; r++)
    tote_prefetch_start((uintptr_t)array + (uint64_t)((head->start + r * head->stride) * size),
                        m->width * size);
}

/* Defines the function of the map NAME from tote_NAME_of. That is compiled a second time for FP32,
 * where no load or store then has to test its type. */
#define TOTE_DEFINE_PRODUCT_MAP(name)                                                              \
  TOTE_DEVICE_INLINE tote_fault tote_##name##_at(const tote_product *m, int64_t i, int lanes) {    \
    if (m->to.type != TOTE_FP32) return tote_##name##_of(m, i, lanes);                             \
    tote_product floats = *m;                                                                      \
    floats.vectors.type = floats.values.type = floats.gradient.type = floats.to.type = TOTE_FP32;  \
    return tote_##name##_of(&floats, i, lanes);                                                    \
  }

TOTE_DEVICE_INLINE vf tote_load_at(tote_view array, int64_t start, tote_vec_slot vec_slot) {
  return tote_load(array.type, tote_float_at(array, start), vec_slot);
}

TOTE_DEVICE_INLINE void tote_store_at(tote_buffer array, int64_t start, tote_vec_slot vec_slot,
                                      vf x) {
  tote_store(array.type, (char *)array.data + start * tote_float_size(array.type), vec_slot, x);
}

/* Writes the sum of one head's rows, each weighted by its element of the vector. */
TOTE_DEVICE_INLINE tote_fault tote_product_of(const tote_product *m, int64_t i, int lanes) {
  const tote_head head = tote_head_at(m, i, lanes);
  tote_prefetch_head(m, &head, m->values.data);
  TOTE_EACH_VEC_SLOT (k, head.fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(head.fragment, k);
    vf sum = vf_set(0.0f);
    for (int64_t r = 0; r < head.used; r++)
      sum = vf_fma(vf_set(tote_float_element(m->vectors, i * m->max_length + r)),
                   tote_load_at(m->values, head.start + r * head.stride, vec_slot), sum);
    tote_store_at(m->to, i * m->width, vec_slot, sum);
  }
  return tote_no_fault();
}
TOTE_DEFINE_PRODUCT_MAP(product)

/* Writes the gradient of one vector: the dot product of the output's gradient with each row, and
 * zeros past the last row. */
TOTE_DEVICE_INLINE tote_fault tote_vectors_gradient_of(const tote_product *m, int64_t i,
                                                       int lanes) {
  const tote_head head = tote_head_at(m, i, lanes);
  tote_prefetch_head(m, &head, m->values.data);
  for (int64_t r = 0; r < head.used; r++) {
    vf sum = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (k, head.fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(head.fragment, k);
      sum = vf_fma(tote_load_at(m->gradient, i * m->width, vec_slot),
                   tote_load_at(m->values, head.start + r * head.stride, vec_slot), sum);
    }
    const float dot = vf_row_sum(head.fragment, sum);
    if (tote_row_fragment_leads(head.fragment)) tote_set_float(m->to, i * m->max_length + r, dot);
  }
  for (int64_t r = head.used + tote_lane(lanes); r < m->max_length; r += lanes)
    tote_set_float(m->to, i * m->max_length + r, 0.0f);
  return tote_no_fault();
}
TOTE_DEFINE_PRODUCT_MAP(vectors_gradient)

/* Writes the gradient of one head's rows: the output's gradient times each row's element of the
 * vector. */
TOTE_DEVICE_INLINE tote_fault tote_values_gradient_of(const tote_product *m, int64_t i, int lanes) {
  const tote_head head = tote_head_at(m, i, lanes);
  tote_prefetch_head(m, &head, m->to.data);
  for (int64_t r = 0; r < head.rows; r++) {
    const bool used = r < head.used;
    const float factor = used ? tote_float_element(m->vectors, i * m->max_length + r) : 0.0f;
    TOTE_EACH_VEC_SLOT (k, head.fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(head.fragment, k);
      vf x = vf_set(0.0f);
      if (used) x = tote_load_at(m->gradient, i * m->width, vec_slot) * factor;
      tote_store_at(m->to, head.start + r * head.stride, vec_slot, x);
    }
  }
  return tote_no_fault();
}
TOTE_DEFINE_PRODUCT_MAP(values_gradient)

#endif
#endif

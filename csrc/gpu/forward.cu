/* The operators that read tables. A group of lanes takes a bag: each lane reads and checks one id,
 * and the group then loads those rows together, several at a time. */
#include "gpu/batch.h"
#include "gpu/parts.h"
#include "gpu/placement.h"
#include "variants.h"

enum { IN_FLIGHT = 4 }; /* rows; no group has fewer lanes */

template <typename Job> struct reading {
  Job job;
  tote_reporter reporter;
  int lanes;
};
using forwarding = reading<tote_forward_job>;

/* A row is known by its distance from storage.weights, so that the compiler sees global memory. */
constexpr int64_t NOWHERE = INT64_MIN;

/* `row` may be -1. The table may be far if GENERAL. */
template <bool GENERAL>
TOTE_DEVICE int64_t place_of(const tote_lookup &lookup, const tote_table &table, int64_t row) {
  if (row < 0) return NOWHERE;
  if (!GENERAL || !table.placement) return table.weight_offset + row * table.row_stride;
  return reinterpret_cast<int64_t>(
             tote_row_address(lookup, table, row, tote_line_of(lookup, table, row))) -
         reinterpret_cast<int64_t>(lookup.storage.weights);
}

/* tote_read_id, for a table that may be pruned if GENERAL. */
template <bool GENERAL>
TOTE_DEVICE int64_t read_row(const forwarding &f, const tote_table &table, int64_t position,
                             bool checks) {
  const tote_lookup &lookup = f.job.lookup;
  const int64_t id = tote_read_id(lookup, f.reporter, position, table.id_count, checks);
  if (!GENERAL || !table.remap || id < 0) return id;
  const int64_t row = tote_remapped(&table, tote_remap_of(&lookup.storage, &table), id);
  if (!tote_id_is_bad(row, table.rows)) return row;
  tote_faulted(f.reporter, tote_remap_fault(&lookup.plan, &table, id, row));
  return -1;
}

template <bool GENERAL, tote_type TYPE, tote_access ACCESS>
TOTE_DEVICE void pool_bag(const forwarding &f, const tote_table &table, int64_t bag, void *out) {
  constexpr int PIECES = tote_part_pieces(TYPE, ACCESS);
  const tote_lookup &lookup = f.job.lookup;
  const int lanes = f.lanes, lane = tote_lane(lanes), width = table.width;
  const int64_t first = tote_offset(&lookup.bags, bag), end = tote_offset(&lookup.bags, bag + 1);
  const tote_minifloat fp8 = table.fp8;

  /* A row wider than the group takes several passes over the ids. */
  for (int tile = 0; tile < width; tile += lanes * PIECES * TOTE_VECTOR) {
    const int column = tile + lane * PIECES * TOTE_VECTOR;
    vf sum[PIECES] = {};
    for (int64_t window = first; window < end; window += lanes) {
      const int count = static_cast<int>(tote_min(lanes, end - window));
      const int64_t row = lane < count ? read_row<GENERAL>(f, table, window + lane, tile == 0) : -1;
      const int64_t place = place_of<GENERAL>(lookup, table, row);
      const float weight =
          row >= 0 && lookup.bags.weights ? lookup.bags.weights[window + lane] : 1.0f;
      /* Each lane loads little of a quantized row, too little to keep memory busy by itself. */
      if (tote_is_quantized(TYPE) && row >= 0 && tile == 0)
        tote_prefetch_bytes(lookup.storage.weights + place, tote_row_bytes(TYPE, width));
      for (int j = 0; j < count; j += IN_FLIGHT) {
        tote_row_part<TYPE, ACCESS> x[IN_FLIGHT];
        TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
          const int64_t at = tote_shuffle(place, j + u, lanes);
          if (at != NOWHERE && column < width)
            x[u].load(lookup.storage.weights + at, fp8, column, width - column);
        }
        TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
          const vf factor = vf_set(lookup.bags.weights ? tote_shuffle(weight, j + u, lanes) : 1.0f);
          TOTE_UNROLL for (int i = 0; i < PIECES; i++) {
            sum[i] = vf_fma(factor, x[u].piece(fp8, i), sum[i]);
          }
        }
      }
    }
    const float factor = tote_bag_factor(lookup.plan.pooling, &lookup.bags, bag, end - first);
    const bool whole = width % TOTE_VECTOR == 0 && tote_holds_vectors(out, f.job.output.type);
    TOTE_UNROLL for (int i = 0; i < PIECES; i++) {
      const int at = column + i * TOTE_VECTOR;
      tote_store(f.job.output.type, out, {at, width - at, whole}, sum[i] * factor);
    }
  }
}

template <bool GENERAL, tote_type TYPE>
TOTE_DEVICE void pool_typed(const forwarding &f, const tote_table &table, int64_t bag, void *out) {
  const tote_access access = tote_access_of(f.job.lookup, table);
  if constexpr (TYPE != TOTE_FP32) {
    if (access == TOTE_WIDE) return pool_bag<GENERAL, TYPE, TOTE_WIDE>(f, table, bag, out);
  }
  if constexpr (TYPE < TOTE_FP8) {
    if (access == TOTE_VECTORS) return pool_bag<GENERAL, TYPE, TOTE_VECTORS>(f, table, bag, out);
  }
  pool_bag<GENERAL, TYPE, TOTE_ELEMENTS>(f, table, bag, out);
}

TOTE_DEVICE void *output_at(const tote_buffer &output, int64_t index) {
  return static_cast<char *>(output.data) + index * tote_float_size(output.type);
}

/* Quantized, pruned and far tables take more registers, so fewer blocks fit a multiprocessor.
 */
template <bool GENERAL> TOTE_KERNEL_OF(GENERAL ? 2 : 3) pool(TOTE_ARGUMENT(forwarding) f) {
  if (tote_is_cancelled(f.reporter, f.lanes)) return;
  const tote_lookup &lookup = f.job.lookup;
  TOTE_EACH_ITEM (bag, lookup.bags.count, f.lanes) {
    const tote_slice slice = tote_slice_holding(lookup, bag);
    const tote_table &table = lookup.plan.tables[slice.table];
    void *out = output_at(f.job.output, tote_bag_output(&slice, bag));
#define POOL(TYPE)                                                                                 \
  if (table.type == (TYPE)) pool_typed<GENERAL, TYPE>(f, table, bag, out);
    TOTE_EACH_ROW_TYPE(POOL)
    if constexpr (GENERAL) {
      TOTE_EACH_QUANTIZED_TYPE(POOL)
    }
  }
}

/* No pooling: a group takes as many positions as it has lanes, whatever bags they are in. */
TOTE_KERNEL gather(TOTE_ARGUMENT(forwarding) f) {
  if (tote_is_cancelled(f.reporter, f.lanes)) return;
  const tote_lookup &lookup = f.job.lookup;
  const tote_bags &bags = lookup.bags;
  const int lanes = f.lanes, width = static_cast<int>(lookup.plan.max_width);
  TOTE_EACH_ITEM (window, tote_divide_up(bags.ids.count, lanes), lanes) {
    const int64_t first = window * lanes, position = first + tote_lane(lanes);
    int64_t place = NOWHERE;
    int own_table = 0;
    if (position < bags.ids.count && position >= tote_offset(&bags, 0)) {
      const int64_t bag = tote_bag_of_position(&bags, 0, bags.count, position);
      own_table = static_cast<int>(tote_slice_holding(lookup, bag).table);
      const tote_table &table = lookup.plan.tables[own_table];
      const int64_t row = read_row<true>(f, table, position, true);
      place = place_of<true>(lookup, table, row);
      if (row >= 0)
        tote_prefetch_bytes(lookup.storage.weights + place, tote_row_bytes(table.type, width));
    }
    for (int j = 0; j < tote_min(lanes, bags.ids.count - first); j++) {
      const int64_t at = tote_shuffle(place, j, lanes);
      const tote_table &table = lookup.plan.tables[tote_shuffle(own_table, j, lanes)];
      const tote_type type = table.type;
      const tote_minifloat fp8 = table.fp8;
      const char *row = lookup.storage.weights + (at == NOWHERE ? 0 : at);
      void *out = output_at(f.job.output, (first + j) * width);
      tote_span span = tote_span_of(width, lanes, out, f.job.output.type);
      span.whole = span.whole && (tote_is_quantized(type) || tote_holds_vectors(row, type));
      TOTE_EACH_PIECE (i, span) {
        const tote_piece piece = tote_piece_at(span, i);
        tote_store(f.job.output.type, out, piece,
                   at == NOWHERE ? vf_set(0.0f) : tote_load_any(type, fp8, row, piece));
      }
    }
  }
}

TOTE_KERNEL weight_gradient(TOTE_ARGUMENT(reading<tote_weight_gradient_job>) w) {
  if (tote_is_cancelled(w.reporter, w.lanes)) return;
  const tote_lookup &lookup = w.job.lookup;
  const tote_view &gradient = w.job.gradient;
  const tote_clip clip = tote_clip_of(&w.job.step);
  const int lanes = w.lanes, lane = tote_lane(lanes);
  TOTE_EACH_ITEM (bag, lookup.bags.count, lanes) {
    const tote_slice slice = tote_slice_holding(lookup, bag);
    const tote_table &table = lookup.plan.tables[slice.table];
    const bool wanted = !w.job.wanted || w.job.wanted[slice.feature];
    const void *incoming = tote_float_at(gradient, tote_bag_output(&slice, bag));
    tote_span span = tote_span_of(table.width, lanes, incoming, gradient.type);
    span.whole = span.whole && tote_access_of(lookup, table) != TOTE_ELEMENTS;
    const int64_t first = tote_offset(&lookup.bags, bag), end = tote_offset(&lookup.bags, bag + 1);
    const float factor = tote_bag_factor(lookup.plan.pooling, &lookup.bags, bag, end - first);

    for (int64_t window = first; window < end; window += lanes) {
      const int count = static_cast<int>(tote_min(lanes, end - window));
      const int64_t own =
          lane < count ? tote_read_id(lookup, w.reporter, window + lane, table.rows, true) : -1;
      if (!wanted) continue;
      const int64_t place = place_of<true>(lookup, table, own);
      if (own >= 0)
        tote_prefetch_bytes(lookup.storage.weights + place,
                            tote_row_bytes(table.type, table.width));
      float result = 0.0f;
      for (int j = 0; j < count; j++) {
        const int64_t at = tote_shuffle(place, j, lanes);
        if (at == NOWHERE) continue;
        vf dot = vf_set(0.0f);
        TOTE_EACH_PIECE (i, span) {
          const tote_piece piece = tote_piece_at(span, i);
          dot = vf_fma(tote_load_gradient(gradient.type, incoming, piece, clip),
                       tote_load(table.type, lookup.storage.weights + at, piece), dot);
        }
        const float sum = vf_row_sum(span, dot);
        if (lane == j) result = factor * sum;
      }
      if (lane < count) w.job.result[window + lane] = result;
    }
  }
}

/* Checks the batch, and sizes groups to the features' mean row. `pools` if lanes take a
 * tote_row_part. `staged` is the elements to leave free at the start of scratch memory. */
template <typename Job>
static tote_status begin_reading(tote_context *context, const Job &job, bool pools, int64_t staged,
                                 reading<Job> *r) {
  const tote_plan &plan = *job.lookup.host_plan;
  int64_t vectors = 0;
  for (int64_t f = 0; f < plan.feature_count; f++) {
    const tote_table &table = plan.tables[plan.features[f].table];
    const int pieces = pools ? tote_part_pieces(table.type, tote_access_of(job.lookup, table)) : 1;
    vectors += tote_divide_up(table.width, static_cast<int64_t>(pieces) * TOTE_VECTOR);
  }
  *r = {job, tote_gpu_of(context)->reporter,
        tote_lanes_for(vectors / tote_max(plan.feature_count, 1))};
  tote_carver carver = {};
  tote_carve(&carver, staged, sizeof(float));
  tote_carver size = carver;
  tote_carve_starts(&size, job.lookup);
  TOTE_TRY(tote_core->reserve(context, size.used));
  carver.base = static_cast<char *>(context->scratch.data);
  return tote_gpu_begin_batch(context, &r->job.lookup, tote_carve_starts(&carver, job.lookup));
}

tote_status tote_gpu_forward(tote_context *context, const tote_forward_job *job) {
  const tote_bags &bags = job->lookup.bags;
  const bool pools = job->lookup.plan.pooling != TOTE_POOL_NONE;
  forwarding f;
  TOTE_TRY(begin_reading(context, *job, pools, job->staged ? job->output.count : 0, &f));
  if (job->staged) f.job.output.data = context->scratch.data;
  const tote_plan &plan = job->lookup.plan;
  const bool general = plan.quantized || plan.pruned || plan.far;
  TOTE_TRY(pools ? tote_launch(context, general ? pool<true> : pool<false>,
                               tote_blocks(bags.count, f.lanes), f)
                 : tote_launch(context, gather, tote_blocks(bags.ids.count), f));
  return tote_gpu_end_batch(context, f.job.lookup);
}

tote_status tote_gpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job) {
  const tote_bags &bags = job->lookup.bags;
  reading<tote_weight_gradient_job> w;
  TOTE_TRY(begin_reading(context, *job, false, 0, &w));
  if (bags.ids.count) TOTE_TRY(tote_gpu_zero(context, job->result, bags.ids.count * 4));
  TOTE_TRY(tote_launch(context, weight_gradient, tote_blocks(bags.count, w.lanes), w));
  return tote_gpu_end_batch(context, w.job.lookup);
}

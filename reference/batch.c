/* This file computes the reference's lookups and gradients. Each is a sum over the same walk
 * through a batch's ids. */
#include <math.h>

#include "reference.h"

void reference_add_row(double *sum, const double *row, int64_t width, double factor) {
  for (int64_t d = 0; d < width; d++) sum[d] += factor * row[d];
}

double reference_bag_factor(tote_pooling pooling, double divisor) {
  if (pooling != TOTE_POOL_MEAN) return 1;
  return divisor == 0 ? 0 : 1 / divisor;
}

static double element(tote_view view, int64_t index) {
  return reference_load(view.type, view.data, index);
}

static const reference_table *table_of(const reference_model *model, int64_t feature) {
  return &model->tables[model->feature_tables[feature]];
}

static int64_t rank_count(const reference_model *model, const tote_batch *batch) {
  return batch->batch_size_count ? batch->batch_size_count / model->feature_count : 1;
}

static int64_t batch_size(const reference_model *model, const tote_batch *batch, int64_t feature,
                          int64_t rank) {
  if (!batch->batch_size_count) return (batch->offsets.count - 1) / model->feature_count;
  return batch->batch_sizes[feature * rank_count(model, batch) + rank];
}

/* The elements of all [rank][feature] blocks that come before the given one. */
static int64_t block_start(const reference_model *model, const tote_batch *batch, int64_t block) {
  int64_t start = 0;
  for (int64_t b = 0; b < block; b++) {
    int64_t feature = b % model->feature_count, rank = b / model->feature_count;
    start += batch_size(model, batch, feature, rank) * table_of(model, feature)->width;
  }
  return start;
}

static int64_t widths_before(const reference_model *model, int64_t feature) {
  int64_t sum = 0;
  for (int64_t f = 0; f < feature; f++) sum += table_of(model, f)->width;
  return sum;
}

int64_t reference_output_count(const reference_model *model, const tote_batch *batch) {
  if (model->feature_count == 0) return 0;
  if (model->pooling == TOTE_POOL_NONE) return batch->ids.count * table_of(model, 0)->width;
  return block_start(model, batch, rank_count(model, batch) * model->feature_count);
}

/* One id that names a row. */
typedef struct lookup {
  const reference_table *table;
  int64_t feature;
  int64_t position; /* in ids */
  int64_t row;
  int64_t output; /* where its columns start in the output */
  double bag_factor;
  double weight;
} lookup;

typedef struct walk {
  const reference_model *model;
  const tote_batch *batch;
  void (*visit)(const struct walk *, const lookup *);
  const tote_view *gradient;
  const tote_step *step;
  const uint8_t *wanted;
  reference_sums sums;
  bool for_tables; /* It makes the tables' gradient. */
} walk;

/* The row of a good id; -1 if it was pruned. */
static int64_t row_of(const reference_table *table, int64_t id) {
  if (!table->ids) return id;
  int64_t row = table->rows - 1;
  while (row >= 0 && table->ids[row] != id) row--;
  return row;
}

static bool is_padding(const tote_feature_options *feature, double id) {
  return id == -1 || (feature && feature->has_padding && id == (double)feature->padding_id);
}

static int64_t walk_bag(const walk *w, int64_t feature, int64_t bag, int64_t output) {
  const tote_batch *batch = w->batch;
  int64_t begin = (int64_t)element(batch->offsets, bag);
  int64_t end = (int64_t)element(batch->offsets, bag + 1);
  const tote_feature_options *own = w->model->features ? &w->model->features[feature] : NULL;
  tote_pooling pooling = own ? own->pooling : w->model->pooling;
  double divisor = (double)(end - begin);
  for (int64_t p = begin; own && p < end; p++) divisor -= is_padding(own, element(batch->ids, p));
  if (batch->divisors.count) divisor = element(batch->divisors, bag);
  lookup l = {.table = table_of(w->model, feature),
              .feature = feature,
              .bag_factor = reference_bag_factor(pooling, divisor)};
  int64_t bad_ids = 0;
  for (l.position = begin; l.position < end; l.position++) {
    double id = element(batch->ids, l.position);
    if (is_padding(pooling != TOTE_POOL_NONE || w->for_tables ? own : NULL, id)) continue;
    if (id < 0 || id >= (double)(l.table->ids ? l.table->id_count : l.table->rows)) {
      bad_ids++;
      if (w->model->bad_ids != TOTE_BAD_IDS_ROW_ZERO || l.table->rows == 0) continue;
      id = 0;
    }
    l.row = row_of(l.table, (int64_t)id);
    if (l.row < 0) continue;
    l.output = w->model->pooling == TOTE_POOL_NONE ? l.position * l.table->width : output;
    l.weight = batch->weights.count ? element(batch->weights, l.position) : 1;
    w->visit(w, &l);
  }
  return bad_ids;
}

/* Returns the number of bad ids. */
static int64_t walk_batch(const walk *w) {
  const reference_model *model = w->model;
  int64_t features = model->feature_count, total_width = widths_before(model, features);
  bool by_rank = w->batch->batch_size_count > 0;
  int64_t bag = 0, bad_ids = 0;
  for (int64_t f = 0; f < features; f++) {
    for (int64_t rank = 0; rank < rank_count(model, w->batch); rank++) {
      int64_t start =
          by_rank ? block_start(model, w->batch, rank * features + f) : widths_before(model, f);
      int64_t stride = by_rank ? table_of(model, f)->width : total_width;
      for (int64_t sample = 0; sample < batch_size(model, w->batch, f, rank); sample++)
        bad_ids += walk_bag(w, f, bag++, start + sample * stride);
    }
  }
  return bad_ids;
}

static void add_term(reference_sums sums, int64_t index, double term) {
  sums.values[index] += term;
  sums.mass[index] += fabs(term);
}

static double weight_of(const lookup *l, int64_t column) {
  return l->table->weights[l->row * l->table->width + column];
}

static double gradient_of(const walk *w, const lookup *l, int64_t column) {
  return l->bag_factor * reference_clip(w->step, element(*w->gradient, l->output + column));
}

static void visit_forward(const walk *w, const lookup *l) {
  double factor = l->bag_factor * l->weight;
  for (int64_t d = 0; d < l->table->width; d++) {
    add_term(w->sums, l->output + d, factor * weight_of(l, d));
    if (l->table->hidden_mass)
      w->sums.mass[l->output + d] += fabs(factor) * l->table->hidden_mass[l->row];
  }
}

static void visit_weight_gradient(const walk *w, const lookup *l) {
  if (w->wanted && !w->wanted[l->feature]) return;
  for (int64_t d = 0; d < l->table->width; d++)
    add_term(w->sums, l->position, gradient_of(w, l, d) * weight_of(l, d));
}

static void visit_accumulate(const walk *w, const lookup *l) {
  if (reference_is_frozen(w->step, w->model->feature_tables[l->feature])) return;
  reference_sums sums = {l->table->gradient, l->table->mass};
  l->table->hits[l->row]++;
  for (int64_t d = 0; d < l->table->width; d++)
    add_term(sums, l->row * l->table->width + d, l->weight * gradient_of(w, l, d));
}

int64_t reference_forward(const reference_model *model, const tote_batch *batch,
                          reference_sums output) {
  return walk_batch(&(walk){model, batch, visit_forward, .sums = output});
}

void reference_weight_gradient(const reference_model *model, const tote_batch *batch,
                               const tote_view *gradient, const tote_step *step,
                               const uint8_t *wanted, reference_sums result) {
  walk_batch(&(walk){model, batch, visit_weight_gradient, gradient, step, wanted, .sums = result});
}

void reference_accumulate(const reference_model *model, const tote_batch *batch,
                          const tote_view *gradient, const tote_step *step) {
  walk_batch(&(walk){model, batch, visit_accumulate, .gradient = gradient, .step = step,
                     .for_tables = true});
}

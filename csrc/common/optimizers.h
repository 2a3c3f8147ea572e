/* This file holds the arithmetic of every optimizer, for the CPU and the GPUs alike. A row is
 * updated in two steps. tote_update_direction takes the row's summed gradient in g[], updates the
 * row's state, and leaves a direction in g[]. tote_apply_update then moves the weights against that
 * direction, and rounds them to the table's type. The optimizers that count a row's updates are in
 * counters.h. */

/* clang-format off */
/* To add an optimizer, which needs no change to any kernel:
 *
 * 1. Add a member at the end of tote_optimizer, in include/tote/embedding.h.
 * 2. Add its entry at the end of TOTE_OPTIMIZER_TRAITS, in common/traits.h: its name, the settings
 *    that it accepts, and the shape of each state. The build then makes its kernels for every back
 *    end, and the conformance tests run it. One with TOTE_AS_COUNTING gets no kernels of its own.
 * 3. Write its function here, like tote_adagrad, and call it from a new case in
 *    tote_update_direction. Loop over the row with TOTE_EACH_VEC_SLOT. Read with tote_weights and
 *    tote_state, and write with tote_set_state; tote_rowwise_moment updates a TOTE_PER_ROW state.
 *    State starts as zeros. With TOTE_HAS_OWN_DECAY, add u->weight_decay times the weights to the
 *    direction, or set TOTE_SHRINKS_WEIGHTS. The caller applies L2 decay, max_norm and rounding.
 * 4. An optimizer must refuse a setting that it does not use, so split a flag if it needs only some
 *    of its settings. For a new setting, add a field at the end of tote_step and a TOTE_HAS_ flag.
 *    Carry it through tote_update and tote_update_of, in common/step.h. List it in ops/update.c,
 *    checkpoint/metadata.c (STEP_FIELDS), cli/inspect.c, the fuzzer's step in test/robust, and
 *    FIELDS in python/tote/torch/_settings.py.
 * 5. In the FP64 reference, reference/update.c, give it its state widths and its formula, and add it
 *    to the `l2` condition if its default weight decay is L2.
 * 6. In the tests, list its settings in test/api/arguments.c and its name in test/api/context.c. See
 *    that busy_step (test/conformance/harness/inputs.c) varies each of its settings. If it lacks
 *    TOTE_HAS_L2, say so in check_each_setting (test/conformance/update.c), and add a step that is
 *    worked out by hand to that file.
 * 7. Python's fused tables take the name from the header, so only list it in the docstring of
 *    EmbeddingTables. To train ordinary parameters with it, add a class with a `_rule` method to
 *    python/tote/torch/optim.py and its `__all__`. Derive it from TableSteps and PyTorch's class if
 *    PyTorch has this optimizer, and else from ToteSteps. Test it in test/python/test_optim.py.
 * 8. Describe it in docs/training.md, list it in pytorch.md, checkpoints.md, benchmarks.md and the
 *    changelog, and record the new name as docs/compatibility.md says. */
/* clang-format on */
#ifndef TOTE_COMMON_OPTIMIZERS_H
#define TOTE_COMMON_OPTIMIZERS_H

#include "common/plan.h"
#include "common/trained_rows.h"
#include "common/traits.h"

/* A caller may load this many states ahead of the update. More would not fit a GPU's registers. */
enum { TOTE_LOADED_STATES = 2 };

/* This holds the address of each of a row's states, or NULL for one that the optimizer lacks. */
typedef struct tote_states {
  float *at[TOTE_MAX_STATES];
} tote_states;

/* This is the row that is being updated, as one thread sees it. */
typedef struct tote_row {
  void *weights;
  tote_states state;
  tote_type type;
  tote_row_fragment fragment;
  /* If `is_loaded`, the caller has already loaded the row's vectors into these arrays. A row-wise
   * state is in the first lane of the first vector. The arrays do not follow later writes, so an
   * optimizer must read each vector of state before it sets it. */
  bool is_loaded;
  const vf *loaded_weights, *loaded_state[TOTE_LOADED_STATES];
  /* The type is TOTE_TRAINED_INT8. Only tote_update_any_row sets this, so that no other kernel has
   * the code for such rows. */
  bool has_codes;
} tote_row;

/* Returns row `number` of a table, with nothing loaded. `storage` comes from tote_storage_for. */
TOTE_DEVICE_INLINE tote_row tote_row_at(tote_optimizer optimizer, tote_type type,
                                        tote_row_fragment fragment, const tote_storage *storage,
                                        const tote_table *table, int64_t number) {
  tote_row row;
  row.weights = storage->weights + table->weight_offset + number * table->row_stride;
  /* A loop over the row's own array would keep a GPU from holding the row in registers. */
  tote_states states;
  TOTE_EACH_STATE (s) {
    const int64_t width = tote_state_width(optimizer, s, fragment.width);
    states.at[s] = width ? storage->state[s] + table->state_offset[s] + number * width : NULL;
  }
  row.state = states;
  row.type = type;
  row.fragment = fragment;
  row.is_loaded = row.has_codes = false;
  row.loaded_weights = row.loaded_state[0] = row.loaded_state[1] = NULL;
  return row;
}

/* Returns vector i of the row's weights. */
TOTE_DEVICE_INLINE vf tote_weights(const tote_row *row, int i) {
  if (row->is_loaded) return row->loaded_weights[i];
  const tote_vec_slot vec_slot = tote_vec_slot_at(row->fragment, i);
  if (row->has_codes) return tote_load_trained(row->weights, row->fragment.width, vec_slot);
  return tote_load(row->type, row->weights, vec_slot);
}

/* Returns vector i of a state that has a value for each weight. */
TOTE_DEVICE_INLINE vf tote_state(const tote_row *row, int state, int i) {
  if (state < TOTE_LOADED_STATES && row->is_loaded) return row->loaded_state[state][i];
  return tote_load_floats(row->state.at[state], tote_vec_slot_at(row->fragment, i));
}

/* Stores vector i of such a state. */
TOTE_DEVICE_INLINE void tote_set_state(const tote_row *row, int state, int i, vf x) {
  tote_store_floats(row->state.at[state], tote_vec_slot_at(row->fragment, i), x);
}

/* Returns the squared L2 norm of the whole row that x[] is this thread's fragment of. */
TOTE_DEVICE_INLINE float tote_sum_of_squares(tote_row_fragment fragment, const vf *x) {
  return vf_row_sum(fragment, vf_squares(fragment, x));
}

/* Sets a row-wise state to keep * state + add * mean(squares), and returns it. All the threads that
 * share the row read the state before they meet in the sum, and one writes it after. */
TOTE_DEVICE_INLINE float tote_rowwise_moment(const tote_row *row, int state, float keep, float add,
                                             vf squares) {
  const float old = row->is_loaded ? vf_first(row->loaded_state[state][0]) : *row->state.at[state];
  const float sum = vf_row_sum(row->fragment, squares);
  const float moment = keep * old + add / (float)row->fragment.width * sum;
  if (tote_row_fragment_leads(row->fragment)) *row->state.at[state] = moment;
  return moment;
}

/* Adds g * g to state 0, and divides g by the root of that sum. */
TOTE_DEVICE_INLINE void tote_adagrad(const tote_row *row, const tote_update *u, vf *g) {
  TOTE_EACH_VEC_SLOT (i, row->fragment) {
    const vf sum = vf_fma(g[i], g[i], tote_state(row, 0, i));
    tote_set_state(row, 0, i, sum);
    g[i] = g[i] / (vf_sqrt(sum + u->initial_accumulator) + u->epsilon);
  }
}

/* Adds the mean of g * g to the row's one state, and returns the rate scaled by it. g stays as it
 * is. */
TOTE_DEVICE_INLINE float tote_rowwise_adagrad(const tote_row *row, const tote_update *u, vf *g) {
  const float sum = tote_rowwise_moment(row, 0, 1.0f, 1.0f, vf_squares(row->fragment, g));
  return u->rate / (sqrtf(sum + u->initial_accumulator) + u->epsilon);
}

/* Updates the momentum in state 0, and turns g into the plain or the Nesterov direction. */
TOTE_DEVICE_INLINE void tote_momentum_sgd(const tote_row *row, const tote_update *u, vf *g) {
  TOTE_EACH_VEC_SLOT (i, row->fragment) {
    const vf m = vf_fma(vf_set(u->momentum), tote_state(row, 0, i), g[i] * (1.0f - u->dampening));
    tote_set_state(row, 0, i, m);
    g[i] = u->nesterov ? vf_fma(vf_set(u->momentum), m, g[i]) : m;
  }
}

/* Updates the moments, and turns g into Adam's direction with decoupled decay included. AMSGrad,
 * LAMB and the partial row-wise forms use it too. */
TOTE_DEVICE_INLINE void tote_adam_direction(tote_optimizer optimizer, const tote_row *row,
                                            const tote_update *u, vf *g) {
  const bool rowwise = tote_traits_of(optimizer).state[1] == TOTE_PER_ROW;
  float row_scale = 0.0f;
  if (rowwise) {
    const vf squares = vf_squares(row->fragment, g);
    const float v = tote_rowwise_moment(row, 1, u->beta2, 1.0f - u->beta2, squares);
    row_scale = u->correction1 / (sqrtf(v * u->correction2) + u->epsilon);
  }
  TOTE_EACH_VEC_SLOT (i, row->fragment) {
    const vf m = vf_fma(vf_set(u->beta1), tote_state(row, 0, i), g[i] * (1.0f - u->beta1));
    tote_set_state(row, 0, i, m);
    vf direction = m * row_scale;
    if (!rowwise) {
      vf v = vf_fma(vf_set(u->beta2), tote_state(row, 1, i), g[i] * g[i] * (1.0f - u->beta2));
      tote_set_state(row, 1, i, v);
      if (tote_optimizer_has(optimizer, TOTE_KEEPS_MAXIMUM)) {
        v = vf_max(tote_state(row, 2, i), v);
        tote_set_state(row, 2, i, v);
      }
      direction = m * u->correction1 / (vf_sqrt(v * u->correction2) + u->epsilon);
    }
    g[i] = vf_fma(vf_set(u->weight_decay), tote_weights(row, i), direction);
  }
}

/* Returns eta * |w| / (|x| + decay * |w|), or 1 if either norm is zero: a row of zeros must be able
 * to move, and 0/0 must not reach the table. */
TOTE_DEVICE_INLINE float tote_trust_ratio(const tote_row *row, const vf *x, float eta,
                                          float decay) {
  vf squares = vf_set(0.0f);
  TOTE_EACH_VEC_SLOT (i, row->fragment) {
    const vf w = tote_weights(row, i);
    squares = vf_fma(w, w, squares);
  }
  const float w_norm = sqrtf(vf_row_sum(row->fragment, squares));
  const float x_norm = sqrtf(tote_sum_of_squares(row->fragment, x));
  return w_norm > 0.0f && x_norm > 0.0f ? eta * w_norm / (x_norm + decay * w_norm) : 1.0f;
}

/* Updates the momentum in state 0 and leaves it in g. The rate is already applied to it. */
TOTE_DEVICE_INLINE void tote_lars(const tote_row *row, const tote_update *u, vf *g) {
  const float rate = u->rate * tote_trust_ratio(row, g, u->eta, u->weight_decay);
  TOTE_EACH_VEC_SLOT (i, row->fragment) {
    g[i] = vf_fma(vf_set(u->momentum), tote_state(row, 0, i),
                  vf_fma(vf_set(u->weight_decay), tote_weights(row, i), g[i]) * rate);
    tote_set_state(row, 0, i, g[i]);
  }
}

/* Updates the row's state, and turns its summed gradient g[] into a direction. Returns how far to
 * move against that direction. */
TOTE_DEVICE_INLINE float tote_update_direction(tote_optimizer optimizer, const tote_row *row,
                                               const tote_update *u, vf *g) {
  if (TOTE_UNLIKELY(u->adjusts_gradient))
    TOTE_EACH_VEC_SLOT (i, row->fragment)
      g[i] = vf_fma(vf_set(u->l2_decay), tote_weights(row, i), g[i] * u->gradient_factor);
  switch (optimizer) {
  case TOTE_SGD: break;
  case TOTE_MOMENTUM_SGD: tote_momentum_sgd(row, u, g); break;
  case TOTE_ADAGRAD: tote_adagrad(row, u, g); break;
  case TOTE_ROWWISE_ADAGRAD: return tote_rowwise_adagrad(row, u, g);
  case TOTE_ADAM:
  case TOTE_AMSGRAD:
  case TOTE_PARTIAL_ROWWISE_ADAM: tote_adam_direction(optimizer, row, u, g); break;
  case TOTE_LAMB:
  case TOTE_PARTIAL_ROWWISE_LAMB:
    tote_adam_direction(optimizer, row, u, g);
    return u->rate * tote_trust_ratio(row, g, 1.0f, 0.0f);
  case TOTE_LARS: tote_lars(row, u, g); return 1.0f;
  case TOTE_COUNTER_ADAGRAD:
  case TOTE_COWCLIP_ADAGRAD: break; /* tote_update_any_row runs these. */
  }
  return u->rate;
}

/* Returns vector i of keep * w - rate * g. */
TOTE_DEVICE_INLINE vf tote_moved(const tote_row *row, float keep, float rate, const vf *g, int i) {
  return vf_fma(vf_set(-rate), g[i], tote_weights(row, i) * keep);
}

/* Stores w - rate * g as the new weights of row `number`, limited to max_norm and rounded to the
 * table's type. Each vector is stored as soon as it is computed, so the new row needs no registers.
 * It may overwrite g[]. */
TOTE_DEVICE_INLINE void tote_apply_update(tote_optimizer optimizer, const tote_row *row,
                                          int64_t number, const tote_update *u, float rate, vf *g) {
  /* The other optimizers have their weight decay in the direction. */
  const bool shrinks = tote_optimizer_has(optimizer, TOTE_SHRINKS_WEIGHTS);
  float keep = shrinks ? 1.0f - u->rate * u->weight_decay : 1.0f;
  if (TOTE_UNLIKELY(u->max_norm > 0.0f)) {
    vf squares = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, row->fragment) {
      const vf w = tote_moved(row, keep, rate, g, i);
      squares = vf_fma(w, w, squares);
    }
    const float norm = sqrtf(vf_row_sum(row->fragment, squares));
    const float factor = norm > u->max_norm ? u->max_norm / norm : 1.0f;
    keep *= factor;
    rate *= factor;
  }
  if (row->has_codes) {
    TOTE_EACH_VEC_SLOT (i, row->fragment) g[i] = tote_moved(row, keep, rate, g, i);
    tote_store_trained(row->weights, row->fragment, g, u->stochastic,
                       tote_random_key(u->key, number));
  } else if (row->type != TOTE_FP32 && u->stochastic) {
    const uint64_t key = tote_random_key(u->key, number);
    TOTE_EACH_VEC_SLOT (i, row->fragment)
      tote_store_stochastic(row->type, row->weights, tote_vec_slot_at(row->fragment, i),
                            tote_moved(row, keep, rate, g, i), key);
  } else {
    TOTE_EACH_VEC_SLOT (i, row->fragment)
      tote_store(row->type, row->weights, tote_vec_slot_at(row->fragment, i),
                 tote_moved(row, keep, rate, g, i));
  }
}

/* Updates a row's state and weights from its summed gradient g[], which it overwrites. */
TOTE_DEVICE_INLINE void tote_update_row(tote_optimizer optimizer, const tote_row *row,
                                        int64_t number, const tote_update *u, vf *g) {
  tote_apply_update(optimizer, row, number, u, tote_update_direction(optimizer, row, u, g), g);
}

#endif

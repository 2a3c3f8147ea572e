/* What each optimizer keeps and which settings it has. */
#ifndef TOTE_COMMON_TRAITS_H
#define TOTE_COMMON_TRAITS_H

#include "common/base.h"

/* The most arrays of state that an optimizer keeps. No public struct depends on it. */
enum { TOTE_MAX_STATES = 3 };

/* Loops over the states. It is unrolled, so that each state's shape is a constant in a kernel. */
#define TOTE_EACH_STATE(s) TOTE_UNROLL for (int s = 0; (s) < TOTE_MAX_STATES; (s)++)

typedef enum tote_state_shape { TOTE_NO_STATE, TOTE_PER_ROW, TOTE_PER_WEIGHT } tote_state_shape;

/* The settings of tote_step that not every optimizer has. */
enum {
  TOTE_HAS_EPSILON = 1,
  TOTE_HAS_BETAS = 2,
  TOTE_HAS_MOMENTUM = 4,
  TOTE_HAS_ETA = 8,
  TOTE_HAS_NESTEROV = 16,    /* and dampening */
  TOTE_HAS_ACCUMULATOR = 32, /* initial_accumulator and learning_rate_decay */
  TOTE_HAS_L2 = 64,          /* Weight decay can be added to the gradient. */
  TOTE_HAS_OWN_DECAY = 128,  /* The rule has a form of weight decay, which is the default. */
  TOTE_AS_ADAGRAD = TOTE_HAS_EPSILON | TOTE_HAS_ACCUMULATOR | TOTE_HAS_L2,
  TOTE_AS_LAMB = TOTE_HAS_EPSILON | TOTE_HAS_BETAS | TOTE_HAS_OWN_DECAY,
  TOTE_AS_ADAM = TOTE_AS_LAMB | TOTE_HAS_L2
};

typedef struct tote_traits {
  const char *name; /* NULL for a value that is no optimizer */
  int settings;
  tote_state_shape state[TOTE_MAX_STATES];
} tote_traits;

TOTE_INLINE tote_traits tote_traits_of(tote_optimizer optimizer) {
#define TOTE_TRAITS(value, name, settings, ...)                                                    \
  case value: {                                                                                    \
    const tote_traits traits = {name, settings, {__VA_ARGS__}};                                    \
    return traits;                                                                                 \
  }
  switch (optimizer) {
    TOTE_TRAITS(TOTE_SGD, "sgd", TOTE_HAS_L2, TOTE_NO_STATE)
    TOTE_TRAITS(TOTE_ADAGRAD, "adagrad", TOTE_AS_ADAGRAD, TOTE_PER_WEIGHT)
    TOTE_TRAITS(TOTE_ROWWISE_ADAGRAD, "rowwise_adagrad", TOTE_AS_ADAGRAD | TOTE_HAS_OWN_DECAY,
                TOTE_PER_ROW)
    TOTE_TRAITS(TOTE_ADAM, "adam", TOTE_AS_ADAM, TOTE_PER_WEIGHT, TOTE_PER_WEIGHT)
    TOTE_TRAITS(TOTE_PARTIAL_ROWWISE_ADAM, "partial_rowwise_adam", TOTE_AS_ADAM, TOTE_PER_WEIGHT,
                TOTE_PER_ROW)
    TOTE_TRAITS(TOTE_LAMB, "lamb", TOTE_AS_LAMB, TOTE_PER_WEIGHT, TOTE_PER_WEIGHT)
    TOTE_TRAITS(TOTE_PARTIAL_ROWWISE_LAMB, "partial_rowwise_lamb", TOTE_AS_LAMB, TOTE_PER_WEIGHT,
                TOTE_PER_ROW)
    TOTE_TRAITS(TOTE_LARS, "lars", TOTE_HAS_MOMENTUM | TOTE_HAS_ETA | TOTE_HAS_OWN_DECAY,
                TOTE_PER_WEIGHT)
    TOTE_TRAITS(TOTE_MOMENTUM_SGD, "momentum_sgd",
                TOTE_HAS_MOMENTUM | TOTE_HAS_NESTEROV | TOTE_HAS_L2, TOTE_PER_WEIGHT)
    TOTE_TRAITS(TOTE_AMSGRAD, "amsgrad", TOTE_AS_ADAM, TOTE_PER_WEIGHT, TOTE_PER_WEIGHT,
                TOTE_PER_WEIGHT)
  }
#undef TOTE_TRAITS
  const tote_traits none = {NULL, 0, {TOTE_NO_STATE}};
  return none;
}

/* Returns the index in tote_tables.state of the buffer that holds a state. There are two, and the
 * states after the second share the last. */
TOTE_INLINE int tote_state_buffer(int state) { return state > 0; }

/* Returns the elements that one of an optimizer's states has for each row. */
TOTE_INLINE int64_t tote_state_width(tote_optimizer optimizer, int state, int64_t width) {
  const tote_state_shape shape = tote_traits_of(optimizer).state[state];
  return shape == TOTE_PER_WEIGHT ? width : shape == TOTE_PER_ROW;
}

#endif

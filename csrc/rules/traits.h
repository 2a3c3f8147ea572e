/* What each optimizer keeps and which settings it has. */
#ifndef TOTE_RULES_TRAITS_H
#define TOTE_RULES_TRAITS_H

#include "rules/rule.h"

typedef enum tote_state_shape { TOTE_NO_STATE, TOTE_PER_ROW, TOTE_PER_WEIGHT } tote_state_shape;

enum {
  TOTE_HAS_EPSILON = 1,
  TOTE_HAS_BETAS = 2,
  TOTE_HAS_MOMENTUM = 4, /* and eta */
  TOTE_HAS_DECAY = 8,
  TOTE_HAS_L2 = 16,
  TOTE_AS_ADAM = TOTE_HAS_EPSILON | TOTE_HAS_BETAS | TOTE_HAS_DECAY
};

typedef struct tote_traits {
  const char *name; /* NULL for a value that is no optimizer */
  tote_state_shape state[2];
  int settings;
} tote_traits;

TOTE_RULE tote_traits tote_traits_of(tote_optimizer optimizer) {
#define TOTE_TRAITS(value, name, first, second, settings)                                          \
  case value: {                                                                                    \
    const tote_traits traits = {name, {first, second}, settings};                                  \
    return traits;                                                                                 \
  }
  switch (optimizer) {
    TOTE_TRAITS(TOTE_SGD, "sgd", TOTE_NO_STATE, TOTE_NO_STATE, 0)
    TOTE_TRAITS(TOTE_ADAGRAD, "adagrad", TOTE_PER_WEIGHT, TOTE_NO_STATE, TOTE_HAS_EPSILON)
    TOTE_TRAITS(TOTE_ROWWISE_ADAGRAD, "rowwise_adagrad", TOTE_PER_ROW, TOTE_NO_STATE,
                TOTE_HAS_EPSILON | TOTE_HAS_DECAY | TOTE_HAS_L2)
    TOTE_TRAITS(TOTE_ADAM, "adam", TOTE_PER_WEIGHT, TOTE_PER_WEIGHT, TOTE_AS_ADAM)
    TOTE_TRAITS(TOTE_PARTIAL_ROWWISE_ADAM, "partial_rowwise_adam", TOTE_PER_WEIGHT, TOTE_PER_ROW,
                TOTE_AS_ADAM)
    TOTE_TRAITS(TOTE_LAMB, "lamb", TOTE_PER_WEIGHT, TOTE_PER_WEIGHT, TOTE_AS_ADAM)
    TOTE_TRAITS(TOTE_PARTIAL_ROWWISE_LAMB, "partial_rowwise_lamb", TOTE_PER_WEIGHT, TOTE_PER_ROW,
                TOTE_AS_ADAM)
    TOTE_TRAITS(TOTE_LARS, "lars", TOTE_PER_WEIGHT, TOTE_NO_STATE,
                TOTE_HAS_MOMENTUM | TOTE_HAS_DECAY)
  }
#undef TOTE_TRAITS
  const tote_traits none = {NULL, {TOTE_NO_STATE, TOTE_NO_STATE}, 0};
  return none;
}

/* The elements that one of an optimizer's two states has for each row. */
TOTE_RULE int64_t tote_state_width(tote_optimizer optimizer, int state, int64_t width) {
  const tote_state_shape shape = tote_traits_of(optimizer).state[state];
  return shape == TOTE_PER_WEIGHT ? width : shape == TOTE_PER_ROW;
}

#endif

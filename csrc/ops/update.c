/* Validates the settings of a training step, and implements the fused backward pass. */
#include "ops/changes.h"
#include "ops/hold.h"
#include "common/traits.h"

typedef enum bounds { NOT_NEGATIVE, POSITIVE, FRACTION } bounds;

/* A setting is one float field of tote_step, with its valid range and its default. */
typedef struct setting {
  const char *name;
  size_t offset;
  int needs; /* the TOTE_HAS_ flag of the optimizers that have it, or 0 for all */
  bounds bounds;
  float initial;
} setting;

#define FIELD(name) #name, offsetof(tote_step, name)
static const setting settings[] = {
    {FIELD(learning_rate), 0, NOT_NEGATIVE, 0.01f},
    {FIELD(epsilon), TOTE_HAS_EPSILON, POSITIVE, 1e-8f},
    {FIELD(beta1), TOTE_HAS_BETAS, FRACTION, 0.9f},
    {FIELD(beta2), TOTE_HAS_BETAS, FRACTION, 0.999f},
    {FIELD(momentum), TOTE_HAS_MOMENTUM, NOT_NEGATIVE, 0.9f},
    {FIELD(eta), TOTE_HAS_ETA, POSITIVE, 0.001f},
    {FIELD(weight_decay), 0, NOT_NEGATIVE, 0.0f},
    {FIELD(max_gradient), 0, NOT_NEGATIVE, 0.0f},
    {FIELD(max_norm), 0, NOT_NEGATIVE, 0.0f},
    {FIELD(loss_scale), 0, NOT_NEGATIVE, 0.0f},
    {FIELD(initial_accumulator), TOTE_HAS_ACCUMULATOR, NOT_NEGATIVE, 0.0f},
    {FIELD(learning_rate_decay), TOTE_HAS_ACCUMULATOR, NOT_NEGATIVE, 0.0f},
    {FIELD(dampening), TOTE_HAS_NESTEROV, NOT_NEGATIVE, 0.0f},
    {FIELD(counter_halflife), TOTE_HAS_COUNTER, NOT_NEGATIVE, 0.0f},
    {FIELD(clip_ratio), TOTE_HAS_CLIP, NOT_NEGATIVE, 1.0f},
    {FIELD(clip_floor), TOTE_HAS_CLIP, NOT_NEGATIVE, 1e-5f},
    {FIELD(counter_strength), TOTE_HAS_COUNTER_RATE, NOT_NEGATIVE, 1.0f},
    {FIELD(counter_threshold), TOTE_HAS_COUNTER_RATE, NOT_NEGATIVE, 0.0f},
    {FIELD(max_counter), TOTE_HAS_COUNTER_RATE, POSITIVE, 1.0f},
};
enum { SETTING_COUNT = sizeof settings / sizeof *settings };

static float *field(tote_step *step, const setting *s) {
  return (float *)((char *)step + s->offset);
}

static bool applies(const setting *s, tote_traits traits) {
  return (traits.settings & s->needs) == s->needs;
}

tote_status tote_step_defaults(const tote_embedding *embedding, tote_step *step) {
  TOTE_REQUIRE_POINTER(embedding);
  tote_step result = {.rounding = TOTE_ROUND_STOCHASTIC};
  for (const setting *s = settings; s < settings + SETTING_COUNT; s++)
    if (applies(s, tote_traits_of(embedding->plan.optimizer))) *field(&result, s) = s->initial;
  return tote_write_struct("step", &result, sizeof result, step, TOTE_LEAST_STEP);
}

static tote_status check_setting(const setting *s, tote_traits traits, float value) {
  static const char *const wording[] = {"a finite value of 0 or more",
                                        "a finite value above 0, as tote_step_defaults gives",
                                        "a value from 0 up to, but not, 1"};
  if (!applies(s, traits)) {
    TOTE_REQUIRE(value == 0.0f, "step.%s is %g, but %s has no such setting; leave it 0", s->name,
                 value, traits.name);
    return TOTE_OK;
  }
  TOTE_REQUIRE(tote_is_valid_rate(value) && (s->bounds != POSITIVE || value > 0.0f) &&
                   (s->bounds != FRACTION || value < 1.0f),
               "step.%s is %g; use %s", s->name, value, wording[s->bounds]);
  return TOTE_OK;
}

/* Checks a setting that is a whole number from 0 to `most`, and that needs a TOTE_HAS_ flag. */
static tote_status check_choice(const char *name, int64_t value, int64_t most, tote_traits traits,
                                int needs) {
  TOTE_TRY(tote_check_range(name, value, 0, most));
  TOTE_REQUIRE(!value || (traits.settings & needs),
               "%s is %" PRId64 ", but %s has no such setting; leave it 0", name, value,
               traits.name);
  return TOTE_OK;
}

/* Checks the settings that say how a row's count changes its update. */
static tote_status check_counter(const tote_step *step, tote_traits traits) {
  const int needs = TOTE_HAS_COUNTER_RATE;
  TOTE_TRY(check_choice("step.counter_rate", (int)step->counter_rate, TOTE_COUNTER_RATE_WARM_UP,
                        traits, needs));
  TOTE_TRY(check_choice("step.counter_start", step->counter_start, INT64_MAX, traits, needs));
  TOTE_TRY(check_choice("step.lazy_decay", step->lazy_decay, 1, traits, needs));
  TOTE_REQUIRE(!step->lazy_decay || step->decay != TOTE_DECAY_L2,
               "step.lazy_decay is 1 and step.decay is TOTE_DECAY_L2; set only one of them");
  TOTE_REQUIRE(
      !(traits.settings & needs) || step->weight_decay == 0.0f || step->lazy_decay ||
          step->counter_halflife > 0.0f,
      "step.weight_decay is %g, but %s multiplies it by step.counter_halflife, which is 0; "
      "set that, or step.lazy_decay",
      step->weight_decay, traits.name);
  TOTE_REQUIRE(step->counter_rate != TOTE_COUNTER_RATE_SGD || step->counter_strength > 0.0f,
               "step.counter_strength is 0, but TOTE_COUNTER_RATE_SGD divides by its root; use a "
               "value above 0");
  return TOTE_OK;
}

static tote_status check_arrays(const tote_step *step, int64_t tables) {
  const unsigned fp32 = TOTE_ONLY(TOTE_FP32), int32 = TOTE_ONLY(TOTE_INT32);
  const char *each = "one for each table", *single = "a single value";
  TOTE_TRY(tote_check_optional("step.table_factors", step->table_factors, fp32, tables, each));
  TOTE_TRY(
      tote_check_optional("step.gradient_factors", step->gradient_factors, fp32, tables, each));
  TOTE_TRY(tote_check_optional("step.frozen", step->frozen, TOTE_ONLY(TOTE_BYTE), tables, each));
  TOTE_TRY(tote_check_optional("step.device_learning_rate", step->device_learning_rate, fp32, 1,
                               single));
  TOTE_TRY(tote_check_optional("step.device_loss_scale", step->device_loss_scale, fp32, 1, single));
  TOTE_TRY(tote_check_optional("step.skip", step->skip, int32, 1, single));
  return tote_check_optional("step.skipped", tote_view_of(step->skipped), int32, 1, single);
}

tote_status tote_validate_saved_step(const tote_embedding *embedding, const tote_step *given,
                                     tote_step *step) {
  const tote_traits traits = tote_traits_of(embedding->plan.optimizer);
  TOTE_TRY(tote_read_struct("step", given, TOTE_LEAST_STEP, step, sizeof *step));
  for (const setting *s = settings; s < settings + SETTING_COUNT; s++)
    TOTE_TRY(check_setting(s, traits, *field(step, s)));
  TOTE_REQUIRE(step->loss_scale == 0.0f || tote_is_finite(1.0f / step->loss_scale),
               "step.loss_scale is %g, too small to divide by; use a larger one", step->loss_scale);
  TOTE_TRY(tote_check_range("step.decay", (int)step->decay, 0, TOTE_DECAY_L2));
  TOTE_REQUIRE(step->decay != TOTE_DECAY_L2 || (traits.settings & TOTE_HAS_L2),
               "step.decay is TOTE_DECAY_L2, which %s does not have; leave it 0", traits.name);
  TOTE_TRY(check_choice("step.nesterov", step->nesterov, 1, traits, TOTE_HAS_NESTEROV));
  TOTE_TRY(check_counter(step, traits));
  TOTE_TRY(tote_check_range("step.rounding", (int)step->rounding, 0, TOTE_ROUND_STOCHASTIC));
  return check_arrays(step, embedding->plan.table_count);
}

tote_status tote_validate_step(const tote_embedding *embedding, const tote_step *given,
                               tote_step *step) {
  const tote_traits traits = tote_traits_of(embedding->plan.optimizer);
  TOTE_TRY(tote_validate_saved_step(embedding, given, step));
  /* A field that was never set is far likelier than a wish to follow the gradient's sign alone. */
  TOTE_REQUIRE(!(traits.settings & TOTE_HAS_BETAS) || step->beta2 > 0.0f,
               "step.beta2 is 0, with which %s would keep no average of squared gradients; start "
               "from tote_step_defaults, which gives betas of 0.9 and 0.999",
               traits.name);
  return TOTE_OK;
}

tote_status tote_begin_backward(tote_context *context, const tote_embedding *embedding,
                                const tote_batch *batch, const tote_view *gradient,
                                const tote_step *step, tote_backward_job *job) {
  *job = (tote_backward_job){0};
  TOTE_TRY(tote_begin_training(context, embedding, &job->lookup));
  TOTE_TRY(tote_validate_batch(context, embedding, batch, &job->lookup.bags));
  TOTE_REQUIRE_POINTER(gradient);
  TOTE_TRY(tote_check_output("gradient", *gradient, &job->lookup.bags));
  job->gradient = *gradient;
  return step ? tote_validate_step(embedding, step, &job->step) : TOTE_OK;
}

tote_status tote_embedding_backward(tote_context *context, const tote_embedding *embedding,
                                    const tote_tables *tables, const tote_batch *batch,
                                    const tote_view *gradient, const tote_step *step) {
  tote_backward_job job;
  TOTE_TRY(tote_begin_backward(context, embedding, batch, gradient, step, &job));
  TOTE_REQUIRE_POINTER(step);
  TOTE_TRY(tote_validate_updated_tables(embedding, tables, &job.lookup.storage));
  job.sink = TOTE_SINK_UPDATE;
  TOTE_HOLD(context, embedding, &job.lookup.storage, TOTE_USE_STEP);
  TOTE_TRY(tote_mark_update(context, &job));
  return tote_end_call(context, context->backend->backward(context, &job));
}

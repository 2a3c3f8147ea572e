#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TOTE_MESSAGE_SIZE];

const char *tote_last_error(void) { return message; }

tote_status tote_fail_with(tote_status status, const char *format, ...) {
  char text[TOTE_MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(message, text, strlen(text) + 1);
  return status;
}

#define IN_BAG "[%" PRId64 "] is %" PRId64 " (feature %" PRId64 ", bag %" PRId64 ")"
#define PLACE(fault) (fault)->index, (fault)->value, (fault)->feature, (fault)->bag

static tote_status fail_on_value(const tote_fault *f) {
  char source[32] = "values";
  if (f->table >= 0) (void)snprintf(source, sizeof source, "table %" PRId64, f->table);
  if (!tote_is_finite(f->number))
    return tote_fail(TOTE_INVALID_DATA,
                     "row %" PRId64
                     " of %s holds an infinity or a NaN; replace it with a finite value",
                     f->index, source);
  return tote_fail(TOTE_INVALID_DATA,
                   "row %" PRId64 " of %s reaches a magnitude of %g, beyond the range of the "
                   "format; scale it, or use a wider format",
                   f->index, source, f->number);
}

tote_status tote_fail_on(const tote_fault *f) {
  const tote_status data = TOTE_INVALID_DATA;
  switch ((tote_fault_kind)f->kind) {
  case TOTE_FAULT_NONE: break;
  case TOTE_FAULT_ID:
    return tote_fail(data,
                     "batch.ids" IN_BAG ", but its table has %" PRId64
                     " rows; use an id below that or -1, or choose another bad_ids policy",
                     PLACE(f), f->limit);
  case TOTE_FAULT_OFFSET_NEGATIVE:
    return tote_fail(data, "batch.offsets" IN_BAG ", which is negative; offsets count from 0",
                     PLACE(f));
  case TOTE_FAULT_OFFSET_PAST_END:
    return tote_fail(
        data, "batch.offsets" IN_BAG ", past the %" PRId64 " ids; no offset may exceed ids.count",
        PLACE(f), f->limit);
  case TOTE_FAULT_OFFSET_DECREASES:
    return tote_fail(data,
                     "batch.offsets" IN_BAG ", less than the %" PRId64
                     " before it; offsets are the running sum of the bags' lengths",
                     PLACE(f), f->limit);
  case TOTE_FAULT_OFFSET_LAST:
    return tote_fail(
        data, "batch.offsets" IN_BAG ", %s the %" PRId64 " ids; the last offset must be ids.count",
        PLACE(f), f->value < f->limit ? "short of" : "past", f->limit);
  case TOTE_FAULT_LIST_ROW:
    return tote_fail(data,
                     "sparse.rows[%" PRId64 "] is %" PRId64 ", but the tables have %" PRId64
                     " rows in all; use a row below that or -1",
                     f->index, f->value, f->limit);
  case TOTE_FAULT_LIST_COUNT:
    return tote_fail(data,
                     "sparse.count holds %" PRId64
                     "; it must be from 0 to the capacity, which is %" PRId64,
                     f->value, f->limit);
  case TOTE_FAULT_LIST_FULL:
    return tote_fail(TOTE_TOO_SMALL,
                     "the sparse gradient needs %" PRId64 " entries, but its capacity is %" PRId64
                     "; allocate a larger one, or coalesce or empty it",
                     f->value, f->limit);
  case TOTE_FAULT_TABLE_ROW:
    return tote_fail(data,
                     "rows[%" PRId64 "] is %" PRId64 ", but the table has %" PRId64
                     " rows; use a row below that",
                     f->index, f->value, f->limit);
  case TOTE_FAULT_REMAP:
    return tote_fail(data,
                     "tables.remap gives id %" PRId64 " of table %" PRId64 " the row %" PRId64
                     ", but the table has %" PRId64 " rows; fill it with tote_tables_set_ids",
                     f->index, f->table, f->value, f->limit);
  case TOTE_FAULT_VALUE: return fail_on_value(f);
  case TOTE_FAULT_LEARNING_RATE:
    return tote_fail(data, "step.device_learning_rate holds %g; use a finite value of 0 or more",
                     f->number);
  case TOTE_FAULT_LOSS_SCALE:
    return tote_fail(data, "step.device_loss_scale holds %g; use a finite value above 0",
                     f->number);
  case TOTE_FAULT_TABLE_FACTOR:
    return tote_fail(data, "step.table_factors[%" PRId64 "] is %g; use a finite value of 0 or more",
                     f->index, f->number);
  }
  return TOTE_OK;
}

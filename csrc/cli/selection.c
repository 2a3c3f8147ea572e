/* This file matches a file's tensors against --table and --copy, and recognizes optimizer state by
 * its name. */
#include "selection.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Names are paths, with "." or "/" between components. A component in this list marks everything
 * below it as optimizer state. */
static const char *const STATE_PARENTS[] = {
    "optimizer",        "optimizers",           "optim",          "opt_state", "optimizer_state",
    "optimizer_states", "optimizer_state_dict", "fused_optimizer"};

/* PyTorch, TorchRec and Tote end the names of optimizer states with these components. */
static const char *const STATE_NAMES[] = {
    "exp_avg",    "exp_avg_sq", "max_exp_avg_sq", "exp_inf",   "momentum_buffer",
    "square_avg", "acc_delta",  "grad_avg",       "momentum1", "momentum2",
    "state0",     "state1",     "state2"};

static bool is_among(const char *component, size_t length, const char *const *words, int count) {
  for (int i = 0; i < count; i++)
    if (strlen(words[i]) == length && !strncmp(component, words[i], length)) return true;
  return false;
}

static bool is_optimizer_state(const char *name) {
  /* Adagrad's "sum" and each optimizer's "step" are common words, so they count only here. */
  if (!fnmatch("state.*.sum", name, 0) || !fnmatch("state.*.step", name, 0)) return true;
  for (const char *component = name;; component += strcspn(component, "./") + 1) {
    const size_t length = strcspn(component, "./");
    if (!component[length])
      return component != name && is_among(component, length, STATE_NAMES, COUNT_OF(STATE_NAMES));
    if (is_among(component, length, STATE_PARENTS, COUNT_OF(STATE_PARENTS))) return true;
  }
}

bool matches(const char *pattern, const char *name) {
  return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

static bool matches_any(text_list patterns, const char *name) {
  for (int i = 0; i < patterns.count; i++)
    if (matches(patterns.values[i], name)) return true;
  return false;
}

static bool matches_among(const char *pattern, const char *const *names, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (matches(pattern, names[i])) return true;
  return false;
}

/* Returns whether a pattern of --table, or NULL for none, selects a table. A table's exact name
 * outranks --copy and the guess that it is optimizer state. */
static bool chooses(const char *pattern, text_list copies, const tote_checkpoint_info *info,
                    int64_t table) {
  const char *name = info->names[table];
  if (pattern && !strcmp(pattern, name)) return true;
  return (!pattern || matches(pattern, name)) && !matches_any(copies, name) &&
         (info->format || !is_optimizer_state(name));
}

/* Marks the chosen tables, and lists their names in the order of the patterns. */
static int64_t choose_tables(selection *s, text_list tables, text_list copies, const char **names) {
  const tote_checkpoint_info *info = &s->file.info;
  int64_t count = 0;
  for (int i = 0; i < tables.count || i == 0; i++) {
    const char *pattern = tables.count ? tables.values[i] : NULL;
    bool found = !pattern;
    for (int64_t t = 0; t < info->table_count; t++) {
      if (!chooses(pattern, copies, info, t)) continue;
      if (!s->converts[t]) names[count++] = info->names[t];
      found = s->converts[t] = true;
    }
    if (!found && matches_among(pattern, info->other_names, info->other_tensors))
      refuse("--table is '%s', which matches no table: " WHAT_TABLES_ARE, pattern);
    if (!found)
      refuse("--table is '%s', which matches no table; `tote inspect` lists them", pattern);
  }
  return count;
}

selection select_tensors(const char *path, text_list tables, text_list copies) {
  selection s = {.file = open_tables(path, NULL, 0)};
  const tote_checkpoint_info *info = &s.file.info;
  if (!info->table_count) fail("%s: it has no tables; " WHAT_TABLES_ARE, path);
  for (int i = 0; i < copies.count; i++)
    if (!matches_among(copies.values[i], info->names, info->table_count) &&
        !matches_among(copies.values[i], info->other_names, info->other_tensors))
      refuse("--copy is '%s', which matches no tensor; `tote inspect --json` lists them",
             copies.values[i]);

  s.converts = allocate(info->table_count, sizeof *s.converts);
  const char **names = allocate(info->table_count, sizeof *names);
  const int64_t count = choose_tables(&s, tables, copies, names);
  if (!count)
    fail("%s: each of its tables is optimizer state, by its name, or matches --copy; name the "
         "ones to convert with --table",
         path);
  if (!info->format) {
    const checkpoint_file chosen = open_tables(path, names, count);
    tote_checkpoint_close(s.file.checkpoint);
    s.file = chosen;
    for (int64_t t = 0; t < count; t++) s.converts[t] = true;
  }
  free(names);

  s.omitted = allocate(info->other_tensors + 1, sizeof *s.omitted);
  for (int64_t i = 0; i < info->other_tensors; i++)
    if (is_optimizer_state(info->other_names[i]) && !matches_any(copies, info->other_names[i]))
      s.omitted[s.omitted_count++] = info->other_names[i];
  return s;
}

void free_selection(selection *chosen) {
  tote_checkpoint_close(chosen->file.checkpoint);
  free(chosen->converts);
  free(chosen->omitted);
}

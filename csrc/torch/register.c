/* This file registers the kernels with PyTorch's dispatcher. */
#include <string.h>

#include "boxing.h"
#include "python.h"
#include "tote_torch.h"

/* Registers a kernel for one dispatch key. PyTorch keeps it for as long as its handle of a library
 * lives, so that is never deleted. */
static bool implement_for(const operator_entry *op, const char *key) {
  handle library = NULL;
  return !torch.aoti_torch_library_init_impl(op->name_space, key, "tote", 0, &library) &&
         !torch.torch_library_impl(library, op->name, op->kernel, TORCH_2_11);
}

/* In Python, FBGEMM's operators also have a composite kernel for tracers, which PyTorch allows only
 * beside kernels for single back ends. */
static bool implement(const operator_entry *op) {
  if (strcmp(op->name_space, "fbgemm") != 0) return implement_for(op, "CompositeExplicitAutograd");
  return implement_for(op, "CPU") && implement_for(op, "CUDA");
}

const char *tote_torch_register(const char *name_space) {
  static bool registered[2];
  const bool is_fbgemm = name_space && !strcmp(name_space, "fbgemm");
  if (!is_fbgemm && (!name_space || strcmp(name_space, "tote")))
    return "name_space is unknown; pass \"tote\" or \"fbgemm\"";
  if (find_torch()) return find_torch();
  if (registered[is_fbgemm]) return NULL;
  handle library = NULL;
  bool failed = torch.aoti_torch_library_init_fragment(name_space, "tote", 0, &library);
  for (const operator_entry *op = operators; op->name && !failed; op++)
    if (!strcmp(op->name_space, name_space))
      failed = torch.aoti_torch_library_def(library, op->schema) || !implement(op);
  if (failed) return "PyTorch refused an operator; load no other library that defines it";
  registered[is_fbgemm] = true;
  return NULL;
}

const char *tote_torch_start(void) { return find_torch(); }

/* The namespace tote_native has the same kernels as tote; see tote/torch/_operator.py. */
static const operator_entry *find_operator(const char *name_space, const char *name) {
  if (!strcmp(name_space, "tote_native")) name_space = "tote";
  for (const operator_entry *op = operators; op->name; op++)
    if (!strcmp(op->name, name) && !strcmp(op->name_space, name_space)) return op;
  return NULL;
}

const char *tote_torch_schema(const char *name_space, const char *name) {
  const operator_entry *op = find_operator(name_space, name);
  return op ? op->schema : "";
}

int32_t tote_torch_implement(const char *name_space, const char *name) {
  const operator_entry *op = find_operator(name_space, name);
  return op && implement(&(operator_entry){name_space, name, op->schema, op->kernel});
}

/* This program uses an installed Tote from C: it pools two rows of a table in its own memory. */
#include <stdio.h>
#include <tote/tote.h>

int main(void) {
  float weights[3][2] = {{1, 2}, {10, 20}, {100, 200}}, sum[2] = {0};
  const int32_t ids[] = {0, 2}, offsets[] = {0, 2};

  const tote_context_options where = {.struct_size = sizeof where, .backend = TOTE_BACKEND_CPU};
  const tote_table_options table = {.struct_size = sizeof table, .rows = 3, .width = 2};
  const tote_embedding_options plan = {
      .struct_size = sizeof plan, .tables = &table, .table_count = 1, .table_alignment = 1};
  const tote_tables tables = {.struct_size = sizeof tables, .weights = {weights, 6, TOTE_FP32}};
  const tote_batch batch = {.struct_size = sizeof batch,
                            .ids = {ids, 2, TOTE_INT32},
                            .offsets = {offsets, 2, TOTE_INT32}};
  const tote_buffer output = {sum, 2, TOTE_FP32};

  tote_context *context = NULL;
  tote_embedding *embedding = NULL;
  if (tote_context_create(&where, &context) || tote_embedding_create(context, &plan, &embedding) ||
      tote_embedding_forward(context, embedding, &tables, &batch, &output))
    fprintf(stderr, "%s\n", tote_last_error());
  tote_embedding_destroy(embedding);
  tote_context_destroy(context);

  if (sum[0] == 101 && sum[1] == 202) return 0;
  fprintf(stderr, "the sum is %g, %g and should be 101, 202\n", sum[0], sum[1]);
  return 1;
}

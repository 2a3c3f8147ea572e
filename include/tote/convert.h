/* From trained tables to tables for serving: a type for each, and optional pruning.
 *
 * The work goes through the context's device a few megabytes at a time, and each call waits for it.
 * A call fails, and leaves nothing behind, on a row that tote_tables_write would refuse, on a table
 * whose values are as a whole too small for its new type, and on a source file that does not match
 * its checksum. */
#ifndef TOTE_CONVERT_H
#define TOTE_CONVERT_H

#include "tote/checkpoint.h"

/* As an exponent_bias, it asks for the largest bias whose range holds all of a table's values. */
enum { TOTE_BIAS_FROM_DATA = 1000 };

/* What becomes of one table, which must be FP32, FP16 or BF16, and not pruned. */
typedef struct tote_conversion {
  size_t struct_size; /* the same in every element of an array, whose stride it is */
  tote_type type;
  /* FP8 only, as in tote_table_options, but both 0 means 4 and TOTE_BIAS_FROM_DATA. */
  int32_t exponent_bits, exponent_bias;
  tote_remap remap;
  /* With a remap only: how many rows stay. They are those of the largest L2 norm, and among equals
   * the first. Their ids do not change. */
  int64_t rows;
  tote_placement placement; /* for tote_convert: TOTE_PLACE_DEVICE or TOTE_PLACE_MANAGED */
  int32_t reserved;         /* 0 */
} tote_conversion;

/* What converting one table saved, and what it cost. */
typedef struct tote_conversion_report {
  size_t struct_size;   /* set it in every element, as above */
  int64_t bytes_before; /* of the weights, without padding */
  int64_t bytes_after;  /* of the weights, their padding and the remap */
  /* Over the rows that stay: the L2 norm of the error divided by that of the values, and the
   * largest error of one value. */
  double relative_error, largest_error;
  double pruned_norm; /* the L2 norm of the rows that went, divided by that of all rows */
  int32_t exponent_bits, exponent_bias; /* that an FP8 table was given; 0 for other types */
} tote_conversion_report;

/* What becomes of all the tables. Its arrays are in host memory. */
typedef struct tote_convert_options {
  size_t struct_size;
  const tote_conversion *tables;
  tote_conversion_report *reports; /* optional */
  int64_t table_count;             /* of both arrays: one for each table */
  int32_t row_alignment;           /* as in tote_embedding_options */
  /* Optional. It is called on the caller's thread as `done` rises from 0 to `total`, which is
   * above 0. It may not call Tote with the call's context. */
  void (*progress)(void *user, int64_t done, int64_t total);
  void *user;
  /* Optional, and for tote_convert_checkpoint only: tensors to leave out, from the file's
   * `other_names`, and entries that add to the file's metadata or replace those of the same key. */
  const char *const *omitted;
  int64_t omitted_count;
  const tote_metadata *metadata;
  int64_t metadata_count;
} tote_convert_options;

/* Creates an embedding with the same features, pooling and policy for bad ids, and allocates its
 * tables. Set `converted_tables->struct_size` first. */
TOTE_API tote_status tote_convert(tote_context *context, const tote_embedding *embedding,
                                  const tote_tables *tables, const tote_convert_options *options,
                                  tote_embedding **converted, tote_tables *converted_tables);

/* Writes the file that tote_convert and tote_checkpoint_save would, but never holds the result. */
TOTE_API tote_status tote_convert_and_save(tote_context *context, const tote_embedding *embedding,
                                           const tote_tables *tables,
                                           const tote_convert_options *options, const char *path,
                                           const tote_save_options *save_options);

/* The same from file to file, holding neither. The metadata, and the tensors that belong to no
 * table, pass through. The result is open to no one whom the source keeps out. `path` may be the
 * checkpoint's own. */
TOTE_API tote_status tote_convert_checkpoint(tote_context *context,
                                             const tote_checkpoint *checkpoint,
                                             const tote_convert_options *options, const char *path);

#endif

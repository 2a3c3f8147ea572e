/* Manages the file that holds a model's far tables on the CPU. It has no name once it is open, so
 * that no way of ending the run leaves it behind. */
#ifndef BENCH_TABLE_FILE_H
#define BENCH_TABLE_FILE_H

#include "model.h"

/* Sets model->tables and model->file. */
void table_file_create(bench_model *model);

/* Takes the rows out of the page cache. Returns false if the file system keeps them there. */
bool table_file_evict(const bench_model *model);

#endif

/* Reads the members of the ZIP archives that torch.save writes. */
#ifndef BENCH_ARCHIVE_H
#define BENCH_ARCHIVE_H

#include "span.h"

/* Returns the member of this name, below the archive's one top folder. The caller frees `data`. */
file_span archive_read(const char *path, const char *name);

#endif

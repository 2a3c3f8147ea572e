/* Compiled only: the blocks of architecture.md, which are changes to the library itself. */
#include "cpu/simd/vector.h"
#include "ops/pipeline.h"
#include "common/optimizers.h"

#define TOTE_MAP_lengths TOTE_MAP_COUNT
#include "architecture-1.h"
#include "architecture-2.h"
#include "architecture-3.h"

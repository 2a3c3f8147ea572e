/* This file stands in for CUB's scan. */
#include "simt/primitives.h"

namespace cub {

struct DeviceScan {
  template <typename... Arguments> static cudaError_t ExclusiveSum(Arguments &&...arguments) {
    return simt::exclusive_sum(arguments...);
  }
};

} // namespace cub

#include "simt/primitives.h"

namespace cub {

template <typename T> using DoubleBuffer = simt::Halves<T>;

struct DeviceRadixSort {
  template <typename... Arguments> static cudaError_t SortPairs(Arguments &&...arguments) {
    return simt::sort_pairs(arguments...);
  }
};

} // namespace cub

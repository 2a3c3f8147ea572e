/* This file stands in for CUB's radix sort. */
#include "simt/primitives.h"

namespace cub {

template <typename T> using DoubleBuffer = simt::DoubleBuffer<T>;

struct DeviceRadixSort {
  template <typename... Arguments> static cudaError_t SortPairs(Arguments &&...arguments) {
    return simt::sort_pairs(arguments...);
  }
};

} // namespace cub

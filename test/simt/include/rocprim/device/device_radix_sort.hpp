/* This file stands in for rocPRIM's radix sort. */
#include "simt/primitives.h"

namespace rocprim {

template <typename T> using double_buffer = simt::DoubleBuffer<T>;

template <typename... Arguments> hipError_t radix_sort_pairs(Arguments &&...arguments) {
  return simt::sort_pairs(arguments...);
}

} // namespace rocprim

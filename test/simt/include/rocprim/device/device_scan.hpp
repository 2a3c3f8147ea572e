/* This file stands in for rocPRIM's scan. */
#include "simt/primitives.h"

namespace rocprim {

template <typename T> struct plus {};

template <typename From, typename To, typename T>
hipError_t exclusive_scan(void *scratch, size_t &bytes, const From *from, To *to, T first,
                          size_t count, plus<T> /* operation */, hipStream_t stream) {
  return first ? hipErrorInvalidValue
               : simt::exclusive_sum(scratch, bytes, from, to, count, stream);
}

} // namespace rocprim

/* Sorts and scans, from CUB or rocPRIM. They are slow to compile, so nothing else is in this file.
 * Given no scratch memory, each of their functions only says how much it needs. */
#include "gpu/runtime.h"

#ifdef TOTE_PLATFORM_HIP
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_scan.hpp>
#else
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#endif

namespace {

/* No batch or list has 2^31 entries, and 32-bit offsets make for faster kernels. */
#ifdef TOTE_PLATFORM_HIP

/* The runtime is shared with the application, and rocPRIM takes any error that it finds waiting for
 * its own. CUDA's is linked in, and has its own last error. */
void forget_earlier_error() { (void)hipGetLastError(); }

template <typename T> using halves = rocprim::double_buffer<T>;
template <typename T> T *result_in(halves<T> &both) { return both.current(); }

template <typename Key>
tote_error sort_pairs(void *scratch, size_t &bytes, halves<Key> &keys, halves<uint32_t> &values,
                      int count, int bits, tote_stream stream) {
  forget_earlier_error();
  return rocprim::radix_sort_pairs(scratch, bytes, keys, values, static_cast<unsigned>(count), 0,
                                   bits, stream);
}

tote_error exclusive_sum(void *scratch, size_t &bytes, const uint32_t *from, uint32_t *to,
                         int count, tote_stream stream) {
  forget_earlier_error();
  return rocprim::exclusive_scan(scratch, bytes, from, to, uint32_t{0}, count,
                                 rocprim::plus<uint32_t>(), stream);
}

#else

template <typename T> using halves = cub::DoubleBuffer<T>;
template <typename T> T *result_in(halves<T> &both) { return both.Current(); }

template <typename Key>
tote_error sort_pairs(void *scratch, size_t &bytes, halves<Key> &keys, halves<uint32_t> &values,
                      int count, int bits, tote_stream stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits, stream);
}

tote_error exclusive_sum(void *scratch, size_t &bytes, const uint32_t *from, uint32_t *to,
                         int count, tote_stream stream) {
  return cub::DeviceScan::ExclusiveSum(scratch, bytes, from, to, count, stream);
}

#endif

template <typename T> void swap_halves(T *both) {
  T first = both[0];
  both[0] = both[1];
  both[1] = first;
}

template <typename Key>
tote_error sort_as(tote_context *context, tote_pairs *pairs, void *scratch, size_t &bytes) {
  /* rocPRIM takes a missing second half to mean that it must find room for one. */
  static Key no_keys[1];
  static uint32_t no_values[1];
  halves<Key> keys(scratch ? static_cast<Key *>(pairs->keys[0]) : no_keys,
                   scratch ? static_cast<Key *>(pairs->keys[1]) : no_keys);
  halves<uint32_t> values(scratch ? pairs->values[0] : no_values,
                          scratch ? pairs->values[1] : no_values);
  const tote_error error = sort_pairs(scratch, bytes, keys, values, static_cast<int>(pairs->count),
                                      pairs->bits, tote_stream_of(context));
  if (result_in(keys) != pairs->keys[0]) swap_halves(pairs->keys);
  if (result_in(values) != pairs->values[0]) swap_halves(pairs->values);
  return error;
}

tote_status check_count(int64_t count) {
  if (count <= INT32_MAX) return TOTE_OK;
  return tote_core->fail(TOTE_INVALID_ARGUMENT,
                         "the call has %lld entries, and a GPU takes at most 2^31 - 1; split it",
                         static_cast<long long>(count));
}

tote_status sort(tote_context *context, tote_pairs *pairs, void *scratch, int64_t *bytes) {
  TOTE_TRY(check_count(pairs->count));
  auto size = static_cast<size_t>(*bytes);
  tote_error error = TOTE_GPU(Success);
  if (pairs->count > 1 && pairs->bits > 0)
    error = pairs->bits <= 32 ? sort_as<uint32_t>(context, pairs, scratch, size)
                              : sort_as<uint64_t>(context, pairs, scratch, size);
  *bytes = static_cast<int64_t>(size);
  return tote_gpu_check(error, "sort");
}

tote_status scan(tote_context *context, const uint32_t *from, uint32_t *to, int64_t count,
                 void *scratch, int64_t *bytes) {
  TOTE_TRY(check_count(count));
  auto size = static_cast<size_t>(*bytes);
  tote_error error = TOTE_GPU(Success);
  if (count > 0)
    error =
        exclusive_sum(scratch, size, from, to, static_cast<int>(count), tote_stream_of(context));
  *bytes = static_cast<int64_t>(size);
  return tote_gpu_check(error, "scan");
}

} // namespace

tote_status tote_gpu_sort_bytes(tote_context *context, const tote_pairs *pairs, int64_t *bytes) {
  tote_pairs unused = *pairs;
  *bytes = 0;
  return sort(context, &unused, nullptr, bytes);
}

tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs, void *scratch, int64_t bytes) {
  return sort(context, pairs, scratch, &bytes);
}

tote_status tote_gpu_scan_bytes(tote_context *context, int64_t count, int64_t *bytes) {
  *bytes = 0;
  return scan(context, nullptr, nullptr, count, nullptr, bytes);
}

tote_status tote_gpu_scan(tote_context *context, const uint32_t *from, uint32_t *to, int64_t count,
                          void *scratch, int64_t bytes) {
  return scan(context, from, to, count, scratch, &bytes);
}

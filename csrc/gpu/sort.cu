/* This file wraps the radix sort and the scan of CUB or rocPRIM. They are slow to compile, so
 * nothing else is here. Given no scratch memory, each of their functions only says how much it
 * needs. */
#include "gpu/sort.h"

#include <utility>

#include "gpu/runtime.h"

#ifdef TOTE_PLATFORM_HIP
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_scan.hpp>
#else
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#endif

namespace {

/* Counts are ints: no call has 2^31 entries, and 32-bit offsets make for faster kernels. */
#ifdef TOTE_PLATFORM_HIP

/* Clears HIP's last error. The runtime is shared with the application, and rocPRIM would take an
 * error that was left there for its own. CUDA needs no such step, because its runtime is linked
 * statically and has its own last error. */
void forget_earlier_error() { (void)hipGetLastError(); }

template <typename T> using double_buffer = rocprim::double_buffer<T>;
template <typename T> T *result_in(double_buffer<T> &buffers) { return buffers.current(); }

template <typename Key>
tote_error sort_pairs(void *scratch, size_t &bytes, double_buffer<Key> &keys,
                      double_buffer<uint32_t> &values, int count, int bits, tote_stream stream) {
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

template <typename T> using double_buffer = cub::DoubleBuffer<T>;
template <typename T> T *result_in(double_buffer<T> &buffers) { return buffers.Current(); }

template <typename Key>
tote_error sort_pairs(void *scratch, size_t &bytes, double_buffer<Key> &keys,
                      double_buffer<uint32_t> &values, int count, int bits, tote_stream stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits, stream);
}

tote_error exclusive_sum(void *scratch, size_t &bytes, const uint32_t *from, uint32_t *to,
                         int count, tote_stream stream) {
  return cub::DeviceScan::ExclusiveSum(scratch, bytes, from, to, count, stream);
}

#endif

/* Sorts pairs with keys of type Key, or with no workspace sets `bytes` to the size it needs. */
template <typename Key>
tote_error sort_as(tote_context *context, tote_pairs *pairs, size_t &bytes) {
  /* When only the size is asked for, the buffers must still not be NULL: rocPRIM would take that to
   * mean that it must find room for a second buffer itself. */
  static Key no_keys[1];
  static uint32_t no_values[1];
  void *scratch = pairs->workspace;
  double_buffer<Key> keys(scratch ? static_cast<Key *>(pairs->keys[0]) : no_keys,
                          scratch ? static_cast<Key *>(pairs->keys[1]) : no_keys);
  double_buffer<uint32_t> values(scratch ? pairs->values[0] : no_values,
                                 scratch ? pairs->values[1] : no_values);
  const tote_error error = sort_pairs(scratch, bytes, keys, values, static_cast<int>(pairs->count),
                                      pairs->bits, tote_stream_of(context));
  if (result_in(keys) != pairs->keys[0]) std::swap(pairs->keys[0], pairs->keys[1]);
  if (result_in(values) != pairs->values[0]) std::swap(pairs->values[0], pairs->values[1]);
  return error;
}

/* Queues the scan, or with no workspace sets `bytes` to the size it needs. */
tote_status scan(tote_context *context, const tote_pairs &pairs, size_t &bytes) {
  if (!pairs.count) return TOTE_OK;
  return tote_gpu_check(exclusive_sum(pairs.workspace, bytes,
                                      static_cast<const uint32_t *>(pairs.keys[1]), pairs.values[1],
                                      static_cast<int>(pairs.count), tote_stream_of(context)),
                        "scan");
}

} // namespace

tote_status tote_gpu_size_pairs(tote_context *context, int64_t count, int64_t largest,
                                tote_pairs *pairs) {
  if (count > INT32_MAX)
    return tote_core->fail(TOTE_INVALID_ARGUMENT,
                           "the call has %lld entries, and a GPU takes at most 2^31 - 1; split it",
                           static_cast<long long>(count));
  *pairs = {{}, {}, count, tote_bit_count(tote_max(largest, 0)), nullptr, 0};
  return tote_gpu_sort(context, pairs);
}

tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs) {
  if (pairs->count <= 1 || pairs->bits == 0) return TOTE_OK;
  auto bytes = static_cast<size_t>(pairs->workspace_bytes);
  const tote_error error = tote_key_size(*pairs) == 8 ? sort_as<uint64_t>(context, pairs, bytes)
                                                      : sort_as<uint32_t>(context, pairs, bytes);
  if (!pairs->workspace) pairs->workspace_bytes = static_cast<int64_t>(bytes);
  return tote_gpu_check(error, "sort");
}

tote_status tote_gpu_size_for_scan(tote_context *context, tote_pairs *pairs) {
  size_t bytes = 0;
  TOTE_TRY(scan(context, *pairs, bytes));
  pairs->workspace_bytes = tote_max(pairs->workspace_bytes, static_cast<int64_t>(bytes));
  return TOTE_OK;
}

tote_status tote_gpu_scan(tote_context *context, const tote_pairs &pairs) {
  auto bytes = static_cast<size_t>(pairs.workspace_bytes);
  return scan(context, pairs, bytes);
}

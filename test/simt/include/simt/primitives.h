/* This file has the sort and the scan behind the stand-ins for CUB and rocPRIM. Like the real ones,
 * they ask for scratch memory and overwrite it, and a sort may finish in either of its two buffers
 * and overwrites the other. */
#ifndef TOTE_SIMT_PRIMITIVES_H
#define TOTE_SIMT_PRIMITIVES_H

#include <algorithm>
#include <numeric>
#include <vector>

#include "gpu/platform/platform.h"

namespace simt {

template <typename T> struct DoubleBuffer {
  T *buffers[2];
  int selector = 0;

  DoubleBuffer(T *first, T *second) : buffers{first, second} {}
  T *current() const { return buffers[selector]; }
  T *Current() const { return current(); }
  bool hold(size_t count) const {
    return is_on_device(buffers[0], count * sizeof(T)) &&
           is_on_device(buffers[1], count * sizeof(T));
  }

  /* Writes buffer 0's elements, in `order`, to buffer `to`, and garbage to the other. */
  void permute(const std::vector<size_t> &order, int to) const {
    const std::vector<T> before(buffers[0], buffers[0] + order.size());
    memset(buffers[1 - to], 0xa5, order.size() * sizeof(T));
    for (size_t i = 0; i < order.size(); i++) buffers[to][i] = before[order[i]];
  }
};

/* Queues `work`. With no scratch memory, it only sets `bytes` to how much the work needs. */
inline Error run_primitive(void *scratch, size_t &bytes, size_t count, bool has_arrays,
                           Stream *stream, const std::function<void()> &work) {
  const size_t needed = 511 + count / 4;
  if (!scratch) {
    bytes = needed;
    return SIMT(Success);
  }
  if (bytes < needed || !is_on_device(scratch, bytes) || !has_arrays)
    return SIMT(ErrorInvalidValue);
  return enqueue(stream, [=] {
    memset(scratch, 0xa5, needed);
    work();
  });
}

template <typename Key, typename Value>
Error sort_pairs(void *scratch, size_t &bytes, DoubleBuffer<Key> &keys, DoubleBuffer<Value> &values,
                 size_t count, int first_bit, int end_bit, Stream *stream) {
  constexpr int KEY_BITS = 8 * sizeof(Key);
  static_assert(std::is_unsigned_v<Key>, "signed keys sort otherwise");
  if (first_bit != 0 || end_bit <= 0 || end_bit > KEY_BITS) return SIMT(ErrorInvalidValue);
  const int to = (end_bit + 7) / 8 % 2, unused = KEY_BITS - end_bit;
  const auto sort = [=] {
    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
      return keys.buffers[0][a] << unused < keys.buffers[0][b] << unused;
    });
    keys.permute(order, to);
    values.permute(order, to);
  };
  if (scratch) keys.selector = values.selector = to;
  return run_primitive(scratch, bytes, count, keys.hold(count) && values.hold(count), stream, sort);
}

template <typename From, typename To>
Error exclusive_sum(void *scratch, size_t &bytes, const From *from, To *to, size_t count,
                    Stream *stream) {
  const bool has_arrays =
      is_on_device(from, count * sizeof *from) && is_on_device(to, count * sizeof *to);
  return run_primitive(scratch, bytes, count, has_arrays, stream, [=] {
    From sum = 0;
    for (size_t i = 0; i < count; i++) {
      const From next = from[i];
      to[i] = sum;
      sum += next;
    }
  });
}

} // namespace simt

#endif

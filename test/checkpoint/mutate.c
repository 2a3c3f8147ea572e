/* This custom mutator applies libFuzzer's mutations to a header, and keeps the length before it
 * correct. Otherwise nearly every mutation that adds or drops a byte would be refused before it
 * was parsed. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  uint64_t length = 0;
  if (size >= sizeof length) memcpy(&length, data, sizeof length);
  if (seed % 8 == 0 || !length || length > size - sizeof length || size > most)
    return LLVMFuzzerMutate(data, size, most);
  uint8_t *header = data + sizeof length;
  const size_t rest = size - sizeof length - length;
  memmove(data + most - rest, header + length, rest);
  length = LLVMFuzzerMutate(header, length, most - sizeof length - rest);
  memmove(header + length, data + most - rest, rest);
  memcpy(data, &length, sizeof length);
  return sizeof length + length + rest;
}

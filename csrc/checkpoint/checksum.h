/* XXH64, by Yann Collet, over bytes that come in pieces. */
#ifndef TOTE_CHECKPOINT_CHECKSUM_H
#define TOTE_CHECKPOINT_CHECKSUM_H

#include <stdint.h>

enum { TOTE_STRIPE = 32 };

typedef struct tote_hash {
  uint64_t lanes[4], seed;
  int64_t length;
  char rest[TOTE_STRIPE]; /* what follows the last whole stripe */
} tote_hash;

tote_hash tote_hash_start(uint64_t seed);
void tote_hash_add(tote_hash *hash, const char *bytes, int64_t count);
uint64_t tote_hash_value(const tote_hash *hash);

#endif

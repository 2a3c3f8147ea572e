/* This header declares a streaming XXH64 (Yann Collet's hash), which checkpoints use as their
 * checksum. The result does not depend on how the input is divided between calls. */
#ifndef TOTE_CHECKPOINT_CHECKSUM_H
#define TOTE_CHECKPOINT_CHECKSUM_H

#include <stdint.h>

enum { TOTE_STRIPE = 32 };

typedef struct tote_hash {
  uint64_t lanes[4], seed;
  int64_t length;
  char rest[TOTE_STRIPE]; /* what follows the last whole stripe */
} tote_hash;

/* Returns the state of a hash over no bytes. */
tote_hash tote_hash_start(uint64_t seed);

/* Appends `count` bytes to the hashed input. */
void tote_hash_add(tote_hash *hash, const char *bytes, int64_t count);

/* Returns the hash of all bytes added so far. More may be added afterwards. */
uint64_t tote_hash_value(const tote_hash *hash);

#endif

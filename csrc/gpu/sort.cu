/* This file sorts key-value pairs with a stable radix sort, least significant digit first. The
 * method is Onesweep (Adinets and Merrill, 2022): one kernel counts the digits of all passes, and
 * then each pass is one kernel, in which a block ranks a tile of keys and learns from the earlier
 * tiles where they go.
 *
 * CUB has the same sort, and is up to a tenth faster for millions of keys. For a small batch it
 * takes twice as long, and 12 stream operations where this takes 5. That comes from short tiles,
 * digits of up to 9 bits, and a workspace that is cleared once and not for each pass. */
#include "gpu/sort.h"

#include <utility>

#include "gpu/warp.h"

enum { MAX_DIGIT_BITS = 9, BINS = 1 << MAX_DIGIT_BITS, THREAD_BINS = BINS / TOTE_BLOCK };
enum { MAX_PASSES = 7 }; /* for keys of 63 bits */

/* The start of the workspace, which is zero when a sort begins. Each pass's tile states follow it,
 * with BINS of them for each tile. */
struct sort_counters {
  unsigned histograms[MAX_PASSES][BINS];
  unsigned tickets[MAX_PASSES];
};

/* A tile state is 0 until its tile has counted its keys with one digit. It is then 1 more than that
 * count, and later 1 more than the count in all tiles so far, with this bit set. */
static constexpr unsigned INCLUSIVE = 1u << 31;

struct radix_args {
  tote_pairs pairs;
  int passes, pass;
  int64_t tiles;
};

/* The bits of a key that one pass sorts by. */
struct digit {
  int shift, bits;

  template <typename Key> TOTE_METHOD unsigned of(Key key) const {
    return static_cast<unsigned>(key >> shift) & ((1u << bits) - 1);
  }
};

/* Returns the digit of a pass. The digits are about equally long. */
TOTE_DEVICE digit digit_of(const radix_args &s, int pass) {
  const int shift = s.pairs.bits * pass / s.passes;
  return {shift, s.pairs.bits * (pass + 1) / s.passes - shift};
}

TOTE_DEVICE sort_counters &counters_of(const radix_args &s) {
  return *static_cast<sort_counters *>(s.pairs.workspace);
}

enum { COUNTING_BLOCKS = 4 }; /* on a multiprocessor */

/* Fills in the histogram of every pass. A block counts its share of the keys in shared memory, and
 * a thread takes several keys at once. */
template <typename Key> TOTE_KERNEL_OF(COUNTING_BLOCKS) count_digits(TOTE_ARGUMENT(radix_args) s) {
  enum { AT_ONCE = 8 };
  __shared__ unsigned counts[MAX_PASSES][BINS];
  for (int i = static_cast<int>(threadIdx.x); i < s.passes * BINS; i += TOTE_BLOCK)
    counts[i / BINS][i % BINS] = 0;
  __syncthreads();
  const int64_t threads = tote_subwarp_count(1);
  TOTE_ROLLED for (int64_t first = tote_subwarp_index(1); first < s.pairs.count;
                   first += AT_ONCE * threads) {
    Key keys[AT_ONCE] = {};
    TOTE_UNROLL for (int u = 0; u < AT_ONCE; u++) {
      const int64_t index = first + u * threads;
      if (index < s.pairs.count) keys[u] = static_cast<const Key *>(s.pairs.keys[0])[index];
    }
    TOTE_ROLLED for (int pass = 0; pass < s.passes; pass++) {
      const digit d = digit_of(s, pass);
      TOTE_UNROLL for (int u = 0; u < AT_ONCE; u++) {
        if (first + u * threads < s.pairs.count) atomicAdd(&counts[pass][d.of(keys[u])], 1u);
      }
    }
  }
  __syncthreads();
  for (int i = static_cast<int>(threadIdx.x); i < s.passes * BINS; i += TOTE_BLOCK)
    if (const unsigned count = counts[i / BINS][i % BINS])
      atomicAdd(&counters_of(s).histograms[i / BINS][i % BINS], count);
}

/* Returns how many earlier keys of this warp have the digit `value`, and counts this lane's key in
 * the warp's `counts`. The whole warp calls it. */
TOTE_DEVICE unsigned rank_in_warp(uint16_t *counts, unsigned value) {
  uint32_t peers = ~0u;
  TOTE_UNROLL for (int bit = 0; bit < MAX_DIGIT_BITS; bit++) {
    const bool is_set = value >> bit & 1;
    peers &= tote_ballot(is_set, TOTE_WARP) ^ (is_set ? 0u : ~0u);
  }
  const unsigned rank = counts[value] + __popc(peers & ((1u << tote_warp_lane()) - 1));
  tote_sync_subwarp(TOTE_WARP);
  if (peers >> tote_warp_lane() == 1) counts[value] = static_cast<uint16_t>(rank + 1);
  tote_sync_subwarp(TOTE_WARP);
  return rank;
}

/* Returns how many keys have one digit in the tiles before `tile`, given that digit's state in tile
 * 0. This is a decoupled look-back: it adds up the states backwards, until it meets an inclusive
 * one, and waits for any that is still 0. Tiles are handed out in order, so those that it waits for
 * are already running. */
TOTE_DEVICE unsigned look_back(const volatile unsigned *states, int tile) {
  enum { AT_ONCE = 4 };
  unsigned sum = 0;
  TOTE_ROLLED for (;;) {
    unsigned seen[AT_ONCE];
    TOTE_UNROLL for (int u = 0; u < AT_ONCE; u++) {
      seen[u] = u < tile ? states[int64_t{tile - 1 - u} * BINS] : INCLUSIVE | 1;
    }
    TOTE_UNROLL for (const unsigned state : seen) {
      if (!state) break;
      sum += (state & ~INCLUSIVE) - 1;
      if (state & INCLUSIVE) return sum;
      tile--;
    }
  }
}

/* A block's shared memory in a pass. */
template <typename Key, int TILE> struct staged_tile {
  Key keys[TILE]; /* in the order of their digits */
  uint32_t values[TILE];
  /* For each warp and digit: how many keys it has, and later where they start in `keys`. */
  uint16_t places[TOTE_WARPS_IN_BLOCK][BINS];
  uint16_t counts[BINS];  /* of each digit in the tile */
  unsigned offsets[BINS]; /* for each digit, from a place in `keys` to that in the result */
  unsigned tile;          /* the one that this block has drawn */
};

/* Sorts the pairs by one digit, from buffer 0 into buffer 1. A block takes a tile, a warp takes
 * consecutive keys of it, and a lane ITEMS of those. A thread also does the sums of THREAD_BINS
 * digits. The tile is sorted in shared memory first, so that neighbouring lanes write together. */
template <typename Key, int ITEMS> TOTE_KERNEL_OF(3) sort_by_digit(TOTE_ARGUMENT(radix_args) s) {
  enum { TILE = TOTE_BLOCK * ITEMS };
  __shared__ staged_tile<Key, TILE> staged;
  const int thread = static_cast<int>(threadIdx.x), first_bin = thread * THREAD_BINS;
  uint16_t *const own_places = staged.places[thread / TOTE_WARP];
  if (thread == 0) staged.tile = atomicAdd(&counters_of(s).tickets[s.pass], 1u);
  TOTE_UNROLL for (int i = 0; i < BINS; i += TOTE_WARP) own_places[i + tote_warp_lane()] = 0;
  unsigned totals[THREAD_BINS];
  TOTE_UNROLL for (int b = 0; b < THREAD_BINS; b++) {
    totals[b] = counters_of(s).histograms[s.pass][first_bin + b];
  }
  __syncthreads();

  /* The last tile is padded with keys that sort last. No later tile reads its counts. */
  const digit d = digit_of(s, s.pass);
  const int tile = static_cast<int>(staged.tile);
  const int64_t start = int64_t{tile} * TILE;
  const int count = static_cast<int>(tote_min(s.pairs.count - start, TILE));
  const int first = (thread - tote_warp_lane()) * ITEMS + tote_warp_lane();
  Key keys[ITEMS];
  unsigned ranks[ITEMS];
  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) {
    const int at = first + i * TOTE_WARP;
    keys[i] = at < count ? static_cast<const Key *>(s.pairs.keys[0])[start + at] : ~Key{0};
  }
  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) ranks[i] = rank_in_warp(own_places, d.of(keys[i]));
  __syncthreads();

  /* Each digit's count in all tiles is packed above its count in this one. So a single exclusive
   * scan gives both where the digit starts in the result, and where it starts in the tile. */
  volatile unsigned *const states =
      reinterpret_cast<unsigned *>(&counters_of(s) + 1) + s.pass * s.tiles * BINS;
  unsigned counts[THREAD_BINS] = {};
  uint64_t packed = 0;
  TOTE_UNROLL for (int b = 0; b < THREAD_BINS; b++) {
    TOTE_UNROLL for (const auto &places : staged.places) counts[b] += places[first_bin + b];
    staged.counts[first_bin + b] = static_cast<uint16_t>(counts[b]);
    if (first_bin + b < 1 << d.bits) states[int64_t{tile} * BINS + first_bin + b] = counts[b] + 1;
    packed += uint64_t{totals[b]} << 32 | counts[b];
  }
  packed = tote_sum_before_in_block(&packed);
  TOTE_UNROLL for (int b = 0; b < THREAD_BINS; b++) {
    auto place = static_cast<unsigned>(packed);
    staged.offsets[first_bin + b] = static_cast<unsigned>(packed >> 32) - place;
    TOTE_UNROLL for (auto &places : staged.places) {
      const unsigned in_warp = places[first_bin + b];
      places[first_bin + b] = static_cast<uint16_t>(place);
      place += in_warp;
    }
    packed += uint64_t{totals[b]} << 32 | counts[b];
  }
  __syncthreads();

  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) {
    ranks[i] += own_places[d.of(keys[i])];
    staged.keys[ranks[i]] = keys[i];
  }
  /* The values take over the keys' registers, and load while the block looks back. */
  uint32_t values[ITEMS];
  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) {
    const int at = first + i * TOTE_WARP;
    values[i] = at < count ? s.pairs.values[0][start + at] : 0;
  }
  TOTE_ROLLED for (int bin = thread; bin < 1 << d.bits; bin += TOTE_BLOCK) {
    const unsigned earlier = look_back(states + bin, tile);
    states[int64_t{tile} * BINS + bin] = INCLUSIVE | (earlier + staged.counts[bin] + 1);
    staged.offsets[bin] += earlier;
  }
  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) staged.values[ranks[i]] = values[i];
  __syncthreads();

  TOTE_UNROLL for (int i = 0; i < ITEMS; i++) {
    const int place = i * TOTE_BLOCK + thread;
    if (place >= count) break;
    const unsigned to = staged.offsets[d.of(staged.keys[place])] + place;
    static_cast<Key *>(s.pairs.keys[1])[to] = staged.keys[place];
    s.pairs.values[1][to] = staged.values[place];
  }
}

/* The kernels of a sort, and the length of their tiles. */
struct sort_kernels {
  void (*count)(radix_args), (*sort)(radix_args);
  int64_t tile;
};

template <typename Key, int ITEMS> static sort_kernels kernels_of() {
  return {count_digits<Key>, sort_by_digit<Key, ITEMS>, int64_t{TOTE_BLOCK} * ITEMS};
}

/* Chooses short tiles where long ones would leave the GPU idle. */
static sort_kernels kernels_for(const tote_pairs &pairs) {
  if (tote_key_size(pairs) == 8) return kernels_of<uint64_t, 8>();
  return pairs.count < 1 << 19 ? kernels_of<uint32_t, 8>() : kernels_of<uint32_t, 16>();
}

/* Returns the argument of a sort's first kernel. */
static radix_args plan_sort(const tote_pairs &pairs) {
  const int64_t passes = pairs.count > 1 ? tote_divide_up(pairs.bits, MAX_DIGIT_BITS) : 0;
  return {pairs, static_cast<int>(passes), 0, tote_divide_up(pairs.count, kernels_for(pairs).tile)};
}

/* Returns the bytes of workspace that a sort uses. */
static int64_t workspace_bytes_for(const radix_args &s) {
  return int64_t{sizeof(sort_counters)} + s.passes * s.tiles * BINS * int64_t{sizeof(unsigned)};
}

tote_status tote_gpu_size_pairs(int64_t count, int64_t largest, tote_pairs *pairs) {
  if (count > INT32_MAX)
    return tote_core->fail(TOTE_INVALID_ARGUMENT,
                           "the call has %lld entries, and a GPU takes at most 2^31 - 1; split it",
                           static_cast<long long>(count));
  *pairs = {{}, {}, count, tote_bit_count(tote_max(largest, 0)), nullptr, 0};
  pairs->workspace_bytes = workspace_bytes_for(plan_sort(*pairs));
  return TOTE_OK;
}

tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs) {
  radix_args s = plan_sort(*pairs);
  if (!s.passes) return TOTE_OK;
  const sort_kernels kernels = kernels_for(*pairs);
  TOTE_TRY(tote_gpu_zero(context, pairs->workspace, workspace_bytes_for(s)));
  const int64_t resident = COUNTING_BLOCKS * tote_gpu_of(context)->multiprocessors;
  TOTE_TRY(tote_launch(context, kernels.count, tote_min(s.tiles, resident), s));
  for (; s.pass < s.passes; s.pass++) {
    TOTE_TRY(tote_launch(context, kernels.sort, s.tiles, s));
    std::swap(s.pairs.keys[0], s.pairs.keys[1]);
    std::swap(s.pairs.values[0], s.pairs.values[1]);
  }
  *pairs = s.pairs;
  return TOTE_OK;
}

/* This file wraps the real platform.h, so that each shuffle, vote and sync records its line in the
 * source. The emulator compares those to find divergent lanes. A return address would not do: a
 * CPU's compiler copies and merges calls. */
#ifndef TOTE_SIMT_PLATFORM_H
#define TOTE_SIMT_PLATFORM_H

#include_next "gpu/platform/platform.h"

namespace simt {

/* Records a call's site, and makes the call. The arguments may hold such calls of their own, so the
 * site is recorded after they are evaluated. */
template <typename Function, typename... Arguments>
auto call_at(const char *site, int lanes, Function function, Arguments... arguments) {
  call = {site, lanes};
  return function(arguments..., lanes);
}

} // namespace simt

#define SIMT_FOR(function, x) function<std::decay_t<decltype(x)>>
#define tote_shuffle(x, source, lanes)                                                             \
  simt::call_at(SIMT_HERE, lanes, SIMT_FOR(tote_shuffle, x), x, source)
#define tote_shuffle_xor(x, mask, lanes)                                                           \
  simt::call_at(SIMT_HERE, lanes, SIMT_FOR(tote_shuffle_xor, x), x, mask)
#define tote_ballot(predicate, lanes) simt::call_at(SIMT_HERE, lanes, tote_ballot, predicate)
#define tote_sync_subwarp(lanes) simt::call_at(SIMT_HERE, lanes, tote_sync_subwarp)

#endif

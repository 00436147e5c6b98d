// Carries out copyAsync and circularBuffer. It follows vectorize, since only wide copies can be
// asynchronous, and comes before barriers, which must stand between a wait and other threads'
// reads.
//
//   for i < n:                  for s < 2: X[s] = async load(s); await(2)
//     X = load(i)       =>      for i < n:
//     use(X)                      X[(i + 2) % 3] = async load(i + 2); await(2)
//                                 use(X[i % 3])
//
// The buffer is allocated ahead of the loop, so it stays alive while its copies are in flight.
// Registers cannot be indexed by the iteration, so each slot is an array, and all move up by one.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void prefetch(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright

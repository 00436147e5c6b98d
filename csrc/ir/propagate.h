// Scheduling many tensors after one reference.
#pragma once

#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

// Gives the tensors connected to `reference` (all, or only `selected`) its splits, merges and
// order, as far as their axes correspond. What they had before is dropped.
void transformAllLike(TensorView* reference, const std::vector<TensorView*>& selected = {});

// Binds corresponding loop axes as `reference` does. Vector axes are left alone: they describe one
// tensor's accesses.
void parallelizeAllLike(TensorView* reference, const std::vector<TensorView*>& selected = {});

// Gives `producer` the first `position` loops of `consumer`, which reads it, keeping those of its
// own transforms that agree. Returns how many of the producer's loop axes they make.
size_t replayOnProducer(Operation& producer, const Operation& consumer, size_t position);

}  // namespace fusewright

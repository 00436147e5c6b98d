// Scheduling many tensors after one reference.
#pragma once

#include <functional>
#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

// Gives the tensors connected to `reference` (all, or only `selected`) its splits, merges and
// order, as far as their axes correspond. Earlier transforms that disagree are dropped.
void transformAllLike(TensorView* reference, const std::vector<TensorView*>& selected = {});

// Binds corresponding loop axes as `reference` does. Vector axes are left alone: they describe one
// tensor's accesses.
void parallelizeAllLike(TensorView* reference, const std::vector<TensorView*>& selected = {});

// Visits each loop axis, of any operation, that corresponds to one of `reference`.
void forEachCounterpart(
    TensorView* reference,
    const std::function<void(Operation&, size_t position, size_t reference_position)>& visit);

}  // namespace fusewright

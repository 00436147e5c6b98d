// What an allocation domain means in global memory. TensorView::setAllocationDomain is defined
// here.
#pragma once

#include "ir/tensor_view.h"

namespace fusewright {

// The dense strides, by logical axis, of a tensor whose `axes` lie in this order. Throws a
// ScheduleError if they do not come to an order of its logical axes.
std::vector<Expr> allocationStrides(const TensorView* tensor, const Axes& axes);

}  // namespace fusewright

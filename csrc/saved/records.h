// Between a plan and its record in a file.
#pragma once

#include "saved/format.h"

namespace fusewright::saved {

// Without its code and its memory plan. `may_overflow` if its sizes can differ from call to call.
KernelRecord recordOf(const kir::Kernel& kernel, const CudaSource& source, bool may_overflow);
// A kernel that can be launched. Its body only shows its indices, and whether it has a grid
// barrier.
kir::Kernel kernelOf(const KernelRecord& record, const Target& target);

// Without its memory plan.
PlanRecord recordOf(const RangePlan& range, const std::function<size_t(size_t step)>& kernel_of);
RangePlan planOf(const PlanRecord& record,
                 const std::vector<std::shared_ptr<const kir::Kernel>>& kernels);

}  // namespace fusewright::saved

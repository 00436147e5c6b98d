// How the passes that plan barriers put them into a kernel.
#pragma once

#include <vector>

#include "device_lower/analysis/outline.h"

namespace fusewright {

// Leaves one statement under each guard, so that a barrier can go between any two. Branches that
// hold a barrier are uniform, and stay.
void openBranches(kir::Body& body);

// Inserts them, and numbers the kernel anew.
void insertPlanned(kir::Kernel& kernel, const std::vector<PlannedBarrier>& planned);

}  // namespace fusewright

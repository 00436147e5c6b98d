// Kernel IR as text, for dumps and error reports.
#pragma once

#include <string>

#include "kernel_ir/kernel.h"

namespace fusewright::kir {

// One line; for a loop or a branch, its heading.
std::string toString(const Stmt& stmt, const Kernel& kernel);
// The whole kernel, with positions where they are set.
std::string toString(const Kernel& kernel);

}  // namespace fusewright::kir

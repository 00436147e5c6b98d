// A saved program in words.
#pragma once

#include "saved/format.h"

namespace fusewright::saved {

std::string describe(const ProgramRecord& program);

// For arguments that suit the signature, and none of the target's plans.
std::string whyNoPlanFits(const ProgramRecord& program, const TargetRecord& target,
                          const Bindings& bindings);

}  // namespace fusewright::saved

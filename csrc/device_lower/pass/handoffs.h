// Passes shared buffers from the role that writes them to the role that reads them. Each slot gets
// two mbarriers, and each role counts the slots that it has taken, across all the loops around.
//
//   writer: await empty[slot]; fill the slot; arrive at full[slot]
//   reader: await full[slot];  read the slot; arrive at empty[slot]
//
// The statements stay in one list, in an order in which they could run one after another, so the
// roles cannot deadlock. Later passes need no barrier between two roles.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void insertHandoffs(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright

// A segment's matrix product, as tiles in the emitted fusion.
#pragma once

#include "scheduler/emitted_interface.h"

namespace fusewright {

// Gives the product with the segment's axes, not yet scheduled.
TensorView* defineProduct(EmittedInterface& interface, const Segment& segment,
                          const Schedule& schedule, const Segment::Node& node);

}  // namespace fusewright

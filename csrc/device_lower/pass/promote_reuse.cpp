#include "device_lower/pass/promote_reuse.h"

#include "device_lower/analysis/promotion.h"
#include "device_lower/pass/barrier_edits.h"

namespace fusewright {

void insertPromotedBarriers(kir::Kernel& kernel, PassContext& /*context*/) {
  insertPlanned(kernel, promotedBarriers(Outline(kernel)));
}

}  // namespace fusewright

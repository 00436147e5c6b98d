// Edits that circular buffers need, whether they stay in one role or pass between two.
#pragma once

#include "kernel_ir/kernel.h"

namespace fusewright {

bool writesTo(const kir::Stmt& stmt, kir::BufferId buffer);
// Each access of `from` goes to `to`, and `distance` elements further.
void redirect(kir::Body& body, kir::BufferId from, kir::BufferId to, const Expr& distance);
// Grows the buffer to its stages, and gives the elements from one slot to the next.
Expr makeRoomForSlots(kir::Buffer& buffer);

kir::BufferId addMbarriers(kir::Kernel& kernel, std::string name, int64_t count);
// How many the statements issue each time that they run.
int64_t bulkCopiesIn(const kir::Body& body);
void signalAt(kir::Body& copies, const kir::Access& signal);

// By anything but GroupMma.
bool isUsedOutsideProducts(kir::BufferId buffer, const kir::Body& body);

// If `stmt` of a loop's `body` ends in products that read only `slotted` buffers, lets them run on
// into the next iteration, and adds their last wait to `after_loop`. The slot that may then be
// refilled is that of the iteration before.
bool letProductsOverlap(const kir::Body& body, kir::Stmt& stmt,
                        const std::vector<kir::BufferId>& slotted, kir::Body& after_loop);

}  // namespace fusewright

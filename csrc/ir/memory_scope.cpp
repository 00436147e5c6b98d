#include "ir/memory_scope.h"

#include "base/text.h"
#include "ir/accommodation.h"
#include "ir/loop_nests.h"
#include "ir/step_loops.h"

namespace fusewright {

void inferMemoryTypes(Fusion& fusion) {
  duplicateForEachWidth(fusion);
  const LoopNests nests = LoopNests::ofSchedule(fusion);
  for (const Operation* producer : nests.operations()) {
    for (const LoopNests::Use& use : nests.usesOf(producer)) {
      TensorView* tensor = use.read.tensor;
      const std::optional<LoopNests::Exchange> exchange = nests.exchangeOf(use);
      if (!exchange || isAsVisibleAs(tensor->getMemoryType(), exchange->needs)) continue;
      tensor->setMemoryType(exchange->needs);
      tensor->setMemoryNote(str(use.reader->outputs[0]->name(), " reads its ",
                                describeAxis(*producer, exchange->axis), " across ",
                                isBlock(exchange->type) ? "blocks" : "threads"));
    }
  }
  for (const Operation* carry : nests.operations()) {
    if (carry->kind != Operation::Kind::Carry) continue;
    TensorView* narrower = stateOf(*carry);
    TensorView* wider = carry->outputs[0];
    if (!isAsVisibleAs(wider->getMemoryType(), narrower->getMemoryType()))
      std::swap(narrower, wider);
    narrower->setMemoryType(wider->getMemoryType())->setMemoryNote(wider->memoryNote());
  }
}

}  // namespace fusewright

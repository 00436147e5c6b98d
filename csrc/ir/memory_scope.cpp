#include "ir/memory_scope.h"

#include "base/text.h"
#include "ir/loop_nests.h"

namespace fusewright {

void inferMemoryTypes(Fusion& fusion) {
  const LoopNests nests = LoopNests::ofSchedule(fusion);
  for (const Operation* producer : nests.operations()) {
    for (const LoopNests::Use& use : nests.usesOf(producer)) {
      TensorView* tensor = use.read.tensor;
      const std::optional<LoopNests::Exchange> exchange = nests.exchangeOf(use);
      if (!exchange || exchange->needs <= tensor->getMemoryType()) continue;
      tensor->setMemoryType(exchange->needs);
      tensor->setMemoryNote(str(use.reader->outputs[0]->name(), " reads its ",
                                describeAxis(*producer, exchange->axis), " across ",
                                isBlock(exchange->type) ? "blocks" : "threads"));
    }
  }
}

}  // namespace fusewright

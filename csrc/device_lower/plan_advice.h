// Why a memory plan is as it is, and what would make it smaller or faster. The dump and the page
// show all of this.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device_lower/memory_plan.h"
#include "ir/fusion.h"

namespace fusewright {

struct WhyNot {
  enum class Cause : uint8_t {
    None,          // they do share bytes
    OtherMemory,   // they lie in different memories, or in global memory
    BothLive,      // at `position`
    NeedsBarrier,  // ahead of `position`, since an element would change threads or Stack asks for
                   // one
    NoAlias,       // registers that differ in size, or that cannot take turns
    NotChosen,     // it would be safe, but the allocator did not
  };

  std::string first;  // the names of the two, the one that is written first leading
  std::string second;
  Cause cause;
  int position = -1;
  std::string reason;  // a sentence, with labels
};

// By name or label. Throws if the plan has no such buffer.
WhyNot whyNot(const MemoryPlan& plan, std::string_view a, std::string_view b);
inline std::string toString(const WhyNot& answer) { return answer.reason; }
// For the pairs that share no bytes among the `most` largest buffers in `memory`.
std::vector<WhyNot> whyNotAmong(const MemoryPlan& plan, MemoryType memory, size_t most);

// A sentence for each promoteReuse that saved no bytes, which says why.
std::vector<std::string> idlePromotions(const MemoryPlan& plan);

// One schedule primitive, and what lowering gave with it.
struct ScheduleChange {
  enum class Kind : uint8_t {
    PromoteReuse,
    TrimStorage,
    InlineAt,
    CircularBuffer,
    ToRegisters,
    Fold,
    PadStorage,
    SwizzleStorage,
  };

  Kind kind;
  std::vector<size_t> tensors;  // by id
  std::vector<int64_t> arguments;
  std::string text;  // a sentence, with labels
  int64_t shared_bytes = 0;
  int64_t barriers = 0;
  int bank_conflict_ways = 1;  // the worst that is left on these tensors

  // To the fusion that was lowered, or to a copy.
  void applyTo(Fusion& fusion) const;
};

// Both lower the schedule again for each change, and give none for an automatic kernel.
// The change of each kind that lowers the peak most, the best first.
std::vector<ScheduleChange> changesForPeak(const MemoryPlan& plan);
// For each tensor with a bank conflict, the padding or swizzle that removes it, or else lessens it.
std::vector<ScheduleChange> changesForConflicts(const MemoryPlan& plan);

}  // namespace fusewright

#include "device_lower/pass/collectives.h"

#include <algorithm>
#include <utility>

#include "device_lower/pass/collective_phases.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// Holds collectives back until something needs their results. Those that wait together go through
// their phases in step, and so share barriers.
class Interleaver {
 public:
  explicit Interleaver(kir::Kernel& kernel) : kernel_(kernel) {}

  kir::Body expand(kir::Body body) {
    for (kir::Stmt& stmt : body) {
      if (const auto* collective = stmt.as<kir::Collective>()) {
        hold(*collective);
        continue;
      }
      if (kir::hasEffect(stmt, [&](const kir::Effect& effect) { return mustWait(effect); }))
        release();
      result_.push_back(std::move(stmt));
    }
    release();
    return std::move(result_);
  }

 private:
  // Passing a write to shared memory could keep buffers from sharing their bytes.
  bool mustWait(const kir::Effect& effect) const {
    return std::ranges::count(held_, effect.access.buffer) > 0 ||
           (effect.writes && kernel_.buffers[effect.access.buffer].memory != MemoryType::Local);
  }

  void hold(const kir::Collective& collective) {
    auto [phases, bytes] = phasesOf(kernel_, collective);
    if (scratch_bytes_ + bytes > kMostScratchBytes * 3 / 2) release();
    scratch_bytes_ += bytes;
    held_.insert(held_.end(), collective.buffers.begin(), collective.buffers.end());
    phases_.resize(std::max(phases_.size(), phases.size()));
    for (size_t i = 0; i < phases.size(); ++i) kir::append(phases_[i], std::move(phases[i]));
  }

  void release() {
    for (kir::Body& phase : std::exchange(phases_, {})) kir::append(result_, std::move(phase));
    held_.clear();
    scratch_bytes_ = 0;
  }

  kir::Kernel& kernel_;
  kir::Body result_;
  std::vector<kir::Body> phases_;
  std::vector<kir::BufferId> held_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

void expandCollectives(kir::Kernel& kernel, PassContext& /*context*/) {
  kir::forEachBody(kernel.body,
                   [&](kir::Body& body) { body = Interleaver(kernel).expand(std::move(body)); });
}

}  // namespace fusewright

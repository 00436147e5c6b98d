// Lets a function take a fusion by reference or, as nvFuser's do, by pointer.
#pragma once

#include "base/error.h"
#include "ir/fusion.h"

namespace fusewright {

class FusionRef {
 public:
  FusionRef(const Fusion& fusion) : fusion_(&fusion) {}
  FusionRef(const Fusion* fusion) : fusion_(fusion) {
    FW_CHECK(fusion != nullptr, "the fusion is a null pointer");
  }

  const Fusion& operator*() const { return *fusion_; }
  const Fusion* operator->() const { return fusion_; }

 private:
  const Fusion* fusion_;
};

}  // namespace fusewright

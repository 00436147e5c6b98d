// The arguments for each combination of the sizes that a program is saved for, the largest first.
#pragma once

#include "saved/save.h"

namespace fusewright::saved {

class SizeGrid {
 public:
  // Adds the ranges to the signature's requirements, and keeps references to it and to `example`.
  SizeGrid(Signature& signature, const Arguments& example, const std::vector<SizeRange>& ranges);

  int64_t count() const { return count_; }
  // Empty if the fusion refuses those sizes, as a reshape may.
  std::optional<std::pair<Arguments, Bindings>> at(int64_t number) const;

 private:
  struct Axis {
    Expr size;
    int64_t most;
    int64_t count;
  };

  Argument resized(size_t number, const Bindings& bindings) const;

  const Signature& signature_;
  const Arguments& example_;
  Bindings bindings_;
  std::vector<Axis> axes_;
  int64_t count_ = 1;
};

}  // namespace fusewright::saved

// Tuples of values, and the arithmetic of each Combiner on them.
#pragma once

#include <vector>

#include "kernel_ir/kernel.h"

namespace fusewright::kir {

// Element `index` of each buffer.
std::vector<Value> loadTuple(const Kernel& kernel, const std::vector<BufferId>& buffers,
                             const Expr& index, const Guard& guard = {});
Stmt storeTuple(const std::vector<BufferId>& buffers, const Expr& index, std::vector<Value> tuple);

// The tuple that results from folding `next` into `total`.
std::vector<Value> combine(Combiner combiner, const std::vector<Value>& total,
                           const std::vector<Value>& next, bool approximate);

// The same, for two threads that exchange tuples and must get the same bits.
std::vector<Value> combineAlike(Combiner combiner, std::vector<Value> own, std::vector<Value> other,
                                bool approximate);

// 1 / count, for Welford.
Value shareOf(const Value& count);
// What MaxSum counts exponents from: the maximum, or 0 while there is none.
Value pivotOf(const Value& maximum);
// exp(x - pivot)
Value weightOf(const Value& x, const Value& pivot);

}  // namespace fusewright::kir

// The one table of combiners: how a reduction folds tuples together.
//
//   FW_COMBINER(Enumerator, name, merge, order, Result, identity of each component...)
//
// `merge` gives the graph of values that folds one tuple into another. Where swapping the two could
// change a bit of its result, `order` sorts them first. Both are in kernel_ir/combiners.cpp.

FW_COMBINER(Sum, sum, mergeSum, nullptr, Total, Zero)
FW_COMBINER(Product, prod, mergeBy<Opcode::Mul>, nullptr, Total, One)
FW_COMBINER(Max, max, mergeExtreme<Opcode::Maximum>, nullptr, Extreme, Lowest)
FW_COMBINER(Min, min, mergeExtreme<Opcode::Minimum>, nullptr, Extreme, Highest)
// (mean, sum of squared deviations, count)
FW_COMBINER(Welford, welford, mergeWelford, orderWelford, Total, Zero, Zero, Zero)
// (max, sum of exp(x - max)); the sum is 0 where the max is -infinity
FW_COMBINER(MaxSum, maxsum, mergeMaxSum, nullptr, Extreme, Lowest, Zero)
// (value, int64 position): NaN wins, and the lowest position breaks a tie
FW_COMBINER(ArgMax, argmax, mergeArg<Opcode::Gt>, nullptr, Position, Lowest, Highest)
FW_COMBINER(ArgMin, argmin, mergeArg<Opcode::Lt>, nullptr, Position, Highest, Highest)

#undef FW_COMBINER

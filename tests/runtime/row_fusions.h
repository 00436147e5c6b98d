// Fusions whose kernels depend on what the GPU offers.
#pragma once

#include <fusewright.h>

namespace fusewright::test {

// Of a matrix. A few long rows take a grid barrier.
inline Fusion rowSums() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(2);
  fusion.addInput(x);
  fusion.addOutput(sum(x, {1}));
  return fusion;
}

// Of a matrix. Rows of 256 KB take a cluster.
inline Fusion rowSoftmax() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(2);
  fusion.addInput(x);
  fusion.addOutput(softmax(x, 1));
  return fusion;
}

// Scheduled by hand: each of the blocks sums a row of a matrix of [blocks, 32], and they meet at a
// grid barrier or as a cluster.
inline Fusion sumAcrossBlocks(int64_t blocks, bool as_cluster = false) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({blocks, 32});
  fusion.addInput(x);
  TensorView* total = sum(x, {0, 1});
  fusion.addOutput(total);
  total->axis(0)->parallelize(ParallelType::BIDx);
  total->axis(1)->parallelize(ParallelType::TIDx);
  if (as_cluster) fusion.setCluster(ParallelType::BIDx);
  return fusion;
}

// Of odd length, so that it is not divided between two kernels.
inline const Shape kLongRow = {1, (1 << 22) + 1};
inline const Shape kWideRows = {4, 1 << 16};

}  // namespace fusewright::test

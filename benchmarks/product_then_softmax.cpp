// A batched matrix product and a softmax of its rows, in one kernel and in two.
//
// Fusing saves a trip through memory, but a block must then hold whole rows of the product in
// shared memory, which leaves fewer and hungrier blocks.

#include <fusewright.h>

#include <cstdio>

#include "support/fusion_sweep.h"

namespace fusewright {
namespace {

TensorView* twoStages(Fusion& fusion) {
  TensorView* queries = makeContigTensor(3, DataType::Half);
  TensorView* keys = makeContigTensor(3, DataType::Half);
  fusion.addInput(queries);
  fusion.addInput(keys);
  TensorView* scores = matmul(queries, transpose(keys));
  fusion.addOutput(softmax(mul(scores, 0.0625), 2));
  return scores;
}

bool runSweep() {
  constexpr int64_t kRows = 128;
  const int64_t sms = currentTarget().sm_count;
  timing::FusionSweep sweep(twoStages, int64_t{1} << 29, DataType::Half);
  for (const int64_t columns : {128, 256}) {
    for (const int64_t depth : {128, 512}) {
      for (const int64_t batches : {sms / 16, sms / 4, sms, 4 * sms, 16 * sms})
        sweep.measure({{batches, kRows, depth}, {batches, columns, depth}});
    }
  }
  return sweep.summarize();
}

}  // namespace
}  // namespace fusewright

int main() {
  if (fusewright::gpuAvailable()) return fusewright::runSweep() ? 0 : 1;
  std::puts("This benchmark needs a GPU.");
  return 0;
}

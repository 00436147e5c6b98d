// When do two kernels beat one, and does the cost model know?
//
// The first stage is pointwise arithmetic, which can spread over the whole GPU. The second is a
// softmax, which wants a block for each row and that row on chip. Fusing saves a trip through
// memory, but confines the arithmetic to the softmax's few and hungry blocks.

#include <fusewright.h>

#include <cstdio>

#include "support/fusion_sweep.h"

namespace fusewright {
namespace {

TensorView* twoStages(Fusion& fusion) {
  TensorView* x = makeContigTensor(2);
  fusion.addInput(x);
  TensorView* scores = x;
  for (int i = 0; i < 2; ++i) scores = add(erf(scores), tanh(mul(scores, x)));
  fusion.addOutput(softmax(scores, 1));
  return scores;
}

bool runSweep() {
  const Target target = currentTarget();
  const int64_t sms = target.sm_count;
  // The widest row that leaves the reductions room for their scratch.
  const int64_t widest = (target.shared_bytes_per_block / 4096 - 1) * 1024;
  const Shape widths = {1024, 8192, 16384, 24576, 40960, widest};
  const Shape row_counts = {sms / 16, sms / 4, sms / 2 + 4, sms, sms + 4, 2 * sms + 4, 16 * sms};

  timing::FusionSweep sweep(twoStages, row_counts.back() * widest, DataType::Float);
  for (const int64_t width : widths) {
    if (width > widest) continue;
    for (const int64_t rows : row_counts) sweep.measure({{std::max<int64_t>(rows, 2), width}});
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

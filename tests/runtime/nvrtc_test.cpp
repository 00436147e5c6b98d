#include "runtime/nvrtc.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace fusewright::test {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

constexpr const char* kHoldsEightyValues = R"(
extern "C" __global__ void reverse(volatile float* x) {
  float held[80];
#pragma unroll
  for (int i = 0; i < 80; ++i) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < 80; ++i) x[i] = held[79 - i];
})";

TEST(Nvrtc, ReportsRegistersAndSpills) {
  const CudaBinary roomy = compileCuda(kHoldsEightyValues, 90);
  EXPECT_THAT(roomy.cubin, StartsWith("\177ELF"));
  EXPECT_GE(roomy.registers, 80);
  EXPECT_EQ(roomy.spilled_bytes, 0);
  const CudaBinary tight = compileCuda(kHoldsEightyValues, 90, 32);
  EXPECT_LE(tight.registers, 32);
  EXPECT_GT(tight.spilled_bytes, 0);
  EXPECT_GT(tight.stack_bytes, 0);
}

TEST(Nvrtc, ACachedBinaryIsForItsOwnArchitecture) {
  const CudaBinary first = compileCuda(kHoldsEightyValues, 80);
  EXPECT_NE(compileCuda(kHoldsEightyValues, 90).cubin, first.cubin);
  const CudaBinary again = compileCuda(kHoldsEightyValues, 80);
  EXPECT_EQ(again.cubin, first.cubin);
  EXPECT_EQ(again.registers, first.registers);
}

TEST(Nvrtc, FailuresComeWithTheirCause) {
  EXPECT_THAT([] { compileCuda("__global__ void f() { undeclared(); }", 90); },
              ThrowsMessage<Error>(HasSubstr("\"undeclared\" is undefined")));
  EXPECT_THAT([] { compileCuda(kHoldsEightyValues, 7); },
              ThrowsMessage<Error>(HasSubstr("knows this GPU")));
}

}  // namespace
}  // namespace fusewright::test

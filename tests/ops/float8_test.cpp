// The 8-bit floats, against literal values.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;

class Float8 : public AutomaticTest {
 protected:
  TensorView* rounded(DataType type, const Values& values) {
    return castOp(Float, castOp(type, list(values)));
  }
};

TEST_F(Float8, RoundsToEvenAndOverflowsAsEagerDoes) {
  const Values values = {-0.0, 0x1p-10, 0x3p-10, 17, 19, -464, 465, 61439, 61440, kInf, kNan};
  expectValues(rounded(Float8_e4m3fn, values),
               {-0.0, 0, 0x1p-8, 16, 20, -448, kNan, kNan, kNan, kNan, kNan});
  expectValues(rounded(Float8_e5m2, values),
               {-0.0, 0x1p-10, 0x3p-10, 16, 20, -448, 448, 57344, kInf, kInf, kNan});
  expectValues(rounded(Float8_e8m0fnu, {0, 1.4, 1.5, -4, kInf}), {0x1p-127, 1, 2, 4, kNan});
}

// On a GPU this division takes a shorter way, which must give the same bits.
TEST_F(Float8, QuotientsRoundAsExactOnesDo) {
  TensorView* special =
      list({0, -0.0, 0x1p-149, -0x3p-140, 0x1p-126, 1, -3, 0x1.fp127, kInf, kNan});
  TensorView* many = castOp(Float, randomInput({300}, BFloat16));
  for (const DataType type : {Float8_e4m3fn, Float8_e5m2}) {
    for (TensorView* x : {special, many}) {
      TensorView* divisor = unsqueeze(x == many ? div(x, 448) : x, 1);
      const Tensor exact = compute(div(x, divisor));
      expectValues(castOp(type, div(x, divisor)),
                   Tensor::fromValues(exact.sizes(), exact.values(), type).values());
    }
  }
}

}  // namespace
}  // namespace fusewright::test

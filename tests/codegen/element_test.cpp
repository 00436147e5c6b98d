// Every opcode, cast and kind of constant, for every type, on awkward values.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "base/data_type.h"
#include "base/text.h"
#include "codegen/kernel_builder.h"
#include "codegen/opcode_values.h"
#include "runtime/device.h"
#include "simulator/simulator.h"

namespace fusewright::test {
namespace {

using namespace kir;
using enum DataType;

constexpr std::array kAllTypes = {Bool,          UInt8,       Int8,          Int16, Int32,
                                  Int64,         Half,        BFloat16,      Float, Double,
                                  Float8_e4m3fn, Float8_e5m2, Float8_e8m0fnu};
constexpr std::array kAllOpcodes = {
#define FW_OPCODE(Op, ...) Opcode::Op,
#include "base/opcodes.inc"
};

std::vector<Number> awkwardValues() {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Number> values;
  // The last two round differently if they pass through another type on their way.
  for (const double real :
       {0.0,       -0.0,       0.1,          0.5,          -1.5,
        2.5,       300.7,      -70000.3,     65519.0,      3e9,
        -1e19,     1e-6,       1e-40,        1e300,        5e-324,
        kInfinity, -kInfinity, std::nan(""), 7.038531e-26, 1 + 0x1p-8 + 0x1p-30}) {
    values.emplace_back(real);
  }
  for (const int64_t integer :
       std::initializer_list<int64_t>{1, -1, 2, 3, -7, 64, -128, 256, INT32_MIN, INT64_MIN,
                                      INT64_MAX, (int64_t{1} << 60) + (int64_t{1} << 36) + 1}) {
    values.emplace_back(integer);
  }
  return values;
}

bool isDefined(Opcode opcode, DataType type) {
  switch (info(opcode).typing) {
    case Typing::Numeric: return type != Bool;
    case Typing::Real: return isFloating(type);
    case Typing::Bits: return !isFloating(type);
    case Typing::Bitcast:
      return sizeOf(type) >= 4 && isFloating(type) == (opcode == Opcode::ToBits);
    default: return true;
  }
}

bool isClose(const Number& got, const Number& wanted, double relative, double absolute) {
  if (identical(got, wanted)) return true;
  const double error = std::fabs(toDouble(got) - toDouble(wanted));
  return std::holds_alternative<double>(wanted) && std::isfinite(error) && error > 0 &&
         error <= relative * std::fabs(toDouble(wanted)) + absolute;
}

// How far a real result may be off.
struct Closeness {
  double relative = 0;
  double absolute = 0;
};

// Each opcode that the type has, with a block for each position of the operands.
class OpcodeKernel {
 public:
  OpcodeKernel(const std::array<std::vector<Number>, 3>& operands, DataType type, bool approximate,
               const std::vector<Opcode>& left_out = {})
      : builder_(1, operands[0].size()) {
    std::vector<Value> all;
    for (const std::vector<Number>& values : operands) {
      arguments_.emplace_back(tensorOf(values, type));
      all.push_back(builder_.read(builder_.input(values.size(), type), builder_.block));
    }
    for (const Opcode opcode : kAllOpcodes) {
      if (!isDefined(opcode, type) || std::ranges::count(left_out, opcode) > 0) continue;
      std::vector<Value> taken(all.begin(), all.begin() + info(opcode).arity);
      if (opcode == Opcode::Where) taken[0] = cast(taken[0], Bool);
      const Value result = apply(opcode, taken, approximate);
      builder_.add(
          assign({builder_.output(operands[0].size(), result->dtype), builder_.block}, result));
      opcodes_.push_back(opcode);
    }
  }

  std::vector<Tensor> simulated() const { return simulate(builder_.kernel, arguments_); }

  // `wanted` gives an output's element from the output's number, its opcode and the position.
  void expect(const std::function<Number(size_t, Opcode, int64_t)>& wanted,
              const Closeness& closeness) const {
    const std::vector<Tensor> results = builder_.run(arguments_);
    for (size_t i = 0; i < opcodes_.size(); ++i) {
      for (int64_t at = 0; at < results[i].numel(); ++at) {
        const Number got = results[i].get(at);
        const Number right = castNumber(wanted(i, opcodes_[i], at), results[i].dtype());
        // Which zero is the larger is open.
        const bool is_extreme = opcodes_[i] == Opcode::Maximum || opcodes_[i] == Opcode::Minimum;
        // As in eager's GELU, it comes from 1 + erf, so its tail has the error of a larger number.
        const double of_tail = opcodes_[i] == Opcode::NormalCdf ? closeness.relative / 16 : 0;
        if (isClose(got, right, closeness.relative, closeness.absolute + of_tail) ||
            (is_extreme && got == right))
          continue;
        const Tensor& a = arguments_[0].tensor();
        ADD_FAILURE() << str(opcodes_[i], " of ", a.dtype(), " ", a.get(at), " and ",
                             arguments_[1].tensor().get(at), " is ", got, ", not ", right);
        break;
      }
    }
  }

 private:
  KernelBuilder builder_;
  Arguments arguments_;
  std::vector<Opcode> opcodes_;
};

void expectLiterals(const literals::OpcodeValues& table, DataType type, bool approximate,
                    const Closeness& closeness) {
  const auto number = [&](double value) {
    return isFloating(type) ? Number(value) : Number(static_cast<int64_t>(value));
  };
  std::array<std::vector<Number>, 3> operands;
  for (size_t i = 0; i < operands.size(); ++i)
    std::ranges::transform(table.operands.at(i), std::back_inserter(operands.at(i)), number);
  // One table cannot serve each width for these, so the tests of the operations have their values.
  OpcodeKernel(operands, type, approximate, {Opcode::ToBits, Opcode::FromBits, Opcode::Nextafter})
      .expect([&](size_t, Opcode opcode,
                  int64_t at) { return number(table.results.at(opcode).at(at)); },
              closeness);
}

// On every pair of awkward values.
void expectGpuLikeSimulator(DataType type, bool approximate, const Closeness& closeness) {
  const std::vector<Number> values = awkwardValues();
  std::array<std::vector<Number>, 3> operands;
  for (size_t j = 0; j < values.size(); ++j) {
    for (size_t i = 0; i < values.size(); ++i) {
      operands[0].push_back(values[i]);
      operands[1].push_back(values[j]);
      operands[2].push_back(values[(i + j) % values.size()]);
    }
  }
  const OpcodeKernel kernel(operands, type, approximate);
  const std::vector<Tensor> simulated = kernel.simulated();
  if (!gpuAvailable()) return;  // the sanitizers have still seen the simulator's run
  kernel.expect([&](size_t i, Opcode, int64_t at) { return simulated[i].get(at); }, closeness);
}

void checkOpcodes(const literals::OpcodeValues& table, DataType type, bool approximate = false,
                  const Closeness& closeness = {}) {
  expectLiterals(table, type, approximate, closeness);
  expectGpuLikeSimulator(type, approximate, closeness);
}

TEST(CudaElements, IntegerOpcodesGiveTheirLiteralValues) {
  checkOpcodes(literals::kBools, Bool);
  checkOpcodes(literals::kBytes, UInt8);
  for (const DataType type : {Int8, Int16, Int32, Int64})
    checkOpcodes(literals::kSignedIntegers, type);
}

TEST(CudaElements, RealOpcodesGiveTheirLiteralValues) {
  checkOpcodes(literals::kReals, Float, false, {2e-6, 1e-44});
  checkOpcodes(literals::kReals, Double, false, {4e-15, 1e-322});
}

TEST(CudaElements, ApproximateOpcodesAreCloseEnoughForSixteenBits) {
  checkOpcodes(literals::kReals, Float, true, {2e-5, 2e-38});
}

TEST(CudaElements, CastsFollowCastNumber) {
  const std::vector<Number> values = awkwardValues();
  const int64_t n = std::ssize(values);
  for (const int width : {1, 2}) {
    KernelBuilder k(n / width);
    Arguments inputs;
    for (const DataType from : kAllTypes) {
      const BufferId x = k.input(n, from);
      inputs.emplace_back(tensorOf(values, from));
      for (const DataType to : kAllTypes) {
        k.add(k.copy(k.output(n, to), k.thread * width, x, k.thread * width, width));
      }
    }
    const std::vector<Tensor> results = k.run(inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& input = inputs[i / kAllTypes.size()].tensor();
      for (int64_t at = 0; at < n; ++at) {
        EXPECT_TRUE(identical(results[i].get(at), castNumber(input.get(at), results[i].dtype())))
            << str(input.dtype(), " ", input.get(at), " became ", results[i].dtype(), " ",
                   results[i].get(at), " at width ", width);
      }
    }
  }
}

TEST(CudaElements, ConstantsAreExact) {
  const std::vector<Number> values = awkwardValues();
  KernelBuilder k(1);
  for (const DataType type : kAllTypes) {
    const BufferId y = k.output(values.size(), type);
    for (size_t i = 0; i < values.size(); ++i) k.add(assign({y, i}, constant(values[i], type)));
  }
  for (const Tensor& result : k.run({})) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      EXPECT_TRUE(identical(result.get(i), castNumber(values[i], result.dtype())))
          << str(result.dtype(), " ", values[i], " became ", result.get(i));
    }
  }
}

TEST(CudaElements, ProductsAreNotContracted) {
  KernelBuilder k(1);
  const BufferId x = k.input(2);
  const Value square = apply(Opcode::Mul, {k.read(x, 0), k.read(x, 0)});
  k.add(assign({k.output(1), 0}, apply(Opcode::Sub, {square, k.read(x, 1)})));
  EXPECT_THAT(k.ptx(), ::testing::HasSubstr("mul.rn.f32"));
  EXPECT_EQ(k.run({Tensor::fromValues({2}, {0.1, 0.1F * 0.1F})})[0].values()[0], 0);
}

TEST(CudaElements, ShufflesMoveEveryType) {
  const std::vector<Number> values = awkwardValues();
  KernelBuilder k(kWarpSize);
  Arguments inputs;
  for (const DataType type : kAllTypes) {
    inputs.emplace_back(tensorOf(values, type));
    const BufferId pair = k.local(2, type);
    k.add(k.copy(pair, 0, k.input(kWarpSize, type), k.thread));
    k.add({Shuffle{{pair, 1}, {pair, 0}, 5}});
    k.add(k.copy(k.output(kWarpSize, type), k.thread, pair, 1));
  }
  const std::vector<Tensor> results = k.run(inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    for (int64_t lane = 0; lane < kWarpSize; ++lane) {
      EXPECT_TRUE(identical(results[i].get(lane), inputs[i].tensor().get(lane ^ 5)))
          << str(kAllTypes.at(i), " in lane ", lane);
    }
  }
}

}  // namespace
}  // namespace fusewright::test

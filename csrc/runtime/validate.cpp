#include "runtime/validate.h"

#include <cmath>
#include <cstring>

#include "runtime/kernel_executor.h"
#include "runtime/tolerance.h"
#include "simulator/reference.h"

namespace fusewright {
namespace {

Tensor hostCopy(const Tensor& tensor) {
  if (!tensor.onHost()) return toHost(tensor);
  Tensor copy = Tensor::emptyStrided(tensor.sizes(), tensor.strides(), tensor.dtype());
  if (tensor.numel() > 0) std::memcpy(copy.data(), tensor.data(), tensor.spanBytes());
  return copy;
}

Shape coordinatesOf(int64_t position, const Shape& sizes) {
  Shape coordinates(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis]) {
    coordinates[axis] = position % sizes[axis];
  }
  return coordinates;
}

// What is wrong with output number `output`, if anything.
std::optional<std::string> findFlaw(const Fusion& fusion, const Arguments& inputs, size_t output,
                                    const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.sizes() != expected.sizes()) {
    return str("it is ", actual, ", but should be ", expected);
  }
  runtime::Tolerance tolerance(fusion, inputs, output, expected);
  for (int64_t i = 0, count = expected.numel(); i < count; ++i) {
    const Number got = actual.get(i);
    const Number wanted = expected.get(i);
    if (got == wanted || (std::isnan(toDouble(got)) && std::isnan(toDouble(wanted)))) continue;
    const double error = std::fabs(toDouble(got) - toDouble(wanted));
    const bool is_rounded = isFloating(expected.dtype()) && std::isfinite(error);
    if (is_rounded && tolerance.allows(i, error)) continue;
    return str("element ", coordinatesOf(i, expected.sizes()), " is ", toString(got),
               ", but should be ", toString(wanted),
               is_rounded ? str(" within ", tolerance.at(i)) : "");
  }
  return std::nullopt;
}

}  // namespace

void testValidate(FusionRef fusion, const std::vector<Tensor>& outputs, const Arguments& inputs,
                  int line, const char* file) {
  const std::string place = file == nullptr ? "" : str(file, ":", line, ": ");
  const Signature signature = fusion->signature();
  FW_CHECK(outputs.size() == signature.outputs.size(), place, "the fusion has ",
           signature.outputs.size(), " outputs, but testValidate got ", outputs.size());
  Arguments host_inputs = inputs;
  for (Argument& input : host_inputs) {
    if (input.isTensor()) input = toHost(input.tensor());
  }
  const std::vector<Tensor> expected = evaluateReference(*fusion, host_inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = str(place, "output ", i, " (", signature.outputs[i].name, ")");
    if (const std::optional<size_t> updated = signature.outputs[i].updates) {
      FW_CHECK(outputs[i].numel() == 0 || outputs[i].data() != inputs[*updated].tensor().data(),
               name, " has overwritten input ", *updated,
               "; give testValidate a copy of that input from before the run");
    }
    if (const auto flaw = findFlaw(*fusion, host_inputs, i, toHost(outputs[i]), expected[i])) {
      throw Error(str(name, " is wrong: ", *flaw));
    }
  }
}

std::vector<Tensor> testValidate(FusionRef fusion, const Arguments& inputs,
                                 const LowerOptions& options) {
  KernelExecutor executor;
  executor.compile(fusion, inputs, options);
  Arguments before = inputs;
  for (const Signature::Output& output : executor.kernel().signature.outputs) {
    if (output.updates) before[*output.updates] = hostCopy(inputs[*output.updates].tensor());
  }
  std::vector<Tensor> outputs = executor.run(inputs);
  testValidate(fusion, outputs, before);
  if (!gpuAvailable()) executor.binary();
  return outputs;
}

}  // namespace fusewright

#include "ops/external.h"

#include "base/error.h"
#include "ops/define.h"

namespace fusewright {

std::vector<TensorView*> external(const std::string& name, size_t id,
                                  const std::vector<TensorView*>& inputs,
                                  const std::vector<ExternalResult>& results) {
  Fusion* fusion =
      inputs.empty() ? FusionGuard::getCurFusion() : nonNull(inputs[0], "external")->fusion();
  Operation call{.kind = Operation::Kind::External,
                 .name = name,
                 .external_id = id,
                 .domain = Domain(fusion, {}, {})};
  for (TensorView* input : inputs) call.operands.push_back({nonNull(input, "external")});
  for (const ExternalResult& result : results) {
    FW_CHECK(result.sizes.size() == result.strides.size(), name, ": a result has ",
             result.sizes.size(), " sizes, but ", result.strides.size(), " strides");
    for (const Expr& size : result.sizes)
      fusion->requireAtMost(0, size, name + ": a size must not be negative");
  }
  TensorView* token = fusion->define(std::move(call), {DataType::Bool})->outputs[0];

  std::vector<TensorView*> tensors;
  for (const auto& [dtype, sizes, strides] : results) {
    Operation result{.kind = Operation::Kind::External,
                     .name = name,
                     .operands = {{token}},
                     .domain = Domain(fusion, sizes, {})};
    fusion->setStrides(tensors.emplace_back(fusion->define(std::move(result), {dtype})->outputs[0]),
                       strides);
  }
  return tensors;
}

}  // namespace fusewright

#include "device_lower/pass/index_type.h"

#include <algorithm>

#include "kernel_ir/launch.h"

namespace fusewright {

void chooseIndexType(kir::Kernel& kernel, PassContext& context) {
  const std::optional<Bindings>& example = context.assumptions.example();
  bool is_known = example.has_value();
  if (!is_known) {
    is_known = kir::symbolsOf(kernel).empty() &&
               std::ranges::all_of(kernel.launch.values,
                                   [](const Expr& dim) { return dim.asConstant().has_value(); });
  }
  kernel.index_type = is_known && kir::indicesFitInt32(kernel, example.value_or(Bindings{}))
                          ? DataType::Int32
                          : DataType::Int64;
}

}  // namespace fusewright

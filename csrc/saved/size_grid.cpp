#include "saved/size_grid.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "plan/range_plan.h"

namespace fusewright::saved {

SizeGrid::SizeGrid(Signature& signature, const Arguments& example,
                   const std::vector<SizeRange>& ranges)
    : signature_(signature), example_(example), bindings_(bindArguments(signature, example)) {
  constexpr int64_t kMostCombinations = 1 << 18;
  for (const auto& [input, axis, least, most] : ranges) {
    FW_CHECK(input < example.size() && axis < signature.inputs[input].sizes.size(),
             "a range names axis ", axis, " of input ", input, ", which does not exist");
    const Expr& size = signature.inputs[input].sizes[axis];
    const std::string what = str("axis ", axis, " of ", signature.inputs[input].name);
    FW_CHECK(size.kind() == Expr::Kind::Symbol, what, " is ", size, ", and so can have no range");
    FW_CHECK(std::ranges::count(axes_, size, &Axis::size) == 0, what, " has two ranges");
    FW_CHECK(least >= 0 && least <= most, what, " has the empty range ", least, " to ", most);
    FW_CHECK(most - least < kMostCombinations / count_, "the ranges allow more than ",
             kMostCombinations, " combinations of sizes, with ", what, " up to ", most,
             "; narrow them");
    count_ *= most - least + 1;
    axes_.push_back({size, most, most - least + 1});
    const std::string limits = str(what, " was saved for sizes ", least, " to ", most);
    signature.requirements.push_back({least, size, false, limits});
    signature.requirements.push_back({size, most, false, limits});
  }
}

std::optional<std::pair<Arguments, Bindings>> SizeGrid::at(int64_t number) const {
  Bindings sizes = bindings_;
  for (const Axis& axis : axes_) {
    sizes[axis.size] = axis.most - number % axis.count;
    number /= axis.count;
  }
  try {
    Arguments arguments = example_;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isTensor()) arguments[i] = resized(i, sizes);
    }
    Bindings bindings = bindArguments(signature_, arguments);
    return std::pair(std::move(arguments), std::move(bindings));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Strides that the fusion leaves open are dense, in the example's order.
Argument SizeGrid::resized(size_t number, const Bindings& bindings) const {
  const Tensor& given = example_[number].tensor();
  const Signature::Input& input = signature_.inputs[number];
  const Shape sizes = evaluate(input.sizes, bindings);
  Shape strides = given.strides();
  if (sizes != given.sizes()) {
    std::vector<size_t> order(sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t axis) { return strides[axis]; });
    int64_t dense = 1;
    for (const size_t axis : order) {
      const Expr& stride = input.strides[axis];
      const bool is_open =
          stride.kind() == Expr::Kind::Symbol && std::ranges::count(input.sizes, stride) == 0;
      strides[axis] = is_open ? dense : evaluate(stride, bindings);
      dense *= std::max<int64_t>(sizes[axis], 1);
    }
  }
  return SymbolicValue{.dtype = given.dtype(),
                       .sizes = {sizes.begin(), sizes.end()},
                       .strides = {strides.begin(), strides.end()},
                       .misalignment = input.symbol ? evaluate(*input.symbol, bindings) : 0}
      .standIn({}, number);
}

}  // namespace fusewright::saved

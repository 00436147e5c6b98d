#include "random/builder.h"

#include <algorithm>

#include "base/error.h"
#include "ir/cpp_text.h"
#include "ir/inlining.h"
#include "ir/memory_scope.h"
#include "ir/propagate.h"
#include "ops/create.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/sort.h"

namespace fusewright::fuzz {
namespace {

using cpp::braces;
using cpp::code;

std::vector<Expr> exprs(const Shape& numbers) { return {numbers.begin(), numbers.end()}; }

// An input as a view of a flat tensor.
struct View {
  Shape strides;
  int64_t offset = 0;
  int64_t storage = 0;
};

View viewOf(const Step& input) {
  const auto layout = static_cast<Layout>(input.option);
  Shape padded = input.numbers;
  if (layout == Layout::Transposed) std::ranges::reverse(padded);
  if (layout == Layout::Sliced && !padded.empty()) padded.back() += 4;
  View view{contiguousStrides(padded), layout == Layout::Misaligned ? 1 : 0};
  if (layout == Layout::Transposed) std::ranges::reverse(view.strides);
  if (layout == Layout::Sliced && padded.size() == 1) view.strides[0] = 2;
  if (layout == Layout::Expanded && !padded.empty()) view.strides[input.id % padded.size()] = 0;
  view.storage = view.offset + 1;
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    view.storage += std::max<int64_t>(input.numbers[axis] - 1, 0) * view.strides[axis];
  }
  return view;
}

Number scalarOf(const Step& step) {
  return step.action == Action::WithScalar ? Number(static_cast<double>(step.numbers.back()))
                                           : Number(step.numbers.back());
}

}  // namespace

template <class... Parts>
void Builder::write(const Parts&... parts) {
  statements_.push_back(str(parts..., ";"));
}

void Builder::apply(const std::vector<Step>& steps) {
  for (const Step& step : steps) apply(step);
}

void Builder::apply(const Step& step) {
  FusionGuard guard(fusion_.get());
  TensorView* result = step.action < Action::Split ? define(step) : schedule(step);
  if (result == nullptr) return;
  // Variables take the tensors' names, so that they match error messages.
  const bool is_new = std::ranges::none_of(tensors_, [&](auto t) { return t.second == result; });
  if (is_new) statements_.back().insert(0, str("TensorView* ", result->name(), " = "));
  tensors_[step.id] = result;
  if (step.action != Action::Input) return;
  write("fusion.addInput(", result->name(), ")");
  fusion_->addInput(result);
}

TensorView* Builder::operand(const Step& step, size_t position) const {
  if (position >= step.tensors.size()) return nullptr;
  FW_CHECK(tensors_.contains(step.tensors[position]), "a step uses a tensor that no step gave");
  return tensors_.at(step.tensors[position]);
}

std::pair<Scalar, std::string> Builder::addScalar(const Step& step, DataType dtype) {
  const std::string name = str("scalar", step.id);
  write("const Scalar ", name, " = makeScalar(", code(dtype), ")");
  write("fusion.addInput(", name, ")");
  const Scalar scalar = makeScalar(dtype);
  fusion_->addInput(scalar);
  if (scalar.asExpr() != nullptr) bindings_[*scalar.asExpr()] = step.numbers.back();
  inputs_.push_back(step);
  return {scalar, name};
}

TensorView* Builder::defineInput(const Step& step) {
  Shape declared = step.numbers;
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    if ((step.symbolic_axes >> axis & 1) != 0) declared[axis] = -1;
  }
  const bool contiguous = static_cast<Layout>(step.option) <= Layout::Misaligned;
  write(contiguous ? "makeContigConcreteTensor(" : "makeConcreteTensor(", braces(declared), ", ",
        code(step.dtype), ")");
  TensorView* input =
      (contiguous ? makeContigConcreteTensor : makeConcreteTensor)(declared, step.dtype);
  for (int64_t axis = 0; axis < input->rank(); ++axis) {
    if (declared[axis] == -1) bindings_[input->size(axis)] = step.numbers[axis];
  }
  if (!step.non_finite.empty()) non_finite_inputs_.insert(input);
  inputs_.push_back(step);
  return input;
}

TensorView* Builder::reduce(const Step& step) {
  TensorView* x = operand(step, 0);
  if (static_cast<Reduction>(step.option) == Reduction::Welford) {
    write("Welford(", x->name(), ", ", braces(step.numbers), ").avg");
    return Welford(x, step.numbers).avg;
  }
  if (static_cast<Reduction>(step.option) == Reduction::MaxSum) {
    write("maxAndSumExp(", x->name(), ", ", braces(step.numbers), ").max");
    return maxAndSumExp(x, step.numbers).max;
  }
  using Function = TensorView* (*)(TensorView*, const Shape&, bool);
  // In the order of `Reduction`.
  static const std::vector<std::pair<std::string, Function>> kFunctions = {
      {"sum", sum},       {"max", max}, {"min", min},   {"argmax", argmax},
      {"argmin", argmin}, {"any", any}, {"prod", prod}, {"mean", mean}};
  const auto& [name, function] = kFunctions.at(step.option);
  write(name, "(", x->name(), ", ", braces(step.numbers), ")");
  return function(x, step.numbers, false);
}

TensorView* Builder::select(const Step& step) {
  TensorView* x = operand(step, 0);
  const int64_t axis = step.numbers[0];
  const bool gives_positions = step.numbers[2] != 0;
  const auto kind = static_cast<Selection>(step.option);
  const char* part = gives_positions ? ").indices" : ").values";
  ValuesAndIndices both{};
  if (kind == Selection::Cummax || kind == Selection::Cummin) {
    write(kind == Selection::Cummax ? "cummax(" : "cummin(", x->name(), ", ", axis, part);
    both = kind == Selection::Cummax ? cummax(x, axis) : cummin(x, axis);
  } else if (kind == Selection::Topk) {
    write("topk(", x->name(), ", ", step.numbers[1], ", ", axis, part);
    both = topk(x, step.numbers[1], axis);
  } else {
    const SortOptions options{kind == Selection::Descending, gives_positions};
    write("sort(", x->name(), ", ", axis, ", {", code(options.descending), ", ",
          code(gives_positions), "}", part);
    both = sort(x, axis, options);
  }
  TensorView* result = gives_positions ? both.indices : both.values;
  selected_[result] = {x, gives_positions ? std::optional(x->size(axis)) : std::nullopt};
  return result;
}

TensorView* Builder::scatterInto(const Step& step) {
  const auto [x, index, values] = std::array{operand(step, 0), operand(step, 1), operand(step, 2)};
  const bool by_elements = step.numbers[1] != 0;
  ScatterOptions options;
  if (step.option >= 0) options.combiner = static_cast<Combiner>(step.option);
  write(by_elements ? "scatter(" : "indexScatter(", x->name(), ", ", step.numbers[0], ", ",
        index->name(), ", ", values->name(),
        options.combiner ? str(", {Combiner{", step.option, "}})") : ")");
  return (by_elements ? scatter : indexScatter)(x, step.numbers[0], index, values, options);
}

TensorView* Builder::define(const Step& step) {
  std::vector<TensorView*> tensors;
  std::vector<std::string> names;
  for (size_t i = 0; i < step.tensors.size(); ++i) {
    names.push_back(tensors.emplace_back(operand(step, i))->name());
  }
  TensorView* const a = operand(step, 0);
  TensorView* const b = operand(step, 1);
  const int64_t option = step.option;
  const Shape& numbers = step.numbers;
  const auto call = [&](std::string_view function, const auto&... rest) {
    write(function, "(", names.at(0), str(", ", rest)..., ")");
  };
  switch (step.action) {
    case Action::Input: return defineInput(step);
    case Action::Full:
      write("full(", braces(numbers), ", ", option, ", ", code(step.dtype), ")");
      return full(exprs(numbers), option, step.dtype);
    case Action::Iota:
      write("iota(", numbers[0], ", ", option, ", 1, ", code(step.dtype), ")");
      return iota(numbers[0], option, 1, step.dtype);
    case Action::Pointwise:
    case Action::WithScalar: {
      std::vector<Val> operands(tensors.begin(), tensors.end());
      if (!numbers.empty()) {
        const auto [scalar, name] = step.action == Action::WithScalar
                                        ? addScalar(step, DataType::Double)
                                        : std::pair(Scalar(numbers[0]), str(numbers[0]));
        operands.emplace_back(scalar);
        names.push_back(name);
      }
      write(static_cast<Opcode>(option), "(", join(names), ")");
      return pointwise(static_cast<Opcode>(option), operands);
    }
    case Action::Set: call("set"); return set(a);
    case Action::Cast:
      write("castOp(", code(step.dtype), ", ", names[0], ")");
      return castOp(step.dtype, a);
    case Action::Unsqueeze: call("unsqueeze", option); return unsqueeze(a, option);
    case Action::Squeeze: call("squeeze", braces(Shape{option})); return squeeze(a, {option});
    case Action::Expand: call("expand", braces(numbers)); return expand(a, exprs(numbers));
    case Action::Permute: call("permute", braces(numbers)); return permute(a, numbers);
    case Action::Reshape: call("reshape", braces(numbers)); return reshape(a, exprs(numbers));
    case Action::Flatten:
      call("flatten", option, option + 1);
      return flatten(a, option, option + 1);
    case Action::Flip: call("flip", braces(Shape{option})); return flip(a, {option});
    case Action::Slice: {
      std::vector<Slice> ranges(option);
      std::vector<std::string> texts(option, "Slice{}");
      ranges.push_back({numbers[0], numbers[1], numbers[2]});
      texts.push_back("Slice" + braces(numbers));
      call("slice", braces(texts));
      return slice(a, ranges);
    }
    case Action::Pad: call("pad", braces(numbers), option); return pad(a, exprs(numbers), option);
    case Action::Cat: write("cat(", braces(names), ", ", option, ")"); return cat(tensors, option);
    case Action::WrapIndex:
      write("remainder(", names[1], ", ", names[0], "->size(", option, "))");
      return remainder(b, a->size(option));
    case Action::Gather: call("gather", option, names[1]); return gather(a, option, b);
    case Action::IndexSelect:
      call("indexSelect", option, names[1]);
      return indexSelect(a, option, b);
    case Action::Matmul: call("wideMatmul", names[1]); return wideMatmul(a, b);
    case Action::Reduce: return reduce(step);
    case Action::Sibling:
      FW_CHECK(option < std::ssize(a->definition()->outputs), "there is no such result");
      write(names[0], "->definition()->outputs[", option, "]");
      return a->definition()->outputs[option];
    case Action::Cumsum: call("cumsum", option); return cumsum(a, option);
    case Action::Select: return select(step);
    case Action::Scatter: return scatterInto(step);
    case Action::Unfold:
      call("unfold", option, join(numbers));
      return unfold(a, option, numbers[0], numbers[1], numbers[2]);
    case Action::PadByEdges:
      call("padByEdges", option, join(numbers));
      return padByEdges(a, option, numbers[0], numbers[1], numbers[2] != 0);
    case Action::Output:
      call("fusion.addOutput");
      fusion_->addOutput(a);
      return nullptr;
    case Action::StridedOutput:
      call("fusion.addOutput", braces(numbers));
      fusion_->addOutput(a, exprs(numbers));
      return nullptr;
    case Action::Update:
      call("fusion.aliasOutputToInput", names[1]);
      fusion_->aliasOutputToInput(a, b);
      return nullptr;
    case Action::CutAfter:
      call("fusion.cutAfter");
      fusion_->cutAfter(a);
      return nullptr;
    default: FW_BUG("not a step of a graph");
  }
}

TensorView* Builder::schedule(const Step& step) {
  TensorView* const a = operand(step, 0);
  const Shape& numbers = step.numbers;
  const bool flag = step.option != 0;
  const std::string flag_code = code(flag);
  const auto method = [&](std::string_view name, const auto&... arguments) {
    write(a->name(), "->", name, "(", join(std::vector<std::string>{str(arguments)...}), ")");
  };
  switch (step.action) {
    case Action::RFactor: method("rFactor", braces(numbers)); return a->rFactor(numbers);
    case Action::CacheAfter: method("cacheAfter"); return a->cacheAfter();
    case Action::CacheBefore: method("cacheBefore"); return a->cacheBefore();
    case Action::Split:
      method("split", numbers[0], numbers[1], flag_code);
      a->split(numbers[0], numbers[1], flag);
      break;
    case Action::SplitByScalar: {
      const auto [factor, name] = addScalar(step, DataType::Int64);
      method("split", numbers[0], name, flag_code);
      a->split(numbers[0], factor, flag);
      break;
    }
    case Action::SplitAligned:
      method("splitAligned", numbers[0], numbers[1],
             str("coordinate(0) * ", step.option, " + ", numbers[2]));
      a->splitAligned(numbers[0], numbers[1], coordinate(0) * step.option + numbers[2]);
      break;
    case Action::SplitAtRows:
      method("splitAligned", numbers[0], numbers[1],
             str("rowStart(", operand(step, 1)->name(), ")"));
      a->splitAligned(numbers[0], numbers[1], rowStart(operand(step, 1)));
      break;
    case Action::CircularBuffer:
      method("circularBuffer", step.option, numbers.empty() ? -1 : numbers[0]);
      a->circularBuffer(step.option, numbers.empty() ? -1 : numbers[0]);
      break;
    case Action::ComputeAtIn:
      method("computeAt", operand(step, 1)->name(), numbers[0],
             str("ComputeAtMode{", step.option, "}"));
      a->computeAt(operand(step, 1), numbers[0], static_cast<ComputeAtMode>(step.option));
      break;
    case Action::ComputeWith:
      method("computeWith", numbers[0], flag_code);
      a->computeWith(numbers[0], flag);
      break;
    case Action::CacheFork: method("cacheFork"); return a->cacheFork();
    case Action::SetAllocationDomain: {
      const Axes& all = flag ? a->getLoopDomain() : a->getLogicalDomain();
      Axes axes;
      std::vector<std::string> texts;
      for (const int64_t position : numbers) {
        axes.push_back(all[wrapAxis(position, std::ssize(all), "setAllocationDomain")]);
        texts.push_back(
            str(a->name(), flag ? "->getLoopDomain()[" : "->getLogicalDomain()[", position, "]"));
      }
      method("setAllocationDomain", braces(texts));
      a->setAllocationDomain(axes);
      break;
    }
    case Action::GroupReductions:
      write("groupReductions({", a->name(), ", ", operand(step, 1)->name(), "})");
      groupReductions({a, operand(step, 1)});
      break;
    case Action::PadToWarps:
      method(str("axis(", numbers[0], ")->padToMultipleOfWarp"));
      a->axis(numbers[0])->padToMultipleOfWarp();
      break;
    case Action::SetCluster:
      write("fusion.setCluster(", code(static_cast<ParallelType>(step.option)), ")");
      fusion_->setCluster(static_cast<ParallelType>(step.option));
      break;
    case Action::Merge:
      method("merge", numbers[0], numbers[1]);
      a->merge(numbers[0], numbers[1]);
      break;
    case Action::Reorder:
      method("reorder", "{" + braces(numbers) + "}");
      a->reorder({{numbers[0], numbers[1]}});
      break;
    case Action::Parallelize: {
      const auto type = static_cast<ParallelType>(step.option);
      method(str("axis(", numbers[0], ")->parallelize"), code(type));
      a->axis(numbers[0])->parallelize(type);
      break;
    }
    case Action::Fold:
      method("fold");
      a->fold();
      break;
    case Action::InlineAt:
      method("inlineAt", numbers[0], flag_code);
      a->inlineAt(numbers[0], flag);
      break;
    case Action::ComputeAt:
      method("computeAt", operand(step, 1)->name(), numbers[0], flag_code);
      a->computeAt(operand(step, 1), numbers[0], flag);
      break;
    case Action::InlineAllAt:
      write("inlineAllAt(", a->name(), ", ", numbers[0], ")");
      inlineAllAt(a, numbers[0]);
      break;
    case Action::InlineMost:
      write("inlineMost()");
      inlineMost();
      break;
    case Action::TransformAllLike:
      write("transformAllLike(", a->name(), ")");
      transformAllLike(a);
      break;
    case Action::ParallelizeAllLike:
      write("parallelizeAllLike(", a->name(), ")");
      parallelizeAllLike(a);
      break;
    case Action::SetMemoryType:
      method("setMemoryType", code(static_cast<MemoryType>(step.option)));
      a->setMemoryType(static_cast<MemoryType>(step.option));
      break;
    case Action::InferMemoryTypes:
      write("inferMemoryTypes(fusion)");
      inferMemoryTypes(*fusion_);
      break;
    case Action::SetRole:
      method("setRole", step.option);
      a->setRole(step.option);
      break;
    case Action::PromoteReuse:
      method("promoteReuse");
      a->promoteReuse();
      break;
    default: FW_BUG("not a step of a schedule");
  }
  return nullptr;
}

Arguments Builder::arguments() const {
  Arguments arguments;
  for (const Step& input : inputs_) {
    if (input.action != Action::Input) {
      arguments.emplace_back(scalarOf(input));
      continue;
    }
    const View view = viewOf(input);
    const DataType drawn = isFloating(input.dtype) ? DataType::Int32 : input.dtype;
    std::vector<double> values = Tensor::random({view.storage}, drawn, input.id).values();
    for (int64_t at = input.spacing / 2; at < view.storage && !input.non_finite.empty();
         at += input.spacing)
      values[at] = input.non_finite[at / input.spacing % input.non_finite.size()];
    arguments.emplace_back(Tensor::fromValues({view.storage}, values, input.dtype)
                               .asStrided(input.numbers, view.strides, view.offset));
  }
  return arguments;
}

std::vector<std::string> Builder::argumentCode() const {
  std::vector<std::string> expressions;
  for (const Step& input : inputs_) {
    if (input.action != Action::Input) {
      expressions.push_back(code(scalarOf(input)));
      continue;
    }
    const View view = viewOf(input);
    const DataType drawn = isFloating(input.dtype) ? DataType::Int32 : input.dtype;
    std::string values =
        str("Tensor::random({", view.storage, "}, ", code(drawn), ", ", input.id, ").values()");
    if (!input.non_finite.empty()) {
      values = str("[] { auto values = ", values, "; const double others[] = {",
                   join(input.non_finite, ", ", [](double each) { return code(each); }),
                   "}; for (size_t at = ", input.spacing / 2,
                   "; at < values.size(); at += ", input.spacing, ") values[at] = others[at / ",
                   input.spacing, " % ", input.non_finite.size(), "]; return values; }()");
    }
    expressions.push_back(str("Tensor::fromValues({", view.storage, "}, ", values, ", ",
                              code(input.dtype), ").asStrided(", braces(input.numbers), ", ",
                              braces(view.strides), ", ", view.offset, ")"));
  }
  return expressions;
}

}  // namespace fusewright::fuzz

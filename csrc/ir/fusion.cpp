#include "ir/fusion.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ir/allocation.h"
#include "ir/operands.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

thread_local Fusion* current_fusion = nullptr;

// Which of two equal extents gives way to the other. The earliest input's symbols stay.
bool givesWay(const Expr& symbol, const Expr& other) {
  if (symbol.kind() != Expr::Kind::Symbol || other.contains(symbol)) return false;
  if (other.kind() != Expr::Kind::Symbol) return true;
  const auto age = [](const Expr& each) {
    return std::tuple(!each.plainlyNonNegative(), each.name().size(), each.name());
  };
  return age(symbol) > age(other);
}

Operation twinOf(const Operation& original, const Fusion* fusion) {
  Operation twin = original.withoutGraph();
  twin.operands = original.operands;
  twin.outputs = original.outputs;
  twin.domain = original.domain.clone(fusion);
  twin.inline_position = original.inline_position;
  twin.compute_with = original.compute_with;
  twin.folded = original.folded;
  return twin;
}

}  // namespace

std::vector<Expr> rowMajorStrides(const std::vector<Expr>& sizes) {
  std::vector<Expr> strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

size_t wrapAxis(int64_t axis, int64_t rank, const std::string& what) {
  FW_CHECK(axis >= -rank && axis < rank, what, ": there is no axis ", axis, " among ", rank,
           " axes");
  return axis < 0 ? axis + rank : axis;
}

Fusion::Fusion(const Fusion& other)
    : inputs_(other.inputs_),
      outputs_(other.outputs_),
      cuts_(other.cuts_),
      cluster_(other.cluster_),
      layouts_(other.layouts_),
      offers_(other.offers_),
      declared_(other.declared_),
      requirements_(other.requirements_),
      equal_extents_(other.equal_extents_),
      scalar_count_(other.scalar_count_),
      compute_at_mode_(other.compute_at_mode_),
      launch_(other.launch_) {
  for (const auto& original : other.tensors_) {
    tensors_.push_back(std::make_unique<TensorView>(*original));
    tensors_.back()->fusion_ = this;
  }
  const auto retarget = [&](TensorView*& reference) {
    if (reference != nullptr) reference = tensor(reference->id());
  };
  for (const auto& original : other.operations_) {
    Operation& copy =
        *operations_.emplace_back(std::make_unique<Operation>(twinOf(*original, this)));
    for (Operand& operand : copy.operands) retarget(operand.tensor);
    for (TensorView*& output : copy.outputs) {
      retarget(output);
      output->definition_ = &copy;
    }
  }
  for (Input& input : inputs_) {
    if (auto* reference = std::get_if<TensorView*>(&input)) retarget(*reference);
  }
  for (Output& output : outputs_) {
    retarget(output.tensor);
    retarget(output.updates);
  }
}

void Fusion::checkOwns(const TensorView* tensor) const {
  FW_CHECK(tensor != nullptr, "a tensor is null");
  FW_CHECK(tensor->fusion() == this, describe(tensor), " belongs to another fusion");
}

void Fusion::addInput(TensorView* tensor) {
  checkOwns(tensor);
  FW_CHECK(tensor->isFusionInput(), describe(tensor), " is the result of ",
           tensor->definition()->name, ", so it cannot be an input");
  for (const Input& input : inputs_) {
    const auto* other = std::get_if<TensorView*>(&input);
    FW_CHECK(other == nullptr || *other != tensor, describe(tensor), " is an input already");
  }
  inputs_.emplace_back(tensor);
}

void Fusion::addInput(const Scalar& scalar) {
  const Expr* expr = scalar.asExpr();
  FW_CHECK(
      scalar.asParameter() != nullptr || (expr != nullptr && expr->kind() == Expr::Kind::Symbol),
      "the scalar ", scalar, " cannot be an input; make one with makeScalar");
  FW_CHECK(!positionOf(scalar), "the scalar ", scalar, " is an input already");
  inputs_.emplace_back(scalar);
}

std::optional<size_t> Fusion::positionOf(const Input& input) const {
  const auto found = std::ranges::find_if(inputs_, [&](const Input& other) {
    if (other.index() != input.index()) return false;
    const auto* scalar = std::get_if<Scalar>(&input);
    return scalar != nullptr ? scalar->key() == std::get<Scalar>(other).key()
                             : std::get<TensorView*>(input) == std::get<TensorView*>(other);
  });
  if (found == inputs_.end()) return std::nullopt;
  return found - inputs_.begin();
}

void Fusion::appendOutput(Output output) {
  TensorView*& tensor = output.tensor;
  const auto layout = layouts_.find(tensor->id());
  const bool has_layout = layout != layouts_.end();
  if (has_layout && output.strides.empty()) output.strides = layout->second;
  if (output.strides.empty() && !tensor->domain().allocation().empty())
    output.strides = allocationStrides(tensor, tensor->domain().allocation());
  const Operation::Kind kind = tensor->definition()->kind;
  const bool scatters = tensor->definition()->scatters();
  if (scatters && !tensor->isFusionOutput() && memoryOwnerOf(tensor)->isFusionInput()) {
    TensorView* owner = memoryOwnerOf(tensor);
    const std::vector<Expr>& strides = declared_.at(owner->id()).strides;
    if ((output.strides.empty() || output.strides == strides) &&
        (output.updates == nullptr || output.updates == owner))
      return outputs_.push_back({tensor, strides, owner});
  }
  // A scatter into a tensor of its own leaves that as the output.
  if (scatters && !tensor->isFusionOutput() && !changesInput(*tensor->definition()) &&
      output.updates == nullptr) {
    if (output.strides.empty()) output.strides = rowMajorStrides(tensor->sizes());
    layouts_[memoryOwnerOf(tensor)->id()] = output.strides;
    return outputs_.push_back(std::move(output));
  }
  if (tensor->isFusionInput() || tensor->isFusionOutput() || tensor->definition()->folded ||
      scatters || kind == Operation::Kind::Carry ||
      (has_layout && layout->second != output.strides) ||
      ((tensor->isGiven() || kind == Operation::Kind::Stack) && output.updates != nullptr)) {
    tensor = define(copyOf(tensor), {tensor->dtype()})->outputs[0];
  }
  tensor->memory_ = MemoryType::Global;
  tensor->promote_reuse_ = false;
  outputs_.push_back(std::move(output));
}

void Fusion::addOutput(TensorView* tensor) {
  checkOwns(tensor);
  appendOutput({tensor});
}

void Fusion::checkStrides(const TensorView* tensor, const std::vector<Expr>& strides) {
  checkOwns(tensor);
  FW_CHECK(std::ssize(strides) == tensor->rank(), describe(tensor), " has rank ", tensor->rank(),
           ", but got ", strides.size(), " strides");
  for (const Expr& stride : strides) requireAtMost(0, stride, "a stride must not be negative");
}

void Fusion::addOutput(TensorView* tensor, std::vector<Expr> strides) {
  checkStrides(tensor, strides);
  appendOutput({tensor, std::move(strides)});
}

void Fusion::setStrides(TensorView* tensor, std::vector<Expr> strides) {
  checkStrides(tensor, strides);
  if (tensor->definition()->scatters() && !changesInput(*tensor->definition()) &&
      !tensor->isFusionOutput()) {
    layouts_[tensor->id()] = layouts_[memoryOwnerOf(tensor)->id()] = std::move(strides);
    return;
  }
  const bool is_fixed = tensor->isFusionOutput() || tensor->isFusionInput() ||
                        tensor->definition()->scatters() ||
                        (tensor->isGiven() && layouts_.contains(tensor->id()));
  FW_CHECK(
      !is_fixed, describe(tensor),
      " is an input, an output, a scatter's or an external result, so its strides are set already");
  layouts_[tensor->id()] = std::move(strides);
}

void Fusion::refuseExternalWork(const char* user) const {
  for (const auto& operation : operations_) {
    FW_CHECK(!operation->external_id, user, " cannot run the external step '", operation->name,
             "'; use FusionExecutorCache");
  }
}

void Fusion::aliasOutputToInput(TensorView* tensor, TensorView* input) {
  checkOwns(tensor);
  checkOwns(input);
  const std::string what = str(describe(tensor), " cannot overwrite ", describe(input));
  FW_CHECK(input->isFusionInput(), what, ", which is not an input");
  FW_CHECK(std::ranges::find(outputs_, input, &Output::updates) == outputs_.end(), what,
           ", which another output overwrites");
  FW_CHECK(tensor->dtype() == input->dtype() && tensor->rank() == input->rank(), what, ": ",
           tensor->dtype(), tensor->sizes(), " is not ", input->dtype(), input->sizes());
  for (int64_t axis = 0; axis < input->rank(); ++axis) {
    requireEqual(input->size(axis), tensor->size(axis),
                 str(what, " unless axis ", axis, " is equal in both"));
  }
  appendOutput({tensor, declared_.at(input->id()).strides, input});
}

void Fusion::cutAfter(TensorView* tensor) {
  checkOwns(tensor);
  cuts_.push_back(tensor->id());
}

const LibraryOffer* Fusion::offerFor(const Operation& product) const {
  const auto found = offers_.find(product.outputs[0]->id());
  return found == offers_.end() ? nullptr : &found->second;
}

void Fusion::setCluster(ParallelType type) {
  FW_CHECK(isBlock(type), "a cluster is made of blocks, but got ", type,
           "; use BIDx, BIDy or BIDz");
  cluster_ = type;
}

Fusion::Placement Fusion::placementOf(const TensorView* tensor) const {
  checkOwns(tensor);
  if (const auto output = std::ranges::find(outputs_, tensor, &Output::tensor);
      output != outputs_.end()) {
    if (output->updates != nullptr) return placementOf(output->updates);
    return {0, output->strides.empty() ? rowMajorStrides(tensor->sizes()) : output->strides};
  }
  FW_CHECK(tensor->isFusionInput(), describe(tensor),
           " is neither an input nor an output, so it has no address");
  const Signature::Input& input = declared_.at(tensor->id());
  return {floorDiv(input.symbol.value_or(0), sizeOf(input.dtype)), input.strides};
}

bool Fusion::isCutAfter(const TensorView* tensor) const {
  return std::ranges::count(cuts_, tensor->id()) > 0;
}

std::vector<Operation*> Fusion::operations() const {
  std::vector<bool> needed(tensors_.size());
  for (const Output& output : outputs_) needed[output.tensor->id()] = true;
  for (const Input& input : inputs_) {
    if (const auto* tensor = std::get_if<TensorView*>(&input)) needed[(*tensor)->id()] = true;
  }
  std::vector<Operation*> result;
  // A state needs its Carry, which comes later and may need further states.
  for (bool is_complete = false; !is_complete;) {
    result.clear();
    std::vector<const Operation*> skipped_carries;
    for (const auto& operation : std::views::reverse(operations_)) {
      if (operation->kind != Operation::Kind::External && !changesInput(*operation) &&
          std::ranges::none_of(operation->outputs,
                               [&](auto* output) { return needed[output->id()]; })) {
        if (operation->kind == Operation::Kind::Carry) skipped_carries.push_back(operation.get());
        continue;
      }
      result.push_back(operation.get());
      for (const TensorView* source : tensorsReadBy(*operation)) needed[source->id()] = true;
    }
    is_complete = true;
    for (const Operation* carry : skipped_carries) {
      if (!needed[stateOf(*carry)->id()]) continue;
      needed[carry->outputs[0]->id()] = true;
      is_complete = false;
    }
  }
  std::ranges::reverse(result);
  return result;
}

std::vector<TensorView*> Fusion::allTvs() const {
  std::vector<TensorView*> result;
  for (const Operation* operation : operations()) {
    result.insert(result.end(), operation->outputs.begin(), operation->outputs.end());
  }
  return result;
}

std::vector<Operation*> Fusion::usesOf(const TensorView* tensor) const {
  std::vector<Operation*> uses;
  for (const auto& operation : operations_) {
    if (std::ranges::count(operation->operands, tensor, &Operand::tensor) > 0) {
      uses.push_back(operation.get());
    }
  }
  return uses;
}

Expr Fusion::resolve(const Expr& expr) const {
  if (equal_extents_.empty() || expr.asConstant()) return expr;
  for (Expr current = expr;;) {
    Expr next = substitute(current, equal_extents_);
    if (next == current) return next;
    current = std::move(next);
  }
}

Operation* Fusion::define(Operation operation, const std::vector<DataType>& types,
                          const Operation* before) {
  FW_CHECK(operations_.size() < kMaxOperations, "a fusion may have at most ", kMaxOperations,
           " operations");
  for (const TensorView* source : tensorsReadBy(operation)) checkOwns(source);
  const auto place = before == nullptr
                         ? operations_.end()
                         : std::ranges::find(operations_, before, &std::unique_ptr<Operation>::get);
  Operation* added =
      operations_.insert(place, std::make_unique<Operation>(std::move(operation)))->get();
  added->outputs.clear();
  for (const DataType type : types) {
    tensors_.push_back(std::make_unique<TensorView>(this, added, tensors_.size(), type));
    added->outputs.push_back(tensors_.back().get());
  }
  return added;
}

const Operation* Fusion::after(const Operation* operation) const {
  const auto next = std::ranges::find(operations_, operation, &std::unique_ptr<Operation>::get) + 1;
  return next == operations_.end() ? nullptr : next->get();
}

Operation* Fusion::duplicate(const Operation& operation) {
  Operation* twin = define(twinOf(operation, this), {}, &operation);
  for (const TensorView* original : operation.outputs) {
    TensorView& made = *tensors_.emplace_back(std::make_unique<TensorView>(*original));
    made.id_ = tensors_.size() - 1;
    made.definition_ = twin;
    twin->outputs.push_back(&made);
  }
  return twin;
}

void Fusion::bringTogether(const std::vector<Operation*>& members) {
  std::unordered_set<const Operation*> needed(members.begin(), members.end());
  for (const auto& operation : std::views::reverse(operations_)) {
    if (!needed.contains(operation.get())) continue;
    for (const TensorView* source : tensorsReadBy(*operation)) {
      if (std::ranges::count(members, source->definition()) > 0) {
        throw ScheduleError(str(describe(source),
                                " is needed for another of its group; leave it out of the group"));
      }
      needed.insert(source->definition());
    }
  }
  const auto isMember = [&](const auto& each) {
    return std::ranges::count(members, each.get()) > 0;
  };
  std::ranges::stable_sort(std::ranges::find_if(operations_, isMember), operations_.end(), {},
                           [&](const auto& each) {
                             return isMember(each) ? 1 : needed.contains(each.get()) ? 0 : 2;
                           });
}

TensorView* Fusion::defineInput(std::vector<Expr> sizes, DataType dtype, bool contiguous) {
  const auto symbol = [&](const char* what, size_t axis) {
    return Expr::symbol(str("T", tensors_.size(), what, axis), Expr::Role::Size);
  };
  std::vector<Expr> strides;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == -1) sizes[axis] = symbol("_size", axis);
    FW_CHECK(sizes[axis].asConstant().value_or(0) >= 0, "axis ", axis, " of an input has size ",
             sizes[axis], "; only -1, for a symbolic size, may be negative");
    strides.push_back(symbol("_stride", axis));
  }
  return defineInput(sizes, dtype, contiguous ? rowMajorStrides(sizes) : strides);
}

TensorView* Fusion::defineInput(const std::vector<Expr>& sizes, DataType dtype,
                                std::vector<Expr> strides) {
  TensorView* tensor =
      define({.name = "input", .domain = Domain(this, sizes, {})}, {dtype})->outputs[0];
  tensor->memory_ = MemoryType::Global;
  declared_[tensor->id()] = {.dtype = dtype,
                             .sizes = sizes,
                             .strides = std::move(strides),
                             .symbol = Expr::symbol(tensor->name() + "_address", Expr::Role::Size)};
  return tensor;
}

Scalar Fusion::defineScalar(DataType dtype) {
  const size_t id = scalar_count_++;
  if (isFloating(dtype)) return Parameter{id, DataType::Double};
  if (dtype == DataType::Bool) return Parameter{id, dtype};
  return Expr::symbol(str("s", id), Expr::Role::Integer);
}

void Fusion::requireEqual(const Expr& a, const Expr& b, const std::string& what) {
  const Expr left = resolve(a);
  const Expr right = resolve(b);
  if (left == right) return;
  FW_CHECK(!(left - right).asConstant(), what, ", but got ", left, " and ", right);
  requirements_.push_back({left, right, true, what});
  if (givesWay(right, left)) {
    equal_extents_.emplace(right, left);
  } else if (givesWay(left, right)) {
    equal_extents_.emplace(left, right);
  }
}

void Fusion::requireAtMost(const Expr& a, const Expr& b, const std::string& what) {
  const Expr left = resolve(a);
  const Expr right = resolve(b);
  if ((right - left).plainlyNonNegative()) return;
  FW_CHECK(!(right - left).asConstant(), what, ", but got ", left, " and ", right);
  requirements_.push_back({left, right, false, what});
}

std::string toString(const Fusion& fusion) {
  std::string text;
  for (const Operation* operation : fusion.operations()) text += toString(*operation) + '\n';
  return str(text, "outputs: ",
             join(fusion.outputs(), ", ",
                  [](const Fusion::Output& output) {
                    return output.tensor->name() +
                           (output.updates != nullptr ? " over " + output.updates->name() : "");
                  }),
             "\n");
}

std::string scheduleToString(const Fusion& fusion) {
  std::string text;
  if (const std::optional<ParallelType> cluster = fusion.cluster())
    text = str("a cluster along ", *cluster, "\n");

  for (const TensorView* tensor : fusion.allTvs()) {
    if (!tensor->isFusionInput()) text += toString(tensor) + '\n';
  }
  return text;
}

FusionGuard::FusionGuard(Fusion* fusion) : previous_(current_fusion) { current_fusion = fusion; }
FusionGuard::~FusionGuard() { current_fusion = previous_; }

Fusion* FusionGuard::getCurFusion() {
  FW_CHECK(current_fusion != nullptr,
           "there is no current fusion; declare `FusionGuard guard(&fusion);` first, or in Python "
           "call this within `with fusion:`");
  return current_fusion;
}

}  // namespace fusewright

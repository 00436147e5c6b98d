#include "scheduler/partition/stored_values.h"

#include <algorithm>
#include <utility>

#include "ir/operands.h"
#include "machine/machine.h"
#include "ops/matmul.h"

namespace fusewright {

// A tensor keeps the first reason that it gets.
StoredValues::StoredValues(const BoundFusion& bound, Boundaries boundaries, const Chains& chains,
                           const Target& target, bool fuse_always)
    : why_stored(boundaries), bound_(bound), target_(target), boundaries_(std::move(boundaries)) {
  for (const Fusion::Output& output : bound.fusion().outputs()) outputs_.insert(output.tensor);
  if (!fuse_always) {
    why_stored.merge(findTables(bound, boundaries_, target));
    why_stored.merge(findSmallPieces(bound));
  }
  for (const auto& [last, chain] : chains.graphs) {
    for (const TensorView* source : chain->sources()) {
      if (!source->isGiven()) why_stored.emplace(source, "a chain of products reads it");
    }
    for (const TensorView* result : chain->results())
      why_stored.emplace(result, "a chain of products gives it");
  }
  markRoundedProducts(chains.operations);
  for (const Operation* operation : chains.operations) {
    if (operation->scatters())
      why_stored.emplace(operation->outputs[0], "only the indexed elements, in place");
    if (operation->role == Operation::Role::LeadingSorted)
      why_stored.emplace(operation->outputs[0], "a later kernel needs the first of the sort");
    if (!operation->external_id) continue;
    for (const Operand& input : operation->operands)
      why_stored.emplace(input.tensor, operation->name + " reads it");
  }
}

// A later kernel should read a product as it was rounded, rather than its float sums. So it should
// any other large result of a reduction, such as the sums of a convolution's windows.
void StoredValues::markRoundedProducts(const std::vector<Operation*>& operations) {
  constexpr int64_t kLargeElements = int64_t{1} << 20;
  std::unordered_set<const TensorView*> unrounded;
  for (const Operation* operation : operations) {
    const TensorView* result = operation->outputs[0];
    const bool follows = !operation->takesRows() && !result->isGiven() &&
                         std::ranges::any_of(operation->operands, [&](const Operand& each) {
                           return unrounded.contains(each.tensor) &&
                                  bound_.elementsOf(each.tensor) == bound_.elementsOf(result);
                         });
    const TensorView* source =
        operation->operands.size() == 1 ? operation->operands[0].tensor : nullptr;
    const bool rounds_sums = operation->kind == Operation::Kind::Move && source != nullptr &&
                             source->definition()->kind == Operation::Kind::Reduce &&
                             source->dtype() == DataType::Float && isHalfType(result->dtype()) &&
                             source->sizes() == result->sizes() &&
                             bound_.elementsOf(result) >= kLargeElements;
    if (rounds_sums && !follows) {
      why_stored.emplace(result, "it is smaller than the sums that it rounds");
    } else if (follows && isHalfType(result->dtype())) {
      why_stored.emplace(result, "a matrix product is computed only once");
    } else if (follows || multiplicationOf(*operation) != nullptr) {
      unrounded.insert(result);
    }
  }
}

bool StoredValues::isWorthStoring(const TensorView* tensor) {
  const auto [verdict, is_new] = worth_storing_.try_emplace(tensor, false);
  const Operation& definition = *tensor->definition();
  const bool is_view = definition.kind == Operation::Kind::Move &&
                       definition.operands[0].tensor != nullptr &&
                       definition.operands.size() == 1 &&
                       sizeOf(definition.operands[0].tensor->dtype()) <= sizeOf(tensor->dtype());
  if (!is_new || is_view) return verdict->second;
  double bytes = 0;
  double instructions = -machineOf(target_).rates.hidden_instructions;
  std::unordered_set<const TensorView*> seen = {tensor};
  for (std::vector<const TensorView*> pending = {tensor}; !pending.empty();) {
    const TensorView* next = pending.back();
    pending.pop_back();
    const Operation& operation = *next->definition();
    if (operation.takesRows() || isStored(next)) {
      bytes += static_cast<double>(std::min(bound_.elementsOf(next), bound_.elementsOf(tensor)) *
                                   sizeOf(next->dtype()));
      continue;
    }
    instructions += instructionsFor(operation);
    for (const TensorView* source : tensorsReadBy(operation)) {
      if (seen.insert(source).second) pending.push_back(source);
    }
  }
  bytes += std::max(instructions, 0.0) * static_cast<double>(bound_.elementsOf(tensor)) *
           bytesPerInstruction(target_);
  return verdict->second = bytes > 2 * static_cast<double>(bound_.bytesOf(tensor));
}

Provision StoredValues::provide(const TensorView* tensor, size_t kernel, bool may_store_more) {
  const auto home = homes.find(tensor);
  const bool is_earlier = home != homes.end() && home->second.kernel < kernel;
  const bool is_total = tensor->definition()->takesRows();
  if (is_earlier && (is_total || isStored(tensor) || (may_store_more && isWorthStoring(tensor))))
    return Provision::Load;
  if (tensor->isGiven() || boundaries_.contains(tensor)) return Provision::Impossible;
  return Provision::Compute;
}

std::optional<BuiltKernel> StoredValues::build(const Group& group, size_t kernel,
                                               bool may_store_more) {
  return buildKernel(bound_, group, [&](const TensorView* tensor) {
    return provide(tensor, kernel, may_store_more);
  });
}

}  // namespace fusewright

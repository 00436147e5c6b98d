#include "scheduler/partition/boundaries.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/operands.h"
#include "machine/machine.h"
#include "ops/matmul.h"
#include "scheduler/stage/stage.h"

namespace fusewright {
namespace {

// Each reshape nests a division in the index; more than this many make the index the bottleneck.
constexpr int kMostNestedDivisions = 4;

// What computing one element of a tensor would expand to. An operation that is reached through two
// different movements counts twice.
struct Expansion {
  // A tensor's id, and a hash of the movements above it. Sorted.
  using Use = std::pair<size_t, size_t>;
  std::vector<Use> nodes;
  std::vector<Use> loads;
  int divisions = 0;
  bool is_gatherable = true;  // a gather of it can sink into its loads
};

Expansion stored(const TensorView* tensor) { return {{{tensor->id(), 0}}, {{tensor->id(), 0}}}; }

bool divides(const Expr& expr) {
  return expr.varies() && (expr.isDivision() || std::ranges::any_of(expr.operands(), divides));
}

class BoundaryFinder {
 public:
  explicit BoundaryFinder(const Fusion& fusion)
      : fusion_(fusion), expansions_(fusion.tensorCount()) {}

  FusionBoundaries find() {
    const std::vector<Operation*> operations = fusion_.operations();
    keepOldValues(operations);
    for (const Operation* operation : operations) {
      if (operation->scatters())
        cut(operation->operands[1].tensor, operation->name + " writes into it");
      if (const TensorView* given = operation->outputs[0]; given->isGiven()) {
        expansions_[given->id()] = stored(given);
        continue;
      }
      if (operation->role == Operation::Role::InParts) {
        for (const Operand& part : operation->operands)
          cut(part.tensor, str("it is a part of ", operation->outputs[0]->name()));
        cut(operation->outputs[0], "it is written a part at a time");
        continue;
      }
      if (operation->kind == Operation::Kind::Gather &&
          !expansions_[operation->operands[1].tensor->id()].is_gatherable) {
        cut(operation->operands[1].tensor, str(operation->outputs[0]->name(), " gathers from it"));
      }
      if (const LibraryOffer* offer = fusion_.offerFor(*operation)) {
        for (const size_t input : offer->inputs)
          cutFactor(fusion_.tensor(input), offer->name + " may read it");
      }
      if (const Operation* multiplication = multiplicationOf(*operation))
        cutFactors(*multiplication);
      Expansion expansion = expand(*operation);
      // A product's terms are never expanded, and must never be stored.
      const bool is_product = multiplicationOf(*operation) != nullptr;
      while (!is_product && isTooLarge(expansion) &&
             (cutMostRepeated(expansion) || cutLargestOperand(*operation, expansion)))
        expansion = expand(*operation);
      const bool is_source = operation->takesRows();
      for (const TensorView* output : operation->outputs) {
        expansions_[output->id()] = is_source ? stored(output) : expansion;
        if (fusion_.isCutAfter(output)) cut(output, "the user cut here");
        if (boundaries_.contains(output)) expansions_[output->id()] = stored(output);
      }
    }
    return {std::move(boundaries_), std::move(factors_)};
  }

 private:
  static bool isTooLarge(const Expansion& expansion) {
    return expansion.nodes.size() > kMostNodesInValue ||
           expansion.loads.size() > kMostLoadsInValue || expansion.divisions > kMostNestedDivisions;
  }

  void cut(const TensorView* tensor, std::string reason) {
    if (!tensor->isGiven()) boundaries_.emplace(tensor, std::move(reason));
    expansions_[tensor->id()] = stored(tensor);
  }

  void cutFactor(const TensorView* tensor, std::string reason) {
    if (!tensor->isGiven()) factors_.emplace(tensor, std::move(reason));
    expansions_[tensor->id()] = stored(tensor);
  }

  // A value is computed wherever it is read. After an overwrite, that would be from new elements.
  void keepOldValues(const std::vector<Operation*>& operations) {
    std::vector<size_t> last_read(fusion_.tensorCount());
    for (size_t i = 0; i < operations.size(); ++i) {
      for (const TensorView* source : tensorsReadBy(*operations[i])) last_read[source->id()] = i;
      if (const LibraryOffer* offer = fusion_.offerFor(*operations[i])) {
        for (const size_t input : offer->inputs) last_read[input] = i;
      }
    }
    for (size_t i = 0; i < operations.size(); ++i) {
      const Operation& call = *operations[i];
      if (!call.overwrites) continue;
      const TensorView* old = call.operands[*call.overwrites].tensor;
      const auto replacesOld = [&](const Fusion::Output& output) {
        return output.updates == old && !output.tensor->definition()->scatters();
      };
      FW_CHECK(last_read[old->id()] == i && !old->isFusionOutput() &&
                   std::ranges::none_of(fusion_.outputs(), replacesOld),
               describe(old), " is used after ", call.name,
               " has overwritten it; use that step's first result, or make a copy before it");
      // A scatter would compute its own operands while it writes.
      const size_t first_late = call.scatters() ? i : i + 1;
      std::vector<bool> reads_old(fusion_.tensorCount());
      reads_old[old->id()] = true;
      for (const Operation* operation : operations | std::views::take(i)) {
        if (operation->outputs[0]->isGiven() ||
            std::ranges::none_of(operation->operands, [&](const Operand& each) {
              return each.tensor != nullptr && reads_old[each.tensor->id()];
            }))
          continue;
        for (const TensorView* output : operation->outputs) {
          if (last_read[output->id()] >= first_late) {
            cut(output, str(call.name, " overwrites what it is computed from"));
          } else {
            reads_old[output->id()] = true;
          }
        }
      }
    }
  }

  // Tiles are copied straight from memory, so only views can be fused ahead of a product.
  void cutFactors(const Operation& multiplication) {
    for (const Operand& operand : multiplication.operands) {
      const TensorView* tensor = operand.tensor;
      while (!tensor->isGiven() && !boundaries_.contains(tensor) && !factors_.contains(tensor) &&
             tensor->definition()->isView())
        tensor = tensor->definition()->operands[0].tensor;
      cutFactor(tensor, "a matrix product reads it");
    }
  }

  // In a stencil that is applied again and again, that is the result of the step before, which
  // leaves as many steps in a kernel as fit.
  bool cutMostRepeated(const Expansion& whole) {
    const TensorView* latest = nullptr;
    for (auto use = whole.nodes.begin(); use != whole.nodes.end();) {
      const auto next =
          std::ranges::upper_bound(whole.nodes, use->first, {}, &Expansion::Use::first);
      const size_t loads = std::max<size_t>(expansions_[use->first].loads.size(), 1);
      const size_t saved = (next - use - 1) * (loads - 1);
      const TensorView* tensor = fusion_.tensor(use->first);
      // A pad has other sizes than the steps, and a view would only copy.
      const bool is_worse =
          latest != nullptr && tensor->definition()->kind == Operation::Kind::Move;
      if (saved > 0 && 3 * saved >= whole.loads.size() && !tensor->definition()->isView() &&
          !is_worse)
        latest = tensor;
      use = next;
    }
    if (latest == nullptr || whole.divisions > kMostNestedDivisions) return false;
    cut(latest, "computing it for each of its uses would make too large a kernel");
    for (size_t id = latest->id() + 1; id < expansions_.size(); ++id) {
      if (expansions_[id].nodes.size() > 1)
        expansions_[id] = expand(*fusion_.tensor(id)->definition());
    }
    return true;
  }

  bool cutLargestOperand(const Operation& operation, const Expansion& whole) {
    const auto weight = [&](const Operand& operand) -> size_t {
      if (operand.tensor == nullptr) return 0;
      const Expansion& part = expansions_[operand.tensor->id()];
      if (whole.divisions > kMostNestedDivisions) return part.divisions;
      const size_t size =
          whole.loads.size() > kMostLoadsInValue ? part.loads.size() : part.nodes.size();
      return std::max<size_t>(size, 1) - 1;
    };
    const auto largest = std::ranges::max_element(operation.operands, {}, weight);
    if (weight(*largest) == 0) return false;
    cut(largest->tensor, str("the expression of ", operation.outputs[0]->name(),
                             " would be too large for one kernel"));
    return true;
  }

  Expansion expand(const Operation& operation) const {
    Expansion result{{{operation.outputs[0]->id(), 0}}};
    const std::vector<Expr> own = AccessMap::identity(operation.domain.root().size()).coordinates;
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      const Operand& operand = operation.operands[i];
      if (operand.tensor == nullptr) {
        result.is_gatherable &= operation.kind != Operation::Kind::Move;
        continue;
      }
      const Expansion& part = expansions_[operand.tensor->id()];
      const bool moves = operation.kind != Operation::Kind::Pointwise &&
                         (operand.map.coordinates != own || !operand.map.valid.empty());
      const auto add = [&](const std::vector<Expansion::Use>& from,
                           std::vector<Expansion::Use>& to) {
        for (const auto& [id, hash] : from)
          to.emplace_back(id, moves ? absl::HashOf(hash, operation.outputs[0]->id(), i) : hash);
      };
      add(part.nodes, result.nodes);
      add(part.loads, result.loads);
      result.divisions = std::max(
          result.divisions,
          part.divisions + (std::ranges::any_of(operand.map.coordinates, divides) ? 1 : 0));
      result.is_gatherable &= part.is_gatherable && operand.map.valid.empty() &&
                              operation.kind != Operation::Kind::Gather;
    }
    result.is_gatherable &= !result.loads.empty();
    for (std::vector<Expansion::Use>* hashes : {&result.nodes, &result.loads}) {
      std::ranges::sort(*hashes);
      hashes->erase(std::ranges::unique(*hashes).begin(), hashes->end());
    }
    return result;
  }

  const Fusion& fusion_;
  std::vector<Expansion> expansions_;  // by tensor id
  Boundaries boundaries_;
  Boundaries factors_;
};

// Whether anything that the tensor would be computed from is gathered.
bool needsGather(const TensorView* tensor, const Boundaries& stored,
                 std::unordered_set<const TensorView*>& seen) {
  const Operation& operation = *tensor->definition();
  return operation.kind == Operation::Kind::Gather ||
         std::ranges::any_of(operation.operands, [&](const Operand& operand) {
           const TensorView* source = operand.tensor;
           return source != nullptr && !source->isGiven() && !source->definition()->takesRows() &&
                  !stored.contains(source) && seen.insert(source).second &&
                  needsGather(source, stored, seen);
         });
}

}  // namespace

FusionBoundaries findBoundaries(const Fusion& fusion) { return BoundaryFinder(fusion).find(); }

Boundaries boundariesFor(const BoundFusion& bound, const FusionBoundaries& found) {
  constexpr int64_t kMostUses = 128;  // of each element, which one tile spans
  constexpr int64_t kFewestElements = int64_t{1} << 16;
  Boundaries all = found.firm;
  all.insert(found.factors.begin(), found.factors.end());
  if (found.factors.empty()) return all;
  const std::vector<Operation*> operations = bound.fusion().operations();
  std::vector<int> readers(bound.fusion().tensorCount());
  for (const Operation* operation : operations) {
    for (const TensorView* source : tensorsReadBy(*operation)) ++readers[source->id()];
  }
  for (const Fusion::Output& output : bound.fusion().outputs()) ++readers[output.tensor->id()];
  for (const Operation* operation : operations) {
    const Operation* terms = multiplicationOf(*operation);
    if (terms == nullptr) continue;
    const auto elementsOf = [&](const Operand& each) { return bound.elementsOf(each.tensor); };
    const TensorView* factor = std::ranges::max(terms->operands, {}, elementsOf).tensor;
    const auto isPrivate = [&] {
      return readers[factor->id()] == 1 && !factor->isGiven() && !found.firm.contains(factor);
    };
    while (isPrivate() && !found.factors.contains(factor))
      factor = factor->definition()->operands[0].tensor;
    std::unordered_set<const TensorView*> seen;
    if (isPrivate() && !factor->definition()->takesRows() &&
        bound.elementsOf(factor) >= kFewestElements &&
        bound.elementsOf(terms->outputs[0]) / kMostUses <= bound.elementsOf(factor) &&
        !needsGather(factor, all, seen))
      all.erase(factor);
  }
  return all;
}

Boundaries findSmallPieces(const BoundFusion& bound) {
  constexpr int64_t kLeastRatio = 64;
  constexpr int64_t kFewestElements = int64_t{1} << 20;
  // The elements of the largest intermediate that each value would read.
  std::vector<int64_t> behind(bound.fusion().tensorCount());
  Boundaries pieces;
  for (const Operation* operation : bound.fusion().operations()) {
    const bool joins = operation->kind == Operation::Kind::Move && operation->operands.size() > 2;
    int64_t largest = 0;
    for (const TensorView* piece : tensorsReadBy(*operation)) {
      const int64_t elements = behind[piece->id()];
      largest = std::max(largest, elements);
      while (joins && !piece->isGiven() && piece->definition()->isView())
        piece = piece->definition()->operands[0].tensor;
      if (joins && elements >= kFewestElements && elements / kLeastRatio >= bound.elementsOf(piece))
        pieces.emplace(piece, "what it is picked from can then be freed");
    }
    for (const TensorView* output : operation->outputs) {
      const bool is_stored =
          !output->isFusionInput() && (output->isGiven() || operation->takesRows());
      behind[output->id()] = is_stored ? bound.elementsOf(output) : largest;
    }
  }
  return pieces;
}

Boundaries findTables(const BoundFusion& bound, const Boundaries& stored, const Target& target) {
  constexpr int64_t kFewestRepeats = 8;
  constexpr int kFewestInstructions = 12;
  constexpr double kMicrosecondsToSave = 5;
  // Of the dearest path to each value. What follows from a reduction is computed once a row anyway.
  constexpr int kAfterReduction = -1;
  std::vector<int> instructions(bound.fusion().tensorCount());
  Boundaries tables;
  for (const Operation* operation : bound.fusion().operations()) {
    if (operation->outputs[0]->isGiven()) continue;
    const int64_t elements = bound.elementsOf(operation->outputs[0]);
    bool follows_reduction = operation->takesRows();
    int dearest = 0;
    for (const TensorView* source : tensorsReadBy(*operation)) {
      int& cost = instructions[source->id()];
      const double time = cost * static_cast<double>(elements) * bytesPerInstruction(target) /
                          target.bytes_per_microsecond;
      if (cost >= kFewestInstructions && time >= kMicrosecondsToSave &&
          elements / kFewestRepeats >= bound.elementsOf(source)) {
        tables.emplace(source, "it is dear to compute, and each element is used many times");
        cost = 0;
      }
      follows_reduction |= cost == kAfterReduction && bound.elementsOf(source) >= elements;
      dearest = std::max(dearest, cost);
    }
    const int cost = follows_reduction ? kAfterReduction : dearest + instructionsFor(*operation);
    for (const TensorView* output : operation->outputs)
      instructions[output->id()] = stored.contains(output) ? 0 : cost;
  }
  return tables;
}

}  // namespace fusewright

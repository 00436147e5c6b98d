#include "device_lower/pass/unswitch.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

using Loops = std::vector<const kir::For*>;

// A condition that implies `condition` in every iteration of `loops`, if it is monotonic in them.
std::optional<Condition> atWorst(const Condition& condition, const Loops& loops) {
  if (condition.is_equality) return std::nullopt;
  Expr slack = condition.slack;
  for (const kir::For* loop : std::views::reverse(loops)) {
    const auto [slope, rest] = divideTerms(slack, loop->index);
    if (rest.contains(loop->index) || slope.contains(loop->index)) return std::nullopt;
    if (!slope.plainlyNonNegative() && !(-slope).plainlyNonNegative()) return std::nullopt;
    slack = slope.plainlyNonNegative() ? rest : rest + slope * (loop->extent - 1);
  }
  return atMost(0, slack);
}

// A choice between a value on the chip and a constant is a mask, which most tiles pass whole.
bool isMask(const kir::Kernel& kernel, const kir::ValueNode& node) {
  using Kind = kir::ValueNode::Kind;
  const auto isGlobal = [&](const kir::ValueNode* each) {
    return each->kind == Kind::Load &&
           kernel.buffers[each->access.buffer].memory == MemoryType::Global;
  };
  return node.kind == Kind::Choose &&
         std::ranges::none_of(kir::nodesOf({node.operands[0]}), isGlobal) &&
         std::ranges::count(kir::nodesOf({node.operands[1]}), Kind::Load, &kir::ValueNode::kind) ==
             0;
}

kir::Value withoutMasks(const kir::Kernel& kernel, const kir::Value& value, const Loops& loops,
                        Guard& lifted) {
  const std::vector<const kir::ValueNode*> nodes = kir::nodesOf({value});
  Guard known;
  for (const kir::ValueNode* node : nodes) {
    for (const Condition& condition : isMask(kernel, *node) ? node->guard : Guard{}) {
      const std::optional<Condition> worst = atWorst(condition, loops);
      if (!worst || *worst == Condition{-1}) continue;
      addTo(lifted, *worst);
      known.push_back(condition);
    }
  }
  if (known.empty()) return value;
  std::unordered_map<const kir::ValueNode*, kir::Value> copies;
  for (const kir::ValueNode* node : nodes) {
    auto copy = std::make_shared<kir::ValueNode>(*node);
    std::erase_if(copy->guard,
                  [&](const Condition& each) { return std::ranges::count(known, each) > 0; });
    for (kir::Value& operand : copy->operands) operand = copies.at(operand.get());
    const bool is_decided = copy->kind == kir::ValueNode::Kind::Choose && copy->guard.empty();
    copies[node] = is_decided ? copy->operands[0] : copy;
  }
  return copies.at(value.get());
}

void liftMasks(const kir::Kernel& kernel, kir::Body& body, Loops& loops, Guard& lifted) {
  for (kir::Stmt& stmt : body) {
    if (auto* loop = stmt.as<kir::For>()) {
      if (!loop->isTrivial()) loops.push_back(loop);
      liftMasks(kernel, loop->body, loops, lifted);
      if (!loop->isTrivial()) loops.pop_back();
    } else if (auto* assign = stmt.as<kir::Assign>();
               assign != nullptr && assign->values.size() == 1) {
      if (kernel.buffers[assign->targets[0].buffer].memory == MemoryType::Local)
        assign->values[0] = withoutMasks(kernel, assign->values[0], loops, lifted);
    }
  }
}

// Moves what it can of the guards in `body` to `lifted`.
void liftGuards(kir::Body& body, Loops& loops, Guard& lifted, bool two_sided_only = false) {
  kir::Body result;
  for (kir::Stmt& stmt : body) {
    if (auto* loop = stmt.as<kir::For>()) {
      if (!loop->isTrivial()) loops.push_back(loop);
      liftGuards(loop->body, loops, lifted, two_sided_only);
      if (!loop->isTrivial()) loops.pop_back();
    } else if (auto* branch = stmt.as<kir::If>(); branch != nullptr && !branch->body.empty()) {
      liftGuards(branch->body, loops, lifted, two_sided_only);
      std::erase_if(branch->guard, [&](const Condition& condition) {
        if (two_sided_only && branch->otherwise.empty()) return false;
        const std::optional<Condition> worst = atWorst(condition, loops);
        if (!worst || *worst == Condition{-1}) return false;
        addTo(lifted, *worst);
        return true;
      });
      if (branch->guard.empty()) {
        kir::append(result, std::move(branch->body));
        continue;
      }
    }
    result.push_back(std::move(stmt));
  }
  body = std::move(result);
}

// Registers that outlive the two copies must be declared ahead of both.
void takeAllocations(kir::Body& body, kir::Body& allocations) {
  for (kir::Stmt& stmt : body) {
    if (auto* loop = stmt.as<kir::For>(); loop != nullptr && loop->isTrivial())
      takeAllocations(loop->body, allocations);
    if (stmt.as<kir::Allocate>() != nullptr) allocations.push_back(stmt);
  }
  std::erase_if(body, [](const kir::Stmt& stmt) { return stmt.as<kir::Allocate>() != nullptr; });
}

void appendUnswitched(const kir::Kernel& kernel, kir::Body run, const Facts& facts,
                      kir::Body& result) {
  takeAllocations(run, result);
  if (run.empty()) return;
  kir::Body fast = run;
  Loops loops;
  Guard lifted;
  liftGuards(fast, loops, lifted);
  if (lifted.empty()) liftMasks(kernel, fast, loops, lifted);
  lifted = facts.simplify(lifted);
  if (lifted.empty()) {
    kir::append(result, std::move(fast));
    return;
  }
  const int first = run.front().position;
  const int last = run.back().end_position;
  result.push_back({kir::If{std::move(lifted), std::move(fast), std::move(run)}, first, last});
}

// An unrolled loop of vectors that are nearly always whole tests them together.
void unswitchVectors(kir::Body& body, const Facts& facts) {
  for (kir::Stmt& stmt : body) {
    auto* loop = stmt.as<kir::For>();
    if (auto* branch = stmt.as<kir::If>()) unswitchVectors(branch->body, facts);
    if (loop == nullptr) continue;
    if (loop->type != ParallelType::Unroll || loop->isTrivial() || needsAllThreads(stmt)) {
      unswitchVectors(loop->body, facts);
      continue;
    }
    kir::Body fast = {stmt};
    Loops loops;
    Guard lifted;
    liftGuards(fast, loops, lifted, /*two_sided_only=*/true);
    if (lifted = facts.simplify(lifted); !lifted.empty())
      stmt.node = kir::If{std::move(lifted), std::move(fast), {stmt}};
  }
}

// Threads may take different copies, so neither can hold a statement that needs them all.
void unswitchBody(const kir::Kernel& kernel, kir::Body& body, const Facts& facts) {
  kir::Body result;
  kir::Body run;
  for (kir::Stmt& stmt : body) {
    if (!needsAllThreads(stmt)) {
      run.push_back(std::move(stmt));
      continue;
    }
    appendUnswitched(kernel, std::exchange(run, {}), facts, result);
    if (auto* loop = stmt.as<kir::For>()) unswitchBody(kernel, loop->body, facts);
    result.push_back(std::move(stmt));
  }
  appendUnswitched(kernel, std::move(run), facts, result);
  body = std::move(result);
}

}  // namespace

void unswitch(kir::Kernel& kernel, PassContext& /*context*/) {
  const Facts facts = launchFacts(kernel);
  unswitchVectors(kernel.body, facts);
  kir::forEach<kir::For>(kernel.body, [&](kir::For& loop) {
    if (loop.type == ParallelType::Unswitch) unswitchBody(kernel, loop.body, facts);
  });
}

}  // namespace fusewright
